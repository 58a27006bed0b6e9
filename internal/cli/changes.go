package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/quoinkv/quoin/internal/transfer/keyset"
	"github.com/quoinkv/quoin/internal/transfer/timeline/timelinepb"
)

// shownOfRevision is how many changes of one revision are listed, unless all are asked for.
const shownOfRevision = 5

// A changeRecord is one change in --json, without its value.
type changeRecord struct {
	Type        string  `json:"type"`
	Key         *string `json:"key,omitempty"`
	KeyBase64   []byte  `json:"key_base64,omitempty"`
	ModRevision int64   `json:"mod_revision"`
	Version     int64   `json:"version,omitempty"`
	stampRecord
}

type changesCommand struct {
	app          *app
	since, until moment
	user         string
	deletes, all bool

	// last is the change that was listed last, and ofRevision how many of its revision have come.
	last       *timelinepb.Change
	ofRevision int64
	// hidden counts, by verb, those of them that were not listed.
	hidden map[string]int64
}

func newChangesCommand(app *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "changes",
		Short: "List what was written under a prefix, when, and by whom",
		Long: `List the changes under a prefix, oldest first: the revision, the time, the user,
what was done, and the key. Compacted changes come from the cluster's backups,
which do not name the user. The exit code is 3 if some are in neither.

To take a change back, give quoin undo the revision before it.`,
		Example: `  quoin changes --prefix /app/ --since 10m
  quoin changes --prefix /registry/deployments/ --since 2h --deletes
  quoin changes --since 1041 --until 1100 --by deploy-bot --json`,
		Args: noArgsBut("--prefix"),
	}
	c := &changesCommand{app: app, since: moment{text: "10m", ago: 10 * time.Minute}, hidden: map[string]int64{}}
	prefix := newPrefixFlag(cmd, "list only keys that begin with this")
	f := cmd.Flags()
	f.Var(&c.since, "since", "list the changes after this revision or time")
	f.Var(&c.until, "until", "list none after this revision or time")
	f.StringVar(&c.user, "by", "", "list only the changes that this `user` is known to have made")
	f.BoolVar(&c.deletes, "deletes", false, "list only deletions")
	f.BoolVar(&c.all, "all", false, fmt.Sprintf("list every key of a revision, not only the first %d; --json always does", shownOfRevision))
	conn := app.connectionFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return conn.whereKnown(cmd.Context(), func(one *connection) error { return c.run(cmd.Context(), one, prefix.text) })
	}
	return cmd
}

func (c *changesCommand) run(ctx context.Context, conn *connection, prefix string) error {
	span := spanOf(prefix)
	stream, err := timelinepb.NewTimelineClient(conn).Changes(ctx, &timelinepb.ChangesRequest{
		Key: span.Key, RangeEnd: span.End, Since: c.since.request(), Until: c.until.request(), User: c.user, OnlyDeletions: c.deletes,
	}, keyset.AnySize)
	if err != nil {
		return err
	}
	var verdict error
	for {
		part, err := stream.Recv()
		if err != nil || part.Missing != "" || part.UnknownUser > 0 {
			c.endRevision(c.app.results)
			err = cmp.Or(c.app.results.Flush(), err)
		}
		switch {
		case errors.Is(err, io.EOF):
			if c.last == nil && verdict == nil && !c.app.json {
				fmt.Fprintf(c.app.stderr, "No change of %s was found since %s.\n", describePrefix(prefix), escape(c.since.text))
			}
			return verdict
		case err != nil:
			return err
		case part.Missing != "":
			fmt.Fprintf(c.app.stderr, "Not listed: %s.\n", escape(part.Missing))
			verdict = exitError{code: exitUnhealthy}
		case part.UnknownUser > 0:
			fmt.Fprintf(c.app.stderr, "Not listed: %s whose user is not known, which --by leaves out.\n", plural(part.UnknownUser, "change"))
			verdict = exitError{code: exitUnhealthy}
		}
		for _, change := range part.Changes {
			if err := c.show(change); err != nil {
				return err
			}
		}
	}
}

func (c *changesCommand) show(change *timelinepb.Change) error {
	record := changeRecord{Type: "put", ModRevision: change.Revision, Version: change.Version, stampRecord: newStampRecord(change.Stamp)}
	record.Key, record.KeyBase64 = textOrBytes(change.Key)
	verb, s := "update", bold
	switch change.Version {
	case 0:
		verb, s, record.Type = "delete", bad, "delete"
	case 1:
		verb, s = "create", good
	}
	return c.app.print(record, func(w io.Writer) {
		if change.Revision != c.last.GetRevision() {
			c.endRevision(w)
		}
		if c.last, c.ofRevision = change, c.ofRevision+1; c.ofRevision > shownOfRevision && !c.all {
			c.hidden[verb]++
			return
		}
		fmt.Fprintf(w, "%d\t%s\t%s\t%s\t%s\n", change.Revision, c.app.paint(dim, record.when()), record.who(), c.app.paint(s, verb), escape(string(change.Key)))
	})
}

func (c *changesCommand) endRevision(w io.Writer) {
	for _, verb := range slices.Sorted(maps.Keys(c.hidden)) {
		stamp := newStampRecord(c.last.Stamp)
		fmt.Fprintf(w, "%d\t%s\t%s\t%s\t%s\n", c.last.Revision, c.app.paint(dim, stamp.when()), stamp.who(), verb,
			c.app.paint(warn, "... and "+plural(c.hidden[verb], "more key")))
	}
	c.ofRevision = 0
	clear(c.hidden)
}
