package keyring

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/quoinkv/quoin/internal/disk/pebblestore"
	"github.com/quoinkv/quoin/internal/state/cluster"
	"github.com/quoinkv/quoin/internal/state/command"
)

// maxKeys bounds the data keys that are kept at once.
const maxKeys = 256

// The reasons for which a change is refused.
var (
	ErrOff         = errors.New("encryption at rest is not on")
	ErrNoSuchKey   = errors.New("there is no such data key")
	ErrKeyInUse    = errors.New("the data key is still in use")
	ErrTooManyKeys = fmt.Errorf("the keyring has %d keys; remove old ones first", maxKeys)
	ErrOvertaken   = errors.New("the keyring or the membership changed meanwhile, and nothing was done")
)

// Env is what a change needs to know of the state around the keyring.
type Env struct {
	Cluster *cluster.State
	TimeMs  int64
	// Revision and Bytes are those of the keyspace.
	Revision, Bytes int64
}

// Declaration returns the command by which a member says what its key file holds, or nil if it has said so.
func (s *State) Declaration(member uint64) *command.KeyringChange {
	held := s.file.Fingerprints()
	if slices.Equal(held, s.holders[member].Fingerprints) {
		return nil
	}
	declare := &command.KeyringChange_Declare{Member: member, Fingerprints: convert[uint64](held)}
	return &command.KeyringChange{Change: &command.KeyringChange_Declare_{Declare: declare}}
}

// Addition returns the command that makes material, which is random, the active key. Only the first key needs
// confirming, by the members that hold the first key of this member's file.
func (s *State) Addition(material [KeyBytes]byte, confirmedBy []uint64) (*command.KeyringChange, error) {
	key := &command.KeyringChange_Key{Id: 1}
	var err error
	if s.Active() {
		key.Id = s.activeKey().ID + 1
		key.Wrapped, err = s.file.wrapWith(s.Wrapper(), material[:])
	} else {
		key.Wrapped, err = s.file.Wrap(material[:])
	}
	add := &command.KeyringChange_Add{Key: key, ConfirmedBy: confirmedBy}
	return &command.KeyringChange{Change: &command.KeyringChange_Add_{Add: add}}, err
}

// Rewrapping returns the command that puts every data key under the first key of this member's file.
func (s *State) Rewrapping(confirmedBy []uint64) (*command.KeyringChange, error) {
	rewrap := &command.KeyringChange_Rewrap{ConfirmedBy: confirmedBy}
	for _, key := range s.keys {
		material, err := s.file.Unwrap(key.wrapped)
		if err != nil {
			return nil, err
		}
		wrapped, err := s.file.Wrap(material)
		if err != nil {
			return nil, err
		}
		rewrap.Keys = append(rewrap.Keys, &command.KeyringChange_Key{Id: key.ID, Wrapped: wrapped})
	}
	return &command.KeyringChange{Change: &command.KeyringChange_Rewrap_{Rewrap: rewrap}}, nil
}

// Readable fails if this member cannot unwrap the keys of a change that may take effect. Such a member must stop
// before the entry, so that no result of Apply depends on its key file.
func (s *State) Readable(ch *command.KeyringChange, c *cluster.State) error {
	var keys []*command.KeyringChange_Key
	if add := ch.GetAdd(); add != nil && (add.Key.GetId() > 1 || c.ConfirmedBy(add.ConfirmedBy)) {
		keys = append(keys, add.Key)
	}
	if rewrap := ch.GetRewrap(); rewrap != nil && c.ConfirmedBy(rewrap.ConfirmedBy) {
		keys = rewrap.Keys
	}
	for _, key := range keys {
		if _, err := s.unwrap(key.GetId(), key.GetWrapped(), 0); err != nil {
			return err
		}
	}
	return nil
}

func (s *State) unwrap(id uint32, wrapped []byte, createdMs int64) (Key, error) {
	material, err := s.file.Unwrap(wrapped)
	if err != nil {
		return Key{}, err
	}
	return Key{ID: id, CreatedMs: createdMs, wrapped: wrapped, box: newBox(material)}, nil
}

// Apply makes any change but a Reencrypt, which is the caller's to do and to report through Advance. The change must
// have passed Readable. After an Add, the caller rewrites the small tables that it encrypts.
func (s *State) Apply(w pebblestore.Writer, ch *command.KeyringChange, at Env) (*State, error) {
	next := *s
	e := edit{&next, w}
	err := ErrOvertaken
	switch ch := ch.GetChange().(type) {
	case *command.KeyringChange_Declare_:
		err = e.declare(ch.Declare, at.Cluster)
	case *command.KeyringChange_Purged_:
		err = e.recordPurge(ch.Purged, at.Cluster)
	case *command.KeyringChange_Add_:
		err = e.add(ch.Add, at)
	case *command.KeyringChange_Rewrap_:
		err = e.rewrap(ch.Rewrap, at.Cluster)
	case *command.KeyringChange_Remove_:
		err = e.remove(ch.Remove.GetId(), at.Cluster)
	}
	if err != nil {
		return s, err
	}
	return &next, nil
}

