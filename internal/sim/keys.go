package sim

import (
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

// keysAtRest reports whether every pass and round of purging has ended.
func (w *world) keysAtRest() (atRest bool) {
	if leader := w.leader(); leader != nil {
		leader.look(func(view *state.View) {
			atRest = !view.Keyring().Active() || view.Keyring().InUse(view.Cluster()) == nil
		})
	}
	return atRest
}
