package join

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/quoinkv/quoin/internal/config"
	"github.com/quoinkv/quoin/internal/core/admission"
	"github.com/quoinkv/quoin/internal/core/roster"
	"github.com/quoinkv/quoin/internal/state/cluster"
	"github.com/quoinkv/quoin/internal/state/command"
)

const (
	// maxJoiners is how many learners there may be for a server still to join, unless --max-learners is higher.
	// At that flag's default of one, servers would join in turn, and a dead learner would keep all out.
	maxJoiners = 8
	// A member loses its name to a server at another address after this many election timeouts out of reach.
	namesakeTimeouts = 5
)

func memberListOf(m Member) *memberList {
	status, view := m.Status(), m.View()
	defer view.Release()
	r := &memberList{ClusterID: status.ClusterID, Self: status.ID, Leader: status.Leader, Index: view.Index(), Level: view.Cluster().Level()}
	r.Wrapper, r.History = view.Keyring().Wrapper(), history{m.History()}
	if view.Cluster().Mixed() {
		r.Series = view.Cluster().EtcdSeries()
	}
	for _, m := range view.Cluster().Members() {
		r.Members = append(r.Members, listing{
			ID: m.ID, Name: m.Name, PeerURLs: m.PeerURLs,
			Started: m.Incarnation != 0 || len(m.ClientURLs) > 0, // members taken over from etcd have no incarnation yet
			Joined:  m.AutoPromote,
		})
	}
	return r
}

func (s *Service) answerAsMember(ctx context.Context, m Member, req request) reply {
	r := reply{Exists: true}
	if req.Step == stepEnter {
		if err := s.admit(ctx, m, req.From); err != nil {
			r.Declined, r.Spent = err.Error(), errors.Is(err, cluster.ErrMemberRemoved)
		} else {
			s.refused.Store(nil)
		}
	}
	r.Cluster = memberListOf(m)
	return r
}

// admit makes a server a learner, in place of the member that it was, if any. Each change that it proposes brings
// that nearer, and it may be interrupted and called again.
func (s *Service) admit(ctx context.Context, m Member, joiner server) error {
	ctx, cancel := context.WithTimeout(ctx, enterTimeout)
	defer cancel()
	if err := s.callBack(ctx, joiner); err != nil {
		s.noteRefusal("The server %.100q asks to join, and %.600s", joiner.Name, err)
		return err
	}
	for {
		var (
			change  *command.MemberChange
			refusal error
		)
		err := m.ViewCluster(ctx, func(v *roster.View) { change, refusal = nextChange(v, joiner, s.opts.Config.MaxLearners) })
		if err != nil || change == nil {
			return errors.Join(err, refusal)
		}
		cmd := &command.Command{Caller: command.Internal(), Op: &command.Command_MemberChange{MemberChange: change}}
		if _, err := m.Propose(ctx, cmd); err != nil {
			return err
		}
		id := strconv.FormatUint(change.GetId(), 16)
		if change.GetKind() != command.MemberChange_REMOVE {
			s.log.Info("a server has joined as a learner", "member", id, "name", joiner.Name, "peer_urls", joiner.PeerURLs)
			return nil
		}
		s.log.Warn("removed a member that has come back with an empty disk", "member", id, "name", joiner.Name)
	}
}

// callBack checks that a server's peer URLs lead to it. Otherwise the cluster would gain a member that it cannot
// reach, or lose the one whose address that is.
func (s *Service) callBack(ctx context.Context, joiner server) error {
	answers, failures := askAll(ctx, contactsAt(joiner.PeerURLs), func(ctx context.Context, c contact) (reply, error) {
		return s.meet(ctx, c, request{From: joiner, Step: stepProbe})
	})
	if len(answers) == 0 {
		return fmt.Errorf("it cannot reach this server; check --initial-advertise-peer-urls: %s", strings.Join(failures, "; "))
	}
	for _, a := range answers {
		if a.Incarnation != joiner.Incarnation {
			return fmt.Errorf("another server answers at %s; check --initial-advertise-peer-urls", a.from)
		}
	}
	return nil
}

// nextChange returns what the leader must do next for a server to be a member, or nil if it is one.
func nextChange(v *roster.View, joiner server, maxLearners int) (*command.MemberChange, error) {
	state := v.State.Cluster()
	if _, listed := state.Member(joiner.id()); listed {
		return nil, nil
	}
	switch level := state.Level(); {
	case !v.Leading():
		return nil, errors.New("it does not lead")
	case state.Removed(joiner.id()):
		return nil, cluster.ErrMemberRemoved
	case state.Mixed():
		return nil, fmt.Errorf("the cluster is at level 0, where a server cannot add itself: run `%s --learner`", admission.AddCommand(joiner.Name, joiner.PeerURLs))
	case level < joiner.MinLevel || level > joiner.MaxLevel:
		return nil, fmt.Errorf("the cluster is at level %d, which the server does not run", level)
	}
	old, err := formerMember(v, joiner)
	if err != nil {
		return nil, err
	}
	if old != 0 {
		return &command.MemberChange{Kind: command.MemberChange_REMOVE, Id: old}, nil
	}
	return &command.MemberChange{
		Kind: command.MemberChange_ADD_LEARNER, Id: joiner.id(), PeerUrls: slices.Sorted(slices.Values(joiner.PeerURLs)),
		AutoPromote: true, MaxLearners: uint32(max(maxLearners, maxJoiners)), CheckedLevel: uint32(state.Level()),
	}, nil
}

// formerMember returns the member that a server was before it lost its disk, or zero: the one at its address, or else
// the only one with its name. A member that still runs is never replaced.
func formerMember(v *roster.View, joiner server) (uint64, error) {
	var namesakes []roster.Member
	for _, p := range v.Members {
		m, _ := v.State.Cluster().Member(p.ID)
		if config.ShareURL(m.PeerURLs, joiner.PeerURLs) {
			if p.Connected || v.Live(p) {
				return 0, fmt.Errorf("member %x has the same peer URL, and is running at another", p.ID)
			}
			return p.ID, nil
		}
		if m.Name == joiner.Name && m.Name != "" && m.Name != config.Default().Name {
			namesakes = append(namesakes, p)
		}
	}
	if len(namesakes) != 1 {
		return 0, nil
	}
	p := namesakes[0]
	if p.Connected || v.Live(p) || v.Now.Sub(p.Since) < namesakeTimeouts*v.ElectionTimeout {
		return 0, fmt.Errorf("member %x has the same --name, and is running or was a moment ago", p.ID)
	}
	return p.ID, nil
}
