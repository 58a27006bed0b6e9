package cluster

import (
	"crypto/sha1"
	"encoding/binary"
	"slices"
	"strings"

	"github.com/quoinkv/quoin/internal/disk/pebblestore"
	"github.com/quoinkv/quoin/internal/state/command"
)

// MaxMembers bounds voters and learners together.
const MaxMembers = 255

// MemberID derives a member's ID as etcd does. The salt is the cluster token for a founder, and the time in decimal
// Unix seconds for a member that is added later.
func MemberID(peerURLs []string, salt string) uint64 {
	return shortHash([]byte(strings.Join(slices.Sorted(slices.Values(peerURLs)), "") + salt))
}

// ClusterID derives the cluster's ID from those of its founders, as etcd does.
func ClusterID(ids []uint64) uint64 {
	var b []byte
	for _, id := range slices.Sorted(slices.Values(ids)) {
		b = binary.BigEndian.AppendUint64(b, id)
	}
	return shortHash(b)
}

func shortHash(b []byte) uint64 {
	sum := sha1.Sum(b)
	return binary.BigEndian.Uint64(sum[:])
}

// CheckChange returns the error with which ChangeMember would refuse c.
func (s *State) CheckChange(c *command.MemberChange) error {
	if s.Removed(c.GetId()) {
		return ErrMemberRemoved
	}
	m, exists := s.Member(c.GetId())
	switch c.GetKind() {
	case command.MemberChange_ADD_VOTER, command.MemberChange_ADD_LEARNER:
		if exists {
			return ErrMemberExists
		}
		return s.checkAdd(c)
	case command.MemberChange_PROMOTE:
		if !exists {
			return ErrMemberNotFound
		}
		if !m.Learner {
			return ErrNotLearner
		}
	case command.MemberChange_REMOVE:
		if !exists {
			return ErrMemberNotFound
		}
		if !m.Learner && len(s.ConfState().Voters) == 1 {
			return ErrLastVoter
		}
	default:
		return ErrInvalidChange
	}
	return nil
}

func (s *State) checkAdd(c *command.MemberChange) error {
	switch {
	case c.Id == 0 || len(c.PeerUrls) == 0:
		return ErrInvalidChange
	case s.urlTaken(c.PeerUrls, c.Id):
		return ErrPeerURLExists
	case c.Kind == command.MemberChange_ADD_LEARNER && c.MaxLearners != 0 && uint32(len(s.ConfState().Learners)) >= c.MaxLearners:
		return ErrTooManyLearners
	case len(s.members) >= MaxMembers:
		return ErrTooManyMembers
	case c.CheckedLevel != 0 && command.Level(c.CheckedLevel) != s.level:
		return ErrLevelChanged
	}
	return nil
}

func (s *State) urlTaken(urls []string, except uint64) bool {
	return slices.ContainsFunc(s.members, func(m Member) bool {
		return m.ID != except && slices.ContainsFunc(m.PeerURLs, func(u string) bool { return slices.Contains(urls, u) })
	})
}

// ChangeMember adds, promotes or removes a member.
func (s *State) ChangeMember(w pebblestore.Writer, c *command.MemberChange) (*State, error) {
	if err := s.CheckChange(c); err != nil {
		return s, err
	}
	switch c.Kind {
	case command.MemberChange_REMOVE:
		return s.remove(w, c.Id), nil
	case command.MemberChange_PROMOTE:
		m, _ := s.Member(c.Id)
		m.Learner, m.AutoPromote = false, false
		return s.put(w, m), nil
	default:
		learner := c.Kind == command.MemberChange_ADD_LEARNER
		return s.put(w, Member{ID: c.Id, PeerURLs: c.PeerUrls, Learner: learner, AutoPromote: learner && c.AutoPromote}), nil
	}
}

// UpdateMember replaces a member's peer URLs.
func (s *State) UpdateMember(w pebblestore.Writer, c *command.MemberUpdate) (*State, error) {
	m, exists := s.Member(c.GetId())
	switch {
	case !exists:
		return s, ErrMemberNotFound
	case len(c.PeerUrls) == 0:
		return s, ErrInvalidChange
	case s.urlTaken(c.PeerUrls, m.ID):
		return s, ErrPeerURLExists
	}
	m.PeerURLs = c.PeerUrls
	return s.put(w, m), nil
}

// Publish records what a member says of itself when it starts.
func (s *State) Publish(w pebblestore.Writer, c *command.MemberPublish) (*State, error) {
	m, exists := s.Member(c.GetId())
	if !exists {
		return s, ErrMemberNotFound
	}
	if m.Incarnation != 0 && m.Incarnation != c.Incarnation {
		return s, ErrOtherIncarnation
	}
	m.Name, m.ClientURLs, m.Incarnation = c.Name, c.ClientUrls, c.Incarnation
	return s.put(w, m), nil
}

func (s *State) put(w pebblestore.Writer, m Member) *State {
	next := *s
	next.members = slices.Clone(s.members)
	if i, exists := s.find(m.ID); exists {
		next.members[i] = m
	} else {
		next.members = slices.Insert(next.members, i, m)
	}
	writeMember(w, m)
	return &next
}

func (s *State) remove(w pebblestore.Writer, id uint64) *State {
	next := *s
	i, _ := s.find(id)
	next.members = slices.Delete(slices.Clone(s.members), i, i+1)
	i, _ = slices.BinarySearch(s.removed, id)
	next.removed = slices.Insert(slices.Clone(s.removed), i, id)
	w.Delete(pebblestore.Cluster, idKey(rowMember, id))
	w.Set(pebblestore.Cluster, idKey(rowRemoved, id), nil)

	// Only the member itself would ever report that it has room again.
	for _, a := range s.alarms {
		if a.Member == id && (a.Cause == command.AlarmChange_DISK || a.Cause == command.AlarmChange_MEMORY) {
			next = *next.clearAlarm(w, a)
		}
	}
	return &next
}
