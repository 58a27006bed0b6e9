package restore

import (
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/transfer/image/imagetest"
)

func TestBumpAndOrigin(t *testing.T) {
	const clock = state.ClockRevisions
	for _, c := range []struct {
		revision, bump int64
		byDefault      bool
		want           int64
		level          command.Level
	}{
		{4, 0, true, 4 + state.FixedRaise, command.MinLevel},
		{clock, 0, true, clock + 1, command.HistoryLevel},
		{4, 0, false, 4, command.MinLevel},
		{clock, state.FixedRaise, false, clock + state.FixedRaise, command.MinLevel},
	} {
		source, parent := imagetest.Generate(3, 9), &command.History_Parent{Id: 7, Index: 9}
		source.Revision = c.revision
		starts := map[uint64]bool{}
		for _, name := range []string{"a", "b"} {
			opts := options(t.TempDir(), name)
			opts.Parent, opts.Bump, opts.DefaultBump = parent, c.bump, c.byDefault
			result, err := Run(t.Context(), source, opts)
			check(t, err)
			s, view := openWith(t, opts.Storage)
			if result.NewRevision != c.want || view.Revision() != c.want || view.Cluster().Level() != c.level {
				t.Errorf("%+v: reported %d, built %d at level %d", c, result.NewRevision, view.Revision(), view.Cluster().Level())
			}
			want := &command.History{
				Cause: command.History_RESTORED, Start: state.Conceal(view.Digest()), Raises: c.byDefault,
				Parent: &command.History_Parent{Id: 7, Index: 9, Revision: c.revision},
			}
			if !proto.Equal(s.History(), want) {
				t.Errorf("%+v: the origin is %v", c, s.History())
			}
			starts[want.Start] = true
		}
		if len(starts) != 1 || parent.Revision != 0 {
			t.Errorf("%+v: %d first states, and the caller's parent is %v", c, len(starts), parent)
		}
	}
}

func TestLevelTooLow(t *testing.T) {
	source := imagetest.Generate(3, 9)
	source.Revision = state.ClockRevisions
	raised, encrypted := options(t.TempDir(), "a"), options(t.TempDir(), "a")
	raised.DefaultBump, raised.Storage.State.MaxLevel = true, command.HistoryLevel-1
	encrypted.Storage.State = state.Options{KeyFile: testKey(t, "1"), MaxLevel: command.KeyringLevel - 1}
	for _, opts := range []Options{raised, encrypted} {
		for _, opts.DryRun = range []bool{true, false} {
			if _, err := Run(t.Context(), source, opts); err == nil || !strings.Contains(err.Error(), "--max-level") {
				t.Errorf("got %v", err)
			}
		}
	}
}
