package kv

import (
	"encoding/binary"
	"errors"
	"fmt"

	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/quoinkv/quoin/internal/disk/pebblestore"
	"github.com/quoinkv/quoin/internal/state/keyring"
)

// This file reads single rows, for the salvage of a store that does not load.

// RowKey returns the key of a change in pebblestore.Records and pebblestore.Values.
func RowKey(revision, sub int64) []byte {
	key := recordID{revision, sub}.rowKey()
	return key[:]
}

// ParseRowKey undoes RowKey.
func ParseRowKey(key []byte) (revision, sub int64, err error) {
	if len(key) != len(rowKey{}) {
		return 0, 0, fmt.Errorf("%w: the key %x is not that of a change", pebblestore.ErrDamaged, key)
	}
	return int64(binary.BigEndian.Uint64(key)), int64(binary.BigEndian.Uint32(key[8:])), nil
}

// ParseRecord reads a row of pebblestore.Records. The record lacks its value.
func ParseRecord(key, row []byte) (_ Record, valueLen int, err error) {
	r := new(record)
	if r.key, err = parseRecord(r, key, row); err != nil {
		return Record{}, 0, fmt.Errorf("%w: record %x %w", pebblestore.ErrDamaged, key, err)
	}
	return Record{KV: r.fill(new(mvccpb.KeyValue), nil), Revision: r.mod, Sub: r.sub, Tombstone: !r.live()}, int(r.valueLen), nil
}

// ParseValue reads a row of pebblestore.Values.
func ParseValue(key, row []byte, ring *keyring.State) ([]byte, error) {
	switch {
	case keyring.IsEncrypted(row):
		return ring.DecryptRow(pebblestore.Values, key, row)
	case len(row) > 0 && row[0] == valuePlain:
		return row[1:], nil
	}
	return nil, errors.New("is stored in an unknown form")
}

// ParseRevisions reads the row of pebblestore.Revisions.
func ParseRevisions(row []byte) (revision, compacted int64, ok bool) {
	if len(row) != revisionsBytes {
		return 0, 0, false
	}
	return int64(binary.BigEndian.Uint64(row)), int64(binary.BigEndian.Uint64(row[8:])), true
}

// Drop takes back a change that was added.
func (im *Importer) Drop(revision, sub int64, valueLen int) {
	dropRecord(im.batch, recordID{revision, sub}, 0, uint32(valueLen))
}
