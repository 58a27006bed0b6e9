package auth

import "github.com/quoinkv/quoin/internal/disk/pebblestore"

// LoadPartial is Load for a table that has lost rows. It leaves out those that refer to a lost one. Without the
// settings, Enabled and Revision say nothing.
func LoadPartial(r pebblestore.Reader) (s *State, hasSettings bool, err error) {
	s = empty()
	err = r.Scan(pebblestore.Auth, func(key, value []byte) error {
		if s.loadRow(key, value) == nil && key[0] == rowSettings {
			hasSettings = true
		}
		return nil
	})
	return s, hasSettings, err
}
