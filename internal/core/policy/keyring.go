package policy

import (
	"cmp"
	"io"
	"log/slog"
	"slices"
	"time"

	"github.com/quoinkv/quoin/internal/core/roster"
	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/state/keyring"
)

// defaultStepBytes is how much is re-encrypted in each heartbeat. It holds up apply for some tens of milliseconds.
const defaultStepBytes = 2 << 20

// A member with a key file warns while encryption is not on: after so many election timeouts, and then this often.
const (
	firstWarningTimeouts     = 5
	plaintextWarningInterval = time.Minute
)

// maxGarbageSteps is how many steps' worth of compacted history re-encrypting passes through, and does not wait for.
const maxGarbageSteps = 8

// Keyring turns encryption on, and keeps it moving. Each member says which key-encryption keys it holds. Once all hold
// the same, the leader creates the first data key, or wraps the existing ones anew. The leader also paces re-encrypting.
type Keyring struct {
	// Random is where the first data key comes from.
	Random io.Reader
	// StepBytes is how much is re-encrypted in each heartbeat. Zero means the default.
	StepBytes uint32
	Log       *slog.Logger

	warnAt time.Time
}

// Step implements Policy.
func (k *Keyring) Step(v *roster.View) []*command.Command {
	k.warn(v)
	if _, listed := v.Member(v.ID); !listed || v.Raft.Leader == 0 || v.State.Cluster().Level() < command.KeyringLevel {
		return nil
	}
	change := v.State.Keyring().Declaration(v.ID)
	if change == nil && v.Leading() {
		change = k.lead(v)
	}
	if change == nil {
		return nil
	}
	return []*command.Command{{Op: &command.Command_Keyring{Keyring: change}}}
}

func (k *Keyring) warn(v *roster.View) {
	if k.warnAt.IsZero() {
		k.warnAt = v.Now.Add(firstWarningTimeouts * v.ElectionTimeout)
	}
	if ring := v.State.Keyring(); ring.File() != nil && !ring.Active() && v.Now.After(k.warnAt) {
		if _, err := ring.Agreed(v.State.Cluster()); err != nil {
			k.Log.Warn("encryption at rest is not on yet", "reason", err)
			k.warnAt = v.Now.Add(plaintextWarningInterval)
		}
	}
}

func (k *Keyring) lead(v *roster.View) *command.KeyringChange {
	ring := v.State.Keyring()
	if ring.File() == nil {
		return nil
	}
	if ring.Pass().Running {
		return k.reencrypt(v)
	}
	agreed, err := ring.Agreed(v.State.Cluster())
	// What a member declared may date from an earlier start, so each must be running, and so able to take it back.
	if err != nil || agreed == ring.Wrapper() || slices.ContainsFunc(v.Members, func(p roster.Member) bool { return !Confirms(v, p) }) {
		return nil
	}
	var all []uint64
	for _, p := range v.Members {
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
func (k *Keyring) reencrypt(v *roster.View) *command.KeyringChange {
	bytes := cmp.Or(k.StepBytes, defaultStepBytes)
	if v.State.GarbageAhead(maxGarbageSteps * int64(bytes)) {
		return nil
	}
	step := &command.KeyringChange_Reencrypt{Bytes: bytes, Compacted: v.State.Compacted()}
	return &command.KeyringChange{Change: &command.KeyringChange_Reencrypt_{Reencrypt: step}}
}

func (k *Keyring) wrap(ring *keyring.State, confirmedBy []uint64) (*command.KeyringChange, error) {
	if ring.Active() {
		return ring.Rewrapping(confirmedBy)
	}
	var material [keyring.KeyBytes]byte
	if _, err := io.ReadFull(k.Random, material[:]); err != nil {
		return nil, err
	}
	return ring.Addition(material, confirmedBy)
}
