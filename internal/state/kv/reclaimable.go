package kv

// Reclaimable returns how much of Size a compaction at the current revision would free. It walks the uncompacted changes.
func (v *View) Reclaimable() (bytes int64) {
	for i := v.changes.search(v.compacted + 1); i < v.changes.len(); i++ {
		bytes += freedAt(v.changes.at(i))
	}
	return bytes
}
