package standin

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func TestRepliesHaveThePublishedShapes(t *testing.T) {
	release := Release{ID: "g.h:a", Version: "1", Dependencies: []Dependency{{ID: "b", Constraint: "2"}}}
	xwiki, maven := NewXWiki(release), NewMaven(release)
	osv := NewOSV(Advisory{ID: "A", Package: "g:a", Introduced: "1", Fixed: "2"}, Advisory{ID: "W", Package: "g:a", Withdrawn: true})
	const query = `{"package":{"ecosystem":"Maven","name":"g:a"},"version":`
	for _, c := range []struct {
		server           http.Handler
		path, body, want string
	}{
		{xwiki, "/repository/search", "", `<extensionsSearchResult xmlns="http://www.xwiki.org/extension"><totalHits>1</totalHits>`},
		{xwiki, "/repository/search", "", `<version>1</version></extensions>`},
		{xwiki, "/repository/extensions/g.h%3Aa/versions/1", "", `<dependencies><id>b</id><constraint>2</constraint>`},
		{maven, "/g/h/a/maven-metadata.xml", "", `<versioning><versions><version>1</version>`},
		{maven, "/g.h/a/maven-metadata.xml", "", `404`},
		{osv, "/v1/querybatch", `{"queries":[` + query + `"1"},` + query + `"2"}]}`, `{"results":[{"vulns":[{"id":"A","modified":"0001-01-01T00:00:00Z"}]},{}]}`},
		{osv, "/v1/querybatch", `{"queries":[` + strings.Repeat("{},", 1000) + `{}]}`, `too many`},
		{osv, "/v1/query", query + `"1.5"}`, `"events":[{"introduced":"1"},{"fixed":"2"}]`},
		{osv, "/v1/vulns/W", "", `"withdrawn"`},
	} {
		method := http.MethodGet
		if c.body != "" {
			method = http.MethodPost
		}
		reply := httptest.NewRecorder()
		c.server.ServeHTTP(reply, httptest.NewRequestWithContext(t.Context(), method, c.path, strings.NewReader(c.body)))
		if !strings.Contains(reply.Body.String(), c.want) {
			t.Errorf("%s: got %s, want %s in it", c.path, reply.Body, c.want)
		}
	}
}
