package bridge_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/soloist/soloist/internal/pgtest"
	"github.com/soloist/soloist/internal/xwiki/bridge"
	"github.com/soloist/soloist/internal/xwiki/settings"
	"github.com/soloist/soloist/internal/xwiki/xwikitest"
	"github.com/soloist/soloist/jobs/action"
)

const (
	reference = "sub:Jobs.Été & co"
	record    = "services.get('test').record('ran')\n"
	hold      = "services.get('test').hold()\n"
)

var (
	page     = xwikitest.Job(reference, "0 0 0 * * ?", "Normal")
	firstRun = action.Run{IdempotencyKey: "key", Attempt: 1, ScheduledAt: time.Date(2030, 1, 2, 3, 4, 5, 0, time.UTC)}
)

func at(version string) bridge.Target {
	return bridge.Target{Page: reference, Version: func(context.Context) (string, error) { return version, nil }}
}

func start(t *testing.T, page xwikitest.Page) *xwikitest.Server {
	t.Parallel()
	x := xwikitest.Start(t)
	x.Cache(page)
	return x
}

func run(t *testing.T, x *xwikitest.Server) error {
	_, err := x.Client().Run(t.Context(), at("1.1"), firstRun)
	return err
}

func wantRecords(t *testing.T, x *xwikitest.Server, want ...string) {
	t.Helper()
	if diff := cmp.Diff(append([]string{}, want...), x.Records()); diff != "" {
		t.Errorf("what the jobs recorded (-want +got):\n%s", diff)
	}
}

// wantFailure also checks that the run would not be started again.
func wantFailure(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) || errors.Is(err, bridge.ErrDown) {
		t.Errorf("got %v, want a failure with %q", err, text)
	}
}

// dropOnce closes the connection of the first call to run a job, after doing what is given.
func dropOnce(x *xwikitest.Server, before func(pass func() (int, []byte))) {
	var dropped atomic.Bool
	x.Intercept(func(w http.ResponseWriter, form url.Values, pass func() (int, []byte)) {
		if form.Get("op") == "run" && !dropped.Swap(true) {
			before(pass)
			panic(http.ErrAbortHandler)
		}
		xwikitest.Relay(w, form, pass)
	})
}

func TestAJobRunsThroughItsClassInItsOwnContext(t *testing.T) {
	x := start(t, page.With("jobClass", "example.RecordingJob").With("contextUser", "XWiki.Ann").With("contextLang", "fr"))
	pgtest.Must(t, run(t, x))
	wantRecords(t, x, "sub:Jobs.Été & co_0 sub:XWiki.Ann fr 2030-01-02T03:04:05Z")
}

func TestAScriptSeesItsOwnJobAndNothingOfOurs(t *testing.T) {
	x := start(t, page.With("script", `import java.time.Year
		services.get('test').record("${xjob.getStringValue('cron')}|${xcontext.getUserReference()}|" +
			"${xcontext.getRequest().getHeader('Authorization')}|${xcontext.getRequest().getParameter('form_token')}|" +
			"${binding.variables.keySet().sort()}|${Year.of(2030)}")`))
	pgtest.Must(t, run(t, x))
	wantRecords(t, x, "0 0 0 * * ?|xwiki:XWiki.Admin|null|null|[context, services, xcontext, xjob, xwiki]|2030")
}

func TestAJobThatCannotSucceedFailsWithItsReason(t *testing.T) {
	t.Parallel()
	unprivileged := page.With("script", record)
	unprivileged.Author = "xwiki:XWiki.Ann"
	for want, page := range map[string]xwikitest.Page{
		"the job gave up":            page.With("jobClass", "example.RecordingJob").With("script", "fail"),
		"IOException: disk <b>{{x}}": page.With("script", "throw new IOException('disk <b>{{x}}')"),
		"StackOverflowError":         page.With("script", "throw new StackOverflowError()"),
		"startup failed":             page.With("script", "def ("),
		"may lack programming right": unprivileged,
		"is not installed":           page.With("jobClass", "example.Missing"),
		"is not a Quartz job":        page.With("jobClass", "java.lang.Thread"),
		"is not a job page":          {Reference: reference, Version: "1.1", Author: page.Author},
	} {
		t.Run(want, func(t *testing.T) { wantFailure(t, run(t, start(t, page)), want) })
	}
}

func TestAFailureKeepsItsStackTrace(t *testing.T) {
	x := start(t, page.With("script", "throw new IOException('outer', new Error('the cause'))"))
	if output, _ := x.Client().Run(t.Context(), at("1.1"), firstRun); !strings.Contains(output, "Caused by: java.lang.Error: the cause") {
		t.Errorf("the output is %.300q", output)
	}
}

