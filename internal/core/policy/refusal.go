package policy

import (
	"errors"

	"github.com/quoinkv/quoin/internal/core/control"
	"github.com/quoinkv/quoin/internal/core/replica"
	"github.com/quoinkv/quoin/internal/state/cluster"
	"github.com/quoinkv/quoin/internal/state/command"
)

// refusalCodes names, between members, each error with which a leader refuses a membership change. The codes read as
// English because the first release sends its errors' texts. They must never change.
var refusalCodes = map[string]error{
	"too many requests are waiting":                                        replica.ErrOverloaded,
	"the learner has not caught up with the leader":                        ErrLearnerNotReady,
	"too few voters have ever started for a quorum after this change":      ErrNotEnoughStarted,
	"too few voters are steadily connected for a quorum after this change": ErrUnhealthy,
	"a member with this ID exists":                                         cluster.ErrMemberExists,
	"there is no such member":                                              cluster.ErrMemberNotFound,
	"the member has been removed":                                          cluster.ErrMemberRemoved,
	"another member has this peer URL":                                     cluster.ErrPeerURLExists,
	"the member is not a learner":                                          cluster.ErrNotLearner,
	"the cluster has too many learners":                                    cluster.ErrTooManyLearners,
	"the cluster has too many members":                                     cluster.ErrTooManyMembers,
	"the cluster's last voter cannot be removed":                           cluster.ErrLastVoter,
	"the membership change lacks its kind, its ID or its peer URLs":        cluster.ErrInvalidChange,
	"the cluster's level has changed since the new member was checked":     cluster.ErrLevelChanged,
}

// EncodeRefusal returns a leader's error as it travels to the member that asked for the change.
func EncodeRefusal(proposer command.Header, err error) *control.ChangeRefusal {
	refusal := &control.ChangeRefusal{Origin: proposer.Origin, Serial: proposer.Serial, Message: err.Error()}
	for code, known := range refusalCodes {
		if errors.Is(err, known) {
			refusal.Code = code
		}
	}
	return refusal
}

// DecodeRefusal returns an error with the leader's text, which matches the same known error as it did there.
func DecodeRefusal(refusal *control.ChangeRefusal) error {
	return leaderError{refusal.GetMessage(), refusalCodes[refusal.GetCode()]}
}

type leaderError struct {
	text  string
	known error
}

func (e leaderError) Error() string { return e.text }
func (e leaderError) Unwrap() error { return e.known }
