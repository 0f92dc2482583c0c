package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/soloist/soloist/api"
	"github.com/soloist/soloist/examples"
	"github.com/soloist/soloist/internal/postgres"
	"github.com/soloist/soloist/internal/privatepg"
	"github.com/soloist/soloist/lock"
	"github.com/soloist/soloist/pages"
)

const demoMembers = 3

type devCommand struct {
	DevPort int `default:"7480" help:"The first member's port; the others follow. 0, or a port that is taken, is replaced by a free one."`
}

// demo is a whole cluster on this machine, gone without trace when it ends.
type demo struct {
	dir     string
	token   string
	members []*demoMember
	// settings are the environment of every member, which unlike their
	// arguments other users cannot read.
	settings []string
	// seeds fill the cluster once it answers, and notes, each "Name: value", are printed after them.
	seeds []func(context.Context, *api.Client) error
	notes []string

	servers []*http.Server
	running sync.WaitGroup
}

func (c *devCommand) Run(ctx context.Context) (err error) {
	ctx, stop := signal.NotifyContext(ctx, syscall.SIGHUP) // its terminal was closed
	defer stop()
	d := &demo{token: rand.Text()}
	if d.dir, err = os.MkdirTemp("", "soloist-dev-"); err != nil {
		return err
	}
	defer os.RemoveAll(d.dir)
	fmt.Println("Starting PostgreSQL and three members...")
	server, err := privatepg.Start(ctx)
	if err != nil {
		return err
	}
	defer server.Close()
	defer d.close(stop)

	if err := d.start(ctx, server, c.DevPort); err != nil && ctx.Err() == nil {
		return err
	}
	<-ctx.Done()
	fmt.Println("\nStopping...")
	return nil
}

func (d *demo) start(ctx context.Context, server *privatepg.Server, port int) error {
	for i := range demoMembers {
		member, err := d.newMember(fmt.Sprint("member-", i+1), port+i*min(port, 1))
		if err != nil {
			return err
		}
		d.members = append(d.members, member)
	}
	database, err := d.addDatabase(ctx, server)
	if err != nil {
		return err
	}
	for _, add := range []func(context.Context) error{d.addPages, d.addMail, d.addIndex} {
		if err := add(ctx); err != nil {
			return err
		}
	}
	for _, member := range d.members {
		d.running.Go(func() { member.supervise(ctx, d.settings) })
	}
	client := &api.Client{URL: "http://" + d.members[0].address, Token: d.token, Actor: "worker dev"}
	err = await(ctx, "the members' start", func() (bool, error) {
		cluster, err := client.Cluster(ctx)
		unready := slices.ContainsFunc(cluster.Members, func(m lock.MemberStatus) bool { return m.Role == lock.Unready })
		return len(cluster.Members) == demoMembers && cluster.Singleton != nil && !unready, err
	})
	for _, seed := range d.seeds {
		if err == nil {
			err = seed(ctx, client)
		}
	}
	if err != nil {
		return err
	}
	return d.welcome(ctx, client, database)
}

// addDatabase makes one role for the workers and one for SQL pages, as an operator would.
func (d *demo) addDatabase(ctx context.Context, server *privatepg.Server) (workerURL string, err error) {
	conn, err := pgx.Connect(ctx, server.URL("postgres"))
	if err != nil {
		return "", err
	}
	defer postgres.Close(conn)
	password := rand.Text()
	_, err = conn.Exec(ctx, fmt.Sprintf(`
		CREATE ROLE soloist LOGIN PASSWORD '%s';
		CREATE SCHEMA soloist AUTHORIZATION soloist;
		CREATE ROLE app LOGIN PASSWORD '%[1]s';
		CREATE TABLE sessions AS SELECT n AS id, now() + n * interval '10s' AS expires FROM generate_series(1, 10000) n;
		GRANT SELECT, DELETE ON sessions TO app`, password))
	as := func(role string) string {
		u, _ := url.Parse(server.URL("postgres"))
		u.User = url.UserPassword(role, password)
		return u.String()
	}
	d.settings = append(d.settings, "SOLOIST_DATABASE_URL="+as("soloist"), "SOLOIST_SQL_URL="+as("app"), "SOLOIST_TOKEN="+d.token)
	return as("soloist"), err
}

func (d *demo) addPages(context.Context) error {
	commands, secrets := filepath.Join(d.dir, "commands"), filepath.Join(d.dir, "secrets")
	err := errors.Join(
		os.CopyFS(d.dir, examples.Files),
		os.Chmod(filepath.Join(commands, "disk-usage"), 0o700),
		os.Mkdir(secrets, 0o700),
		os.WriteFile(filepath.Join(secrets, "app-key"), []byte(rand.Text()), 0o600),
	)
	var files pageFiles
	files.read(filepath.Join(d.dir, "pages"))
	d.settings = append(d.settings, "SOLOIST_COMMANDS_DIR="+commands, "SOLOIST_SECRETS_DIR="+secrets)
	d.seeds = append(d.seeds, func(ctx context.Context, client *api.Client) error {
		_, err := client.Apply(ctx, files.pages, pages.ApplyOptions{Set: "examples"})
		return err
	})
	return errors.Join(append(files.faults, err)...)
}

// serve puts a handler on a free loopback port until the demo ends, and returns its URL.
func (d *demo) serve(handler http.Handler) (string, error) {
	socket, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	server := &http.Server{Handler: handler, ReadHeaderTimeout: time.Minute}
	d.servers = append(d.servers, server)
	go server.Serve(socket) //nolint:errcheck // it ends at Close
	return "http://" + socket.Addr().String(), nil
}

func (d *demo) close(stop func()) {
	stop()
	d.running.Wait()
	for _, server := range d.servers {
		_ = server.Close()
	}
}

func (d *demo) welcome(ctx context.Context, client *api.Client, database string) error {
	cluster, err := client.Cluster(ctx)
	worker := "worker"
	if self, _ := os.Executable(); strings.Contains(self, "go-build") {
		worker = "go run ./cmd/worker"
	}
	return show(outputFlags{}, cluster, err, func(t *table) {
		t.line("")
		t.row("MEMBER", "ROLE", "API", "APP", "PID")
		singleton := cluster.Members[0].PID
		for i, m := range cluster.Members {
			t.row(m.ID, m.Role, "http://"+d.members[i].address, d.members[i].app, m.PID)
			if m.Role == lock.Singleton {
				singleton = m.PID
			}
		}
		t.line("")
		// After the #, the token reaches no server, and the page takes it out of the address bar.
		t.row("Admin page:", client.URL+"/sign-in#token="+d.token)
		t.row("Token:", d.token)
		t.row("Database:", database)
		for _, note := range d.notes {
			name, value, _ := strings.Cut(note, ": ")
			t.row(name+":", value)
		}
		t.block(fmt.Sprintf(`
In another terminal:

  export SOLOIST_URL=%s SOLOIST_TOKEN=%s
  %s status
  %[3]s runs list
  kill -9 %d    # the singleton; another member carries on

Ctrl-C stops everything.

`, client.URL, d.token, worker, singleton))
	})
}
