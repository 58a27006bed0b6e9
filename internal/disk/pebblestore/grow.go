package pebblestore

// Grow makes room for so many more bytes at once. Pebble doubles a batch as it fills, which for a large one takes up to
// four times its size.
func (b *Batch) Grow(bytes int) {
	rows := b.rows.Repr()
	if cap(rows)-len(rows) < bytes {
		_ = b.rows.SetRepr(append(make([]byte, 0, len(rows)+bytes), rows...)) // fails only on bytes that are no batch
	}
}
