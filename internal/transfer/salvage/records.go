package salvage

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"iter"
	"math"
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/quoinkv/quoin/internal/disk/pebblestore"
	"github.com/quoinkv/quoin/internal/state/keyring"
	"github.com/quoinkv/quoin/internal/state/kv"
	"github.com/quoinkv/quoin/internal/transfer/image"
)

// firstRevision is that of a store's first change.
const firstRevision = 2

type holes []pebblestore.Hole

func (hs holes) contain(key []byte) bool {
	return slices.ContainsFunc(hs, func(h pebblestore.Hole) bool { return h.Contains(key) })
}

// overlaps reports whether a hole has a key in [from, to).
func overlaps(h pebblestore.Hole, from, to []byte) bool {
	return bytes.Compare(h.From, to) < 0 && (h.To == nil || bytes.Compare(h.To, from) > 0)
}

type keyspaceHoles struct{ records, values holes }

func findHoles(remains *pebblestore.Remains) (h keyspaceHoles, err error) {
	if h.records, err = remains.Holes(pebblestore.Records); err == nil {
		h.values, err = remains.Holes(pebblestore.Values)
	}
	return h, err
}

func (h keyspaceHoles) any() bool { return len(h.records)+len(h.values) > 0 }

// place is where a record lies in the history.
type place struct{ revision, sub int64 }

func (p place) key() []byte { return kv.RowKey(p.revision, p.sub) }

// findUnknown finds the revisions that may lack records which the backups do not have. For rows that are not placed, it
// also finds how far they go.
func (r *run) findUnknown() error {
	var last place
	var spans []Span
	// Where a missing file leaves no hole, the values that have no record show it.
	nextValue, stop := iter.Pull2(r.stored(pebblestore.Values))
	defer stop()
	values := cursor{next: nextValue}
	if r.remains.Unlisted {
		if err := values.advance(); err != nil {
			return err
		}
	}
	reach := func(next place) (err error) {
		orphans := false
		for ; err == nil && values.head != nil && bytes.Compare(values.head.Key, next.key()) < 0; err = values.advance() {
			orphans = orphans || !values.head.Doubtful && !bytes.Equal(values.head.Key, last.key())
		}
		spans, last = append(spans, r.unknownBetween(last, next, orphans)...), next
		return err
	}
	for row, err := range r.remains.Rows(pebblestore.Records) {
		var next place
		if err == nil {
			next.revision, next.sub, err = kv.ParseRowKey(row.Key)
		}
		if err != nil {
			return err
		}
		if r.placed && next.revision > r.revision {
			r.endsUnknown = r.remains.Unlisted // the row of the revision may be older than that of the position
			break
		}
		if err := reach(next); err != nil {
			return err
		}
	}
	if !r.placed {
		r.revision = max(last.revision, 1)
		if r.backups != nil {
			r.revision = max(r.revision, r.backups.Last.Revision)
		}
		r.compacted = r.revision // any earlier record may have been collected
	}
	if err := reach(place{revision: r.revision + 1}); err != nil {
		return err
	}
	for _, s := range mergeSpans(spans) {
		s.From = max(s.From, firstRevision, r.backedUpThrough()+1)
		r.unknown = addSpan(r.unknown, s)
	}
	return nil
}

// unknownBetween returns the revisions of which a record may be missing between two that are neighbours now.
// orphans says that there are values between them.
func (r *run) unknownBetween(a, b place, orphans bool) (spans []Span) {
	if b == (place{a.revision, a.sub + 1}) {
		return nil
	}
	from, to, follows := append(a.key(), 0), b.key(), b == place{revision: a.revision + 1}
	whole := Span{a.revision, b.revision}
	if b.sub == 0 {
		whole.To--
	}
	if orphans || r.remains.Unlisted && b.sub > 0 && b.revision > r.compacted {
		return []Span{whole}
	}
	for _, h := range r.holes.records {
		// A hole that only passes over the two is in a file with deletions among older rows.
		passes := bytes.Compare(h.From, from) < 0 && (h.To == nil || bytes.Compare(h.To, to) > 0)
		if overlaps(h, from, to) && (!follows || !passes) {
			spans = append(spans, Span{max(whole.From, revisionAt(h.From, 0)), min(whole.To, revisionAt(h.To, math.MaxInt64))})
		}
	}
	if r.remains.Unlisted && r.placed && b.revision-1 > max(a.revision, r.compacted, 1) {
		spans = append(spans, Span{max(whole.From, r.compacted), whole.To})
	}
	return spans
}

