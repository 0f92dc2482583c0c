package integration

import (
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/soloist/soloist/lock"
)

const adminReadToken = "the-token-that-only-looks"

// adminReply is what the admin page answers to a request made without a browser.
type adminReply struct {
	status  int
	header  http.Header
	cookies []*http.Cookie
	body    string
}

func (m *member) visit(request string, cookie *http.Cookie, form url.Values, headers ...string) adminReply {
	t := m.cluster.t
	t.Helper()
	method, path, _ := strings.Cut(request, " ")
	sent := must(http.NewRequest(method, m.URL+path, strings.NewReader(form.Encode())))(t)
	sent.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	for i := 0; i < len(headers); i += 2 {
		sent.Header.Set(headers[i], headers[i+1])
	}
	if cookie != nil {
		sent.AddCookie(cookie)
	}
	reply := must(http.DefaultClient.Do(sent))(t) //nolint:bodyclose // it is, on the next line
	defer reply.Body.Close()
	return adminReply{reply.StatusCode, reply.Header, reply.Cookies(), string(must(io.ReadAll(reply.Body))(t))}
}

// cookie signs in, and is nil if that was refused.
func (m *member) cookie(token string) *http.Cookie {
	if cookies := m.visit("POST /sign-in", nil, url.Values{"token": {token}}).cookies; len(cookies) > 0 {
		return cookies[0]
	}
	return nil
}

func TestTheAdminPageAdmitsOnlyItsOwnSessions(t *testing.T) {
	t.Parallel()
	const appToken = "the-token-of-the-app"
	a := newCluster(t).start("a", "--read-token", adminReadToken, "--app-token", appToken)
	a.awaitRole(lock.Singleton)
	a.putPage("p", never, "/")
	full, read := a.cookie(token), a.cookie(adminReadToken)
	if !full.HttpOnly || full.SameSite != http.SameSiteLaxMode || strings.Contains(full.Value, token) {
		t.Errorf("the cookie is %s", full)
	}
	for _, refused := range []string{"", "wrong", appToken} {
		if a.cookie(refused) != nil {
			t.Errorf("%q signs in", refused)
		}
	}
	check := func(want int, request string, cookie *http.Cookie, headers ...string) {
		t.Helper()
		if got := a.visit(request, cookie, nil, headers...); got.status != want {
			t.Errorf("%s answers %d, not %d: %.300s", request, got.status, want, got.body)
		}
	}
	for view := range strings.FieldsSeq(`/ /terms /pages /troubled /page?id=p /revisions?id=p /edit /edit?id=p /preview /apply /runs /tasks
		/extensions /upgrades /sources /findings /dismissals /mail /users`) {
		check(401, "GET "+view, nil)
		check(401, "GET "+view, &http.Cookie{Name: full.Name, Value: token})
		check(200, "GET "+view, read)
		check(200, "GET "+view, full)
	}
	for action := range strings.FieldsSeq(`handover pause resume set-status delete-page save-page apply trigger cancel start-task
		dismiss reopen retry-mail save-user delete-user post-events`) {
		request := "POST /" + action + "?id=p&status=paused"
		check(401, request, nil)
		check(403, request, read)
		check(403, request, full, "Sec-Fetch-Site", "same-site")
		check(403, request, full, "Origin", "http://other.example")
	}
	if page := must(a.Page(t.Context(), "p"))(t); page.Revision != 1 || must(a.Cluster(t.Context()))(t).Paused {
		t.Error("a refused action changed something")
	}
	check(401, "GET /api/v1/cluster", full)
	expect(t, a.visit("GET /", full, nil).header.Get("Content-Security-Policy"), "default-src 'none'", "script-src 'self';", "frame-ancestors 'none'")

	for request, want := range map[string]string{
		"GET /runs?state=odd": "is not one of queued", "GET /runs?cursor=odd": "not a cursor", "GET /run?id=x": "not a whole number",
		"GET /run?id=99": "there is no run 99", "GET /page?id=%00": "NUL", "GET /edit?id=q": "there is no page",
		"POST /set-status?id=p&status=odd": "is not one of normal", "POST /save-page": "is required", "POST /apply": "holds no page",
		"POST /save-page?id=p&action={sql:+x}": "exists already", "POST /save-page?id=q&action=[": "action:", "POST /save-page?id=q&retries=x": "retries",
	} {
		if got := a.visit(request, full, nil); got.status/100 != 4 || !strings.Contains(got.body, want) {
			t.Errorf("%s answers %d without %q: %s", request, got.status, want, got.body)
		}
	}
}
