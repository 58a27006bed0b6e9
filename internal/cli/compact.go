package cli

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
)

type compactResult struct {
	// Compacted is the oldest revision that can be read afterwards, and Previous the oldest before.
	Compacted int64 `json:"compacted"`
	Previous  int64 `json:"previous_compacted"`
	Revision  int64 `json:"revision"`
	adminOutcome
}

func newCompactCommand(app *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "compact REVISION|current",
		Aliases: []string{"compaction"},
		Short:   "Discard the history before a revision",
		Long: `Discard the history before a revision, which frees its space. The keys as they are at
that revision stay, and so does every later change. A watch that is further behind is
cancelled, and its client must read the keys again.`,
		Example: `  quoin compact 1041 --dry-run
  quoin compact --keep 10000   # the last 10,000 changes
  quoin compact current --yes  # no history at all`,
		Args: cobra.MaximumNArgs(1),
	}
	a := newAdmin(app, cmd)
	keep := a.asking(cmd).Flags().Int64("keep", 0, "in place of REVISION, keep this many `revisions` before the current one")
	physical := cmd.Flags().Bool("physical", false, "on etcd, wait until the history has been deleted")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if (len(args) == 1) == cmd.Flags().Changed("keep") || *keep < 0 {
			return usageErrorf("give one of: a revision, the word current, or --keep with a number from 0 up")
		}
		var target int64
		if len(args) == 1 && args[0] != "current" {
			var err error
			if target, err = strconv.ParseInt(strings.TrimSpace(args[0]), 10, 64); err != nil || target < 1 {
				return usageErrorf("%q is not a revision: give a number from 1 up, or the word current", args[0])
			}
		}
		ctx := cmd.Context()
		oldest, current, err := a.readableRevisions(ctx)
		if err != nil {
			return err
		}
		if target == 0 {
			target = current - *keep
		}
		result := &compactResult{Compacted: max(target, oldest), Previous: oldest, Revision: current}
		switch {
		case target > current:
			return fmt.Errorf("revision %d is in the future: the current one is %d", target, current)
		case target <= oldest:
			return a.unchanged(result, "There is nothing to discard: the history begins at revision %d, and the current one is %d.", oldest, current)
		}
		return a.report(result, adminStep{
			verb: "compact", past: "Compacted", what: fmt.Sprint("to revision ", target), ask: true,
			effect: fmt.Sprintf("Revisions %d to %d can then not be read, watched or gone back to, except from a backup. The current revision is %d.",
				oldest, target-1, current),
			do: func() error {
				_, err := pb.NewKVClient(a).Compact(ctx, &pb.CompactionRequest{Revision: target, Physical: *physical})
				if errors.Is(err, rpctypes.ErrCompacted) { // by someone else meanwhile
					return nil
				}
				return err
			},
		})
	}
	return cmd
}

// readableRevisions bisects, as etcd's API has no cheap call that returns the oldest revision.
func (a *admin) readableRevisions(ctx context.Context) (oldest, current int64, err error) {
	read := func(revision int64) (*pb.RangeResponse, error) {
		return pb.NewKVClient(a).Range(ctx, &pb.RangeRequest{Key: []byte{0}, CountOnly: true, Revision: revision})
	}
	now, err := read(0)
	if err != nil {
		return 0, 0, err
	}
	oldest, current = 1, now.Header.Revision
	for readable := current; oldest < readable; {
		middle := oldest + (readable-oldest)/2
		switch _, err := read(middle); {
		case errors.Is(err, rpctypes.ErrCompacted):
			oldest = middle + 1
		case err != nil:
			return 0, 0, err
		default:
			readable = middle
		}
	}
	return oldest, current, nil
}
