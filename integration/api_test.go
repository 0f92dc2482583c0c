package integration

import (
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/soloist/soloist/api"
	"github.com/soloist/soloist/internal/pgtest"
)

// http sends a request as curl would. headers are names and values in turn.
func (m *member) http(method, path, token, body string, headers ...string) (status int, reply string) {
	t := m.cluster.t
	t.Helper()
	request := must(http.NewRequest(method, m.URL+path, strings.NewReader(body)))(t)
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	response, err := http.DefaultClient.Do(request)
	pgtest.Must(t, err)
	defer response.Body.Close()
	if kind := response.Header.Get("Content-Type"); response.StatusCode >= 400 && kind != "application/problem+json" {
		t.Errorf("%s %s fails as %s", method, path, kind)
	}
	return response.StatusCode, string(must(io.ReadAll(response.Body))(t))
}

func TestEveryRouteAsksForTheRightToken(t *testing.T) {
	t.Parallel()
	const read, app = "the-token-that-reads", "the-token-of-the-app"
	a := newCluster(t).start("a", "--read-token", read, "--app-token", app)
	var document struct {
		Paths map[string]map[string]struct{}
	}
	_, text := a.http(http.MethodGet, "/openapi.json", read, "")
	pgtest.Must(t, json.Unmarshal([]byte(text), &document))
	if len(document.Paths) < 15 {
		t.Fatalf("the document has only %v", document.Paths)
	}
	forApp := regexp.MustCompile(`^(POST|PUT|DELETE) /api/v1/(events|users|inventory)`)
	for template, methods := range document.Paths {
		for method := range methods {
			method, path := strings.ToUpper(method), regexp.MustCompile(`\{.*?\}`).ReplaceAllString(template, "1")
			for presented, refusal := range map[string]int{"": 401, "wrong": 401, read: 403, app: 403} {
				allowed := presented == read && method == http.MethodGet || presented == app && forApp.MatchString(method+" "+path)
				if status, body := a.http(method, path, presented, ""); (status == refusal) == allowed || status >= 500 {
					t.Errorf("%s %s with token %q answers %d: %s", method, path, presented, status, body)
				}
			}
		}
	}
	if status, _ := a.http(http.MethodGet, "/openapi.json", "", ""); status != http.StatusUnauthorized {
		t.Errorf("the document answers %d with no token", status)
	}
}

