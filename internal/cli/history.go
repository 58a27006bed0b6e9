package cli

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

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
against the one before, with when it was written and by whom. Deletions are shown
too, so a deleted value can be found. For a Kubernetes object it lists the fields
that changed. quoin get --at and quoin diff reach further back, into the backups.

The exit code is 4 if nothing is known of the key.`,
		Example: `  quoin history /app/config
  quoin history /app/config --limit 3 --json
  quoin history /registry/deployments/shop/web`,
		Args: cobra.ExactArgs(1),
	}
	limit := cmd.Flags().Uint("limit", 20, "show only the last versions; 0 is all")
	conn, viewer := app.connectionFlags(cmd), app.valueFlags(cmd)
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
		return showHistory(viewer, h, (&stamper{conn: conn}).of(cmd.Context(), h.changes))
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

func showHistory(v *valueViewer, h *keyHistory, stamps map[int64]stampRecord) error {
	a := v.app
	if len(h.changes) == 0 {
		return exitError{exitNotFound, fmt.Errorf("there has been no key %q since revision %d", h.key, h.from)}
	}
	if h.from > 1 && !a.json {
		fmt.Fprintf(a.stderr, "The history before revision %d has been compacted.\n", h.from)
	}
	before := h.before
	for _, e := range h.changes {
		stamp := stamps[e.Kv.ModRevision]
		if err := a.print(newEventRecord(e, stamp), func(w io.Writer) { showChange(v, w, e, stamp, before) }); err != nil {
			return err
		}
		before = e.Kv.Value
	}
	return nil
}

func showChange(v *valueViewer, w io.Writer, e *clientv3.Event, stamp stampRecord, before []byte) {
	what := fmt.Sprintf("version %d", e.Kv.Version)
	switch {
	case e.Type == mvccpb.DELETE:
		what = "deleted"
	case e.Kv.Version == 1:
		what = "created"
	case bytes.Equal(before, e.Kv.Value):
		what += ", same value"
	}
	fmt.Fprintln(w, v.app.paint(bold, fmt.Sprintf("revision %d: %s", e.Kv.ModRevision, what))+stamp.phrase())
	v.showDiff(w, e.Kv.Key, before, e.Kv.Value)
}
