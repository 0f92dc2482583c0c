package integration

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/soloist/soloist/internal/doctor"
	"github.com/soloist/soloist/internal/inbox"
	"github.com/soloist/soloist/internal/pgtest"
	"github.com/soloist/soloist/internal/standin"
	"github.com/soloist/soloist/lock"
)

func passwordOf(t testing.TB, address string) string {
	return must(pgconn.ParseConfig(address))(t).Password
}

// expectDiagnoses runs the doctor on a database. Each of want is "level check: part
// of the message", and together they are all that is not ok. It returns what was printed.
func expectDiagnoses(t *testing.T, database string, flags []string, want ...string) string {
	t.Helper()
	got := runCommand(t, workerCommand(append([]string{"doctor", "--json", "--database-url", database}, flags...)...), "")
	var report doctor.Report
	if err := json.Unmarshal([]byte(got.stdout), &report); err != nil || strings.Contains(got.stdout+got.stderr, passwordOf(t, database)) {
		t.Fatalf("%v: %+v", err, got)
	}
	found := slices.DeleteFunc(report.Checks, func(d doctor.Diagnosis) bool { return d.Level == doctor.OK })
	fails := slices.ContainsFunc(want, func(w string) bool { return strings.HasPrefix(w, "problem") })
	if !slices.EqualFunc(found, want, func(d doctor.Diagnosis, w string) bool {
		head, part, _ := strings.Cut(w, ": ")
		return head == fmt.Sprint(d.Level, " ", d.Check) && strings.Contains(d.Message, part)
	}) || fails != (got.status == 1) {
		t.Errorf("it exits with %d and finds %+v\nand not %q", got.status, found, want)
	}
	return got.stdout
}

const noMember = "warning election: no member is running"

func TestTheDoctorFindsNothingInASoundCluster(t *testing.T) {
	t.Parallel()
	x := newIndexed(t)
	a, _, _ := x.startThree()
	a.putPage("p", never, "/")
	table := a.succeed("", "doctor")
	expect(t, table, "version", "primary", "pooler", "clock", "privileges", "election", "flags", "pages", "connections", "app", "smtp", "repository", "osv")
	if strings.Count("\n"+table, "\nok ") != strings.Count(table, "\n") || x.inbox.Count() != 0 {
		t.Errorf("with %d mails sent, the doctor says:\n%s", x.inbox.Count(), table)
	}
	if stored := pgtest.Value[string](t, x.db, "SELECT string_agg(settings::text, '') FROM soloist.member_settings"); strings.Contains(stored, repositoryPassword) {
		t.Errorf("the stored flags are %s", stored)
	}
}

func TestTheDoctorAsksTheNamedMemberThoughTheDatabaseIsInTheEnvironment(t *testing.T) {
	t.Parallel()
	a := newCluster(t).start("a")
	cmd := workerCommand("doctor", "--url", a.URL, "--token", a.Token)
	cmd.Env = append(cmd.Env, "SOLOIST_DATABASE_URL="+pgtest.Shared(t).URL("absent"))
	if got := runCommand(t, cmd, ""); got.status != 0 {
		t.Errorf("%+v", got)
	}
}

func TestTheDoctorFindsMembersThatDisagree(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	a := c.start("a", "--allow-url", "http://127.0.0.1:1", "--sql-url", c.url, "--notify", "ops@example.com")
	c.start("b")
	c.start("b", "--scheduler=false").awaitRole(lock.Standby)
	a.putPage("outside", never, "http://127.0.0.1:1/")
	a.succeed("{id: sql, cron: '"+never+"', action: {sql: SELECT 1}}", "pages", "apply")
	pgtest.Await(t, "the members' flags", func() bool { return c.rows("member_settings") == 3 })
	expectDiagnoses(t, c.url, nil,
		`problem election: share the member id "b"`,
		"warning flags: --notify is [] on b, b and [ops@example.com] on a",
		`problem pages: member "b" is the singleton, 2 of the pages will fail, such as page "outside": action.http.url: this member may not call`)
}

