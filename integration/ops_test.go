package integration

import (
	"encoding/json"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/soloist/soloist/api"
	"github.com/soloist/soloist/internal/child"
	"github.com/soloist/soloist/internal/inbox"
	"github.com/soloist/soloist/internal/pgtest"
	"github.com/soloist/soloist/jobs"
)

func TestAFailureAndARecoveryMakeOneMailEachThroughACrashAndAHandover(t *testing.T) {
	t.Parallel()
	c := newMailCluster(t, inbox.Config{}, "--notify", "ops@example.com", patientLease)
	a, _, third := c.startThree()
	run := func(path string, state jobs.State) {
		third.putPage("p", never, path)
		c.awaitRun(must(third.Trigger(t.Context(), "p", ""))(t).ID, state)
	}
	settle := func(mails int) {
		pgtest.Await(t, "the notice", func() bool { return c.box.Count() >= mails })
		c.awaitNone("mails WHERE state <> 'sent'")
	}
	// With the mails locked, the singleton dies while it makes the notice.
	blocker := must(c.db.Begin(t.Context()))(t)
	defer blocker.Rollback(t.Context())
	pgtest.Exec(t, blocker, "SET LOCAL idle_in_transaction_session_timeout = 0; LOCK soloist.mails IN SHARE MODE")
	run("/fail", jobs.Failed)
	pgtest.Await(t, "the notice to be under way", func() bool {
		return pgtest.Value[bool](t, c.db, `
			SELECT EXISTS (SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock' AND query LIKE '%''notice'', recipient%')`)
	})
	a.stop(syscall.SIGKILL)
	pgtest.Must(t, blocker.Rollback(t.Context()))
	settle(1)

	c.singleton()
	must(third.Handover(t.Context(), ""))(t)
	run("/fail", jobs.Failed)
	run("/", jobs.Succeeded)
	settle(2)
	c.awaitNone("troubles")
	mails := must(c.box.Messages())(t)
	if len(mails) != 2 || c.rows("mails") != 2 {
		t.Fatalf("the mails are %+v", mails)
	}
	expect(t, mails[0].To+mails[0].Subject+mails[0].Text, "ops@example.com", `page "p" is failing`, "in run 1", "500")
	expect(t, mails[1].Subject, `page "p" has recovered`)
}

// The member is set up as in the Kubernetes example.
func TestASidecarStartsAndLivesThroughOutages(t *testing.T) {
	t.Parallel()
	server := pgtest.Own(t, "fsync=off")
	c, dir := newClusterOn(t, server.Database(t)), t.TempDir()
	a := &member{cluster: c, id: "a", app: c.app.serve(t), logFile: filepath.Join(dir, "log")}
	a.cmd = workerCommand("serve", "--await-database", "--listen", "127.0.0.1:0", "--member-id", "a", "--log-format", "json", "--log-level", "debug")
	for variable, value := range map[string]string{"DATABASE_URL": c.url, "TOKEN": token, "ALLOW_URL": "http://127.0.0.1:1\n" + a.app.url()} {
		pgtest.Must(t, os.WriteFile(filepath.Join(dir, variable), []byte(value+"\n"), 0o600))
		a.cmd.Env = append(a.cmd.Env, "SOLOIST_"+variable+"_FILE="+filepath.Join(dir, variable))
	}
	log := must(os.Create(a.logFile))(t)
	defer log.Close()
	a.cmd.Stderr = log
	pgtest.Must(t, server.Stop())
	pgtest.Must(t, child.Start(a.cmd, syscall.SIGKILL))
	t.Cleanup(func() { _, _ = a.cmd.Process.Kill(), a.cmd.Wait() })
	awaitLog := func(text string) { pgtest.Await(t, text, func() bool { return strings.Contains(a.log(), text) }) }
	awaitLog("cannot start")
	a.Client = &api.Client{URL: "http://" + regexp.MustCompile(`"address":"(.*?)"`).FindStringSubmatch(a.log())[1], Token: token}
	expectOutage := func() {
		for path, want := range map[string]int{"/healthz": http.StatusOK, "/readyz": http.StatusServiceUnavailable} {
			if status, body := a.http(http.MethodGet, path, "", ""); status != want {
				t.Errorf("%s answers %d: %s", path, status, body)
			}
		}
	}
	expectOutage()

	pgtest.Must(t, server.Resume(t.Context()))
	awaitLog(`"serving"`)
	a.putPage("p", everySecond, a.app.url())
	awaitLog("a run succeeded")
	pgtest.Must(t, server.Stop())
	expectOutage()
	if got, _ := a.awaitSeries(series{"database_up": 0, "scrape_complete": 0, "singleton": 0}); got[`runs_total{state="failed"}`] != 0 || got["tick_lateness_seconds_count"] == 0 {
		t.Errorf("in the outage the metrics are %v", got)
	} else if _, known := got["no_singleton"]; known {
		t.Error("the metrics speak of a cluster that they cannot see")
	}

	for line := range strings.Lines(a.log()) {
		var record struct {
			Msg, Member string
			Term, Run   int
		}
		err := json.Unmarshal([]byte(line), &record)
		if err != nil || record.Member != "a" || record.Msg == "a run succeeded" && (record.Term == 0 || record.Run == 0) {
			t.Errorf("%v in the line %s", err, line)
		}
		if strings.Contains(line, token) || strings.Contains(line, passwordOf(t, c.url)) {
			t.Errorf("a secret is in the line %s", line)
		}
	}
}

