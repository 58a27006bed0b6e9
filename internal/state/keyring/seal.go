package keyring

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/quoinkv/quoin/internal/disk/pebblestore"
	"github.com/quoinkv/quoin/internal/state/command"
)

// A sealed row is SealedRow, the data key's ID (4), a nonce (16), the ciphertext and a tag (16). No row in clear
// begins with that byte: a value's begins with zero, and a protobuf message's with a field number.
const (
	SealedRow = 1
	// RowOverhead is what sealing adds to a row.
	RowOverhead = rowHeaderBytes + boxOverhead

	rowHeaderBytes = 1 + 4
)

// ErrKeyRemoved refuses a command that was sealed with a key which has been removed since.
var ErrKeyRemoved = errors.New("the request was sealed with a data key that has been removed meanwhile, and nothing was done")

func rowContext(t pebblestore.Table, key []byte) []byte {
	return append(append(make([]byte, 0, 2+len(key)), 'r', byte(t)), key...)
}

// SealRow appends to dst a row's value, sealed with the active key. It opens only in the same table and row.
func (s *State) SealRow(dst []byte, t pebblestore.Table, key, value []byte) []byte {
	active := s.activeKey()
	return active.box.seal(binary.BigEndian.AppendUint32(append(dst, SealedRow), active.ID), rowContext(t, key), value)
}

// IsSealed reports whether a row was made by SealRow.
func IsSealed(row []byte) bool { return len(row) > 0 && row[0] == SealedRow }

// OpenRow returns the value of a sealed row. Its error completes a sentence about the row.
func (s *State) OpenRow(t pebblestore.Table, key, row []byte) ([]byte, error) {
	if len(row) < RowOverhead {
		return nil, errForged
	}
	id := binary.BigEndian.Uint32(row[1:])
	i := s.find(id)
	if i < 0 {
		return nil, fmt.Errorf("is sealed with data key %d, which the keyring lacks", id)
	}
	return s.keys[i].box.open(nil, rowContext(t, key), row[rowHeaderBytes:])
}

// Writer returns w with each value sealed, if encryption is on.
func (s *State) Writer(w pebblestore.Writer) pebblestore.Writer {
	if !s.Active() {
		return w
	}
	return sealingWriter{w, s}
}

type sealingWriter struct {
	pebblestore.Writer
	ring *State
}

func (w sealingWriter) Set(t pebblestore.Table, key, value []byte) {
	w.Writer.Set(t, key, w.ring.SealRow(nil, t, key, value))
}

// Reader reads what Writer wrote.
func (s *State) Reader(r pebblestore.Reader) pebblestore.Reader {
	if !s.Active() {
		return r
	}
	return openingReader{r, s}
}

type openingReader struct {
	rows pebblestore.Reader
	ring *State
}

func (r openingReader) Scan(t pebblestore.Table, fn func(key, value []byte) error) error {
	return r.rows.Scan(t, func(key, row []byte) error {
		value, err := r.ring.OpenRow(t, key, row)
		if err != nil {
			return fmt.Errorf("%w: row %q of table %c %w", pebblestore.ErrDamaged, key, t, err)
		}
		return fn(key, value)
	})
}

// Secret reports whether a command is of a kind that holds values or credentials.
func Secret(c *command.Command) bool {
	switch c.GetOp().(type) {
	case *command.Command_Put, *command.Command_Txn, *command.Command_Auth:
		return true
	}
	return false
}

func commandContext(salt uint64) []byte { return binary.BigEndian.AppendUint64([]byte{'c'}, salt) }

// SealCommand returns a Secret command sealed with the active key. The salt is random.
func (s *State) SealCommand(c *command.Command, salt uint64) (*command.Command, error) {
	data, err := command.Encode(c)
	if err != nil {
		return nil, err
	}
	active := s.activeKey()
	sealed := &command.Sealed{Key: active.ID, Salt: salt, Box: active.box.seal(nil, commandContext(salt), data)}
	return &command.Command{Op: &command.Command_Sealed{Sealed: sealed}}, nil
}

// OpenCommand returns the command inside, for a member that runs levels up to limit. Any error but ErrKeyRemoved
// means that the member cannot read the entry.
func (s *State) OpenCommand(sealed *command.Sealed, limit command.Level) (*command.Command, error) {
	i := s.find(sealed.GetKey())
	if i < 0 {
		return nil, ErrKeyRemoved
	}
	data, err := s.keys[i].box.open(nil, commandContext(sealed.Salt), sealed.Box)
	if err != nil {
		return nil, fmt.Errorf("a sealed command %w", err)
	}
	c, err := command.Decode(data, limit)
	if err == nil && !Secret(c) {
		return nil, errors.New("a sealed command is of a kind that is never sealed")
	}
	return c, err
}
