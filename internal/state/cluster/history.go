package cluster

import (
	"errors"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/disk/pebblestore"
	"github.com/quoinkv/quoin/internal/state/command"
)

// ErrHistoryBegun refuses a history for a cluster that has one, unless it is a fork of that one.
var ErrHistoryBegun = errors.New("the cluster's history has begun already")

// History returns the cluster's history, which must not be changed. It is nil until one has begun.
func (s *State) History() *command.History { return s.history }

// SameAdmission reports whether s has the level, the history, the voters and the members' directories that an earlier state had.
func (s *State) SameAdmission(earlier *State) bool {
	return s == earlier || s.level == earlier.level && s.history == earlier.history && len(s.members) == len(earlier.members) &&
		!slices.ContainsFunc(s.members, func(m Member) bool {
			was, _ := earlier.Member(m.ID)
			return was.Incarnation != m.Incarnation || was.Learner != m.Learner
		})
}

// BeginHistory records the cluster's history, which ends its founding.
func (s *State) BeginHistory(w pebblestore.Writer, h *command.History) (*State, error) {
	forked := h.GetCause() == command.History_FORKED
	switch {
	case h.GetId() == 0:
		return s, ErrInvalidChange
	case forked != (s.history != nil), forked && h.GetParent().GetId() != s.history.GetId():
		return s, ErrHistoryBegun
	}
	return s.SetHistory(w, h), nil
}

func (s *State) loadHistory(key, value []byte) error {
	if string(key) == etcdKey {
		return s.loadEtcd(value)
	}
	if len(key) > 0 {
		return fmt.Errorf("history row %x: unknown kind", key)
	}
	s.history = new(command.History)
	if err := proto.Unmarshal(value, s.history); err != nil {
		return fmt.Errorf("the history's row: %w", err)
	}
	return nil
}

// SetHistory is BeginHistory with no check, for a member that leaves its cluster by force.
func (s *State) SetHistory(w pebblestore.Writer, h *command.History) *State {
	next := *s
	next.history, next.founding = h, false
	pebblestore.SetMessage(w, pebblestore.History, nil, h)
	writeLevel(w, &next)
	return &next
}