func TestRoutesAnswerAsDocumented(t *testing.T) {
	t.Parallel()
	a := newCluster(t).start("a")
	a.awaitRole("singleton")
	const (
		odd  = "/pages/wiki:A%2Fb%20%25%3F%C3%A9"
		page = `"cron": "0 0 0 1 1 ? 2199", "action": {"http": {"url": "/"}}`
	)
	for _, c := range []struct {
		request, body string
		status        int
		reply         string
	}{
		{"GET /cluster", "", 200, `"singleton":"a","term":1,"members":[{"id":"a"`},
		{"GET /pages", "", 200, `{"items":[],"next":null}`},
		{"PUT " + odd, "{" + page + "}", 201, `"id":"wiki:A/b %?é"`},
		{"PUT /pages/50%25", "{" + page + "}", 201, `"id":"50%"`},
		{"POST " + odd + "/pause", "", 200, `"status":"paused"`},
		{"PUT " + odd, "{" + page + "}", 200, `"next_fire_at":null,"previous_fire_at":null`},
		{"POST " + odd + "/schedule", "", 200, `"next_fire_at":"2199-01-01T00:00:00Z"`},
		{"POST " + odd + "/unschedule", "", 200, `"status":"none"`},
		{"POST " + odd + "/trigger", "", 202, `"state":"queued"`},
		{"GET " + odd + "/revisions?limit=1", "", 200, `"changed_by":"API client at 127.0.0.1"`},
		{"GET /pages?q=A/B&status=none", "", 200, `"id":"wiki:A/b`},
		{"DELETE " + odd, "", 204, ""},
		{"GET " + odd, "", 404, "there is no page"},
		{"POST /pages/x/trigger", "", 404, "there is no page"},
		{"PUT /pages/x", `{"id": "y", ` + page + "}", 422, "in the body"},
		{"PUT /pages/x", `{"colour": 1, ` + page + "}", 422, "colour: unknown field"},
		{"PUT /pages/x", `{"name": "` + strings.Repeat("x", 1<<20) + `"}`, 413, "limit"},
		{"POST /pages", `[{"id": "x", ` + page + `}, {"id": "y", "cron": "* * * * * ?", "action": {"sql": "x"}}]`, 422, `"location":"body[1].action.sql"`},
		{"POST /pages", `[{"id": "x", ` + page + `},]`, 422, "not valid JSON"},
		{"GET /pages/x", "", 404, ""},
		{"POST /pages?set=a%00b", `[{"id": "x", ` + page + "}]", 422, "set: is not UTF-8"},
		{"GET /pages/a%00b", "", 422, "NUL"},
		{"GET /pages?limit=1001", "", 422, "query.limit"},
		{"GET /pages?cursor=x", "", 422, "cursor"},
		{"GET /runs?status=failed", "", 422, "unknown query parameter"},
		{"GET /runs?state=broken", "", 422, "query.state"},
		{"GET /runs?page=&state=", "", 200, `"items":[{`},
		{"GET /runs/99", "", 404, "no run 99"},
		{"POST /runs/99/cancel", "", 404, "no run 99"},
		{"GET /cron?expression=0+30+2+*+*+%3F&time_zone=Europe/Paris&after=2030-03-30T12:00:00Z&count=2", "", 200, `{"next":["2030-03-31T01:00:00Z","2030-04-01T00:30:00Z"]}`},
		{"GET /cron?expression=0+0+25+*+*+%3F", "", 422, "hours"},
		{"POST /cluster/handover", "", 409, "no other member"},
		{"POST /cluster/handover", `{"to": "z"}`, 404, `no member \"z\"`},
		{"POST /cluster/pause", "", 200, `"paused":true`},
		{"POST /cluster/resume", "", 200, `"paused":false`},
		{"POST /tasks", `{"kind": "prune"}`, 202, `"kind":"prune"`},
		{"POST /tasks", `{"kind": "dance"}`, 422, "prune"},
		{"PATCH /pages/x", "", 405, "PATCH"},
		{"GET /nothing", "", 404, "no such route"},
	} {
		method, path, _ := strings.Cut(c.request, " ")
		if status, reply := a.http(method, "/api/v1"+path, token, c.body); status != c.status || !strings.Contains(reply, c.reply) {
			t.Errorf("%s answers %d: %s", c.request, status, reply)
		}
	}
}

func TestTwoEditsAtOnceGiveAConflictAndNoLostUpdate(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	members := []*member{c.start("a"), c.start("b")}
	members[0].putPage("p", never, "/")
	read := must(members[0].Page(t.Context(), "p"))(t)
	failures := make([]error, len(members))
	var editors sync.WaitGroup
	for i, m := range members {
		editors.Go(func() {
			edited := read.Definition
			edited.Name = m.id
			_, failures[i] = m.PutPage(t.Context(), edited, read.ETag())
		})
	}
	editors.Wait()
	name := must(members[1].Page(t.Context(), "p"))(t).Name
	for i, m := range members {
		problem, refused := errors.AsType[*api.Problem](failures[i])
		if won := name == m.id; won && failures[i] != nil || !won && (!refused || problem.Status != http.StatusPreconditionFailed) {
			t.Errorf("%s got %v, and the name is %q", m.id, failures[i], name)
		}
	}

	// What was read can be sent back as it is.
	_, body := members[0].http(http.MethodGet, "/api/v1/pages/p", token, "")
	if status, reply := members[1].http(http.MethodPut, "/api/v1/pages/p", token, body, "If-Match", `"2"`); status != http.StatusOK {
		t.Errorf("sending it back answers %d: %s", status, reply)
	}
}
