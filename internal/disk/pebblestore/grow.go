package pebblestore

// Grow makes room for so many more bytes at once. Pebble doubles a batch as it fills, which for a large one takes up to
// four times its size. Growing by at least half keeps many calls from taking quadratic time.
func (b *Batch) Grow(bytes int) {
	rows := b.rows.Repr()
	if cap(rows)-len(rows) < bytes {
		_ = b.rows.SetRepr(append(make([]byte, 0, len(rows)+max(bytes, len(rows)/2)), rows...)) // fails only on bytes that are no batch
	}
}
