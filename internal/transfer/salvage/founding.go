package salvage

import (
	"context"
	"errors"
	"slices"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/quoinkv/quoin/internal/core/datadir"
	"github.com/quoinkv/quoin/internal/disk/pebblestore"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/cluster"
	"github.com/quoinkv/quoin/internal/state/command"
)

// applyEntries is how many entries are applied at once.
const applyEntries = 256

// replayFromFounding builds the state from the log alone, if that reaches back to when this member founded the cluster.
// The first state is then only its founder, and a digest proves that the right one was guessed.
func (r *run) replayFromFounding(ctx context.Context) (rebuilt bool, _ *datadir.Loss, _ error) {
	if r.base.Index != 1 || r.origin.GetCause() != command.History_FOUNDED && (r.origin != nil || !r.placed) {
		return false, nil, nil
	}
	id := r.files.Identity()
	for _, self := range []cluster.Member{r.self(), {Name: r.Name, PeerURLs: r.PeerURLs}} {
		for _, urls := range [][]string{self.PeerURLs, slices.Sorted(slices.Values(self.PeerURLs))} {
			for _, incarnation := range []uint64{0, id.Incarnation} { // as with --initial-cluster, and with --join
				founder := cluster.Member{ID: id.MemberID, Name: self.Name, PeerURLs: urls, Incarnation: incarnation}
				if rebuilt, loss, err := r.replayFoundedBy(ctx, founder); rebuilt || err != nil {
					return rebuilt, loss, err
				}
			}
		}
	}
	if r.RootUsers != nil { // the setting may be younger than the cluster
		r.RootUsers = nil
		return r.replayFromFounding(ctx)
	}
	return false, nil, nil
}

func (r *run) replayFoundedBy(ctx context.Context, founder cluster.Member) (rebuilt bool, loss *datadir.Loss, err error) {
	store, err := r.files.NewStore()
	if err != nil {
		return false, nil, err
	}
	defer func() { err = errors.Join(err, store.Close()) }()
	if rebuilt, err = r.applyFoundedBy(ctx, store, founder); !rebuilt || err != nil {
		return false, nil, err
	}
	if len(r.lost) == 0 {
		return true, nil, store.Flush()
	}
	loss, err = r.goOnWithLoss(ctx, store, &keyspace{lostPast: keySet{}})
	return true, loss, err
}

// applyFoundedBy reports whether that gives the right state. If so, the run forgets the old one.
func (r *run) applyFoundedBy(ctx context.Context, store *pebblestore.Store, founder cluster.Member) (bool, error) {
	builder := state.NewBuilder(store, r.Storage.State)
	builder.Members = []cluster.Member{founder}
	if err := errors.Join(builder.SetRootUsers(r.RootUsers), builder.Finish()); err != nil {
		return false, err
	}
	machine, err := state.Open(store, r.Storage.State)
	if err != nil {
		return false, err
	}
	defer machine.Close()
	if r.origin != nil && r.origin.Start != state.Conceal(standingOf(machine).digest) {
		return false, nil
	}
	through := r.files.Committed()
	if r.placed {
		through = r.at.Index
	} else if len(r.lost) > 0 {
		through = r.lost[0].After
	}
	var entries []*raftpb.Entry
	var changes int64
	for e, err := range r.files.Entries(r.base.Index) {
		if err != nil {
			return false, err
		}
		if e.GetIndex() > through {
			break
		}
		if entries = append(entries, e); len(entries) == applyEntries || e.GetIndex() == through {
			applied, err := machine.Apply(entries)
			if err = errors.Join(err, ctx.Err()); err != nil {
				return false, err
			}
			entries, changes = nil, changes+int64(applied.Tally.Puts+applied.Tally.Deletes)
		}
	}
	end := standingOf(machine)
	// Rows that go further have what the log has lost.
	if r.placed && end.digest != r.at.Digest || len(r.lost) > 0 && end.revision < r.revision {
		return false, nil
	}
	r.result = Result{Outcome: Exact, Index: through, Revision: end.revision, FromLog: changes}
	r.remains, r.tables, r.at = &pebblestore.Remains{}, smallTables{cluster: end.cluster}, pebblestore.Position{Index: through}
	r.placed, r.endsUnknown, r.mayBeSkipped = true, false, nil
	return true, nil
}

type standing struct {
	digest   uint64
	revision int64
	cluster  *cluster.State
}

func standingOf(m *state.Machine) standing {
	view := m.View()
	defer view.Release()
	return standing{view.Digest(), view.Revision(), view.Cluster()}
}
