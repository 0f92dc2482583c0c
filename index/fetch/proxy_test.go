package fetch

import (
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"sync/atomic"
	"testing"
)

// net/http reads the variables once in a process, so the request is made by another.
// It never proxies a loopback address, so the site has a reserved name that only the proxy sees.
func TestTheProxyVariablesAreHonoured(t *testing.T) {
	const host, marker = "repository.invalid", "SOLOIST_TEST_BEHIND_PROXY"
	if os.Getenv(marker) != "" {
		site, err := New(Options{Attempts: 1}).Site("http://" + host)
		if err == nil {
			_, err = site.Get(t.Context(), metadata, "application/xml")
		}
		if err != nil {
			t.Fatal(err)
		}
		return
	}
	var proxied atomic.Int32
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Host == host && r.Header.Get("Proxy-Authorization") != "" {
			proxied.Add(1)
		}
		newMaven().ServeHTTP(w, r)
	}))
	defer proxy.Close()
	cmd := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	cmd.Env = []string{marker + "=1", "HTTP_PROXY=http://ann:secret@" + proxy.Listener.Addr().String()}
	if output, err := cmd.CombinedOutput(); err != nil || proxied.Load() != 1 {
		t.Errorf("the proxy saw %d requests; %v: %s", proxied.Load(), err, output)
	}
}
