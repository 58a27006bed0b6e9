package cli

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/rogpeppe/go-internal/diff"
	"github.com/spf13/cobra"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
)

const (
	// progressPoll is how often a watch is asked whether it has caught up. It does not answer until it has.
	progressPoll = 25 * time.Millisecond
	// historyAttempts bounds the new starts when compactions overtake the reading.
	historyAttempts = 5
)

func newHistoryCommand(app *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "history KEY",
		Short: "Show a key's versions, and what changed in each",
		Long: `Show the versions of a key since the last compaction, oldest first, each as a diff
against the one before. Deletions are shown too, so a deleted value can be found.

The exit code is 4 if nothing is known of the key.`,
		Example: `  quoin history /app/config
  quoin history /app/config --limit 3 --json
  quoin get /app/config --rev 41 --raw | quoin put /app/config   # go back`,
		Args: cobra.ExactArgs(1),
	}
	limit := cmd.Flags().Uint("limit", 20, "show only the last versions; 0 is all")
	conn := app.connectionFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		key, _, err := keySpan(args, false)
		if err != nil {
			return err
		}
		client, err := conn.dial(cmd.Context())
		if err != nil {
			return err
		}
		h := &keyHistory{key: key, limit: int(*limit), from: 1}
		for range historyAttempts {
			if err = h.replay(cmd.Context(), conn, client); !errors.Is(err, rpctypes.ErrCompacted) {
				break
			}
		}
		if err != nil {
			return err
		}
		return showHistory(app, h)
	}
	return cmd
}

// A keyHistory is the last changes of a key.
type keyHistory struct {
	key   string
	limit int
	// from is the oldest revision that has not been compacted.
	from    int64
	changes []*clientv3.Event
	// before is the value that the first of the changes replaced, if it is known.
	before []byte
}

// replay reads by a watch, as reading backwards from the present cannot see past a deletion.
func (h *keyHistory) replay(ctx context.Context, conn *connection, client *clientv3.Client) error {
	h.changes, h.before = nil, nil
	waiting, cancel := conn.timeout(ctx)
	defer cancel()
	now, err := client.Get(waiting, h.key, clientv3.WithCountOnly())
	if err != nil {
		return err
	}
	oldest, err := client.Get(waiting, h.key, clientv3.WithRev(h.from))
	if err != nil && !errors.Is(err, rpctypes.ErrCompacted) { // the watch will say where to begin
		return err
	}
	if err == nil && len(oldest.Kvs) > 0 && oldest.Kvs[0].ModRevision < h.from {
		h.add(&clientv3.Event{Kv: oldest.Kvs[0]})
	}

	ctx, stop := context.WithCancel(clientv3.WithRequireLeader(ctx))
	defer stop()
	replies := client.Watch(ctx, h.key, clientv3.WithRev(h.from))
	ask := time.NewTicker(progressPoll)
	defer ask.Stop()
	silence := time.NewTimer(conn.commandTimeout)
	defer silence.Stop()
	for {
		select {
		case <-silence.C:
			return context.DeadlineExceeded
		case <-ask.C:
			if err := client.RequestProgress(ctx); err != nil {
				return err
			}
		case reply, open := <-replies:
			if h.from = max(h.from, reply.CompactRevision); !open || reply.Err() != nil {
				return cmp.Or(reply.Err(), ctx.Err(), errWatchEnded)
			}
			silence.Reset(conn.commandTimeout)
			reached := reply.Header.GetRevision()
			for _, e := range reply.Events {
				h.add(e)
				reached = e.Kv.ModRevision
			}
			if reached >= now.Header.Revision {
				return nil
			}
		}
	}
}

func (h *keyHistory) add(e *clientv3.Event) {
	if h.changes = append(h.changes, e); h.limit > 0 && len(h.changes) > h.limit {
		h.before, h.changes = h.changes[0].Kv.Value, h.changes[1:]
	}
}

func showHistory(a *app, h *keyHistory) error {
	if len(h.changes) == 0 {
		return exitError{exitNotFound, fmt.Errorf("there has been no key %q since revision %d", h.key, h.from)}
	}
	if h.from > 1 && !a.json {
		fmt.Fprintf(a.stderr, "The history before revision %d has been compacted.\n", h.from)
	}
	before := h.before
	for _, e := range h.changes {
		if err := a.print(newEventRecord(e), func(w io.Writer) { showChange(a, w, e, before) }); err != nil {
			return err
		}
		before = e.Kv.Value
	}
	return nil
}

func showChange(a *app, w io.Writer, e *clientv3.Event, before []byte) {
	what := fmt.Sprintf("version %d", e.Kv.Version)
	switch {
	case e.Type == mvccpb.DELETE:
		what = "deleted"
	case e.Kv.Version == 1:
		what = "created"
	case bytes.Equal(before, e.Kv.Value):
		what += ", same value"
	}
	fmt.Fprintln(w, a.paint(bold, fmt.Sprintf("revision %d: %s", e.Kv.ModRevision, what)))
	lines := strings.Split(string(diff.Diff("", asLines(before), "", asLines(e.Kv.Value))), "\n")
	// The first three lines name the files, and the fourth opens the first hunk.
	for _, line := range lines[min(4, len(lines)-1) : len(lines)-1] {
		if s, marked := map[byte]style{'+': good, '-': bad, '@': dim}[line[0]]; marked {
			fmt.Fprintln(w, "  "+a.paint(s, escapeLines(line)))
		} else {
			fmt.Fprintln(w, "  "+escapeLines(line))
		}
	}
}

// asLines spreads JSON over lines, so that a diff shows the field that changed.
func asLines(value []byte) []byte {
	if len(value) == 0 {
		return nil
	}
	// Indentation grows with the square of the depth.
	var spread bytes.Buffer
	if shallow := bytes.Count(value, []byte("["))+bytes.Count(value, []byte("{")) <= 2000; shallow && json.Indent(&spread, value, "", "  ") == nil {
		value = spread.Bytes()
	}
	return append(bytes.Clone(bytes.TrimSuffix(value, []byte("\n"))), '\n')
}