func TestTheDoctorFindsFaultsOfTheDatabase(t *testing.T) {
	t.Parallel()
	server := pgtest.Shared(t)
	for name, c := range map[string]struct {
		empty bool
		sql   string // as a superuser; DB and ROLE stand for their names
		want  []string
	}{
		"none, before the first start": {true, "", nil},
		"no right to the schema":       {true, "REVOKE CREATE ON DATABASE DB FROM ROLE", []string{"problem privileges: CREATE SCHEMA soloist AUTHORIZATION"}},
		"another role's table":         {false, "ALTER TABLE soloist.runs OWNER TO postgres", []string{"problem privileges: belong to postgres"}},
		"no right to end a session":    {false, "REVOKE EXECUTE ON FUNCTION pg_terminate_backend FROM PUBLIC", []string{"problem privileges: GRANT EXECUTE"}},
		"read-only":                    {true, "ALTER DATABASE DB SET default_transaction_read_only = on", []string{"problem primary: read-only"}},
		"few connections":              {true, "ALTER DATABASE DB CONNECTION LIMIT 10", []string{"problem connections: CONNECTION LIMIT of database"}},
		"a foreign session":            {false, "SELECT pg_advisory_lock(1399811183, 1)", []string{noMember, "problem election: pg_terminate_backend("}},
		"a wrong clock": {true, `
			CREATE FUNCTION public.clock_timestamp() RETURNS timestamptz RETURN now() + interval '1h';
			ALTER DATABASE DB SET search_path = public, pg_catalog`, []string{"warning clock: behind the database's"}},
	} {
		t.Run(name, func(t *testing.T) {
			database := server.EmptyDatabase
			if !c.empty {
				database = server.Database
			}
			address := must(url.Parse(database(t)))(t)
			superuser := must(pgtest.Open(t, server.URL(address.Path[1:])).Acquire(t.Context()))(t)
			defer superuser.Release()
			pgtest.Exec(t, superuser, strings.NewReplacer("DB", address.Path[1:], "ROLE", address.User.Username()).Replace(c.sql))
			expectDiagnoses(t, address.String(), nil, c.want...)
		})
	}
}

func TestTheDoctorTriesTheDatabaseOfSQLActions(t *testing.T) {
	t.Parallel()
	server := pgtest.Shared(t)
	database := server.Database(t)
	expectDiagnoses(t, database, []string{"--sql-url", database}, noMember)
	absent := must(url.Parse(database))(t)
	absent.Path = "/absent"
	expectDiagnoses(t, database, []string{"--sql-url", absent.String()}, noMember, "problem sql: does not exist")
}

func TestTheDoctorChecksTheRestWhenTheDatabaseRefuses(t *testing.T) {
	t.Parallel()
	const wrong = "a-wrong-password"
	store, relay := standin.NewXWiki(), startInbox(t, inbox.Config{User: "ann", Password: "right"})
	store.RequireAuth("ann", "right")
	withPassword := func(address string) string { return strings.Replace(address, "//", "//ann:"+wrong+"@", 1) }
	database, nothing := must(url.Parse(pgtest.Shared(t).URL("postgres")))(t), serveStandIn(t, http.NotFoundHandler())
	database.User = url.UserPassword("ann", wrong)
	expectDiagnoses(t, database.String(), []string{
		"--app-ready-url", withPassword(nothing), "--smtp-url", withPassword("smtp://" + relay.Address), "--mail-from", "wiki@example.com",
		"--repository", "store:xwiki:" + withPassword(serveStandIn(t, store)), "--repository", "central:maven:" + withPassword(serveStandIn(t, store)),
		"--osv", withPassword(nothing),
	}, "problem database: password authentication failed", "problem app: 404", "problem smtp: --smtp-url",
		"problem repository: repository store", "problem repository: repository central", "problem osv: 404")
}

func TestTheDoctorFindsAPoolerInTransactionMode(t *testing.T) {
	t.Parallel()
	expectDiagnoses(t, startPgBouncer(t, pgtest.Shared(t).EmptyDatabase(t), "transaction"), nil, "problem pooler: session mode")
}

func TestTheDoctorFindsAStandbyUnlessTheURLAlsoNamesThePrimary(t *testing.T) {
	t.Parallel()
	primary := pgtest.Own(t, "fsync=off")
	database := primary.EmptyDatabase(t)
	standby := hostOf(primary.Replica(t).URL(""))
	expectDiagnoses(t, withHost(database, standby), nil, "problem primary: is a standby")
	expectDiagnoses(t, withHost(database, standby+","+hostOf(database)), nil)
}
