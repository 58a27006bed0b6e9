package cli

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"

	"github.com/quoinkv/quoin/internal/api/debug"
	"github.com/quoinkv/quoin/internal/api/quoinpb"
	"github.com/quoinkv/quoin/internal/logging"
)

type logLevelResult struct {
	Members []memberLogLevel `json:"members"`
}

type memberLogLevel struct {
	ID          string  `json:"id"`
	Name        string  `json:"name"`
	Level       string  `json:"level,omitempty"`
	Configured  string  `json:"configured,omitempty"`
	Next        string  `json:"next,omitempty"`
	LeftSeconds float64 `json:"left_seconds,omitempty"`
	Error       string  `json:"error,omitempty"`
}

func newDebugLogLevelCommand(app *app, conn *connection) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "log-level [LEVEL]",
		Short: "Show or change what the members log, without a restart",
		Long: `Show each member's log level, or set it to debug, info, warn or error. The level
"default" is each member's own --log-level, which a restart brings back too.

It works without a leader, and on a fenced member. With auth on it needs the root
role. The exit code is 1 if a member did not answer; the others have still changed.`,
		Example: `  quoin debug log-level
  quoin debug log-level debug --for 10m
  quoin debug log-level debug --member b
  quoin debug log-level default`,
		Args:      cobra.MaximumNArgs(1),
		ValidArgs: []string{"debug", "info", "warn", "error", debug.DefaultLevel},
	}
	member := cmd.Flags().String("member", "", "only the member with this `name` or ID")
	lasts := cmd.Flags().Duration("for", 0, "go back to the present level after this long")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		request := &quoinpb.SetLogLevelRequest{Member: strings.TrimSpace(*member), DurationMs: lasts.Milliseconds()}
		if len(args) > 0 {
			request.Level = strings.ToLower(strings.TrimSpace(args[0]))
			if _, err := logging.ParseLevel(request.Level); err != nil && request.Level != debug.DefaultLevel {
				return exitError{exitUsage, err}
			}
		}
		switch timed := cmd.Flags().Changed("for"); {
		case timed && len(args) == 0:
			return usageErrorf("--for needs a LEVEL")
		case timed && (*lasts < time.Millisecond || *lasts > debug.MaxLevelDuration):
			return usageErrorf("--for must be from 1ms to %v", debug.MaxLevelDuration)
		case cmd.Flags().Changed("member") && request.Member == "":
			return usageErrorf("--member is empty: leave it out to mean all members")
		}
		result, err := askLogLevels(cmd.Context(), conn, request)
		if err != nil {
			return err
		}
		if err := app.print(result, func(w io.Writer) { showLogLevels(app, w, result) }); err != nil || result.complete() {
			return err
		}
		return exitError{code: exitFailure}
	}
	return cmd
}

func (r logLevelResult) complete() bool {
	return !slices.ContainsFunc(r.Members, func(m memberLogLevel) bool { return m.Error != "" })
}

// askLogLevels changes nothing if the request has no level.
func askLogLevels(ctx context.Context, conn *connection, request *quoinpb.SetLogLevelRequest) (result logLevelResult, err error) {
	failures, err := throughEach(ctx, conn, func(one grpc.ClientConnInterface) (_ bool, err error) {
		ctx, cancel := conn.timeout(ctx)
		defer cancel()
		var reply *quoinpb.LogLevels
		if client := quoinpb.NewDebugClient(one); request.Level == "" {
			reply, err = client.GetLogLevel(ctx, &quoinpb.GetLogLevelRequest{Member: request.Member})
		} else {
			reply, err = client.SetLogLevel(ctx, request)
		}
		for _, m := range reply.GetMembers() {
			row := memberLogLevel{formatID(m.Id), m.Name, m.Level, m.Configured, m.Next, float64(m.LeftMs) / 1000, m.Error}
			if i := slices.IndexFunc(result.Members, func(seen memberLogLevel) bool { return seen.ID == row.ID }); i < 0 {
				result.Members = append(result.Members, row)
			} else if row.Error == "" {
				result.Members[i] = row
			}
		}
		return result.complete(), err
	})
	if err == nil && result.Members == nil {
		err = failures
	}
	return result, err
}

func showLogLevels(a *app, w io.Writer, result logLevelResult) {
	t := a.table(w, "MEMBER", "ID", "LEVEL", "NOTE")
	for _, m := range result.Members {
		level, note := escape(m.Level), ""
		switch {
		case m.Error != "":
			level, note = a.paint(bad, "unknown"), m.Error
		case m.Next != "":
			note = fmt.Sprintf("back to %s in %v", m.Next, time.Duration(m.LeftSeconds*float64(time.Second)).Round(time.Second))
		case m.Level != m.Configured:
			note = "until a restart, which brings back " + m.Configured
		}
		t.row(escape(m.Name), m.ID, level, escape(note))
	}
	t.flush()
}
