package datadir

import (
	"errors"
	"fmt"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/quoinkv/quoin/internal/disk/raftlog"
)

// LossError refuses a member whose log has lost entries, and that has no other member to fetch them from.
type LossError struct {
	Dir string
	raftlog.Loss
	// Damage is nil if an earlier start found the first files gone.
	Damage *raftlog.DamageError
}

func (e *LossError) Error() string {
	cause := "the Raft log in " + e.Dir + " has lost its first files"
	if e.Damage != nil {
		cause = e.Damage.Error()
	}
	return fmt.Sprintf("%s, so this member cannot apply %s, which it had made durable", cause, e.Entries())
}

// Is makes it an ErrDamaged.
func (e *LossError) Is(target error) bool { return target == ErrDamaged }

const aloneAdvice = "no other member has a copy, so copy the data directory first; then run `quoin repair`, which uses the backups " +
	"and the entries that are left, or start once with --force-new-cluster to go on from before the damage"

// checkContinuous refuses a state whose last entry is not in the log: one of the two has lost something.
func (d *directory) checkContinuous(log *raftlog.Log, at raftlog.Position) error {
	switch base, last := log.Bounds(); {
	case log.Holds(at):
		return nil
	case at.Index < base.Index:
		return fmt.Errorf("the data directory %s %w (its state ends at index %d, and its log starts only at %d): %s",
			d.Dir, ErrDamaged, at.Index, base.Index+1, repairAdvice)
	default:
		return fmt.Errorf("the data directory %s %w (its log, which ends at index %d, lacks the state's last entry, %d of term %d): %s; %w",
			d.Dir, ErrDamaged, last.Index, at.Index, at.Term, replaceAdvice, ErrLogGone)
	}
}

// continueLog chooses the entries that follow a state. Its error is a *LossError if the member's peers could supply
// what the log lacks.
func (d *directory) continueLog(log *raftlog.Log, at raftlog.Position) error {
	if !log.Continue(at) {
		return d.checkContinuous(log, at)
	}
	if loss, lost := log.Loss(); lost {
		return &LossError{Dir: d.Dir, Loss: loss, Damage: log.Damage()}
	}
	return nil
}

// admitLoss returns why a member that is alone must not start with a loss, unless the operator has accepted it.
func (d *directory) admitLoss(loss *LossError, members int) error {
	forcing, err := d.exists(d.path(forcingName))
	if err == nil && members == 0 {
		return fmt.Errorf("%w, and its state is empty: %s", loss, repairAdvice)
	}
	if err != nil || members > 1 || d.AcceptLoss || forcing {
		return err
	}
	return fmt.Errorf("%w; %s", loss, aloneAdvice)
}

// ErrLogGone marks a log that cannot tell what it has lost.
var ErrLogGone = errors.New("a lone member can go on from its state, if it is started once with --force-new-cluster")

// presumeLoss lets a lone member be forced though its log is gone, and reports whether it is one.
func (d *directory) presumeLoss() (alone bool, err error) {
	states, err := d.generations(statePrefix)
	if err != nil || len(states) != 1 {
		return false, err
	}
	stored, err := d.peek(states[0])
	if err != nil || stored.members != 1 {
		return false, err
	}
	return true, raftlog.PresumeLoss(d.logOptions(), raftlog.Swap{Generation: states[0], At: stored.at})
}

// Loss is raftlog.Log.Loss.
func (d *Dir) Loss() (raftlog.Loss, bool) { return d.log.Loss() }

// LostEntries returns how many entries the log has yet to get back.
func (d *Dir) LostEntries() uint64 {
	if loss, lost := d.log.Loss(); lost {
		return loss.Count()
	}
	return 0
}

// LogDamage is raftlog.Log.Damage.
func (d *Dir) LogDamage() *raftlog.DamageError { return d.log.Damage() }

// HasDamagedFiles is raftlog.Log.HasDamagedFiles.
func (d *Dir) HasDamagedFiles() bool { return d.log.HasDamagedFiles() }

// Ancestors is raftlog.Log.Ancestors.
func (d *Dir) Ancestors(anchor raftlog.Position, after, maxBytes uint64) (raftlog.Position, []*raftpb.Entry, bool) {
	return d.log.Ancestors(anchor, after, maxBytes)
}

// SyncProof is raftlog.Log.SyncProof.
func (d *Dir) SyncProof() error { return d.log.SyncProof() }
