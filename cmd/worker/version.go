package main

import (
	"cmp"
	"runtime"
	"runtime/debug"
)

type versionCommand struct{ outputFlags }

// build is what the Go toolchain stamped into the binary. One from go install
// has the commit in its version, and not apart.
type build struct {
	Version     string `json:"version"`
	Commit      string `json:"commit,omitempty"`
	CommittedAt string `json:"committed_at,omitempty"`
	Go          string `json:"go"`
	Platform    string `json:"platform"`
}

func (c versionCommand) Run() error {
	b := readBuild()
	return show(c.outputFlags, b, nil, func(t *table) {
		t.line("worker %s %s %s", b.Version, b.Go, b.Platform)
		if b.Commit != "" {
			t.line("commit %s of %s", b.Commit, b.CommittedAt)
		}
	})
}

func readBuild() build {
	b := build{Version: "(devel)", Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH}
	if info, ok := debug.ReadBuildInfo(); ok {
		b.Version = cmp.Or(info.Main.Version, b.Version)
		for _, s := range info.Settings {
			switch s.Key {
			case "vcs.revision":
				b.Commit = s.Value
			case "vcs.time":
				b.CommittedAt = s.Value
			}
		}
	}
	return b
}

func version() string { return readBuild().Version }
