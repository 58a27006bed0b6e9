package kv

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"

	"github.com/quoinkv/quoin/internal/disk/pebblestore"
	"github.com/quoinkv/quoin/internal/state/keyring"
)

// This file is the whole of the keyspace's format on disk. docs/storage-format.md describes it.

// MaxRevision leaves every revision room to be counted on from.
const MaxRevision = 1 << 62

// rowKey is a record's key in both pebblestore.Records and pebblestore.Values: its revision, then its sub-revision.
type rowKey [12]byte

func (id recordID) rowKey() (k rowKey) {
	binary.BigEndian.PutUint64(k[:], uint64(id.mod))
	binary.BigEndian.PutUint32(k[8:], uint32(id.sub))
	return k
}

// The first byte of a row in pebblestore.Records.
const (
	rowPut       = 1
	rowTombstone = 2
	// rowStamped is added to either if a Stamp follows.
	rowStamped = 0x80

	maxRowHeaderBytes = 1 + 4*binary.MaxVarintLen64
)

func writeRecord(b *pebblestore.Batch, r *record, stamp []byte) {
	header := append(make([]byte, 0, maxRowHeaderBytes+maxStampBytes), rowTombstone)
	header = append(header, stamp...)
	if r.live() {
		header[0] = rowPut
		for _, n := range [...]int64{r.create, r.version, r.lease, int64(r.valueLen)} {
			header = binary.AppendUvarint(header, uint64(n))
		}
	}
	if len(stamp) > 0 {
		header[0] |= rowStamped
	}
	k := r.rowKey()
	row := b.Reserve(pebblestore.Records, k[:], len(header)+len(r.key))
	copy(row[copy(row, header):], r.key)
}

// parseRecord fills r's numbers from a row, and returns the key, which lies within row.
func parseRecord(r *record, k, row []byte) (key []byte, err error) {
	if len(k) != len(rowKey{}) || len(row) == 0 {
		return nil, errors.New("is cut short")
	}
	r.mod, r.sub = int64(binary.BigEndian.Uint64(k)), int64(binary.BigEndian.Uint32(k[8:]))
	var fields [4]uint64
	kind, row := row[0], row[1:]
	if kind&rowStamped != 0 {
		if _, _, row, err = cutStamp(row); err != nil {
			return nil, err
		}
		kind &^= rowStamped
	}
	switch kind {
	case rowTombstone:
	case rowPut:
		for i := range fields {
			n, size := binary.Uvarint(row)
			if size <= 0 {
				return nil, errors.New("is cut short")
			}
			fields[i], row = n, row[size:]
		}
	default:
		return nil, fmt.Errorf("is of unknown kind %d", kind)
	}
	r.create, r.version, r.lease, r.valueLen = int64(fields[0]), int64(fields[1]), int64(fields[2]), uint32(fields[3])
	return row, r.check(row, fields[3], kind == rowTombstone)
}

// check tells whether r is a record that apply could have made.
func (r *record) check(key []byte, valueLen uint64, tombstone bool) error {
	switch {
	case len(key) == 0:
		return errors.New("has no key")
	case r.mod < 1 || r.mod > MaxRevision:
		return errors.New("has an impossible revision")
	case valueLen > math.MaxInt32:
		return errors.New("has a value of over 2 GiB")
	case !tombstone && (r.version < 1 || r.version > MaxRevision || r.create < 1 || r.create > r.mod):
		return fmt.Errorf("has version %d and was created at revision %d", r.version, r.create)
	}
	return nil
}

// The first byte of a row in pebblestore.Values says how the rest is to be read. For the other form, see
// keyring.EncryptRow. An empty value has no row.
const valuePlain = 0

// writeValue and readValue are the only code that knows what a stored value looks like. Nothing that members compare
// depends on it.
func writeValue(b *pebblestore.Batch, id recordID, value []byte, ring *keyring.State) {
	if len(value) == 0 {
		return
	}
	k := id.rowKey()
	if ring.Active() {
		ring.EncryptRow(b.Reserve(pebblestore.Values, k[:], keyring.RowOverhead+len(value))[:0], pebblestore.Values, k[:], value)
		return
	}
	row := b.Reserve(pebblestore.Values, k[:], 1+len(value))
	row[0] = valuePlain
	copy(row[1:], value)
}

func readValue(r *record, row []byte, ring *keyring.State) (value []byte, err error) {
	switch {
	case keyring.IsEncrypted(row):
		k := r.rowKey()
		value, err = ring.DecryptRow(pebblestore.Values, k[:], row)
	case len(row) > 0 && row[0] == valuePlain:
		value = row[1:]
	default:
		err = errors.New("is stored in an unknown form")
	}
	if err == nil && len(value) != int(r.valueLen) {
		return nil, fmt.Errorf("has %d bytes in place of %d", len(value), r.valueLen)
	}
	return value, err
}

const (
	// rowFramingBytes is the most that a row adds to a batch beside its value: Pebble's framing, the table and the key.
	rowFramingBytes = 1 + 2*binary.MaxVarintLen32 + 1 + len(rowKey{})
	// closingBytes is room for the rows that end a round.
	closingBytes = 1 << 10
)

func dropRecord(b *pebblestore.Batch, id recordID, keyLen int, valueLen uint32) {
	k := id.rowKey()
	b.Drop(pebblestore.Records, k[:], keyLen)
	if valueLen > 0 {
		b.Drop(pebblestore.Values, k[:], 1+int(valueLen))
	}
}

const revisionsBytes = 2 * 8

func writeRevisions(b *pebblestore.Batch, revision, compacted int64) {
	row := b.Reserve(pebblestore.Revisions, nil, revisionsBytes)
	binary.BigEndian.PutUint64(row, uint64(revision))
	binary.BigEndian.PutUint64(row[8:], uint64(compacted))
}

// readRevisions gives an empty store the revisions that etcd's has.
func readRevisions(disk *pebblestore.Snapshot) (revision, compacted int64, err error) {
	revision, compacted = 1, -1
	err = disk.Scan(pebblestore.Revisions, func(_, row []byte) error {
		if len(row) != revisionsBytes {
			return disk.Damaged("its revisions take %d bytes", len(row))
		}
		revision, compacted = int64(binary.BigEndian.Uint64(row)), int64(binary.BigEndian.Uint64(row[8:]))
		if revision < 1 || revision > MaxRevision || compacted < -1 || compacted > revision {
			return disk.Damaged("it is at revision %d, and compacted at %d", revision, compacted)
		}
		return nil
	})
	return revision, compacted, err
}
