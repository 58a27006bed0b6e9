package etcdfile

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/state/etcdlog"
)

// Member is a member of an etcd cluster.
type Member = etcdlog.Member

func sharePeerURL(a, b Member) bool {
	return slices.ContainsFunc(a.PeerURLs, func(u string) bool { return slices.Contains(b.PeerURLs, u) })
}

// membership is a cluster's members after the entry at index.
type membership struct {
	index   uint64
	members map[uint64]Member
	removed map[uint64]bool
}

func newMembership(index uint64) *membership {
	return &membership{index: index, members: map[uint64]Member{}, removed: map[uint64]bool{}}
}

func (db *DB) membership() (*membership, error) {
	r := newMembership(db.Index)
	err := db.file.Scan(membersBucket, func(key, value []byte) error {
		var m Member
		if json.Unmarshal(value, &m) != nil || m.ID == 0 {
			return damaged("member %.40q cannot be read", key)
		}
		r.members[m.ID] = m
		return nil
	})
	if err != nil {
		return nil, err
	}
	err = db.file.Scan(removedBucket, func(key, _ []byte) error {
		id, err := strconv.ParseUint(string(key), 16, 64)
		if err != nil {
			return damaged("removed member %.40q cannot be read", key)
		}
		r.removed[id] = true
		return nil
	})
	return r, err
}

// apply makes a change, unless etcd refused it. saved is what the database holds.
func (r *membership) apply(e *raftpb.Entry, saved *membership) error {
	var change raftpb.ConfChange
	if e.GetType() != raftpb.EntryConfChange || proto.Unmarshal(e.Data, &change) != nil {
		return errors.New("it is a change of members that cannot be read")
	}
	var subject etcdlog.ChangeContext
	id, kind := change.GetNodeId(), change.GetType()
	if kind != raftpb.ConfChangeRemoveNode {
		if err := json.Unmarshal(change.Context, &subject); err != nil {
			return fmt.Errorf("it is a change of members that cannot be read: %w", err)
		}
	}
	m, exists := r.members[id]
	switch {
	case r.removed[id]:
	case kind == raftpb.ConfChangeRemoveNode:
		if exists {
			delete(r.members, id)
			r.removed[id] = true
		}
	case subject.Promote:
		if exists {
			m.Learner = false
			r.members[id] = m
		}
	case r.anyOther(id, func(o Member) bool { return sharePeerURL(subject.Member, o) }):
	case kind == raftpb.ConfChangeUpdateNode:
		if exists {
			m.PeerURLs = subject.PeerURLs
			r.members[id] = m
		}
	case !exists:
		// Whether a second learner was let in depended on --max-learners, which no file records.
		if subject.Learner && r.anyOther(id, func(o Member) bool { return o.Learner }) {
			if _, admitted := saved.members[id]; !admitted && !saved.removed[id] {
				if e.GetIndex() > saved.index {
					return errors.New("it adds a second learner, which etcd may have refused")
				}
				return nil
			}
		}
		subject.ID = id
		r.members[id] = subject.Member
	}
	return nil
}

func (r *membership) anyOther(id uint64, test func(Member) bool) bool {
	for _, m := range r.members {
		if m.ID != id && test(m) {
			return true
		}
	}
	return false
}

func (r *membership) clone() *membership {
	return &membership{index: r.index, members: maps.Clone(r.members), removed: maps.Clone(r.removed)}
}

// takeNames gives the members the names and client URLs that they last published.
func (r *membership) takeNames(saved *membership) {
	for id, m := range r.members {
		if published := saved.members[id]; published.Name != "" {
			m.Name, m.ClientURLs = published.Name, published.ClientURLs
			r.members[id] = m
		}
	}
}

// takeLearners goes by Raft, since some versions list a learner as a voter once its URLs have been updated.
func (r *membership) takeLearners(conf *raftpb.ConfState) {
	for _, id := range conf.GetLearners() {
		if m, listed := r.members[id]; listed {
			m.Learner = true
			r.members[id] = m
		}
	}
}

// list returns the members in order of ID.
func (r *membership) list() []Member {
	return slices.SortedFunc(maps.Values(r.members), func(a, b Member) int { return cmp.Compare(a.ID, b.ID) })
}