// revisionAt returns the revision at an end of a hole, or otherwise if that is an end of the table.
func revisionAt(key []byte, otherwise int64) int64 {
	if len(key) < 8 {
		return otherwise
	}
	return int64(binary.BigEndian.Uint64(key))
}

// mergeSpans joins spans that are in any order.
func mergeSpans(spans []Span) (merged []Span) {
	for _, s := range slices.SortedFunc(slices.Values(spans), func(a, b Span) int { return cmp.Compare(a.From, b.From) }) {
		merged = addSpan(merged, s)
	}
	return merged
}

// addSpan appends a span that begins no earlier than the last.
func addSpan(spans []Span, s Span) []Span {
	switch last := len(spans) - 1; {
	case s.From > s.To:
	case last >= 0 && s.From <= spans[last].To+1:
		spans[last].To = max(spans[last].To, s.To)
	default:
		spans = append(spans, s)
	}
	return spans
}

// endMayBeLost reports whether rows that are not placed may have gone on beyond their last revision.
func (r *run) endMayBeLost() bool {
	beyond := place{revision: r.revision + 1}.key()
	return r.behind || r.remains.Unlisted ||
		slices.ContainsFunc(r.holes.records, func(h pebblestore.Hole) bool { return h.To == nil || bytes.Compare(h.To, beyond) > 0 })
}

// A fate says whether a record was still in the state.
type fate int

const (
	kept fate = iota
	// collected is for one that a compaction has made obsolete.
	collected
	unsure
)

// change is what is left of one change to a key. Its KV is nil if only the value is left, and holds no value.
type change struct {
	kv.Record
	valueLen int
	value    []byte
	// valueHash is set with the value, and outlives it.
	valueHash uint64
	hasValue  bool
	fate      fate
	// backedUp says that the state lacked a part of it, which the backups had.
	backedUp bool
	// inferred says that it is completed from a command in the log that fits it, and may not be the one that made it.
	inferred bool
}

func (c *change) setValue(value []byte) {
	c.value, c.valueLen, c.valueHash, c.hasValue = value, len(value), xxhash.Sum64(value), true
}

// revision is what is left of one.
type revision struct {
	number  int64
	changes []change
	// open says that it may lack records.
	open bool
}

func (rev revision) damaged() bool {
	return rev.open || slices.ContainsFunc(rev.changes, func(c change) bool { return !c.hasValue && c.fate != collected })
}

// revisions yields, in order, those of which anything is left, and all unknown ones after the compaction.
func (r *run) revisions(ctx context.Context) iter.Seq2[revision, error] {
	return func(yield func(revision, error) bool) {
		var current revision
		unknown := r.unknown
		// advance yields all before a revision, and begins that one.
		advance := func(to int64) bool {
			if current.number != 0 && !yield(current, nil) {
				return false
			}
			for ; len(unknown) > 0; unknown = unknown[1:] {
				for n := max(unknown[0].From, current.number+1, r.compacted+1); n <= min(unknown[0].To, to-1); n++ {
					if !yield(revision{number: n, open: true}, nil) {
						return false
					}
				}
				if unknown[0].To >= to {
					break
				}
			}
			current = revision{number: to, open: len(unknown) > 0 && unknown[0].From <= to}
			return true
		}
		for c, err := range r.changes(ctx) {
			if err != nil {
				yield(revision{}, err)
				return
			}
			if c.Revision != current.number && !advance(c.Revision) {
				return
			}
			current.changes = append(current.changes, c)
		}
		advance(r.revision + 1)
	}
}

// source is a row of the state, or a record of the backups under the key that its row would have.
type source struct {
	pebblestore.Row
	record image.Record
}

// cursor looks one source ahead.
type cursor struct {
	next func() (source, error, bool)
	head *source
}

// take returns the head if it has that key, and otherwise nil.
func (c *cursor) take(key []byte) (taken *source, err error) {
	if c.head == nil || !bytes.Equal(c.head.Key, key) {
		return nil, nil
	}
	taken = c.head
	return taken, c.advance()
}

func (c *cursor) advance() error {
	s, err, ok := c.next()
	if c.head = nil; ok && err == nil {
		c.head = &s
	}
	return err
}

func (r *run) stored(t pebblestore.Table) iter.Seq2[source, error] {
	return func(yield func(source, error) bool) {
		for row, err := range r.remains.Rows(t) {
			if !yield(source{Row: row}, err) {
				return
			}
		}
	}
}

