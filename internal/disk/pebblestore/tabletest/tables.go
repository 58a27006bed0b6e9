// Package tabletest holds the store's small tables in memory, for tests of the packages that own them.
package tabletest

import (
	"maps"
	"slices"

	"github.com/quoinkv/quoin/internal/disk/pebblestore"
)

// Tables is a store.Writer and a pebblestore.Reader. A row's key here is its table's byte and then its own key.
type Tables map[string]string

// Set implements pebblestore.Writer.
func (m Tables) Set(t pebblestore.Table, key, value []byte) { m[string(t)+string(key)] = string(value) }

// Delete implements pebblestore.Writer.
func (m Tables) Delete(t pebblestore.Table, key []byte) { delete(m, string(t)+string(key)) }

// Scan implements pebblestore.Reader.
func (m Tables) Scan(t pebblestore.Table, fn func(key, value []byte) error) error {
	for _, key := range slices.Sorted(maps.Keys(m)) {
		if key[0] != byte(t) {
			continue
		}
		if err := fn([]byte(key[1:]), []byte(m[key])); err != nil {
			return err
		}
	}
	return nil
}
