package xwikitest

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/soloist/soloist/internal/child"
	"github.com/soloist/soloist/internal/loop"
	"github.com/soloist/soloist/internal/pgtest"
)

// The cores, as XWiki names them after its prefix.
const (
	Extensions = "extension_index_9"
	Events     = "events_9"
)

// SolrPassword is in every Solr's URL.
const SolrPassword = "solr-secret"

// coreFields has the fields that XWiki's initializers make, by type. A + marks a
// list, and a - one that is not stored. There is no catch-all, so any other is refused.
var coreFields = map[string]map[string]string{
	Extensions: {
		"string": "s_extensionId version type repository category security_fixVersion security_advice allowednamespaces+ authors+ " +
			"extensionfeatures+ components+ installedNamespaces+ s_compatibleNamespaces+ s_incompatibleNamespaces+ security_cveID+ " +
			"security_cveLink+ security_is_safe_explanations+",
		"text":    "name summary website authors_index+- extensionfeatures_index+-",
		"boolean": "recommended s_last is_core_extension security_is_reviewed_safe+",
		"int":     "nbvotes security_cveCount", "float": "averagevote", "double": "security_maxCVSS security_cveCVSS+", "date": "s_indexDate",
	},
	Events: {
		"string": "groupId importance title body application stream type wiki space document documentVersion relatedEntity user url " +
			"documentTitle observationInstanceId target+ readListeners+ unreadListeners+ mailListeners+",
		"boolean": "hidden preFiltered", "date": "date",
	},
}

const (
	solrConfig = `<config><luceneMatchVersion>9.0</luceneMatchVersion><schemaFactory class="ClassicIndexSchemaFactory"/>
		<updateHandler class="solr.DirectUpdateHandler2"><updateLog/></updateHandler>
		<requestHandler name="/select" class="solr.SearchHandler"/></config>`
	schemaStart = `<schema name="test" version="1.6"><uniqueKey>id</uniqueKey>
		<fieldType name="string" class="solr.StrField" docValues="true"/> <fieldType name="boolean" class="solr.BoolField"/>
		<fieldType name="int" class="solr.IntPointField" docValues="true"/> <fieldType name="long" class="solr.LongPointField" docValues="true"/>
		<fieldType name="float" class="solr.FloatPointField" docValues="true"/> <fieldType name="double" class="solr.DoublePointField" docValues="true"/>
		<fieldType name="date" class="solr.DatePointField" docValues="true"/>
		<fieldType name="text" class="solr.TextField"><analyzer><tokenizer name="standard"/><filter name="lowercase"/></analyzer></fieldType>
		<field name="id" type="string" required="true"/> <field name="_version_" type="long" indexed="false" stored="false"/>`
)

// solrServer is this test binary's one Solr, which ends with it.
var solrServer struct {
	sync.Mutex
	url  *url.URL
	home string
}

// Solr is one XWiki's two cores on a real Solr 9, behind a front that asks for a password and can fail.
type Solr struct {
	// Flags give a worker these cores.
	Flags []string
	// Down fails every request, and ReadOnly every update. Mute applies updates and loses their replies.
	Down, ReadOnly, Mute atomic.Bool
	// Reads and Updates count the requests that arrived.
	Reads, Updates atomic.Int64

	t      testing.TB
	prefix string
}

// StartSolr looks in SOLR_INSTALL_DIR, and then where .ci/run installs. It skips the
// test without a Solr. The first call's folder is the server's, for the caller to remove.
func StartSolr(t testing.TB, folder string) *Solr {
	t.Helper()
	install := cmp.Or(os.Getenv("SOLR_INSTALL_DIR"), filepath.Join(tools("solr"), "libexec", "apache-solr"))
	java, noJava := javaOf(filepath.Join(install, "..", ".."))
	if _, err := os.Stat(filepath.Join(install, "server", "start.jar")); cmp.Or(err, noJava) != nil {
		t.Skipf("this test needs Solr 9; .ci/run installs it (%v)", cmp.Or(err, noJava))
	}
	solrServer.Lock()
	defer solrServer.Unlock()
	if solrServer.url == nil {
		launchSolr(t, java, install, filepath.Join(folder, "solr"))
	}
	s := &Solr{t: t, prefix: fmt.Sprint("wiki", instances.Add(1))}
	for core := range coreFields {
		s.createCore(core)
	}
	proxy := httputil.NewSingleHostReverseProxy(solrServer.url)
	proxy.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) }
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { s.serve(w, r, proxy) }))
	t.Cleanup(front.Close)
	address := strings.Replace(front.URL, "//", "//xwiki:"+SolrPassword+"@", 1) + "/solr"
	s.Flags = []string{"--solr-url", address, "--solr-core-prefix", s.prefix, "--solr-every", "100ms"}
	return s
}

