package integration

import (
	"encoding/json"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/soloist/soloist/internal/pgtest"
)

// succeed runs a command that must work, and returns what it printed.
func (m *member) succeed(stdin string, arguments ...string) string {
	m.cluster.t.Helper()
	got := m.cli(stdin, arguments...)
	if got.status != 0 {
		m.cluster.t.Fatalf("worker %v: %+v", arguments, got)
	}
	return got.stdout
}

func expect(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from:\n%s", part, text)
		}
	}
}

func TestApplyingAFolder(t *testing.T) {
	t.Parallel()
	a := newCluster(t).start("a")
	dir := t.TempDir()
	write := func(name, id, more string) {
		pgtest.Must(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o700))
		pgtest.Must(t, os.WriteFile(filepath.Join(dir, name), []byte("id: "+id+"\ncron: "+never+"\n"+more), 0o600))
	}
	const action = "action: {http: {url: /}}\n"
	write("one.yaml", "one", action)
	write("deep/TWO.YML", "two", action+"timeout: 90s\n")
	write("..data/one.yaml", "one", action)
	write("README.md", "", "")

	for _, bad := range []struct{ id, more, want string }{
		{"bad", action + "colour: red", `bad.yaml: page "bad": colour: unknown field`},
		{"bad", action + "time_zone: Paris", `bad.yaml: page "bad": time_zone: `},
		{"bad", "action: {sql: SELECT 1}", `bad.yaml: page "bad": action.sql: this member runs no SQL`},
		{"two", action, `page "two": id: is a duplicate of one in ` + filepath.Join(dir, "bad.yaml")},
	} {
		write("bad.yaml", bad.id, bad.more)
		got := a.cli("", "pages", "apply", dir)
		if expect(t, got.stderr, bad.want, "nothing was changed"); got.status != 1 {
			t.Errorf("it exits with %d", got.status)
		}
	}
	pgtest.Must(t, os.Remove(filepath.Join(dir, "bad.yaml")))
	expect(t, a.succeed("", "pages", "apply", dir, "--dry-run"), "2 created", "next 219")
	expect(t, a.succeed("", "pages", "apply", dir, "--set", "ours"), "2 created")

	for _, format := range [][]string{nil, {"--json"}} {
		exported := a.succeed("", append([]string{"pages", "export"}, format...)...)
		expect(t, a.succeed(exported, "pages", "apply", "-"), "0 updated, 2 unchanged")
	}
	write("one.yaml", "one", action+"retries: 2")
	expect(t, a.succeed("", "pages", "apply", filepath.Join(dir, "one.yaml"), "--set", "ours", "--prune"), "retries: 0 -> 2", "1 updated, 0 unchanged, 1 deleted")
}

func TestEveryCommandPrintsATableOrJSON(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	a, _, _ := c.startThree()
	a.putPage("p", never, "/", `name: "a\e[2Jb"`)
	a.putPage("failing", never, "/fail")
	if output := a.succeed("", "pages", "trigger", "p", "--wait"); output != "done" {
		t.Errorf("the output is %q", output)
	}
	if got := a.cli("", "pages", "trigger", "failing", "--wait"); got.status != 1 || got.stdout != "done" || !strings.Contains(got.stderr, "failed: HTTP 500") {
		t.Errorf("a failing run gives %+v", got)
	}
	for _, step := range [][2]string{
		{"status", "The singleton is a"}, {"status", `page "failing" is failing; see worker runs show 2`}, {"handover c", "The singleton is c"}, {"terms", "handed over to c"},
		{"pause", "paused the cluster"}, {"pages trigger p --key k", "queued"}, {"runs cancel 3", "is canceled"}, {"resume", "standby"},
		{"pages list", "succeeded"}, {"pages show p", "url: /"}, {"pages pause p", "paused"}, {"pages resume p", "normal"},
		{"pages unschedule p", "none"}, {"pages schedule p", "normal"}, {"pages revisions p", `status: "none" -> "normal"`},
		{"runs list --page failing --state failed", "HTTP 500"}, {"runs show 1", "\ndone"}, {"tasks start prune --wait", "succeeded"}, {"tasks list", "prune"},
	} {
		table := a.succeed("", strings.Fields(step[0])...)
		if expect(t, table, step[1]); strings.Contains(table, "\x1b") {
			t.Errorf("%s steers the terminal", step[0])
		}
		if text := a.succeed("", append(strings.Fields(step[0]), "--json")...); !json.Valid([]byte(text)) {
			t.Errorf("%s --json prints %s", step[0], text)
		}
	}
	expect(t, a.succeed("", "pages", "delete", "p"), "Deleted")
}

func TestCommandsThatNeedNoMember(t *testing.T) {
	t.Parallel()
	database := pgtest.Shared(t).EmptyDatabase(t)
	for _, c := range []struct {
		arguments []string
		want      string
	}{
		{[]string{"cron", "0 30 2 ? * MON,SUN", "--time-zone", "Europe/Paris", "--after", "2030-03-30T00:00:00Z"}, "2030-03-31T03:00:00+02:00  Sunday\n2030-04-01T02:30"},
		{[]string{"version"}, "worker "},
		{[]string{"migrate", "status", "--database-url", database}, "pending"},
		{[]string{"migrate", "up", "--json", "--database-url", database}, `"applied_at": "20`},
	} {
		got := runCommand(t, workerCommand(c.arguments...), "")
		expect(t, got.stdout+got.stderr, c.want)
	}
}

func TestAMistakeGivesOneLineThatSaysWhatToDo(t *testing.T) {
	t.Parallel()
	taken := must(net.Listen("tcp", "127.0.0.1:0"))(t)
	defer taken.Close()
	closed := must(net.Listen("tcp", "127.0.0.1:0"))(t)
	pgtest.Must(t, closed.Close())
	serve := "serve --listen 127.0.0.1:0 --token " + token + " --database-url postgres://ann:hunter2@" + closed.Addr().String() + "/db"
	for command, want := range map[string]string{
		"serve":                           "missing flags: --database-url",
		serve:                             "connection refused; check the database URL",
		serve + " --leese 1s":             `did you mean "--lease"`,
		serve + " --lease 1ms":            "--lease must be from 500ms",
		serve + " --token short":          "at least 16 characters",
		serve + " --read-token " + token:  "must differ",
		serve + " --app-url localhost:80": "--app-url: must be a URL",
		serve + " --database-url=":        "--database-url is empty",
		serve + " --database-url postgres://ann:hunter2%@x/":      "percent-encoded",
		serve + " --allow-url http://127.0.0.1/only/this":         "allows a whole origin",
		serve + " --listen " + taken.Addr().String():              "give --listen a free",
		"status --token x --url http://" + closed.Addr().String(): "check the URL",
		"cron 0 9 * * 1-5": `"0 0 9 ? * MON-FRI"`,
	} {
		got := runCommand(t, workerCommand(strings.Fields(command)...), "")
		if got.status == 0 || strings.Count(got.stderr, "\n") != 1 || !strings.Contains(got.stderr, want) || strings.Contains(got.stderr, "hunter2") {
			t.Errorf("worker %s: %+v", command, got)
		}
	}
	cmd := workerCommand(strings.Fields(serve)...)
	cmd.Env = append(cmd.Env, "SOLOIST_APP_READY_URL=htp://ann:hunter2@127.0.0.1/")
	if got := runCommand(t, cmd, ""); !strings.Contains(got.stderr, "SOLOIST_APP_READY_URL") || strings.Contains(got.stderr, "hunter2") {
		t.Errorf("a bad variable gives %+v", got)
	}
}
