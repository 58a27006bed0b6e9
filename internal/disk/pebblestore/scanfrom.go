package pebblestore

// ScanFrom is Scan, beginning with the first row at or after a key.
func (s *Snapshot) ScanFrom(t Table, from []byte, fn func(key, value []byte) error) error {
	lower := append([]byte{byte(t)}, from...)
	return s.scan(lower, []byte{byte(t) + 1}, func(key, value []byte) error { return fn(key[1:], value) })
}
