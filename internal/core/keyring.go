package core

import (
	"io"
	"slices"

	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/state/keyring"
)

// ReencryptStepBytes is how much is re-encrypted in each heartbeat. It holds up apply for some tens of milliseconds.
const ReencryptStepBytes = 2 << 20

// maxGarbageSteps is how many steps' worth of compacted history re-encrypting passes through, and does not wait for.
const maxGarbageSteps = 8

// Keyring turns encryption on, and keeps it moving. Each member says which key-encryption keys it holds. Once all hold
// the same, the leader creates the first data key, or wraps the existing ones anew. The leader also paces re-encrypting.
type Keyring struct {
	// Random is where the first data key comes from.
	Random    io.Reader
	StepBytes uint32
}

// Step implements Duty.
func (k Keyring) Step(o *Outlook) []*command.Command {
	if _, listed := o.Member(o.Self); !listed || o.Leader == 0 || o.View.Cluster().Level() < command.KeyringLevel {
		return nil
	}
	change := o.View.Keyring().Declaration(o.Self)
	if change == nil && o.Leading {
		change = k.lead(o)
	}
	if change == nil {
		return nil
	}
	return []*command.Command{{Caller: command.Internal(), Op: &command.Command_Keyring{Keyring: change}}}
}

func (k Keyring) lead(o *Outlook) *command.KeyringChange {
	ring := o.View.Keyring()
	if ring.File() == nil {
		return nil
	}
	if ring.Pass().Running {
		return k.reencrypt(o)
	}
	agreed, err := ring.Agreed(o.View.Cluster())
	// What a member declared may date from an earlier start, so each must be running, and so able to take it back.
	if err != nil || agreed == ring.Wrapper() || slices.ContainsFunc(o.Members, func(p Peer) bool { return !Confirms(o, p) }) {
		return nil
	}
	var all []uint64
	for _, p := range o.Members {
		all = append(all, p.ID)
	}
	change, err := k.wrap(ring, all)
	if err != nil {
		return nil // this member has declared the key, so only Random can have failed; the next step tries again
	}
	return change
}

// reencrypt waits while there is much compacted history to delete, since a step takes all that lies in its way on top of
// its own bytes. For the same reason, the step gives way to a compaction that gets into the log before it.
func (k Keyring) reencrypt(o *Outlook) *command.KeyringChange {
	if o.View.GarbageAhead(maxGarbageSteps * int64(k.StepBytes)) {
		return nil
	}
	step := &command.KeyringChange_Reencrypt{Bytes: k.StepBytes, Compacted: o.View.Compacted()}
	return &command.KeyringChange{Change: &command.KeyringChange_Reencrypt_{Reencrypt: step}}
}

func (k Keyring) wrap(ring *keyring.State, confirmedBy []uint64) (*command.KeyringChange, error) {
	if ring.Active() {
		return ring.Rewrapping(confirmedBy)
	}
	var material [keyring.KeyBytes]byte
	if _, err := io.ReadFull(k.Random, material[:]); err != nil {
		return nil, err
	}
	return ring.Addition(material, confirmedBy)
}
