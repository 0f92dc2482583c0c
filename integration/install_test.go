package integration

import (
	"debug/buildinfo"
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/soloist/soloist/internal/pgtest"
)

func deployExample(name string) string { return filepath.Join("../examples/deploy", name) }

func readExample(t *testing.T, name string) string {
	return string(must(os.ReadFile(deployExample(name)))(t))
}

func TestEveryAlertFiresWhenItShould(t *testing.T) {
	t.Parallel()
	for _, alert := range regexp.MustCompile(`alert: (\w+)`).FindAllStringSubmatch(readExample(t, "alerts.yaml"), -1) {
		expect(t, readExample(t, "alerts_test.yaml"), `alertname="`+alert[1]+`"`)
		expect(t, string(must(os.ReadFile("../docs/monitoring.md"))(t)), alert[1])
	}
	if got := runCommand(t, needTool(t, "promtool", "test", "rules", deployExample("alerts_test.yaml")), ""); got.status != 0 {
		t.Error(got.stdout, got.stderr)
	}
}

func TestSystemdAcceptsTheUnit(t *testing.T) {
	t.Parallel()
	unit := filepath.Join(t.TempDir(), "soloist.service")
	pgtest.Must(t, os.WriteFile(unit, []byte(strings.ReplaceAll(readExample(t, "soloist.service"), "/usr/local/bin/worker", workerBinary)), 0o644))
	// A setting that it does not know is only a warning.
	if got := runCommand(t, needTool(t, "systemd-analyze", "verify", unit), ""); got.status != 0 || strings.Contains(got.stderr, "soloist.service") {
		t.Error(got.stderr)
	}
}

func TestComposeDescribesThreeMembers(t *testing.T) {
	t.Parallel()
	cmd := needTool(t, "docker-compose", "--file", deployExample("compose.yaml"), "config")
	cmd.Env = append(os.Environ(), "POSTGRES_PASSWORD=secret", "SOLOIST_TOKEN="+token)
	got := runCommand(t, cmd, "")
	var project struct {
		Services map[string]struct{ Environment map[string]string }
	}
	pgtest.Must(t, yaml.Unmarshal([]byte(got.stdout), &project))
	for _, id := range []string{"member-1", "member-2", "member-3"} {
		if settings := project.Services[id].Environment; settings["SOLOIST_MEMBER_ID"] != id || settings["SOLOIST_DATABASE_URL"] != "postgres://soloist:secret@postgres/soloist" {
			t.Errorf("%s has %v: %s", id, settings, got.stderr)
		}
	}
}

// TestASidecarStartsAndLivesThroughOutages shows that these settings are enough.
func TestNoProbeOfTheSidecarDependsOnTheDatabase(t *testing.T) {
	t.Parallel()
	type probe struct {
		HTTPGet struct{ Path string } `yaml:"httpGet"`
	}
	var set struct {
		Spec struct {
			Template struct {
				Spec struct {
					Sidecars []struct {
						Restart   string `yaml:"restartPolicy"`
						Liveness  probe  `yaml:"livenessProbe"`
						Readiness *probe `yaml:"readinessProbe"`
						Startup   *probe `yaml:"startupProbe"`
					} `yaml:"initContainers"`
				}
			}
		}
	}
	manifest := readExample(t, "kubernetes.yaml")
	pgtest.Must(t, yaml.Unmarshal([]byte(manifest), &set))
	if s := set.Spec.Template.Spec.Sidecars[0]; s.Restart != "Always" || s.Liveness.HTTPGet.Path != "/healthz" || s.Readiness != nil || s.Startup != nil {
		t.Errorf("the sidecar is %+v", s)
	}
	expect(t, manifest, `SOLOIST_AWAIT_DATABASE, value: "true"`)
}

func TestVersionComesFromTheBuild(t *testing.T) {
	t.Parallel()
	var got struct{ Version, Go string }
	pgtest.Must(t, json.Unmarshal([]byte(runCommand(t, workerCommand("version", "--json"), "").stdout), &got))
	if built := must(buildinfo.ReadFile(workerBinary))(t); got.Version != built.Main.Version || got.Go != built.GoVersion {
		t.Errorf("it says %+v of a build of %s with %s", got, built.Main.Version, built.GoVersion)
	}
}
