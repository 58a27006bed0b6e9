package sim

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/quoinkv/quoin/internal/core"
	"github.com/quoinkv/quoin/internal/core/datadir"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/state/keyring"
)

// keyFile returns the member's key-encryption key, which it is given along with a binary that can use it.
func (n *node) keyFile() *keyring.KeyFile {
	if !n.cfg.Encrypt || n.maxLevel < command.KeyringLevel {
		return nil
	}
	file, err := keyring.ParseKeyFile(keyring.FormatKey([keyring.KeyBytes]byte{1}))
	n.must(err)
	return file
}

func (n *node) keyringDuty() core.Duty {
	return core.Keyring{Random: rand.NewChaCha8([32]byte{byte(n.id)}), StepBytes: n.cfg.ReencryptBytes}
}

// encrypt uses the request's ID as the salt, which is how the ledger knows an encrypted command.
func (p *process) encrypt(c *command.Command) (encrypted *command.Command, err error) {
	p.look(func(view *state.View) { encrypted, err = view.Encrypt(c, uint64(requestIDOf(c))) })
	return encrypted, err
}

func (p *process) keyring() (ring *keyring.State) {
	p.look(func(view *state.View) { ring = view.Keyring() })
	return ring
}

func (p *process) orderKeyring(change *command.KeyringChange) {
	p.order(&command.Command{Op: &command.Command_Keyring{Keyring: change}})
}

// changeKeys rotates the data key, or removes the oldest.
func (n *node) changeKeys() {
	p := n.proc
	if p == nil || !p.keyring().Active() {
		return
	}
	if keys := p.keyring().Keys(); len(keys) > 1 && n.chance(70) {
		p.orderKeyring(&command.KeyringChange{Change: &command.KeyringChange_Remove_{Remove: &command.KeyringChange_Remove{Id: keys[0].ID}}})
		return
	}
	change, err := p.keyring().Addition([keyring.KeyBytes]byte{byte(n.rng.Uint32()), byte(n.rng.Uint32())}, nil)
	n.must(err)
	p.orderKeyring(change)
}

// purge is a member's progress in removing old copies from its files.
type purge struct {
	// begun is the round that waits for the entry at through to be applied, and done the last that was finished.
	begun, through, done uint64
	notBefore            time.Duration
}

// purgeIfDue takes the next step of what package member does on a goroutine. The process may not survive it.
func (p *process) purgeIfDue() {
	u := &p.purge
	round, due := p.keyring().PurgeDue(p.id)
	switch {
	case !due || p.now < u.notBefore || p.status.Fenced != "" || p.status.Halted != "":
	case u.done >= round:
		u.notBefore = p.now + p.cfg.ElectionTimeout
		p.orderKeyring(&command.KeyringChange{Change: &command.KeyringChange_Purged_{Purged: &command.KeyringChange_Purged{Member: p.id, Round: round}}})
	case u.begun == 0:
		var err error
		u.begun = round
		u.through, err = p.storage.BeginPurge()
		p.survives("begin a purge", err, CrashDuringPurge)
	case p.status.Applied < u.through:
		if p.chance(20) { // those entries may never be committed
			u.begun = 0
		}
	default:
		p.mayCrashWithin(10)
		err := p.storage.FinishPurge(context.Background(), u.through)
		if errors.Is(err, datadir.ErrPurgeOvertaken) {
			err = nil
		} else {
			u.done = u.begun
		}
		u.begun = 0
		p.survives("purge", err, CrashDuringPurge)
	}
}

// keysAtRest reports whether every pass and round of purging has ended.
func (w *world) keysAtRest() (atRest bool) {
	if leader := w.leader(); leader != nil {
		leader.look(func(view *state.View) {
			atRest = !view.Keyring().Active() || view.Keyring().InUse(view.Cluster()) == nil
		})
	}
	return atRest
}
