// Package cluster is the replicated state that describes the cluster itself: its members, its level, its history and
// its alarms.
//
// A State never changes, so any goroutine may read it. A change returns the next State and writes the same change
// through a pebblestore.Writer. A refusal writes nothing, and returns the State that it was given. Slices that a State
// hands out are shared, and must not be changed.
package cluster

//go:generate go run ../../tools/protogen record.proto

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/quoinkv/quoin/internal/disk/pebblestore"
	"github.com/quoinkv/quoin/internal/state/command"
)

// The reasons for which a change is refused.
var (
	ErrMemberExists     = errors.New("a member with this ID exists")
	ErrMemberNotFound   = errors.New("there is no such member")
	ErrMemberRemoved    = errors.New("the member has been removed")
	ErrPeerURLExists    = errors.New("another member has this peer URL")
	ErrNotLearner       = errors.New("the member is not a learner")
	ErrTooManyLearners  = errors.New("the cluster has too many learners")
	ErrTooManyMembers   = errors.New("the cluster has too many members")
	ErrLastVoter        = errors.New("the cluster's last voter cannot be removed")
	ErrInvalidChange    = errors.New("the membership change lacks its kind, its ID or its peer URLs")
	ErrOtherIncarnation = errors.New("the member has already started with another data directory")
	ErrLevelChanged     = errors.New("the cluster's level has changed since the new member was checked")
	ErrLevelLowered     = errors.New("the cluster's level cannot be lowered")
	ErrLevelUnconfirmed = errors.New("not every member has confirmed the level")
	ErrTooManyAlarms    = fmt.Errorf("too many alarms are raised: operators may raise %d, so disarm some", maxAlarms)
)

// Member is one server of the cluster.
type Member struct {
	ID uint64
	// Name and ClientURLs are empty in an added member, until it starts.
	Name                 string
	PeerURLs, ClientURLs []string
	// AutoPromote marks a learner that joined by itself.
	Learner, AutoPromote bool
	// Incarnation names the data directory that the member first started with. It is zero until then.
	Incarnation uint64
}

// State is the cluster at one index of the log.
type State struct {
	members  []Member // by ID
	removed  []uint64 // ascending
	alarms   []Alarm  // by member, then type
	level    command.Level
	founding bool
	history  *command.History
	etcd     etcdPast
}

// Found returns the first state of a cluster, whose members must have different IDs.
func Found(w pebblestore.Writer, members []Member, level command.Level) *State {
	s := &State{members: slices.Clone(members), level: level, founding: true}
	slices.SortFunc(s.members, func(a, b Member) int { return cmp.Compare(a.ID, b.ID) })
	for _, m := range s.members {
		writeMember(w, m)
	}
	writeLevel(w, s)
	return s
}

// Members returns the members in order of ID.
func (s *State) Members() []Member { return slices.Clip(s.members) }

// Member returns the member with this ID.
func (s *State) Member(id uint64) (Member, bool) {
	if i, ok := s.find(id); ok {
		return s.members[i], true
	}
	return Member{}, false
}

func (s *State) find(id uint64) (int, bool) {
	return slices.BinarySearchFunc(s.members, id, func(m Member, id uint64) int { return cmp.Compare(m.ID, id) })
}

// Removed reports whether id was once a member. Such an ID is never used again.
func (s *State) Removed(id uint64) bool {
	_, found := slices.BinarySearch(s.removed, id)
	return found
}

// ConfState returns the membership as Raft knows it.
func (s *State) ConfState() *raftpb.ConfState { return ConfStateOf(s.members) }

// ConfStateOf returns some members as Raft knows them.
func ConfStateOf(members []Member) *raftpb.ConfState {
	conf := &raftpb.ConfState{AutoLeave: new(false)}
	for _, m := range members {
		if m.Learner {
			conf.Learners = append(conf.Learners, m.ID)
		} else {
			conf.Voters = append(conf.Voters, m.ID)
		}
	}
	return conf
}

// Level returns the cluster's level.
func (s *State) Level() command.Level { return s.level }

// Founding reports whether the founders have yet to agree on their first level or, if that has histories, to begin theirs.
func (s *State) Founding() bool { return s.founding }

// ConfirmedBy reports whether ids has every member.
func (s *State) ConfirmedBy(ids []uint64) bool {
	return !slices.ContainsFunc(s.members, func(m Member) bool { return !slices.Contains(ids, m.ID) })
}

// CheckLevel returns the error with which SetLevel would refuse c.
func (s *State) CheckLevel(c *command.SetLevel) error {
	switch {
	case command.Level(c.GetLevel()) < s.level:
		return ErrLevelLowered
	case !s.ConfirmedBy(c.GetConfirmedBy()):
		return ErrLevelUnconfirmed
	}
	return nil
}

// SetLevel raises the level, or confirms the one that a new cluster has.
func (s *State) SetLevel(w pebblestore.Writer, c *command.SetLevel) (*State, error) {
	if err := s.CheckLevel(c); err != nil {
		return s, err
	}
	level := command.Level(c.GetLevel())
	next := *s
	next.level, next.founding = level, s.founding && level >= command.HistoryLevel
	writeLevel(w, &next)
	return &next, nil
}
