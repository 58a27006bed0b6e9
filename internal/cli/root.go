// Package cli is the quoin command: the server, and the tools for those who run it.
//
// Each command has a file named after it, with its help, its flags, and a result type that is its --json output.
// newRootCommand lists them. A command prints with app.print, and returns an error, which execute turns into a message
// and an exit code. It reaches a cluster through connectionFlags, or reads a member's settings with withServerFlags.
// Whatever came from outside goes through escape before it is shown.
package cli

import (
	"context"
	"io"
	"os"
	"os/signal"
	"path"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
)

// Run runs one command line, and returns its exit code. The first SIGINT or SIGTERM ends the command in good
// order, and a second one ends the process.
func Run(args, environ []string, stdin io.Reader, stdout, stderr io.Writer) int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop)
	return newApp(stdin, stdout, stderr, environ).run(ctx, args)
}

func (a *app) run(ctx context.Context, args []string) int {
	// An image's entry point is this program, and those who come from etcd's image name the program again.
	if len(args) > 0 && slices.Contains([]string{"etcd", "quoin"}, path.Base(args[0])) && !strings.HasPrefix(args[0], "-") {
		args = args[1:]
	}
	root := newRootCommand(a)
	if moved, ok := commandFirst(a, root, args); ok {
		args = moved
	} else if servesByDefault(args) {
		args = append([]string{"serve"}, args...)
	} else if len(args) > 1 && strings.HasPrefix(args[0], cobra.ShellCompRequestCmd) && servesByDefault(args[1:]) {
		args = slices.Insert(slices.Clone(args), 1, "serve")
	}
	return a.execute(ctx, root, args)
}

// commandFirst takes a line in etcdctl's habit, with connection flags before the command, and moves them behind it.
func commandFirst(a *app, root *cobra.Command, args []string) (moved []string, ok bool) {
	flags := a.connectionFlags(new(cobra.Command)).flags
	flags.Bool("json", false, "")
	flags.SetInterspersed(false)
	flags.SetOutput(io.Discard)
	if flags.Parse(args) != nil || flags.NArg() == 0 || flags.NArg() == len(args) {
		return nil, false
	}
	cmd, rest, err := root.Find(flags.Args())
	if err != nil || cmd == root {
		return flags.Args()[:1], true // to be refused as an unknown command
	}
	return slices.Concat(strings.Fields(cmd.CommandPath())[1:], args[:len(args)-flags.NArg()], rest), true
}

// servesByDefault reports whether a command line is one that etcd would take, so that a link named etcd works.
func servesByDefault(args []string) bool {
	if len(args) > 1 && args[0] == "--json" {
		args = args[1:]
	}
	return len(args) == 0 || strings.HasPrefix(args[0], "-") && !slices.Contains([]string{"-h", "--help", "--json"}, args[0])
}

func newRootCommand(app *app) *cobra.Command {
	root := &cobra.Command{
		Use:   "quoin",
		Short: "Quoin is a replicated key-value store that speaks etcd's API",
		Args:  cobra.ArbitraryArgs, // so that needSubcommand words the refusal
		Example: `  quoin                      # one member on localhost:2379
  quoin put greeting hello
  quoin status
  quoin serve --help         # the server's flags, which are etcd's`,
	}
	group := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
		for _, cmd := range commands {
			cmd.GroupID = title
			root.AddCommand(cmd)
		}
	}
	group("Set up", newInitCommand(app), newCertCommand(app))
	group("Run", newServeCommand(app), newDevCommand(app), newConfigCommand(app))
	group("Keys", newGetCommand(app), newPutCommand(app), newDelCommand(app), newWatchCommand(app), newHistoryCommand(app))
	group("Undo, copy and compare", newChangesCommand(app), newUndoCommand(app), newDiffCommand(app), newExportCommand(app),
		newImportCommand(app), newCopyCommand(app))
	group("Manage a cluster", newStatusCommand(app), newDoctorCommand(app), newTopCommand(app),
		newUpgradeCommand(app), newKeyringCommand(app), newLeaveCommand(app), newBenchCommand(app), newDebugCommand(app))
	group("Administer", newUserCommand(app), newRoleCommand(app), newAuthCommand(app), newMemberCommand(app), newMoveLeaderCommand(app),
		newQuotaCommand(app), newLeaseCommand(app), newAlarmCommand(app), newCompactCommand(app))
	group("Back up and recover", newBackupCommand(app), newRestoreCommand(app), newCheckCommand(app), newRepairCommand(app), newTidyCommand(app),
		newMigrateCommand(app))
	root.AddCommand(newVersionCommand(app))
	return root
}