func TestAFlagThatCannotBeReadIsNamedAndNotRepeated(t *testing.T) {
	t.Parallel()
	const secret = "not-for-any-log-0123"
	for want, variables := range map[string][]string{
		"cannot use SOLOIST_TOKEN_FILE: open the file: no such": {"SOLOIST_TOKEN_FILE=" + secret},
		"must hold 1 to": {"SOLOIST_TOKEN_FILE=" + os.DevNull},
		"both SOLOIST_TOKEN and SOLOIST_TOKEN_FILE": {"SOLOIST_TOKEN=" + secret, "SOLOIST_TOKEN_FILE=" + os.DevNull},
		"(from SOLOIST_APP_READY_URL)":              {"SOLOIST_APP_READY_URL=htp://ann:" + secret + "@127.0.0.1"},
	} {
		cmd := workerCommand("serve")
		cmd.Env = append(cmd.Env, variables...)
		got := runCommand(t, cmd, "")
		if expect(t, got.stderr, want); got.status != 2 || strings.Contains(got.stderr, secret) {
			t.Errorf("with %v: %+v", variables, got)
		}
	}
}

func TestShellsCompleteCommandsAndFlags(t *testing.T) {
	t.Parallel()
	// Each script runs what the shell has registered, as pressing Tab does.
	for shell, script := range map[string]string{
		"bash": `eval "$("$W" completion bash)"; eval "set -- $(complete -p worker)"; COMP_LINE=$LINE eval "${@: -2:1}"`,
		"zsh":  `compdef() { words=(${(Q)${(z)1}}) }; eval "$("$W" completion zsh)"; export COMP_LINE=$LINE; eval "$words[-1]"`,
		"fish": `$W completion fish | source; complete --do-complete $LINE`,
	} {
		t.Run(shell, func(t *testing.T) {
			for line, want := range map[string]string{
				"worker pages tri": "trigger", "worker doctor --smtp-u": "--smtp-url",
				"worker serve --log-format j": "json", "worker serve --log-format=j": "--log-format=json",
			} {
				if shell == "bash" { // which begins a new word after =
					want = strings.TrimPrefix(want, "--log-format=")
				}
				cmd := needTool(t, shell, "-c", script)
				cmd.Dir = t.TempDir()
				cmd.Env = append(os.Environ(), "W="+workerBinary, "LINE="+line, "HOME="+cmd.Dir)
				if got := runCommand(t, cmd, ""); !slices.Equal(strings.Fields(got.stdout), []string{want}) {
					t.Errorf("%q completes to %+v", line, got)
				}
			}
		})
	}
}

// needTool skips the rest of the test when the program is not installed.
func needTool(t *testing.T, program string, arguments ...string) *exec.Cmd {
	t.Helper()
	if _, err := exec.LookPath(program); err != nil {
		t.Skipf("%s is not installed", program)
	}
	return exec.Command(program, arguments...)
}