var errEnough = errors.New("no more records are needed")

func (r *run) backedUpRecords(ctx context.Context) iter.Seq2[source, error] {
	return func(yield func(source, error) bool) {
		if r.backups == nil {
			return
		}
		_, err := r.backups.Read(ctx, func(record image.Record) error {
			if !yield(source{pebblestore.Row{Key: kv.RowKey(record.Revision, record.Sub)}, record}, nil) {
				return errEnough
			}
			return nil
		})
		if err != nil && !errors.Is(err, errEnough) {
			yield(source{}, err)
		}
	}
}

// changes merges the records, the values and the backups.
func (r *run) changes(ctx context.Context) iter.Seq2[change, error] {
	return func(yield func(change, error) bool) {
		var cursors [3]cursor
		var err error
		for i, sources := range [...]iter.Seq2[source, error]{r.stored(pebblestore.Records), r.stored(pebblestore.Values), r.backedUpRecords(ctx)} {
			next, stop := iter.Pull2(sources)
			defer stop()
			cursors[i].next = next
			err = errors.Join(err, cursors[i].advance())
		}
		for end := kv.RowKey(r.revision+1, 0); err == nil; {
			key := end
			for _, c := range cursors {
				if c.head != nil && bytes.Compare(c.head.Key, key) < 0 {
					key = c.head.Key
				}
			}
			if bytes.Equal(key, end) {
				return
			}
			var taken [3]*source
			for i := range cursors {
				var failure error
				taken[i], failure = cursors[i].take(key)
				err = cmp.Or(err, failure)
			}
			var c change
			if err = cmp.Or(err, ctx.Err()); err == nil {
				c, err = r.merge(key, taken[0], taken[1], taken[2])
			}
			if err == nil && !yield(c, nil) {
				return
			}
		}
		yield(change{}, err)
	}
}

// merge puts one change together. Any of its three sources may be nil.
func (r *run) merge(key []byte, record, value, backedUp *source) (c change, err error) {
	if record != nil {
		c.Record, c.valueLen, err = kv.ParseRecord(key, record.Value)
		c.hasValue = c.valueLen == 0
	} else {
		c.Revision, c.Sub, err = kv.ParseRowKey(key)
	}
	if err != nil {
		return c, err
	}
	if value != nil {
		if keyring.IsEncrypted(value.Value) && r.Storage.State.KeyFile == nil {
			return c, errNeedsKeyFile
		}
		// One whose data key is gone is lost.
		if plain, err := kv.ParseValue(key, value.Value, r.ring); err == nil && (record == nil || len(plain) == c.valueLen) {
			c.setValue(plain)
		}
	}
	if backedUp != nil {
		if !c.agrees(backedUp.record) {
			return c, contradiction(c.Revision)
		}
		stored := backedUp.record.Stored()
		c.backedUp = record == nil || !c.hasValue
		c.KV, c.Tombstone = withoutValue(stored), backedUp.record.Deleted
		c.setValue(stored.Value)
	} else if record != nil && r.backups != nil && c.Revision >= r.backups.First.Compacted && c.Revision <= r.backups.Last.Revision {
		return c, contradiction(c.Revision)
	}
	c.fate = r.fateOf(key, c, record, value, backedUp != nil)
	return c, nil
}

// agrees reports whether what the state has of a change is what a backup has.
func (c change) agrees(record image.Record) bool {
	theirs := record.Stored()
	if c.hasValue && !bytes.Equal(c.value, theirs.Value) {
		return false
	}
	return c.KV == nil || c.Tombstone == record.Deleted && c.valueLen == len(theirs.Value) && sameRecord(c.KV, theirs)
}

// fateOf keeps a record that was collected from coming back: the deletion of its key may have been collected too.
func (r *run) fateOf(key []byte, c change, record, value *source, backedUp bool) fate {
	through := r.backedUpThrough()
	switch {
	case c.KV == nil || c.Revision >= r.compacted:
		return kept
	case !backedUp && c.Revision <= through:
		return collected
	case record != nil && !record.Doubtful:
		return kept
	case record == nil && r.placed && !r.remains.Unlisted && !r.holes.records.contain(key):
		return collected
	case c.Tombstone || through >= r.compacted: // then the backups have whatever replaced it
		return kept
	// A record and its value are collected in one batch.
	case value != nil && !value.Doubtful:
		return kept
	case value == nil && c.valueLen > 0 && !r.remains.Unlisted && !r.holes.values.contain(key):
		return collected
	}
	return unsure
}