func launchSolr(t testing.TB, java, install, home string) {
	socket, err := net.Listen("tcp", "127.0.0.1:0")
	pgtest.Must(t, err)
	port := strconv.Itoa(socket.Addr().(*net.TCPAddr).Port)
	pgtest.Must(t, cmp.Or(socket.Close(), os.MkdirAll(home, 0o700), os.WriteFile(filepath.Join(home, "solr.xml"), []byte("<solr/>"), 0o600)))
	cmd := exec.Command(java, "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx384m", "-Dsolr.jetty.host=127.0.0.1", "-Djetty.port="+port,
		"-Dsolr.solr.home="+home, "-Dsolr.log.dir="+home, "-Djava.io.tmpdir="+home, "-Dsolr.install.dir="+install,
		"-jar", "start.jar", "--module=http")
	cmd.Dir = filepath.Join(install, "server")
	pgtest.Must(t, child.Start(cmd, syscall.SIGKILL))
	running, ended := context.WithCancelCause(t.Context())
	go func() { ended(cmd.Wait()) }()
	// A JVM on a busy machine needs longer than anything else that tests wait for.
	starting, cancel := context.WithTimeout(running, 5*pgtest.Patience)
	defer cancel()
	address := &url.URL{Scheme: "http", Host: "127.0.0.1:" + port}
	for status := 0; status != http.StatusOK; {
		if !loop.Sleep(starting, 100*time.Millisecond, nil) {
			t.Fatalf("Solr did not start: %v", context.Cause(starting))
		}
		status, _ = exchange(starting, http.MethodGet, address.String()+"/solr/admin/cores", http.Header{}, nil)
	}
	solrServer.url, solrServer.home = address, home
}

func (s *Solr) createCore(core string) {
	schema := []byte(schemaStart)
	for kind, names := range coreFields[core] {
		for name := range strings.FieldsSeq(names) {
			schema = fmt.Appendf(schema, `<field name=%q type=%q multiValued="%t" stored="%t"/>`,
				strings.TrimRight(name, "+-"), kind, strings.Contains(name, "+"), !strings.HasSuffix(name, "-"))
		}
	}
	conf := filepath.Join(solrServer.home, s.prefix+"_"+core, "conf")
	pgtest.Must(s.t, cmp.Or(os.MkdirAll(conf, 0o700), os.WriteFile(filepath.Join(conf, "solrconfig.xml"), []byte(solrConfig), 0o600),
		os.WriteFile(filepath.Join(conf, "schema.xml"), append(schema, "</schema>"...), 0o600)))
	s.call("admin/cores?action=CREATE&name="+s.prefix+"_"+core, "")
}

func (s *Solr) serve(w http.ResponseWriter, r *http.Request, solr http.Handler) {
	isUpdate := strings.HasSuffix(r.URL.Path, "/update")
	if isUpdate {
		s.Updates.Add(1)
	} else {
		s.Reads.Add(1)
	}
	switch _, password, _ := r.BasicAuth(); {
	case password != SolrPassword:
		w.WriteHeader(http.StatusUnauthorized)
	case s.Down.Load(), isUpdate && s.ReadOnly.Load():
		w.WriteHeader(http.StatusServiceUnavailable)
	case isUpdate && s.Mute.Load():
		solr.ServeHTTP(httptest.NewRecorder(), r)
		w.WriteHeader(http.StatusGatewayTimeout)
	default:
		solr.ServeHTTP(w, r)
	}
}

func (s *Solr) call(path, body string) []byte {
	s.t.Helper()
	method := http.MethodPost
	if body == "" {
		method = http.MethodGet
	}
	status, reply := exchange(context.Background(), method, solrServer.url.String()+"/solr/"+path, http.Header{"Content-Type": {"application/json"}}, []byte(body))
	if status != http.StatusOK {
		s.t.Fatalf("Solr answered %d to %s: %s", status, path, reply)
	}
	return reply
}

// Write does what XWiki would: it posts JSON to a core's update handler, and commits.
func (s *Solr) Write(core, body string) {
	s.t.Helper()
	s.call(s.prefix+"_"+core+"/update?commit=true", body)
}

// Find returns a line for each document that matches, in order of id, with the
// JSON of each field that is asked for. A missing one is -.
func (s *Solr) Find(core, query string, fields ...string) string {
	s.t.Helper()
	var reply struct {
		Response struct{ Docs []map[string]json.RawMessage }
	}
	ask := url.Values{"q": {query}, "sort": {"id asc"}, "rows": {"10000"}, "indent": {"false"}}
	pgtest.Must(s.t, json.Unmarshal(s.call(s.prefix+"_"+core+"/select?"+ask.Encode(), ""), &reply))
	lines := make([]string, len(reply.Response.Docs))
	for i, doc := range reply.Response.Docs {
		values := make([]string, len(fields))
		for j, field := range fields {
			values[j] = cmp.Or(string(doc[field]), "-")
		}
		lines[i] = strings.Join(values, " ")
	}
	return strings.Join(lines, "\n")
}

// Await waits until Find returns the lines.
func (s *Solr) Await(core, query, fields string, lines ...string) {
	s.t.Helper()
	got, want := "", strings.Join(lines, "\n")
	defer func() {
		if got != want {
			s.t.Logf("Solr has:\n%s", got)
		}
	}()
	pgtest.Await(s.t, "Solr to have:\n"+want, func() bool { got = s.Find(core, query, strings.Fields(fields)...); return got == want })
}

// AwaitRounds waits until the singleton has read both cores several times more.
func (s *Solr) AwaitRounds() {
	s.t.Helper()
	const enough = 25
	from := s.Reads.Load()
	pgtest.Await(s.t, "more rounds", func() bool { return s.Reads.Load() > from+enough })
}