func TestOnlyAProgrammerMayCall(t *testing.T) {
	x := start(t, page.With("script", record))
	_, err := bridge.New(x.URL, xwikitest.User, "not the password").Run(t.Context(), at("1.1"), firstRun)
	if !errors.Is(err, bridge.ErrDenied) {
		t.Errorf("a wrong password gave %v", err)
	}
	_, err = bridge.New(x.URL, "Ann", xwikitest.Password).Run(t.Context(), at("1.1"), firstRun)
	wantFailure(t, err, "xwiki:XWiki.Ann has no programming right")

	request, _ := http.NewRequest(http.MethodGet, x.URL.String()+"/bin/get/Soloist/Bridge", nil)
	request.SetBasicAuth(xwikitest.User, xwikitest.Password)
	response, err := http.DefaultClient.Do(request)
	pgtest.Must(t, err)
	defer response.Body.Close()
	if body, _ := io.ReadAll(response.Body); !strings.Contains(string(body), "POST only") {
		t.Errorf("a GET gave %s", body)
	}
	wantRecords(t, x)
}

func TestACallWithoutTheFormTokenStartsNothing(t *testing.T) {
	x := start(t, page.With("script", record))
	x.Intercept(func(w http.ResponseWriter, form url.Values, pass func() (int, []byte)) {
		x.RenewToken()
		xwikitest.Relay(w, form, pass)
	})
	if err := run(t, x); !errors.Is(err, bridge.ErrDown) {
		t.Errorf("got %v, want a run that is to be started again", err)
	}
	wantRecords(t, x)
}

func TestAStalePageNeitherRunsNorIsSaved(t *testing.T) {
	x := start(t, page.With("script", record))
	saving := make(chan error)
	go func() { saving <- x.Client().SetStatus(t.Context(), at("2.1"), "Paused") }()
	_, err := x.Client().Run(t.Context(), at("2.1"), firstRun)
	wantFailure(t, err, "stale: it has version 1.1, and the database has 2.1")
	wantFailure(t, <-saving, "stale")
	wantRecords(t, x)
	if saves := x.Saves(); len(saves) > 0 {
		t.Errorf("saved %v", saves)
	}
}

func TestACacheThatCatchesUpRunsTheNewScript(t *testing.T) {
	x := start(t, page.With("script", "throw new Error('the old script')"))
	edited := page.With("script", record)
	edited.Version = "2.1"
	x.Intercept(func(w http.ResponseWriter, form url.Values, pass func() (int, []byte)) {
		if xwikitest.Relay(w, form, pass); form.Get("op") == "run" {
			x.Cache(edited)
		}
	})
	_, err := x.Client().Run(t.Context(), at("2.1"), firstRun)
	pgtest.Must(t, err)
	wantRecords(t, x, "ran")
}

func TestADroppedConnectionAttachesToTheSameRun(t *testing.T) {
	x := start(t, page.With("script", record+hold+"throw new Error('its own outcome')"))
	dropOnce(x, func(pass func() (int, []byte)) {
		go pass()
		x.AwaitRecord("ran")
		x.RenewToken()
	})
	ended := make(chan error)
	go func() { ended <- run(t, x) }()
	x.AwaitRecord("ran")
	x.Release()
	wantFailure(t, <-ended, "its own outcome")
	wantRecords(t, x, "ran")
}

func TestACallThatNeverArrivedIsMadeAgain(t *testing.T) {
	x := start(t, page.With("script", record))
	dropOnce(x, func(func() (int, []byte)) {})
	pgtest.Must(t, run(t, x))
	wantRecords(t, x, "ran")
}

func TestARunIsNotStartedAgainInARestartedXWiki(t *testing.T) {
	x := start(t, page.With("script", record))
	dropOnce(x, func(pass func() (int, []byte)) { pass(); x.Restart() })
	wantFailure(t, run(t, x), "XWiki restarted during the run")
	wantRecords(t, x, "ran")
}

func TestALongRunIsFollowedByAttaching(t *testing.T) {
	x := start(t, page.With("script", record))
	var attached atomic.Int32
	x.Intercept(func(w http.ResponseWriter, form url.Values, pass func() (int, []byte)) {
		switch op := form.Get("op"); {
		case op == "run": // as the bridge answers after its wait
			pass()
			fmt.Fprint(w, `{"soloist":1,"key":"key","state":"running"}`)
		case op == "attach" && attached.Add(1) == 1:
			w.WriteHeader(http.StatusBadGateway)
		default:
			xwikitest.Relay(w, form, pass)
		}
	})
	pgtest.Must(t, run(t, x))
	if wantRecords(t, x, "ran"); attached.Load() < 2 {
		t.Errorf("attached %d times", attached.Load())
	}
}

