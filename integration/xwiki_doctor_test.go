package integration

import (
	"slices"
	"strings"
	"testing"

	"github.com/soloist/soloist/internal/inbox"
	"github.com/soloist/soloist/internal/pgtest"
	"github.com/soloist/soloist/internal/standin"
	"github.com/soloist/soloist/internal/xwiki/xwikitest"
)

func TestTheDoctorExaminesXWikiBeforeTheFirstStart(t *testing.T) {
	t.Parallel()
	x := xwikitest.Start(t)
	database := pgtest.Shared(t).EmptyDatabase(t)
	sound := beside(x, xwikitest.Password)
	expectDiagnoses(t, database, sound, `problem xwiki: XWiki's tables are not in this database under schema "public"; check --database-url, --xwiki-db`)

	db := xwikitest.Database{T: t, Pool: pgtest.Open(t, database)}
	db.CreateWiki("xwiki")
	expect(t, expectDiagnoses(t, database, sound),
		"the bridge ran a test job in XWiki stand-in, whose time zone is "+xwikitest.TimeZone, "wikis found: 1, of which 1 have no triggers")

	const wrong, denied = "a wrong password", "did not accept --xwiki-user and --xwiki-password"
	printed := expectDiagnoses(t, database, append(beside(x, wrong), properties(t, 10)), "problem xwiki: self-test failed: XWiki "+denied)
	if strings.Contains(printed, wrong) {
		t.Errorf("the password is in %s", printed)
	}
	expectDiagnoses(t, database, append(sound, "--app-url", x.URL.String()+"/elsewhere"),
		"problem xwiki: import what worker xwiki bridge writes", "problem xwiki: cannot tell whether its XWiki runs its own scheduler")
	if pgtest.Value[bool](t, db.Pool, "SELECT to_regnamespace('soloist') IS NOT NULL") {
		t.Error("the doctor made our schema")
	}
}

func TestTheDoctorFindsWhatXWikiStillDoes(t *testing.T) {
	t.Parallel()
	xa, xb, solr := xwikitest.Start(t), xwikitest.Start(t), startSolr(t)
	c := newCluster(t, patientLease)
	db := xwikitest.Database{T: t, Pool: c.db}
	db.CreateWiki("xwiki")
	xa.SetScheduler(true)
	everything := slices.Concat(beside(xa, xwikitest.Password), solr.Flags, []string{
		"--osv", serveStandIn(t, standin.NewOSV()),
		"--xwiki-mail", "--smtp-url", "smtp://" + startInbox(t, inbox.Config{}).Address, "--mail-from", "wiki@example.com",
	})
	expect(t, expectDiagnoses(t, c.url, everything, noMember,
		"problem xwiki: this member: its XWiki still runs its own scheduler; set scheduler.enabled=false",
		"problem xwiki: this member: its XWiki still runs its own security scan; set extension.security.scan.enabled=false",
		"problem xwiki: this member: its XWiki still sends live mail itself; set notifications.emails.live.graceTime",
	), xwikitest.Extensions, xwikitest.Events)

	// What only another member can see, and a flag in which it differs.
	c.start("a", beside(xa, xwikitest.Password)...).awaitWarning("its own scheduler")
	b := c.start("b", append(beside(xb, xwikitest.Password), "--xwiki-public-url", "https://wiki.example.com")...)
	pgtest.Await(t, "the members' flags", func() bool { return c.rows("member_settings") == 2 })
	const held = "mirrored pages are held: member a: its XWiki still runs its own scheduler"
	b.cli("", "doctor").says(t, 1, held)
	db.Save(xwikitest.Job("xwiki:Jobs.Bad", "every day", "Normal"))
	c.awaitSome("pages")
	expectDiagnoses(t, c.url, slices.Concat(beside(xb, xwikitest.Password), solr.Flags, []string{"--solr-core-prefix", "other"}),
		"warning flags: --xwiki-public-url is https://wiki.example.com on b and left out on a",
		"problem pages: edit or delete it in XWiki", "problem xwiki: "+held,
		"problem xwiki: no core other_"+xwikitest.Extensions, "problem xwiki: no core other_"+xwikitest.Events)
}
