package keyring

import (
	"encoding/binary"
	"errors"
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/disk/pebblestore"
)

// The first byte of each row's key. Numbers are big-endian.
const (
	rowHolder   = 'h' // member (8): a HolderRecord
	rowKey      = 'k' // ID (4): a KeyRecord
	rowProgress = 'p' // nothing more: a ProgressRecord
)

func holderKey(member uint64) []byte { return binary.BigEndian.AppendUint64([]byte{rowHolder}, member) }
func keyKey(id uint32) []byte        { return binary.BigEndian.AppendUint32([]byte{rowKey}, id) }

func (e edit) writeKey(key Key) {
	pebblestore.SetMessage(e.w, pebblestore.Keyring, keyKey(key.ID), &KeyRecord{Wrapped: key.wrapped, CreatedMs: key.CreatedMs})
}

func (e edit) writeHolder(member uint64, h Holder) {
	pebblestore.SetMessage(e.w, pebblestore.Keyring, holderKey(member), &HolderRecord{Fingerprints: convert[uint64](h.Fingerprints), PurgedRound: h.PurgedRound})
}

func (e edit) writeProgress() {
	p := e.pass
	pebblestore.SetMessage(e.w, pebblestore.Keyring, []byte{rowProgress}, &ProgressRecord{
		Running: p.Running, Next: p.Next, LastRevision: p.LastRevision, DoneBytes: p.DoneBytes, TotalBytes: p.TotalBytes,
		Round: e.round, PassRound: e.passRound,
	})
}

// Load reads the keyring from the store, and unwraps its keys with a file, which may be nil. It fails with
// ErrWrongKey if the file cannot.
func Load(r pebblestore.Reader, file *KeyFile) (*State, error) {
	s := &State{file: file, holders: map[uint64]Holder{}}
	err := r.Scan(pebblestore.Keyring, func(key, value []byte) error {
		err := s.loadRow(key, value)
		if err != nil && !errors.Is(err, ErrWrongKey) {
			return fmt.Errorf("keyring row %x: %w", key, err)
		}
		return err
	})
	return s, err
}

func (s *State) loadRow(key, value []byte) error {
	is := func(kind byte, keyBytes int) bool { return len(key) == 1+keyBytes && key[0] == kind }
	switch {
	case is(rowHolder, 8):
		var r HolderRecord
		if err := proto.Unmarshal(value, &r); err != nil {
			return err
		}
		s.holders[binary.BigEndian.Uint64(key[1:])] = Holder{convert[Fingerprint](r.Fingerprints), r.PurgedRound}
	case is(rowKey, 4):
		var r KeyRecord
		if err := proto.Unmarshal(value, &r); err != nil {
			return err
		}
		unwrapped, err := s.unwrap(binary.BigEndian.Uint32(key[1:]), r.Wrapped, r.CreatedMs)
		if err != nil {
			return err
		}
		s.keys = append(s.keys, unwrapped)
	case is(rowProgress, 0):
		var r ProgressRecord
		if err := proto.Unmarshal(value, &r); err != nil {
			return err
		}
		s.pass = Pass{r.Running, r.Next, r.LastRevision, r.DoneBytes, r.TotalBytes}
		s.round, s.passRound = r.Round, r.PassRound
	default:
		return errors.New("unknown kind or size")
	}
	return nil
}

// Found writes the keyring of a state that is encrypted from its first row. Members build that state separately and must
// get equal rows, so the data key is not random: it is derived from the file's first key and from seed, which need be
// no secret. The key has no time of creation.
//
// Equal seeds give two clusters one data key. That is safe, since a nonce repeats only with the whole of its input: all
// that shows is which rows the two have in common.
func Found(w pebblestore.Writer, file *KeyFile, seed []byte) (*State, error) {
	if file == nil {
		return nil, ErrWrongKey
	}
	wrapped, err := file.Wrap(derive(file.founding, "seed "+string(seed)))
	if err != nil {
		return nil, err
	}
	s := &State{file: file, holders: map[uint64]Holder{}}
	key, err := s.unwrap(1, wrapped, 0)
	if err != nil {
		return nil, err
	}
	s.keys = []Key{key}
	edit{s, w}.writeKey(key)
	return s, nil
}
