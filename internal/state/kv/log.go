package kv

import (
	"slices"
	"sort"
)

const logChunk = 512

// recordLog is a list of records in revision order. A copy of it is a snapshot: the writer only fills slots beyond
// the copy's end.
type recordLog struct {
	chunks     []*[logChunk]*record
	start, end int // within chunks
}

func (l *recordLog) len() int { return l.end - l.start }

func (l *recordLog) at(i int) *record {
	i += l.start
	return l.chunks[i/logChunk][i%logChunk]
}

func (l *recordLog) append(r *record) {
	if l.end == len(l.chunks)*logChunk {
		l.chunks = append(l.chunks, new([logChunk]*record))
	}
	l.chunks[l.end/logChunk][l.end%logChunk] = r
	l.end++
}

// dropFirst removes the first n records.
func (l *recordLog) dropFirst(n int) {
	l.start += n
	if whole := l.start / logChunk; whole > 0 {
		l.chunks = slices.Clone(l.chunks[whole:]) // a mere reslice would keep the dropped chunks alive
		l.start -= whole * logChunk
		l.end -= whole * logChunk
	}
}

// search returns the position of the first record at or after rev. Most searches are for the last few, so it starts there.
func (l *recordLog) search(rev int64) int {
	high, step := l.len(), 1
	for high >= step && l.at(high-step).mod >= rev {
		high -= step
		step *= 2
	}
	low := max(high-step+1, 0)
	return low + sort.Search(high-low, func(i int) bool { return l.at(low+i).mod >= rev })
}
