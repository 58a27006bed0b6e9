package cli

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/status"

	"github.com/quoinkv/quoin/internal/logging/printable"
)

// The exit codes, which docs/cli.md promises to scripts.
const (
	exitOK        = 0
	exitFailure   = 1
	exitUsage     = 2
	exitUnhealthy = 3 // the command worked, and what it looked at is unhealthy
	exitNotFound  = 4
)

// An app is one run of the program: its streams, environment and --json.
// Results go to stdout, and everything else to stderr.
type app struct {
	stdin          io.Reader
	stdout, stderr io.Writer
	environ        []string
	json           bool

	// results buffers stdout, and remembers the first failure to write.
	results *bufio.Writer
	// clients are closed when the command ends.
	clients []*clientv3.Client
	denial  denial
}

func newApp(stdin io.Reader, stdout, stderr io.Writer, environ []string) *app {
	return &app{stdin: stdin, stdout: stdout, stderr: stderr, environ: environ, results: bufio.NewWriter(stdout)}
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
		{rpctypes.ErrUserEmpty.Error(), "auth is on, so give --user"},
		{"context deadline exceeded", "no answer came in time; `quoin status` shows whether the cluster has a leader, and --command-timeout waits longer"},
		{"unknown service quoin.", "this command needs Quoin, and the endpoint seems to be etcd, or an older Quoin"},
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
		text(a.results)
		return a.results.Flush()
	}
	encoded, err := json.Marshal(result)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(a.stdout, printable.JSON(string(encoded)))
	return err
}

// printf is print for a text that one format gives.
func (a *app) printf(result any, format string, args ...any) error {
	return a.print(result, func(w io.Writer) { fmt.Fprintf(w, format, args...) })
}

// printVerdict is print for a command that ends with exitUnhealthy unless what it looked at is healthy.
func (a *app) printVerdict(healthy bool, result any, text func(w io.Writer)) error {
	if err := a.print(result, text); err != nil || healthy {
		return err
	}
	return exitError{code: exitUnhealthy}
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
