package kv

import (
	"bytes"

	"github.com/quoinkv/quoin/internal/state/keytree"
)

// span is a request's key and range end.
type span struct{ key, end []byte }

func (s span) single() bool { return len(s.end) == 0 }

// endless reports whether s has every key from its first on.
func (s span) endless() bool { return len(s.end) == 1 && s.end[0] == 0 }

// reaches reports whether s, which is not single, goes on as far as key.
func (s span) reaches(key []byte) bool { return s.endless() || bytes.Compare(key, s.end) < 0 }

// walker goes through the keys of a span in order. Its record is each one's newest, and is the caller's to rewind.
type walker struct {
	record
	span                span
	live, deleted       keytree.Cursor
	hasLive, hasDeleted bool
	// inLive says which cursor the record came from.
	inLive, begun bool
}

// walk returns a walker over the live keys of s, which is not single, and at least those that were deleted after a revision.
func (x *index) walk(s span, deletedAfter int64) *walker {
	w := &walker{span: s}
	w.live.Seek(&x.live, s.key, keytree.Every)
	w.deleted.Seek(&x.deleted, s.key, deletedAfter)
	return w
}

func (w *walker) next() bool {
	if !w.begun || w.inLive {
		w.hasLive = w.live.Next()
	}
	if !w.begun || !w.inLive {
		w.hasDeleted = w.deleted.Next()
	}
	w.begun, w.inLive = true, w.hasLive && (!w.hasDeleted || bytes.Compare(w.live.Key, w.deleted.Key) < 0)
	from := &w.deleted
	if w.inLive {
		from = &w.live
	}
	if !w.hasLive && !w.hasDeleted || !w.span.reaches(from.Key) {
		return false
	}
	w.key = from.Key
	w.unpack(from.Value)
	return true
}

// nextLive is next for the keys that are live at rev, and makes the record that of rev. It reports whether that is
// still the newest.
func (w *walker) nextLive(undo *undoLog, rev int64) (more, newest bool) {
	for w.next() {
		newest = w.mod <= rev
		if undo.rewind(&w.numbers, rev); w.record.live() {
			return true, newest
		}
	}
	return false, false
}

// each calls fn, in key order and until it returns false, with the record of each key in s that is live at rev.
func (x *index) each(s span, rev int64, fn func(*record) bool) {
	if s.single() {
		if r := x.get(s.key, rev); r.live() {
			fn(&r)
		}
		return
	}
	for w := x.walk(s, rev); ; {
		if more, _ := w.nextLive(&x.undo, rev); !more || !fn(&w.record) {
			return
		}
	}
}

// count returns how many keys of s are live at rev. It takes today's count from the tree's ranks, and corrects that by
// the changes since, or in the leaves in which a key has come or gone since, whichever are fewer.
func (v *View) count(s span, rev int64) int64 {
	if s.single() {
		if r := v.get(s.key, rev); r.live() {
			return 1
		}
		return 0
	}
	n, since := countIn(&v.live, s), recordID{mod: rev + 1}
	switch {
	case rev >= v.revision:
	case v.recent.has(since) && v.revision-rev < v.turnover(s, rev):
		v.recent.each(since, func(r *record) bool {
			switch {
			case r.version > 1 || bytes.Compare(r.key, s.key) < 0 || !s.reaches(r.key):
			case r.live():
				n--
			default:
				n++
			}
			return true
		})
	default:
		_, created := v.changedSince(&v.live, s, rev)
		deleted, _ := v.changedSince(&v.deleted, s, rev)
		n += deleted - created
	}
	return int64(n)
}

// turnover returns how many keys changedSince looks at, in both trees.
func (x *index) turnover(s span, rev int64) (keys int64) {
	for _, t := range [...]*keytree.Tree{&x.live, &x.deleted} {
		if rev < x.revision {
			in := ranksIn(t, s)
			keys += int64(t.CountNewer(in.from, in.to, rev))
		}
	}
	return keys
}

// changedSince counts, by whether they were live at rev, some keys of s that have changed since. Those that have
// entered the tree since are among them.
func (x *index) changedSince(t *keytree.Tree, s span, rev int64) (live, absent int) {
	var c keytree.Cursor
	var r numbers
	for c.Seek(t, s.key, rev); c.Next() && s.reaches(c.Key); {
		if packed := varints(c.Value); packed.next() <= rev {
			continue
		}
		r.unpack(c.Value)
		if x.undo.rewind(&r, rev); r.live() {
			live++
		} else {
			absent++
		}
	}
	return live, absent
}

// ranks is the keys of a tree from one rank up to another.
type ranks struct{ from, to int }

func ranksIn(t *keytree.Tree, s span) ranks {
	from := t.Rank(s.key)
	switch {
	case s.endless():
		return ranks{from, t.Len()}
	case !s.single():
		return ranks{from, max(from, t.Rank(s.end))}
	}
	if p := t.Find(s.key); p.Found() {
		return ranks{from, from + 1}
	}
	return ranks{}
}

func countIn(t *keytree.Tree, s span) int {
	r := ranksIn(t, s)
	return r.to - r.from
}