// Advance records a step of the running pass.
func (s *State) Advance(w pebblestore.Writer, pass Pass) *State {
	next := *s
	if next.pass = pass; !pass.Running {
		next.round++
		next.passRound = next.round
	}
	edit{&next, w}.writeProgress()
	return &next
}

// Exposed records that the log has taken a secret in plaintext, from a proposer that did not know of the first key yet.
func (s *State) Exposed(w pebblestore.Writer) *State {
	next := *s
	edit{&next, w}.askToPurge()
	return &next
}

// edit changes a copy of a State, whose slice and map it must not change in place.
type edit struct {
	*State
	w pebblestore.Writer
}

func (e edit) askToPurge() {
	e.round++
	e.writeProgress()
}

func (e edit) declare(d *command.KeyringChange_Declare, c *cluster.State) error {
	holder := e.holders[d.GetMember()]
	holder.Fingerprints = convert[Fingerprint](d.GetFingerprints())
	return e.setHolder(d.GetMember(), holder, c)
}

func (e edit) recordPurge(p *command.KeyringChange_Purged, c *cluster.State) error {
	holder := e.holders[p.GetMember()]
	holder.PurgedRound = max(holder.PurgedRound, min(p.GetRound(), e.round))
	return e.setHolder(p.GetMember(), holder, c)
}

// setHolder also forgets the members that have left.
func (e edit) setHolder(member uint64, holder Holder, c *cluster.State) error {
	if _, listed := c.Member(member); !listed {
		return ErrOvertaken
	}
	e.holders = maps.Clone(e.holders)
	for _, id := range slices.Sorted(maps.Keys(e.holders)) {
		if _, listed := c.Member(id); !listed {
			delete(e.holders, id)
			e.w.Delete(pebblestore.Keyring, holderKey(id))
		}
	}
	e.holders[member] = holder
	e.writeHolder(member, holder)
	return nil
}

func (e edit) add(add *command.KeyringChange_Add, at Env) error {
	id := add.GetKey().GetId()
	switch {
	case !e.Active() && (id != 1 || !at.Cluster.ConfirmedBy(add.GetConfirmedBy())),
		e.Active() && id != e.activeKey().ID+1:
		return ErrOvertaken
	case len(e.keys) >= maxKeys:
		return ErrTooManyKeys
	}
	key, err := e.unwrap(id, add.Key.Wrapped, at.TimeMs)
	if err != nil {
		return err
	}
	if e.Active() && wrapperOf(key.wrapped) != e.Wrapper() {
		return ErrOvertaken
	}
	e.keys = append(slices.Clip(e.keys), key)
	e.pass = Pass{Running: true, LastRevision: at.Revision, TotalBytes: at.Bytes}
	e.writeKey(key)
	e.writeProgress()
	return nil
}

func (e edit) rewrap(r *command.KeyringChange_Rewrap, c *cluster.State) error {
	sameID := func(key Key, given *command.KeyringChange_Key) bool { return key.ID == given.GetId() }
	if !e.Active() || !c.ConfirmedBy(r.GetConfirmedBy()) || !slices.EqualFunc(e.keys, r.GetKeys(), sameID) {
		return ErrOvertaken
	}
	keys := make([]Key, len(e.keys))
	for i, old := range e.keys {
		var err error
		if keys[i], err = e.unwrap(old.ID, r.Keys[i].Wrapped, old.CreatedMs); err != nil {
			return err
		}
	}
	e.keys = keys
	for _, key := range keys {
		e.writeKey(key)
	}
	e.askToPurge() // the old key still unwraps the copies on disk
	return nil
}

func (e edit) remove(id uint32, c *cluster.State) error {
	i := e.find(id)
	switch {
	case !e.Active():
		return ErrOff
	case i < 0:
		return ErrNoSuchKey
	case i == len(e.keys)-1:
		return fmt.Errorf("%w: it is the active one, until `quoin keyring rotate`", ErrKeyInUse)
	}
	if err := e.InUse(c); err != nil {
		return err
	}
	e.keys = slices.Delete(slices.Clone(e.keys), i, i+1)
	e.w.Delete(pebblestore.Keyring, keyKey(id))
	e.askToPurge()
	return nil
}

func convert[To, From ~uint64](from []From) []To {
	var to []To
	for _, n := range from {
		to = append(to, To(n))
	}
	return to
}
