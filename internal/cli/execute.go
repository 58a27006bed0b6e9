package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/quoinkv/quoin/internal/transfer/keyset"
)

// execute runs the command that args name, and returns the exit code.
func (a *app) execute(ctx context.Context, root *cobra.Command, args []string) int {
	root.SetArgs(append([]string{}, args...)) // cobra takes nil to mean os.Args
	root.SetIn(a.stdin)
	root.SetOut(a.stdout)
	root.SetErr(a.stderr)
	root.SilenceErrors, root.SilenceUsage = true, true
	root.PersistentFlags().BoolVar(&a.json, "json", false, "print results as JSON")

	// Whatever fails before a command's own code runs is a mistake in its use.
	ran := false
	var prepare func(*cobra.Command)
	prepare = func(cmd *cobra.Command) {
		if run := cmd.RunE; run != nil {
			cmd.RunE = func(cmd *cobra.Command, args []string) error { ran = true; return run(cmd, args) }
		} else if cmd.Run == nil {
			cmd.RunE = needSubcommand
		}
		if cmd.ValidArgsFunction == nil && !strings.Contains(cmd.Use, "FILE") && !strings.Contains(cmd.Use, "DIRECTORY") {
			cmd.ValidArgsFunction = cobra.NoFileCompletions
		}
		for _, sub := range cmd.Commands() {
			prepare(sub)
		}
	}
	addCompletionCommand(root)
	prepare(root)
	showSwitchesPlainly(root)

	cmd, err := root.ExecuteContextC(ctx)
	for _, client := range a.clients {
		client.Close()
	}
	if err == nil {
		return exitOK
	}
	exit, ok := errors.AsType[exitError](err)
	switch {
	case ok && exit.err == nil:
		return exit.code
	case errors.Is(err, keyset.ErrEmpty):
		exit.code = exitNotFound
	case !ok && ran:
		exit.code = exitFailure
	case !ok:
		exit.code = exitUsage
	}
	fmt.Fprintf(a.stderr, "quoin: %s\n", escapeLines(strings.TrimPrefix(a.denial.explain(describe(err)), "quoin: ")))
	if exit.code == exitUsage {
		fmt.Fprintf(a.stderr, "Try: %s --help\n", cmd.CommandPath())
	}
	return exit.code
}

// addCompletionCommand must follow SetOut, because the command keeps the output that it is made with.
func addCompletionCommand(root *cobra.Command) {
	root.InitDefaultCompletionCmd()
	if cmd, _, err := root.Find([]string{"completion"}); err == nil && cmd != root {
		cmd.Short, cmd.Args = "Print a script that completes commands and flags in a shell", nil
		cmd.Example = "  source <(quoin completion bash)\n  quoin completion fish > ~/.config/fish/completions/quoin.fish"
	}
}

// showSwitchesPlainly keeps pflag from printing "[=true|false]" after every switch in the help.
func showSwitchesPlainly(root *cobra.Command) {
	type plain struct{ pflag.Value } // without IsBoolFlag
	usage := root.UsageFunc()
	root.SetUsageFunc(func(cmd *cobra.Command) error {
		cmd.Flags().VisitAll(func(flag *pflag.Flag) {
			if flag.Value.Type() == "bool" {
				flag.Value = plain{flag.Value}
			}
		})
		return usage(cmd)
	})
}

var etcdctlCommands = []string{"defrag", "elect", "endpoint", "lock", "snapshot", "txn"}

// needSubcommand stands in for a command that only groups others, to which
// cobra would answer a misspelt one with help and success.
func needSubcommand(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return cmd.Help()
	}
	if !cmd.HasParent() && slices.Contains(etcdctlCommands, args[0]) {
		return usageErrorf("unknown command %q: etcdctl has it, and works with Quoin", args[0])
	}
	cmd.SuggestionsMinimumDistance = 2
	if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
		return usageErrorf("unknown command %q (did you mean %s?)", args[0], near[0])
	}
	return usageErrorf("unknown command %q", args[0])
}
