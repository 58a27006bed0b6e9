package etcdfile

import (
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"maps"
	"slices"
	"strconv"

	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"
)

// Member is a member of an etcd cluster, as etcd writes it in JSON.
type Member struct {
	ID         uint64   `json:"id"`
	PeerURLs   []string `json:"peerURLs"`
	Learner    bool     `json:"isLearner,omitempty"`
	Name       string   `json:"name,omitempty"`
	ClientURLs []string `json:"clientURLs,omitempty"`
}

func (m Member) sharesPeerURL(other Member) bool {
	return slices.ContainsFunc(m.PeerURLs, func(u string) bool { return slices.Contains(other.PeerURLs, u) })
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

// v2Node is a file or directory of the v2 store, where etcd before 3.6 keeps the true membership.
type v2Node struct {
	Value    string
	Children map[string]v2Node
}

// readV2Store reads the v2 store from the .snap file of the given snapshot.
func readV2Store(snapDir fs.FS, at Position) (v2Node, error) {
	name := fmt.Sprintf("%016x-%016x.snap", at.Term, at.Index)
	file, err := fs.ReadFile(snapDir, name)
	if err != nil {
		return v2Node{}, err
	}
	var snap raftpb.Snapshot
	var store struct{ Root v2Node }
	m, err := parseMessage(file)
	if err != nil || crc32.Checksum(m.bytes[2], castagnoli) != uint32(m.numbers[1]) ||
		proto.Unmarshal(m.bytes[2], &snap) != nil || json.Unmarshal(snap.Data, &store) != nil {
		return v2Node{}, fmt.Errorf("%s is damaged", name)
	}
	return store.Root, nil
}

func (root v2Node) membership(index uint64) (*membership, error) {
	r, cluster := newMembership(index), root.Children["0"]
	for hex, node := range cluster.Children["members"].Children {
		id, err := strconv.ParseUint(hex, 16, 64)
		m := Member{ID: id}
		for _, attributes := range node.Children {
			err = errors.Join(err, json.Unmarshal([]byte(attributes.Value), &m))
		}
		if err != nil {
			return nil, fmt.Errorf("member %.40q cannot be read: %w", hex, err)
		}
		r.members[id] = m
	}
	for hex := range cluster.Children["removed_members"].Children {
		id, err := strconv.ParseUint(hex, 16, 64)
		if err != nil {
			return nil, fmt.Errorf("removed member %.40q cannot be read: %w", hex, err)
		}
		r.removed[id] = true
	}
	return r, nil
}

// apply makes a change, unless etcd refused it. saved is what the database holds.
func (r *membership) apply(e *raftpb.Entry, saved *membership) error {
	var change raftpb.ConfChange
	if e.GetType() != raftpb.EntryConfChange || proto.Unmarshal(e.Data, &change) != nil {
		return errors.New("it is a change of members that cannot be read")
	}
	var subject struct {
		Member
		Promote bool `json:"isPromote"`
	}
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
	case r.anyOther(id, subject.sharesPeerURL):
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

// list returns the members in order of ID, with the names and client URLs that they last published.
func (r *membership) list(saved *membership) []Member {
	var list []Member
	for _, id := range slices.Sorted(maps.Keys(r.members)) {
		m := r.members[id]
		if published := saved.members[id]; published.Name != "" {
			m.Name, m.ClientURLs = published.Name, published.ClientURLs
		}
		list = append(list, m)
	}
	return list
}
