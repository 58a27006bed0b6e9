package kv

import (
	"slices"
	"sort"
	"unsafe"
)

const (
	// maxRecentBytes bounds the recent log, as does a sixteenth of the budget.
	maxRecentBytes = 8 << 20

	arenaRecords  = 128
	arenaKeyBytes = 8 << 10
	recordBytes   = int(unsafe.Sizeof(record{}))
)

// recordArena copies records, with two allocations for many.
type recordArena struct {
	records []record
	keys    []byte
}

func (a *recordArena) fits(r *record) bool {
	return len(a.records) < cap(a.records) && len(r.key) <= cap(a.keys)-len(a.keys)
}

func (a *recordArena) copyOf(r *record) *record {
	if !a.fits(r) {
		a.records, a.keys = make([]record, 0, arenaRecords), make([]byte, 0, max(arenaKeyBytes, len(r.key)))
	}
	a.keys = append(a.keys, r.key...)
	a.records = append(a.records, record{slices.Clip(a.keys[len(a.keys)-len(r.key):]), r.numbers})
	return &a.records[len(a.records)-1]
}

func (a *recordArena) bytes() int { return cap(a.records)*recordBytes + cap(a.keys) }

// recentLog is the latest changes in order, so that a watch which keeps up reads no disk. A copy of it is a snapshot:
// the writer only fills slots beyond the copy's end.
type recentLog struct {
	full []recordArena
	last recordArena
	// first is where the log is complete from.
	first            recordID
	fullBytes, limit int
}

func (l *recentLog) has(from recordID) bool { return from.compare(l.first) >= 0 }

func (l *recentLog) append(r *record) {
	if !l.last.fits(r) && len(l.last.records) > 0 {
		l.full, l.fullBytes = append(l.full, l.last), l.fullBytes+l.last.bytes()
		l.trim()
	}
	l.last.copyOf(r)
}

// trim drops an eighth at a time, since that takes a new list: a mere reslice would keep the dropped arenas alive.
func (l *recentLog) trim() {
	if l.fullBytes <= l.limit {
		return
	}
	for ; l.fullBytes > l.limit-l.limit/8; l.full = l.full[1:] {
		dropped := l.full[0].records[len(l.full[0].records)-1]
		l.first, l.fullBytes = recordID{dropped.mod, dropped.sub + 1}, l.fullBytes-l.full[0].bytes()
	}
	l.full = slices.Clone(l.full)
}

// each calls fn, until it returns false, with each record from one on. They are fn's to keep.
func (l *recentLog) each(from recordID, fn func(*record) bool) {
	arena := func(i int) []record {
		if i == len(l.full) {
			return l.last.records
		}
		return l.full[i].records
	}
	start := len(l.full)
	if last := l.last.records; len(last) > 0 && last[0].compare(from) > 0 { // most reads are of the last few
		start = sort.Search(start, func(i int) bool { return arena(i)[len(arena(i))-1].compare(from) >= 0 })
	}
	skip := sort.Search(len(arena(start)), func(i int) bool { return arena(start)[i].compare(from) >= 0 })
	for i := start; i <= len(l.full); i, skip = i+1, 0 {
		for records := arena(i); skip < len(records); skip++ {
			if !fn(&records[skip]) {
				return
			}
		}
	}
}
