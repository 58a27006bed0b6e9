package convert

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"

	"github.com/quoinkv/quoin/internal/state/cluster"
	"github.com/quoinkv/quoin/internal/transfer/image"
)

// baseline describes what etcd's cluster held, closely enough that any later write shows. A member's own copy of
// etcd's files does not: it may have lagged.
type baseline struct {
	Revision     int64  `json:"revision"`
	AuthRevision uint64 `json:"authRevision"`
	AuthEnabled  bool   `json:"authEnabled"`
	// Leases and Members are hashes.
	Leases  string `json:"leases"`
	Members string `json:"members"`
	// quotas are counted only in a later state, since etcd has none.
	quotas int
}

func baselineOf(s image.Summary, members []cluster.Member) *baseline {
	leases, listed := sha256.New(), sha256.New()
	for _, l := range slices.SortedFunc(slices.Values(s.Leases), func(a, b image.Lease) int { return cmp.Compare(a.ID, b.ID) }) {
		fmt.Fprintln(leases, l.ID, l.TTL)
	}
	for _, m := range slices.SortedFunc(slices.Values(members), func(a, b cluster.Member) int { return cmp.Compare(a.ID, b.ID) }) {
		fmt.Fprintln(listed, m.ID, m.Learner, slices.Sorted(slices.Values(m.PeerURLs)))
	}
	return &baseline{
		Revision: s.Revision, AuthRevision: s.Auth.Revision, AuthEnabled: s.Auth.Enabled,
		Leases: hex.EncodeToString(leases.Sum(nil)), Members: hex.EncodeToString(listed.Sum(nil)), quotas: len(s.Quotas),
	}
}

// changes names what differs in a later state.
func (b *baseline) changes(later *baseline) (list []string) {
	if b.Revision != later.Revision {
		list = append(list, fmt.Sprintf("keys (revision %d, where etcd had %d)", later.Revision, b.Revision))
	}
	if b.AuthRevision != later.AuthRevision || b.AuthEnabled != later.AuthEnabled {
		list = append(list, "auth")
	}
	if b.Leases != later.Leases {
		list = append(list, "leases")
	}
	if later.quotas > 0 {
		list = append(list, "quotas by prefix (which etcd lacks: `quoin quota remove` gives them up)")
	}
	if b.Members != later.Members {
		list = append(list, "membership")
	}
	return list
}
