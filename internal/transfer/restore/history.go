package restore

import (
	"context"
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/transfer/image"
)

// origin returns how the new history begins, but for the parent's revision.
func (o Options) origin() *command.History {
	parent := &command.History_Parent{}
	proto.Merge(parent, o.Parent)
	return &command.History{Cause: command.History_RESTORED, Parent: parent, Raises: o.DefaultBump}
}

// bump returns how far a source's revision is raised, and the level that the state needs for it. No clock goes into
// it, because every member must arrive at the same revision by itself.
func (o Options) bump(revision int64) (by int64, level command.Level) {
	switch {
	case !o.DefaultBump:
		return o.Bump, command.MinLevel
	case revision < state.ClockRevisions:
		return state.FixedRaise, command.MinLevel
	}
	// A fixed bump on a revision that came from the clock could overtake the clock. So the raise is left to the first
	// leader, at the level that can make it.
	return 1, command.HistoryLevel
}

// bumped returns source with its revision raised.
func (o Options) bumped(source image.Source) image.Source {
	return image.SourceFunc(func(ctx context.Context, fn func(image.Record) error) (image.Summary, error) {
		s, err := source.Read(ctx, fn)
		by, level := o.bump(s.Revision)
		switch {
		case err != nil || by <= 0:
			return s, err
		case !o.runs(level):
			return s, fmt.Errorf("revision %d can be raised safely only at level %d, and --max-level is %d: raise that, here and for the server, "+
				"or give a --bump-revision that leads past every revision that clients have seen", s.Revision, level, o.Storage.State.MaxLevel)
		}
		return s.Bump(by)
	})
}
