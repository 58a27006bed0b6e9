package core

import (
	"errors"
	"fmt"
	"time"

	"github.com/quoinkv/quoin/internal/state/cluster"
	"github.com/quoinkv/quoin/internal/state/command"
)

// The reasons for which a leader refuses a membership change that apply would accept.
var (
	ErrLearnerNotReady  = errors.New("the learner has not caught up with the leader")
	ErrNotEnoughStarted = errors.New("too few voters have ever started for a quorum after this change")
	ErrUnhealthy        = errors.New("too few voters are steadily connected for a quorum after this change")
)

// memberChangeRefusals are the errors that CheckMemberChange can return or wrap.
var memberChangeRefusals = []error{
	ErrLearnerNotReady, ErrNotEnoughStarted, ErrUnhealthy,
	cluster.ErrMemberExists, cluster.ErrMemberNotFound, cluster.ErrMemberRemoved, cluster.ErrPeerURLExists,
	cluster.ErrNotLearner, cluster.ErrTooManyLearners, cluster.ErrTooManyMembers, cluster.ErrLastVoter,
	cluster.ErrInvalidChange, cluster.ErrLevelChanged,
}

// These two are etcd's, and its tools count on them.
const (
	steadyAfter         = 5 * time.Second
	learnerReadyPercent = 90
)

// CheckMemberChange is the leader's judgement of a membership change, before it enters the log. With strict, it
// also refuses what could cost the cluster its quorum.
func CheckMemberChange(o *Outlook, ch *command.MemberChange, strict bool) error {
	if err := o.View.Cluster().CheckChange(ch); err != nil {
		return err
	}
	subject, _ := o.Member(ch.GetId())
	if ch.GetKind() == command.MemberChange_PROMOTE {
		if leader, _ := o.Member(o.Self); subject.Match*100 < leader.Match*learnerReadyPercent {
			return fmt.Errorf("%w: it has %d of %d entries", ErrLearnerNotReady, subject.Match, leader.Match)
		}
	}
	if !strict {
		return nil
	}
	c := countVoters(o)
	switch ch.GetKind() {
	case command.MemberChange_ADD_VOTER:
		if c.voters == 1 { // nothing could take one voter to two with a quorum to spare
			return nil
		}
		return c.checkQuorumOf(c.voters + 1)
	case command.MemberChange_ADD_LEARNER:
		// A server that joins by itself is known to run, and is most needed when a voter is dead.
		if c.voters == 1 || ch.GetAutoPromote() {
			return nil
		}
		return needQuorum(ErrUnhealthy, c.steady, c.voters+1)
	case command.MemberChange_PROMOTE:
		return needQuorum(ErrNotEnoughStarted, c.started+1, c.voters+1)
	default:
		return c.checkRemoval(o, subject)
	}
}

// census counts the voters.
type census struct {
	voters, started, steady int
}

func countVoters(o *Outlook) census {
	var c census
	for _, p := range o.Members {
		if p.Learner {
			continue
		}
		c.voters++
		if hasStarted(o, p) {
			c.started++
		}
		if p.ID == o.Self || p.Connected && o.Now.Sub(p.Since) >= steadyAfter {
			c.steady++
		}
	}
	return c
}

func (c census) checkRemoval(o *Outlook, p Peer) error {
	if p.Learner {
		return nil
	}
	if hasStarted(o, p) {
		c.started--
	}
	if !p.Connected {
		return needQuorum(ErrNotEnoughStarted, c.started, c.voters-1)
	}
	c.steady--
	return c.checkQuorumOf(c.voters - 1)
}

func (c census) checkQuorumOf(voters int) error {
	if err := needQuorum(ErrNotEnoughStarted, c.started, voters); err != nil {
		return err
	}
	return needQuorum(ErrUnhealthy, c.steady, voters)
}

func needQuorum(refusal error, have, voters int) error {
	if need := voters/2 + 1; have < need {
		return fmt.Errorf("%w: %d, where %d of %d are needed", refusal, have, need, voters)
	}
	return nil
}

// hasStarted is true of the founders, and of an added member once it has told the cluster about itself.
func hasStarted(o *Outlook, p Peer) bool {
	m, _ := o.View.Cluster().Member(p.ID)
	return m.Name != "" || m.Incarnation != 0
}
