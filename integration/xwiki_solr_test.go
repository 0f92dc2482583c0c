package integration

import (
	"fmt"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/soloist/soloist/internal/pgtest"
	"github.com/soloist/soloist/internal/standin"
	"github.com/soloist/soloist/internal/xwiki/xwikitest"
)

// startSolr keeps Solr's files beside the worker, whose folder TestMain removes.
func startSolr(t *testing.T) *xwikitest.Solr {
	return xwikitest.StartSolr(t, filepath.Dir(workerBinary))
}

func TestXWikiSolrFollowsTheIndexAndKeepsItsVerdicts(t *testing.T) {
	t.Parallel()
	const core = xwikitest.Extensions
	solr := startSolr(t)
	// XWiki has judged version 1, and its own scan once covered something that we do not see.
	solr.Write(core, `[
		{"id": "g:blog/1", "s_extensionId": "g:blog", "version": "1", "s_indexDate": "2020-01-01T00:00:00Z", "name": "Theirs", "s_last": true,
		 "installedNamespaces": ["{root}"], "s_compatibleNamespaces": ["wiki:a"], "s_incompatibleNamespaces": ["wiki:b"]},
		{"id": "g:unseen/1", "s_extensionId": "g:unseen", "version": "1", "security_cveID": ["CVE-0000-9"]}]`)
	x := newIndexed(t, append(solr.Flags, patientLease, "--reclaim-after", "0s")...)
	x.store.Publish(standin.Release{
		ID: `g:a/b\c "${x}"`, Version: "3", Name: "Odd", Type: "jar", Recommended: true, Category: strings.Repeat("long", 10_000),
		Authors: []standin.Author{{Name: "AC/DC"}}, Features: []standin.Feature{{ID: "g:old", Version: "2"}},
	})
	const many = 600 // more than one page and one batch
	for i := range many {
		x.store.Publish(standin.Release{ID: fmt.Sprint("many:e", i), Version: "1"})
	}

	solr.Down.Store(true)
	a := x.startWithBlog("a", "1")
	x.settle(a)
	a.awaitWarning("cannot publish the extension index to Solr")
	if shown := a.cli("", "status").stdout + a.log(); strings.Contains(shown, xwikitest.SolrPassword) {
		t.Errorf("the password shows: %s", shown)
	}
	a.cli("", "doctor").says(t, 1, "cannot read Solr")
	solr.Down.Store(false)

	const blog, listing = `s_extensionId:"g:blog"`, "id name repository s_last installedNamespaces s_compatibleNamespaces s_incompatibleNamespaces"
	solr.Await(core, blog, listing, `"g:blog/1" "Theirs" - false ["{root}"] ["wiki:a"] ["wiki:b"]`, `"g:blog/2" "Diary" "store" true - - -`)
	solr.Await(core, "name:odd AND authors_index:dc", "id type recommended authors extensionfeatures",
		`"g:a\\/b\\\\c \"${x}\"/3" "jar" true ["AC\\/DC"] ["g:old/2"]`)
	solr.Await(core, "s_extensionId:many*", "s_last", strings.Fields(strings.Repeat("true ", many))...)
	// The filter of XWiki's screen of vulnerabilities.
	const screen = "security_maxCVSS:{0 TO 10] AND is_core_extension:false AND installedNamespaces:*"
	const findings = "id security_cveID security_cveCVSS security_cveCount security_fixVersion security_is_reviewed_safe security_is_safe_explanations"
	const open = `"g:blog/1" ["CVE-0000-1"] [9.8] 1 "2" [false] [""]`
	solr.Await(core, screen, findings, open)

	solr.AwaitRounds()
	updates := solr.Updates.Load()
	if solr.AwaitRounds(); solr.Updates.Load() != updates {
		t.Error("an index that did not change was written again")
	}

	// The cleanup of a member that does not have it.
	solr.Write(core, `{"delete": "g:blog/1"}`)
	solr.Await(core, screen, findings, open)
	solr.Await(core, blog, "repository s_last installedNamespaces", `"local" false ["{root}"]`, `"store" true -`)

	a.cli("", "vulnerabilities", "dismiss", "CVE-0000-1", "--reason", "<b>{{groovy}}").says(t, 0, "")
	solr.Await(core, screen, "security_is_reviewed_safe security_is_safe_explanations", `[true] ["Dismissed: &lt;b&gt;&#123;&#123;groovy}}"]`)

	// The next singleton takes back what the last wrote of a version that is gone, and no more.
	x.startWithBlog("b", "2")
	a.stop(syscall.SIGTERM)
	solr.Await(core, "security_cveID:* OR (version:1 AND installedNamespaces:*)", "id", `"g:unseen/1"`)
	pgtest.Await(t, "the warning to go", func() bool { return !strings.Contains(x.singleton().cli("", "status").stdout, "Solr") })
}
