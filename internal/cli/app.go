package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"google.golang.org/grpc/status"
)

// The exit codes, which docs/cli.md promises to scripts.
const (
	exitOK        = 0
	exitFailure   = 1
	exitUsage     = 2
	exitUnhealthy = 3 // the command worked, and what it looked at is not well
	exitNotFound  = 4
)

// An app is one run of the program: its streams, environment and --json.
// Results go to stdout, and everything else to stderr.
type app struct {
	stdin          io.Reader
	stdout, stderr io.Writer
	environ        []string
	json           bool
}

func newApp(stdin io.Reader, stdout, stderr io.Writer, environ []string) *app {
	return &app{stdin: stdin, stdout: stdout, stderr: stderr, environ: environ}
}

func (a *app) getenv(name string) string {
	for _, entry := range slices.Backward(a.environ) {
		if value, ok := strings.CutPrefix(entry, name+"="); ok {
			return value
		}
	}
	return ""
}

// An exitError ends the program with a code. A nil err prints nothing, for a
// command whose output has already said why.
type exitError struct {
	code int
	err  error
}

func (e exitError) Error() string {
	if e.err == nil {
		return fmt.Sprintf("exit code %d", e.code)
	}
	return e.err.Error()
}

func (e exitError) Unwrap() error { return e.err }

func usageErrorf(format string, args ...any) error {
	return exitError{exitUsage, fmt.Errorf(format, args...)}
}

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
	if err == nil {
		return exitOK
	}
	exit, ok := errors.AsType[exitError](err)
	switch {
	case ok && exit.err == nil:
		return exit.code
	case !ok && ran:
		exit.code = exitFailure
	case !ok:
		exit.code = exitUsage
	}
	fmt.Fprintf(a.stderr, "quoin: %s\n", escapeLines(strings.TrimPrefix(describe(err), "quoin: ")))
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

// needSubcommand stands in for a command that only groups others, to which
// cobra would answer a misspelt one with help and success.
func needSubcommand(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return cmd.Help()
	}
	cmd.SuggestionsMinimumDistance = 2
	if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
		return usageErrorf("unknown command %q (did you mean %s?)", args[0], near[0])
	}
	return usageErrorf("unknown command %q", args[0])
}

// describe words an error for a person: without gRPC's wrapping, and with the
// next step where one is known.
func describe(err error) string {
	text := err.Error()
	var rpc interface {
		error
		GRPCStatus() *status.Status
	}
	if errors.As(err, &rpc) {
		text = strings.Replace(text, rpc.Error(), rpc.GRPCStatus().Message(), 1)
	}
	for _, hint := range [][2]string{
		{"etcdserver: user name is empty", "auth is on, so give --user"},
		{"context deadline exceeded", "no answer came in time; `quoin status` shows whether the cluster has a leader, and --command-timeout waits longer"},
		{"unknown service quoin.", "this command needs Quoin, and the endpoint seems to be etcd"},
	} {
		if strings.Contains(text, hint[0]) {
			return text + ": " + hint[1]
		}
	}
	return text
}

// print writes a command's result: as one line of JSON with --json, or else by text.
func (a *app) print(result any, text func(w io.Writer)) error {
	if !a.json {
		out := &checkedWriter{w: a.stdout}
		text(out)
		return out.err
	}
	encoded, err := json.Marshal(result)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(a.stdout, escapeJSON(string(encoded)))
	return err
}

// printEach is print for several results: a line of JSON for each, or one text for all.
func printEach[Result any](a *app, results []Result, text func(w io.Writer)) error {
	if !a.json {
		return a.print(nil, text)
	}
	for _, result := range results {
		if err := a.print(result, nil); err != nil {
			return err
		}
	}
	return nil
}

// orEmpty keeps a list from being null in JSON.
func orEmpty[T any](list []T) []T { return append([]T{}, list...) }

// A checkedWriter remembers its first failure.
type checkedWriter struct {
	w   io.Writer
	err error
}

func (c *checkedWriter) Write(b []byte) (n int, err error) {
	if c.err == nil {
		n, c.err = c.w.Write(b)
	}
	return n, c.err
}
