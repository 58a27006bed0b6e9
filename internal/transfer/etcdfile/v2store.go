package etcdfile

import (
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"path"
	"strconv"

	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/cluster"
	"github.com/quoinkv/quoin/internal/state/etcdlog"
)

// v2Node is a file or directory of the v2 store, where etcd before 3.6 keeps the true membership.
type v2Node struct {
	Path  string
	Value string
	// Children is nil in a file.
	Children map[string]v2Node
}

// v2Store is the data of a Raft snapshot.
type v2Store struct{ Root v2Node }

func parseV2Store(data []byte) (v2Node, error) {
	var store v2Store
	err := json.Unmarshal(data, &store)
	return store.Root, err
}

func (root v2Node) hasUsersKeys() bool { return len(root.Children["1"].Children) > 0 }

func snapName(at Position) string { return fmt.Sprintf("%016x-%016x.snap", at.Term, at.Index) }

// readV2Store reads the v2 store and Raft's members from the .snap file of the given snapshot: a message of checksum (1) and snapshot (2).
func readV2Store(snapDir fs.FS, at Position) (v2Node, *raftpb.ConfState, error) {
	file, err := fs.ReadFile(snapDir, snapName(at))
	if err != nil {
		return v2Node{}, nil, err
	}
	var snap raftpb.Snapshot
	var root v2Node
	m, err := parseMessage(file)
	if err == nil && crc32.Checksum(m.bytes[2], castagnoli) == uint32(m.numbers[1]) && proto.Unmarshal(m.bytes[2], &snap) == nil {
		if root, err = parseV2Store(snap.Data); err == nil {
			return root, snap.GetMetadata().GetConfState(), nil
		}
	}
	return v2Node{}, nil, fmt.Errorf("%s is damaged", snapName(at))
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

// set puts a file, or with no value an empty directory, at a path below n.
func (n v2Node) set(value *string, names ...string) {
	child, exists := n.Children[names[0]]
	if !exists {
		child = v2Node{Path: path.Join(n.Path, names[0]), Children: map[string]v2Node{}}
	}
	if len(names) > 1 {
		child.set(value, names[1:]...)
	} else if value != nil {
		child.Value, child.Children = *value, nil
	}
	n.Children[names[0]] = child
}

// RaftSnapshot returns what goes with the database of a state at level 0, to a follower or into a data directory.
func RaftSnapshot(p state.Place) *raftpb.Snapshot {
	root := v2Node{Path: "/", Children: map[string]v2Node{}}
	root.set(nil, "1")
	root.set(new(p.Series.Version()), "0", "version")
	for _, m := range p.Members {
		id := strconv.FormatUint(m.ID, 16)
		root.set(new(string(encodeJSON(Member{ID: m.ID, PeerURLs: m.PeerURLs, Learner: m.Learner}))), "0", "members", id, "raftAttributes")
		root.set(new(string(encodeJSON(etcdlog.Attributes{Name: m.Name, ClientURLs: m.ClientURLs}))), "0", "members", id, "attributes")
	}
	for _, id := range p.Removed {
		root.set(new(""), "0", "removed_members", strconv.FormatUint(id, 16))
	}
	return &raftpb.Snapshot{
		Data:     encodeJSON(v2Store{root}),
		Metadata: &raftpb.SnapshotMetadata{Index: &p.Index, Term: &p.Term, ConfState: cluster.ConfStateOf(p.Members)},
	}
}

func encodeJSON[T Member | etcdlog.Attributes | v2Store | *raftpb.ConfState](value T) []byte {
	data, _ := json.Marshal(value) // these types cannot fail
	return data
}
