package differential

import (
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
)

// longTTL outlasts any test, so that no lease ends by the clock.
const longTTL = 100_000

// history drives a pair with random key and lease requests.
type history struct {
	*pair
	g           *generator
	compactions map[int64]bool
}

func newHistory(t *testing.T, g *generator) *history {
	return &history{pair: newPair(t), g: g, compactions: map[int64]bool{}}
}

func TestHistory(t *testing.T) {
	forEachSeed(t, func(t *testing.T, g *generator) {
		h := newHistory(t, g)
		watches := h.openWatches()
		for range *steps {
			switch n := g.IntN(100); {
			case n < 4:
				if r := g.watch(); r.StartRevision > 0 && r.StartRevision < g.compacted {
					// Listed: on etcd it would silence the progress of its stream.
					h.watchAlone(r, (*pb.WatchResponse).GetCanceled)
				} else {
					watches.create(r)
				}
			case n < 5:
				watches.cancelOne(g)
			case n < 6:
				watches.settle() // whether a compaction overtakes a watch is a matter of timing
				h.compact()
			default:
				h.step()
			}
		}
		watches.settle()
		h.compareEveryRevision()

		// What Quoin rebuilds from its disk must be the same store again.
		h.quoin.Restart()
		h.compareEveryRevision()
	})
}

func (h *history) step() {
	h.t.Helper()
	g := h.g
	g.revision = h.revision
	switch n := g.IntN(100); {
	case n < 25:
		h.call("Put", g.put())
	case n < 30:
		h.call("DeleteRange", g.deleteRange())
	case n < 55:
		if txn := g.txn(); !g.guarded || !touchesNoKey(txn) {
			h.call("Txn", txn)
		}
	case n < 76:
		h.call("Range", g.rangeRequest())
	case n < 82:
		h.rangeStream()
	case n < 87:
		h.call("LeaseGrant", &pb.LeaseGrantRequest{ID: pick(g, leaseIDs...), TTL: longTTL + g.Int64N(3)})
	case n < 89:
		h.call("LeaseRevoke", &pb.LeaseRevokeRequest{ID: pick(g, leaseIDs...)})
	case n < 91:
		h.call("LeaseKeepAlive", &pb.LeaseKeepAliveRequest{ID: pick(g, leaseIDs...)})
	case n < 94:
		h.call("LeaseTimeToLive", &pb.LeaseTimeToLiveRequest{ID: pick(g, leaseIDs...), Keys: g.oneIn(2)})
	case n < 95:
		h.call("LeaseLeases", &pb.LeaseLeasesRequest{})
	default:
		h.hash(rarely(g, 2, g.someRevision()))
	}
}

func (h *history) rangeStream() {
	h.t.Helper()
	if h.gateway {
		return // it has no route
	}
	r := h.g.rangeRequest()
	if h.g.guarded { // listed: etcd refuses what it cannot stream before it asks who calls
		if len(r.Key) == 0 {
			return
		}
		r = &pb.RangeRequest{Key: r.Key, RangeEnd: r.RangeEnd, Revision: r.Revision}
	}
	if r.SortOrder == pb.RangeRequest_NONE {
		r.SortTarget = pb.RangeRequest_KEY // listed: etcd would sort each chunk by itself
	}
	h.call("RangeStream", r)
}

func (h *history) hash(revision int64) {
	h.t.Helper()
	if !h.compactions[revision] { // listed: etcd answers these from a cache
		h.call("HashKV", &pb.HashKVRequest{Revision: revision})
	}
}

func (h *history) compact() {
	h.t.Helper()
	h.g.revision = h.revision
	revision := h.g.someRevision()
	if h.call("Compact", &pb.CompactionRequest{Revision: revision, Physical: true}).Failure == "" {
		h.compactions[revision] = true
		h.g.compacted = revision
	}
}

func (h *history) compareEveryRevision() {
	h.t.Helper()
	for revision := h.g.compacted - 1; revision <= h.revision+1; revision++ {
		h.call("Range", &pb.RangeRequest{Key: []byte(noEnd), RangeEnd: []byte(noEnd), Revision: revision})
		h.hash(revision)
	}
	h.call("LeaseLeases", &pb.LeaseLeasesRequest{})
}
