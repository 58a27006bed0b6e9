package keyring

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/quoinkv/quoin/internal/disk/pebblestore"
	"github.com/quoinkv/quoin/internal/state/command"
)

// An encrypted row is encryptedRow, the data key's ID (4), a nonce (16), the ciphertext and a tag (16). No plaintext
// row begins with that byte: a value's begins with zero, and a protobuf message's with a field number.
const (
	encryptedRow = 1
	// RowOverhead is what encryption adds to a row.
	RowOverhead = rowHeaderBytes + boxOverhead

	rowHeaderBytes = 1 + 4
)

// ErrKeyRemoved refuses a command that was encrypted with a key which has been removed since.
var ErrKeyRemoved = errors.New("the request was encrypted with a data key that has been removed meanwhile, and nothing was done")

func rowContext(t pebblestore.Table, key []byte) []byte {
	return append(append(make([]byte, 0, 2+len(key)), 'r', byte(t)), key...)
}

// EncryptRow appends to dst a row's value, encrypted with the active key. It decrypts only in the same table and row.
func (s *State) EncryptRow(dst []byte, t pebblestore.Table, key, value []byte) []byte {
	active := s.activeKey()
	return active.box.encrypt(binary.BigEndian.AppendUint32(append(dst, encryptedRow), active.ID), rowContext(t, key), value)
}

// IsEncrypted reports whether a row was made by EncryptRow.
func IsEncrypted(row []byte) bool { return len(row) > 0 && row[0] == encryptedRow }

// DecryptRow returns the value of an encrypted row. Its error completes a sentence about the row.
func (s *State) DecryptRow(t pebblestore.Table, key, row []byte) ([]byte, error) {
	if len(row) < RowOverhead {
		return nil, errNotAuthentic
	}
	id := binary.BigEndian.Uint32(row[1:])
	i := s.find(id)
	if i < 0 {
		return nil, fmt.Errorf("is encrypted with data key %d, which the keyring lacks", id)
	}
	return s.keys[i].box.decrypt(nil, rowContext(t, key), row[rowHeaderBytes:])
}

// Writer returns w with each value encrypted, if encryption is on.
func (s *State) Writer(w pebblestore.Writer) pebblestore.Writer {
	if !s.Active() {
		return w
	}
	return encryptingWriter{w, s}
}

type encryptingWriter struct {
	pebblestore.Writer
	ring *State
}

func (w encryptingWriter) Set(t pebblestore.Table, key, value []byte) {
	w.Writer.Set(t, key, w.ring.EncryptRow(nil, t, key, value))
}

// Reader reads what Writer wrote.
func (s *State) Reader(r pebblestore.Reader) pebblestore.Reader {
	if !s.Active() {
		return r
	}
	return decryptingReader{r, s}
}

type decryptingReader struct {
	rows pebblestore.Reader
	ring *State
}

func (r decryptingReader) Scan(t pebblestore.Table, fn func(key, value []byte) error) error {
	return r.rows.Scan(t, func(key, row []byte) error {
		value, err := r.ring.DecryptRow(t, key, row)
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

func commandContext(salt uint64) []byte {
	return binary.BigEndian.AppendUint64(append(make([]byte, 0, 9), 'c'), salt)
}

// encryptedCommand lets the parts of one share an allocation.
type encryptedCommand struct {
	command command.Command
	op      command.Command_Encrypted
	command.Encrypted
	nonce [nonceBytes]byte
}

// EncryptCommand returns a Secret command encrypted with the active key. The salt is random.
func (s *State) EncryptCommand(c *command.Command, salt uint64) (*command.Command, error) {
	// The command is encoded where its ciphertext will be.
	e := new(encryptedCommand)
	data, _, err := command.Append(e.nonce[:], c, tagBytes)
	if err != nil {
		return nil, err
	}
	active := s.activeKey()
	e.Key, e.Salt, e.Box = active.ID, salt, active.box.encrypt(data[:0], commandContext(salt), data[nonceBytes:])
	e.command.Op, e.op.Encrypted = &e.op, &e.Encrypted
	return &e.command, nil
}

// DecryptCommand returns the command inside, for a member that runs levels up to limit. Any error but ErrKeyRemoved
// means that the member cannot read the entry.
func (s *State) DecryptCommand(encrypted *command.Encrypted, limit command.Level) (*command.Command, error) {
	i := s.find(encrypted.GetKey())
	if i < 0 {
		return nil, ErrKeyRemoved
	}
	data, err := s.keys[i].box.decrypt(nil, commandContext(encrypted.Salt), encrypted.Box)
	if err != nil {
		return nil, fmt.Errorf("an encrypted command %w", err)
	}
	c, err := command.Decode(data, limit)
	if err == nil && !Secret(c) {
		return nil, errors.New("an encrypted command is of a kind that is never encrypted")
	}
	return c, err
}
