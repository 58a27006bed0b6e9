package mixed

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quoinkv/quoin/internal/core/roster"
	"github.com/quoinkv/quoin/internal/net/poll"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/cluster"
	"github.com/quoinkv/quoin/internal/state/command"
)

const (
	// A comparison comes this often, or as seldom as keeps it to a share of the time: etcd commits no write while it hashes.
	compareEvery, compareAtLeast = 5 * time.Second, 10 * time.Minute
	timeShare, hurriedShare      = 200, 5
	// hurriedPause is for a comparison that has a reason: a difference, or a member that has yet to be compared.
	hurriedPause = 500 * time.Millisecond
	// A difference counts once it has been seen so many times in a row. That is more while a voter is silent, who could
	// tell which side is wrong.
	confirmations, confirmationsWithoutAll = 2, 10
	// maxHurried bounds the hurried comparisons for a member that gives no hash.
	maxHurried = 20
	// After maxMissed comparisons without its hash, a member no longer counts as equal.
	maxMissed = 3
)

// Comparison is the last time that a member's keys were compared with this one's.
type Comparison struct {
	Revision int64
	At       time.Time
	Equal    bool
	// missed counts the comparisons since for which it gave no hash.
	missed int
}

type comparisons struct {
	mu sync.Mutex
	of map[uint64]Comparison
}

// Comparisons returns the last comparison with each member, unless that has connected again since.
func (b *Bridge) Comparisons() map[uint64]Comparison {
	since := b.servers()
	b.comparisons.mu.Lock()
	defer b.comparisons.mu.Unlock()
	last := maps.Clone(b.comparisons.of)
	maps.DeleteFunc(last, func(id uint64, c Comparison) bool { return !c.At.After(since[id]) })
	return last
}

func (c *comparisons) record(h Hashes, members *cluster.State, now time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.of == nil {
		c.of = map[uint64]Comparison{}
	}
	for id, last := range c.of {
		last.missed++
		if c.of[id] = last; members.Removed(id) || last.Equal && last.missed > maxMissed {
			delete(c.of, id)
		}
	}
	for id, other := range h.Others {
		c.of[id] = Comparison{Revision: h.Own.Revision, At: now, Equal: other.Hash == h.Own.Hash}
	}
}

// servers returns since when each connected member has been so, which changes when it restarts.
func (b *Bridge) servers() (since map[uint64]time.Time) {
	since = map[uint64]time.Time{}
	_ = b.member.ViewCluster(b.ctx, func(v *roster.View) { // a member that has stopped has none
		for _, m := range v.Members {
			if m.ID != v.ID && m.Connected && m.Health().Fenced == "" {
				since[m.ID] = m.Since
			}
		}
	})
	for id := range since {
		if b.member.RunsEtcd(id) {
			since[id] = cmp.Or(b.wire.StreamingSince(id), notYet)
		}
	}
	return since
}

// notYet is later than any comparison.
var notYet = time.Date(9999, time.January, 1, 0, 0, 0, 0, time.UTC)

// uncompared returns the connected members that have not been compared since they connected.
func (b *Bridge) uncompared() (since map[uint64]time.Time) {
	since, last := b.servers(), b.Comparisons()
	maps.DeleteFunc(since, func(id uint64, connected time.Time) bool { return last[id].At.After(connected) })
	return since
}

func (b *Bridge) compareAlways() {
	var (
		began    time.Time
		took     time.Duration
		awaited  map[uint64]time.Time
		hurried  int
		repeated int
	)
	for poll.Pause(b.ctx, b.opts.Config.HeartbeatInterval) == nil {
		if now := b.uncompared(); !maps.Equal(now, awaited) {
			awaited, hurried = now, 0
		}
		pause := min(max(compareEvery, timeShare*took), compareAtLeast)
		if repeated > 0 || len(awaited) > 0 && hurried < maxHurried {
			pause = max(hurriedPause, hurriedShare*took)
		}
		if time.Since(began) < took+pause || !b.member.Status().Serves() {
			continue
		}
		began, hurried = time.Now(), hurried+1
		h, members, err := b.compare(b.patience() + 2*min(took, compareAtLeast))
		if took = h.Took; err != nil {
			continue // the scrub deals with a disk that fails
		}
		b.comparisons.record(h, members, began)
		repeated = b.act(h, members, repeated)
	}
}

func (b *Bridge) compare(timeout time.Duration) (Hashes, *cluster.State, error) {
	view, before := b.member.View(), b.servers()
	h, err := AskHashes(b.ctx, b.client, b.id, view, timeout)
	// etcd goes on with a hash that nobody waits for.
	for id, since := range b.servers() {
		if since.Equal(before[id]) {
			h.Took = max(h.Took, h.Waited[id])
		}
	}
	members := view.Cluster()
	view.Release()
	if err != nil || !members.Mixed() {
		return h, members, cmp.Or(err, state.ErrLevelRaised)
	}
	// A write that only this member refused would not show until the next.
	if b.member.LinearizeWithin(b.ctx, b.patience()) == nil {
		view := b.member.View()
		defer view.Release()
		for id, other := range h.Others {
			if other.Current > view.Revision() && other.Hash == h.Own.Hash {
				other.Hash = ^other.Hash
				h.Others[id] = other
			}
		}
	}
	return h, members, nil
}

// act does what a comparison calls for. It takes and returns how often in a row there has been a verdict.
func (b *Bridge) act(h Hashes, members *cluster.State, repeated int) int {
	found, needed := h.judge(members, b.id.MemberID), confirmations
	if found == raiseCorrupt && slices.ContainsFunc(members.ConfState().GetVoters(), func(id uint64) bool {
		_, answered := h.Others[id]
		return id != b.id.MemberID && !answered
	}) {
		needed = confirmationsWithoutAll
	}
	switch sides := h.Sides(members, b.id.MemberID); {
	case found == carryOn && len(h.Others) == 0:
		return repeated
	case found == carryOn:
	case repeated+1 < needed:
		return repeated + 1
	case found == stepAside:
		b.member.Fence(sides)
	case !members.HasAlarm(pb.AlarmType_CORRUPT):
		b.opts.Logger.Error("raising CORRUPT, because no quorum of etcd members shows which side is right; see `quoin doctor`", "difference", sides)
		alarm := &command.AlarmChange{Member: b.id.MemberID, Type: pb.AlarmType_CORRUPT, Active: true}
		if _, _, err := b.member.ProposeWithin(b.ctx, &command.Command{Caller: command.Internal(), Op: &command.Command_Alarm{Alarm: alarm}}, b.patience()); err != nil {
			return repeated
		}
	}
	return 0
}

// AwaitAgreement returns once every other member, as it runs now, has been found to hold this one's keys.
func (b *Bridge) AwaitAgreement(ctx context.Context) error {
	var reason error
	_ = poll.Until(ctx, b.opts.Config.HeartbeatInterval, func() (settled bool) {
		waiting, last := b.uncompared(), b.Comparisons()
		reason = nil
		for _, m := range b.cluster().Members() {
			_, waits := waiting[m.ID]
			switch compared, found := last[m.ID]; {
			case m.ID == b.id.MemberID:
			case waits || !found:
				reason = fmt.Errorf("the keys of member %q have yet to be compared: try again in a moment", m.Name)
			case !compared.Equal:
				reason = fmt.Errorf("the keys of member %q differ from this one's at revision %d: see `quoin doctor`", m.Name, compared.Revision)
				return true
			}
		}
		return reason == nil
	})
	return reason
}
