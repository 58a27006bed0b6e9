package mixed

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/quoinkv/quoin/internal/core/datadir"
	"github.com/quoinkv/quoin/internal/logging"
	"github.com/quoinkv/quoin/internal/net/etcdpeer"
	"github.com/quoinkv/quoin/internal/net/poll"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/cluster"
	"github.com/quoinkv/quoin/internal/state/kv"
)

// Hashes is one member's HashKV beside what the others gave for the same revision.
type Hashes struct {
	Own kv.HashResult
	// Others has only those whose hash can be compared: it is of the same revisions.
	Others map[uint64]etcdpeer.Hash
	// Took is how long the slowest of those took to hash, and Waited how long each of the rest was waited for.
	Took   time.Duration
	Waited map[uint64]time.Duration
}

// AskHashes hashes a view, and meanwhile asks the other members for the same. Each has as long as ctx lasts, and at least
// timeout.
func AskHashes(ctx context.Context, client *etcdpeer.Client, id datadir.Identity, view *state.View, timeout time.Duration) (Hashes, error) {
	h, began := Hashes{Others: map[uint64]etcdpeer.Hash{}, Waited: map[uint64]time.Duration{}}, time.Now()
	others := slices.DeleteFunc(slices.Clone(view.Cluster().Members()), func(m cluster.Member) bool { return m.ID == id.MemberID })
	asking, cancel := context.WithCancel(ctx)
	defer cancel()
	answers, took := make([]*etcdpeer.Hash, len(others)), make([]time.Duration, len(others))
	var running sync.WaitGroup
	for i, m := range others {
		running.Go(func() { answers[i], took[i] = askHash(asking, client, id.ClusterID, m, view) })
	}
	var err error
	if h.Own, err = view.HashKV(ctx, 0); err != nil {
		cancel()
	}
	h.Took = time.Since(began)
	// A member that has gone silent must not be waited for as long as a large hash may take.
	defer time.AfterFunc(timeout+10*h.Took, cancel).Stop()
	running.Wait()
	for i, m := range others {
		if answers[i] == nil {
			h.Waited[m.ID] = took[i]
			continue
		}
		// With no key left, etcd hashes whatever its compaction has yet to delete, and only the revisions can be compared.
		if view.KeyCount() == 0 && view.Compacted() > 0 {
			answers[i].Hash = h.Own.Hash
		}
		h.Others[m.ID], h.Took = *answers[i], max(h.Took, took[i])
	}
	return h, err
}

func askHash(ctx context.Context, client *etcdpeer.Client, clusterID uint64, m cluster.Member, view *state.View) (_ *etcdpeer.Hash, took time.Duration) {
	revision := view.Revision()
	if revision == view.Compacted() {
		revision = 0 // by its number, etcd refuses it or answers from before the compaction
	}
	const tries, pause = 10, 50 * time.Millisecond
	for range tries {
		began := time.Now()
		h, err := client.HashKV(ctx, m.PeerURLs, clusterID, revision)
		if took = time.Since(began); err == nil && h.Compacted == view.Compacted() && (revision != 0 || h.Current == view.Revision()) {
			return &h, took
		}
		if !errors.Is(err, kv.ErrFutureRev) || poll.Pause(ctx, pause) != nil {
			break
		}
	}
	return nil, took
}

// Differing returns the members whose hash is not this one's, in order.
func (h Hashes) Differing() (ids []uint64) {
	for id, other := range h.Others {
		if other.Hash != h.Own.Hash {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return ids
}

// Sides names the members, grouped by their hash.
func (h Hashes) Sides(c *cluster.State, own uint64) string {
	sides := map[uint32][]string{}
	for _, m := range c.Members() {
		other, answered := h.Others[m.ID]
		if m.ID == own {
			other, answered = etcdpeer.Hash{Hash: h.Own.Hash, Quoin: true}, true
		}
		if server := map[bool]string{true: "Quoin", false: "etcd"}[other.Quoin]; answered {
			sides[other.Hash] = append(sides[other.Hash], fmt.Sprintf("%s on %q", server, cmp.Or(m.Name, logging.ID(m.ID))))
		}
	}
	var all []string
	for side := range maps.Values(sides) {
		slices.Sort(side)
		all = append(all, strings.Join(side, " and "))
	}
	slices.Sort(all)
	return fmt.Sprintf("at revision %d the keys differ between %s", h.Own.Revision, strings.Join(all, ", against "))
}

// A verdict is what a member does about a difference.
type verdict int

const (
	carryOn verdict = iota
	// stepAside fences this member, which is shown to be the wrong one, or which the cluster can do without.
	stepAside
	// raiseCorrupt stops all writes, since the fault may be etcd's, and etcd does not step aside.
	raiseCorrupt
)

func (h Hashes) judge(c *cluster.State, own uint64) verdict {
	voters := c.ConfState().GetVoters()
	votes, etcdHashes := map[uint32]int{h.Own.Hash: 0}, map[uint32]bool{}
	for _, id := range voters {
		if other, answered := h.Others[id]; answered {
			if votes[other.Hash]++; !other.Quoin {
				etcdHashes[other.Hash] = true
			}
		}
	}
	if !slices.Contains(voters, own) { // a learner is on trial, and must cost the cluster nothing
		if len(votes) > 1 && votes[h.Own.Hash] == 0 {
			return stepAside
		}
		return carryOn
	}
	votes[h.Own.Hash]++
	for hash, n := range votes {
		switch {
		case n <= len(voters)/2 || len(etcdHashes) > 1 || len(etcdHashes) == 1 && !etcdHashes[hash]:
		case hash == h.Own.Hash:
			return carryOn
		default:
			return stepAside
		}
	}
	if len(votes) == 1 {
		return carryOn
	}
	return raiseCorrupt
}
