package state

import (
	"errors"
	"fmt"

	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/state/keyring"
)

// ErrNoKeyYet holds back the first writes of a cluster that was founded with a key file.
var ErrNoKeyYet = errors.New("this member has an encryption key file, and takes no write until encryption is on")

// GarbageAhead reports whether re-encryption may yet meet more than limit bytes of compacted history that this member has
// not deleted.
func (v *View) GarbageAhead(limit int64) bool {
	return v.keyspace.GarbageAhead(v.keyring.Pass(), limit)
}

// Encrypt returns a command as it is to be proposed: encrypted, if it holds a secret and encryption is on. The salt is
// random. ErrNoKeyYet passes once a later view has the first key.
func (v *View) Encrypt(c *command.Command, salt uint64) (*command.Command, error) {
	switch {
	case v.keyring.File() == nil || !keyring.Secret(c):
		return c, nil
	case v.keyring.Active() && v.cluster.Level() < command.MaxLevel && command.LevelOf(c) > v.cluster.Level():
		return nil, ErrLevelTooLow // nobody can check its level once it is encrypted
	case v.keyring.Active():
		return v.keyring.EncryptCommand(c, salt)
	case v.cluster.Founding() || v.Revision() == 1 && v.auth.Revision() == 1:
		if _, err := v.keyring.Agreed(v.cluster); err != nil {
			return nil, fmt.Errorf("%w: %w", ErrNoKeyYet, err)
		}
		return nil, ErrNoKeyYet
	}
	return c, nil // encryption is being turned on in a cluster that serves
}

// decrypt replaces an entry's encrypted commands by their plaintext, and fails unless this member has every key that the
// entry needs. A command whose key has been removed stays encrypted, and is refused in its turn.
func (m *Machine) decrypt(e *entry) error {
	for i, c := range e.commands {
		switch op := c.GetOp().(type) {
		case *command.Command_Encrypted:
			inner, err := m.keyring.DecryptCommand(op.Encrypted, m.opts.MaxLevel)
			if err == nil {
				e.commands[i] = inner
			} else if !errors.Is(err, keyring.ErrKeyRemoved) {
				return err
			}
		case *command.Command_Keyring:
			if err := m.keyring.Readable(op.Keyring, m.cluster); err != nil {
				return err
			}
			e.readsStore = e.readsStore || op.Keyring.GetReencrypt() != nil
		default:
			e.exposed = e.exposed || m.keyring.Active() && keyring.Secret(c)
		}
	}
	// A step of a pass reads from disk, where a pass that begins in the same entry might miss the latest writes.
	e.readsStore = e.readsStore && m.keyring.Pass().Running
	return nil
}

func (m *Machine) setKeyring(next *keyring.State) {
	m.keyring = next
	m.keys.EncryptWith(next)
}

func (m *Machine) changeKeyring(e *entry, change *command.KeyringChange) error {
	if step := change.GetReencrypt(); step != nil {
		if !e.readsStore || !m.keyring.Pass().Running || step.Compacted != 0 && step.Compacted < m.keys.Compacted() {
			return keyring.ErrOvertaken
		}
		pass, err := m.keys.Reencrypt(m.keyring.Pass(), int64(step.Bytes), m.store.NewBatch())
		if err == nil {
			m.setKeyring(m.keyring.Advance(m.batch, pass))
		}
		return err
	}
	next, err := m.keyring.Apply(m.batch, change, keyring.Env{
		Cluster: m.cluster, TimeMs: e.Header.TimeMs, Revision: m.keys.Revision(), Bytes: m.keys.Size(),
	})
	if err != nil {
		return err
	}
	m.setKeyring(next)
	if change.GetAdd() != nil {
		m.auth.Rewrite(next.Writer(m.batch))
		e.readsStore = false
	}
	return nil
}
