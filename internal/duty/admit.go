package duty

import (
	"github.com/quoinkv/quoin/internal/command"
	"github.com/quoinkv/quoin/internal/state/cluster"
)

// Applicant is what a peer of this cluster says about itself when it connects.
type Applicant struct {
	ID, Incarnation uint64
	MaxLevel        command.Level
}

// Admission says whether a member talks to a peer, or why not.
type Admission int

// A refused peer stops, so each refusal rests on a fact that no later entry can undo.
const (
	Admitted Admission = iota
	RefusedAsRemoved
	RefusedForLostDisk
	RefusedForLevel
)

// Admit judges a peer by the state that the member self has applied, which may be far behind. So a peer that is not
// listed yet is let in, and so is one that no longer runs this level: the cluster's may have risen since.
func Admit(applied *cluster.State, self uint64, peer Applicant) Admission {
	listed, _ := applied.Member(peer.ID)
	judge, judgeListed := applied.Member(self)
	switch {
	// A removed member stops on this word, and not on applying its removal: until some voter that stays has applied
	// it too, the others may need its vote to learn that it was committed.
	case applied.Removed(peer.ID) && judgeListed && !judge.Learner:
		return RefusedAsRemoved
	case listed.Incarnation != 0 && listed.Incarnation != peer.Incarnation:
		return RefusedForLostDisk
	case applied.Level() > peer.MaxLevel:
		return RefusedForLevel
	}
	return Admitted
}
