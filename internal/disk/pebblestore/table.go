package pebblestore

import (
	"fmt"

	"google.golang.org/protobuf/proto"
)

// Table is one keyspace of the store. Its value is the first byte of each of its keys on disk, so it never changes.
type Table byte

// The small tables, which their owners load whole.
const (
	Auth    Table = 'a'
	Cluster Table = 'c'
	Keyring Table = 'e'
	// History is apart from Cluster because an older binary reads all of that to learn the level, and takes a row
	// that it does not know for damage.
	History Table = 'h'
	Leases  Table = 'l'
	Quotas  Table = 'q'
)

// SmallTables lists them, in the order in which a scrub hashes them.
var SmallTables = [...]Table{Auth, Cluster, Keyring, History, Leases, Quotas}

// The tables of the keyspace, and the store's own.
const (
	Revisions Table = 'k' // one row: the current revision and the compaction revision
	position  Table = 'p' // one row: see Position
	Records   Table = 'r' // each change's metadata, in revision order
	Values    Table = 'v' // each change's value, in revision order
)

// Writer changes the small tables as part of the batch in progress, and folds each change into the running digest.
// It copies key and value.
type Writer interface {
	Set(t Table, key, value []byte)
	Delete(t Table, key []byte)
}

// SetMessage writes a row whose value is a message, in an encoding that is the same on every member. Its strings must
// be valid UTF-8.
func SetMessage(w Writer, t Table, key []byte, m proto.Message) {
	value, err := proto.MarshalOptions{Deterministic: true}.Marshal(m)
	if err != nil {
		panic(fmt.Sprintf("pebblestore: encode row %q of table %c: %v", key, t, err))
	}
	w.Set(t, key, value)
}

// Reader reads the small tables.
type Reader interface {
	// Scan calls fn for each row in key order, until fn fails. Key and value are valid only during the call.
	Scan(t Table, fn func(key, value []byte) error) error
}
