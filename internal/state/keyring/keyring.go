package keyring

import (
	"fmt"
	"slices"
	"strings"

	"github.com/quoinkv/quoin/internal/state/cluster"
	"github.com/quoinkv/quoin/internal/state/command"
)

// Key is a data key.
type Key struct {
	ID        uint32
	CreatedMs int64

	wrapped []byte
	box     *box
}

// Holder is what a member has said of itself.
type Holder struct {
	// Fingerprints name the keys in its key file.
	Fingerprints []Fingerprint
	// PurgedRound is the last round of purging that it has finished.
	PurgedRound uint64
}

// Pass is the re-encryption of the values that were stored before the active key was added.
type Pass struct {
	Running bool
	// Next is the row to go on from, and LastRevision the newest that the pass must reach.
	Next         []byte
	LastRevision int64
	// The total is that of the start. A compaction may end the pass before DoneBytes has reached it.
	DoneBytes, TotalBytes int64
}

// State is the keyring at one index of the log, with its keys unwrapped. A nil *State encrypts nothing.
type State struct {
	file    *KeyFile
	keys    []Key // by ID
	holders map[uint64]Holder
	pass    Pass
	// round counts the times that members have been asked to purge, and passRound is the one after the last pass.
	round, passRound uint64
}

// File returns this member's key file, or nil.
func (s *State) File() *KeyFile { return s.file }

// Active reports whether encryption is on.
func (s *State) Active() bool { return s != nil && len(s.keys) > 0 }

// Keys returns the data keys, oldest first. The last is the active one.
func (s *State) Keys() []Key { return slices.Clip(s.keys) }

func (s *State) activeKey() Key { return s.keys[len(s.keys)-1] }

func (s *State) find(id uint32) int {
	if s == nil {
		return -1
	}
	for i, key := range slices.Backward(s.keys) {
		if key.ID == id {
			return i
		}
	}
	return -1
}

// Wrapper names the key-encryption key that wraps the data keys. It is zero while there are none.
func (s *State) Wrapper() Fingerprint {
	if !s.Active() {
		return 0
	}
	return wrapperOf(s.activeKey().wrapped)
}

// Holder returns what a member has said of itself.
func (s *State) Holder(member uint64) Holder { return s.holders[member] }

// Pass returns how far re-encryption has come.
func (s *State) Pass() Pass { return s.pass }

// PurgeDue returns the round of purging that a member has yet to finish, if there is one.
func (s *State) PurgeDue(member uint64) (round uint64, due bool) {
	return s.round, !s.pass.Running && s.holders[member].PurgedRound < s.round
}

// InUse returns why keys other than the active one are still needed, or nil.
func (s *State) InUse(c *cluster.State) error {
	if s.pass.Running {
		return fmt.Errorf("%w: stored values are still being re-encrypted", ErrKeyInUse)
	}
	// All are named, or one that is about to finish would hide one that is down.
	var waiting []string
	for _, m := range c.Members() {
		if s.holders[m.ID].PurgedRound < s.passRound {
			waiting = append(waiting, describe(m)+" has yet to purge its files")
		}
	}
	if waiting != nil {
		return fmt.Errorf("%w: %s", ErrKeyInUse, strings.Join(waiting, "; "))
	}
	return nil
}

// Agreed returns the key-encryption key that comes first in every member's file, or why there is none.
func (s *State) Agreed(c *cluster.State) (Fingerprint, error) {
	if c.Level() < command.KeyringLevel {
		return 0, fmt.Errorf("the cluster is at level %d and encryption needs level %d; see `quoin upgrade status`",
			c.Level(), command.KeyringLevel)
	}
	var agreed Fingerprint
	for i, m := range c.Members() {
		held := s.holders[m.ID].Fingerprints
		if len(held) == 0 {
			return 0, fmt.Errorf("%s has not been started with --encryption-key-file", describe(m))
		}
		if i > 0 && held[0] != agreed {
			return 0, fmt.Errorf("the key files of %s and %s begin with different keys", describe(c.Members()[0]), describe(m))
		}
		agreed = held[0]
	}
	return agreed, nil
}

func describe(m cluster.Member) string { return fmt.Sprintf("member %q (%x)", m.Name, m.ID) }