func TestARetryRepeatsOnlyAFailure(t *testing.T) {
	x := start(t, page.With("script", record+"assert services.get('test').records.size() > 1"))
	var outcomes []bool
	for _, attempt := range []int{1, 1, 2, 3} {
		again := firstRun
		again.Attempt = attempt
		_, err := x.Client().Run(t.Context(), at("1.1"), again)
		outcomes = append(outcomes, err == nil)
	}
	if diff := cmp.Diff([]bool{false, false, true, true}, outcomes); diff != "" {
		t.Error(diff)
	}
	wantRecords(t, x, "ran", "ran")
}

func TestAStatusIsSavedUnderThePagesOwnAuthor(t *testing.T) {
	anns := page
	anns.Author = "sub:XWiki.Ann"
	x := start(t, anns)
	pgtest.Must(t, x.Client().SetStatus(t.Context(), at("1.1"), "Paused"))
	pgtest.Must(t, x.Client().SetStatus(t.Context(), at("1.2"), "Paused"))
	want := anns.With("status", "Paused")
	want.Version, want.Class = "1.2", ""
	if diff := cmp.Diff([]xwikitest.Page{want}, x.Saves()); diff != "" {
		t.Error(diff)
	}
}

func TestNothingRunsBesideXWikisOwnScheduler(t *testing.T) {
	x := start(t, page.With("script", record))
	x.SetScheduler(true)
	wantFailure(t, run(t, x), "still runs its own scheduler")
	wantRecords(t, x)

	report, err := x.Client().SelfTest(t.Context())
	pgtest.Must(t, err)
	want := bridge.Report{Version: "stand-in", TimeZone: xwikitest.TimeZone, Listening: true, Work: settings.Work{Scheduler: true, Scan: true, Mail: true, Grace: 10}}
	if report != want {
		t.Errorf("got %+v, want %+v", report, want)
	}
}

// fake answers a hello as the bridge does, and any other call as given.
func fake(t testing.TB, answer http.HandlerFunc) (*bridge.Client, *httptest.Server) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.FormValue("op") == "" {
			fmt.Fprint(w, `{"soloist":1,"state":"hello","token":"t","boot":"b"}`)
		} else {
			answer(w, r)
		}
	}))
	t.Cleanup(server.Close)
	root, _ := url.Parse(server.URL)
	return bridge.New(root, "Soloist", "hunter2hunter2"), server
}

func TestNoOtherReplyIsASuccess(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		status     int
		body, want string
	}{
		{200, `<html><style>p{}</style><div class="xwikirenderingerror">Failed to execute the [groovy] macro.</div>`, `It said: "Failed to execute the [groovy] macro."`},
		{200, ``, "not with the bridge's reply"},
		{200, `{"state":"succeeded","key":"key"}`, "not with the bridge's reply"},
		{200, `{"soloist":1,"key":"key","state":"succeeded"} Failed to execute`, "not with the bridge's reply"},
		{200, `{"soloist":1,"key":"key","state":"succeeded","output":"` + strings.Repeat("x", 2<<20) + `"}`, "not with the bridge's reply"},
		{200, `{"soloist":1,"key":"other","state":"succeeded"}`, "for another run"},
		{200, `{"soloist":2,"key":"key","state":"succeeded"}`, "from another release"},
		{200, `{"soloist":1,"key":"key"}`, "no outcome"},
		{500, `{"soloist":1,"key":"key","state":"succeeded"}`, "HTTP 500"},
		{500, "hunter2hunter2 U29sb2lzdDpodW50ZXIyaHVudGVyMg==", `"[secret] [secret]"`},
		{302, ``, "redirects are not followed"},
		{401, ``, "did not accept"},
		{404, ``, "import what worker xwiki bridge writes"},
		{503, ``, "lost touch with the job"},
	} {
		client, _ := fake(t, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Location", "/login")
			w.WriteHeader(c.status)
			fmt.Fprint(w, c.body)
		})
		client.Patience = 0
		_, err := client.Run(t.Context(), at(""), firstRun)
		wantFailure(t, err, c.want)
	}
}

func TestOnlyAJobThatCannotHaveStartedIsStartedAgain(t *testing.T) {
	t.Parallel()
	var server *httptest.Server
	client, server := fake(t, func(http.ResponseWriter, *http.Request) {
		_ = server.Listener.Close()
		panic(http.ErrAbortHandler)
	})
	client.Patience = 0
	_, err := client.Run(t.Context(), at(""), firstRun)
	wantFailure(t, err, "outcome is unknown")

	starting, _ := fake(t, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusAccepted) })
	for _, client := range []*bridge.Client{client, starting} {
		if _, err := client.Run(t.Context(), at(""), firstRun); !errors.Is(err, bridge.ErrDown) {
			t.Errorf("an XWiki that is not up gave %v", err)
		}
	}
}
