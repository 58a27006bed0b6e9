package policy

import (
	"errors"
	"fmt"
	"time"

	"github.com/quoinkv/quoin/internal/core/roster"
	"github.com/quoinkv/quoin/internal/state/command"
)

// The reasons for which a leader refuses a membership change that apply would accept.
var (
	ErrLearnerNotReady  = errors.New("the learner has not caught up with the leader")
	ErrNotEnoughStarted = errors.New("too few voters have ever started for a quorum after this change")
	ErrUnhealthy        = errors.New("too few voters are steadily connected for a quorum after this change")
)

// These two are etcd's, and its tools count on them.
const (
	steadyAfter         = 5 * time.Second
	learnerReadyPercent = 90
)

// CheckMemberChange is the leader's judgement of a membership change, before it enters the log. With strict, it
// also refuses what could cost the cluster its quorum.
func CheckMemberChange(v *roster.View, ch *command.MemberChange, strict bool) error {
	if err := v.State.Cluster().CheckChange(ch); err != nil {
		return err
	}
	subject, _ := v.Member(ch.GetId())
	if ch.GetKind() == command.MemberChange_PROMOTE {
		if leader, _ := v.Member(v.ID); subject.Match*100 < leader.Match*learnerReadyPercent {
			return fmt.Errorf("%w: it has %d of %d entries", ErrLearnerNotReady, subject.Match, leader.Match)
		}
		if subject.Report.GetRoom().GetHolding() {
			return fmt.Errorf("%w: it is short of room", ErrLearnerNotReady)
		}
	}
	if !strict {
		return nil
	}
	c := countVoters(v)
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
		return c.checkRemoval(v, subject)
	}
}

// census counts the voters.
type census struct {
	voters, started, steady int
}

func countVoters(v *roster.View) census {
	var c census
	for _, p := range v.Members {
		if p.Learner {
			continue
		}
		c.voters++
		if hasStarted(v, p) {
			c.started++
		}
		if p.ID == v.ID || p.Connected && v.Now.Sub(p.Since) >= steadyAfter && !p.Report.GetRoom().GetHolding() {
			c.steady++
		}
	}
	return c
}

func (c census) checkRemoval(v *roster.View, p roster.Member) error {
	if p.Learner {
		return nil
	}
	if hasStarted(v, p) {
		c.started--
	}
	if !p.Connected || p.ID != v.ID && p.Report.GetRoom().GetHolding() {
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
func hasStarted(v *roster.View, p roster.Member) bool {
	m, _ := v.State.Cluster().Member(p.ID)
	return m.Name != "" || m.Incarnation != 0
}
