// Command worker runs beside each member of a clustered application, and is
// also the command line for a running cluster.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"regexp"
	"strings"
	"syscall"

	"github.com/alecthomas/kong"
	"github.com/willabides/kongplete"
)

type commands struct {
	Serve   serveCommand   `cmd:"" help:"Run this member's worker."`
	Dev     devCommand     `cmd:"" help:"Try it out: a private PostgreSQL and three members, with examples."`
	Migrate migrateCommand `cmd:"" help:"Apply or list the database migrations."`

	Status   statusCommand   `cmd:"" help:"Show the singleton, the members and any warnings."`
	Doctor   doctorCommand   `cmd:"" help:"Check what breaks clusters, and say how to mend it."`
	Terms    termsCommand    `cmd:"" help:"List who was the singleton when, and why each term ended."`
	Handover handoverCommand `cmd:"" help:"Move the singleton's role to another member."`
	Pause    pauseCommand    `cmd:"" help:"Start no run until resumed, for maintenance."`
	Resume   resumeCommand   `cmd:"" help:"End a pause."`

	Pages           pagesCommand           `cmd:"" help:"Manage job pages."`
	Runs            runsCommand            `cmd:"" help:"See and cancel runs."`
	Tasks           tasksCommand           `cmd:"" help:"See and start built-in work."`
	Mails           mailsCommand           `cmd:"" help:"See notification mail, and retry what failed."`
	Extensions      extensionsCommand      `cmd:"" help:"Search the extension index, and list upgrades."`
	Vulnerabilities vulnerabilitiesCommand `cmd:"" help:"List and dismiss what the security scan found."`

	XWiki xwikiCommand `cmd:"" name:"xwiki" help:"Prepare an XWiki: the bridge, and triggers on its tables."`

	Cron       cronCommand       `cmd:"" help:"Show the next fire times of an expression. Needs no server."`
	Version    versionCommand    `cmd:"" help:"Show the version."`
	Completion completionCommand `cmd:"" help:"Print a script that makes a shell complete commands and flags."`
}

// Exit statuses.
const (
	exitFailure = 1
	exitUsage   = 2
)

// variableValue matches where kong repeats a variable, which may hold a password.
var variableValue = regexp.MustCompile(`(?s)\(from envar (\w+)=.*`)

func main() { os.Exit(run(os.Args[1:])) }

func newParser() *kong.Kong {
	return kong.Must(&commands{},
		kong.Name("worker"),
		kong.Description("Soloist makes background work happen once for a cluster, and go on when a member leaves."),
		kong.DefaultEnvars("SOLOIST"),
		kong.Resolvers(kong.ResolverFunc(fromFile)),
		kong.ConfigureHelp(kong.HelpOptions{Compact: true, NoExpandSubcommands: true}),
	)
}

func run(arguments []string) int {
	parser := newParser()
	if os.Getenv("COMP_LINE") != "" {
		kongplete.Complete(parser) // exits
	}
	if len(arguments) == 0 {
		arguments = []string{"--help"}
	}
	command, err := parser.Parse(arguments)
	if err != nil {
		help := "worker --help"
		if parsing, ok := errors.AsType[*kong.ParseError](err); ok && parsing.Context.Selected() != nil {
			help = parsing.Context.Selected().FullPath() + " --help"
		}
		fmt.Fprintf(os.Stderr, "worker: %s; see %s\n", strings.TrimRight(variableValue.ReplaceAllString(err.Error(), "(from $1)"), "?."), help)
		return exitUsage
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	command.BindTo(ctx, (*context.Context)(nil))
	if err := command.Run(); err != nil {
		for line := range strings.SplitSeq(err.Error(), "\n") {
			fmt.Fprintln(os.Stderr, "worker:", printable(line))
		}
		return exitFailure
	}
	return 0
}
