package kv

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"

	"github.com/quoinkv/quoin/internal/disk/pebblestore"
	"github.com/quoinkv/quoin/internal/state/keytree"
)

// This file is the format of a saved index, which docs/storage-format.md describes. Any change to the index's bytes needs
// a new savedMagic. A binary that does not know the one it finds builds the index from the store.

const (
	savedMagic = "quoin-index-1\n"
	// Fit compares so many of the latest records, and so many keys from all over the index, with the store.
	fitSamples = 64
)

// A SavedIndex is the index at one moment. It holds nothing of the store, and any goroutine may write it.
type SavedIndex struct{ index index }

// SavedIndex returns v's index, to be written once the store has made v durable.
func (v *View) SavedIndex() *SavedIndex { return &SavedIndex{v.index} }

// Progress says how far an index has come.
type Progress struct {
	// Changes counts the records that it has taken in.
	Revision, Changes int64
}

// Progress returns that of v's index.
func (v *View) Progress() Progress { return Progress{v.revision, v.linked} }

// Progress returns that of the index when it was saved.
func (s *SavedIndex) Progress() Progress { return Progress{s.index.revision, s.index.linked} }

// Leads reports whether a store that has been compacted so far is sure to have every change since p. If not, Fit has to
// read the IDs of all its records.
func (p Progress) Leads(compacted int64) bool { return p.Revision != 0 && compacted <= p.Revision }

// scalars lists all that is saved beside the trees and the undo log's bytes.
func (x *index) scalars(undoEntries *int64) []*int64 {
	return []*int64{
		&x.revision, &x.compacted, &x.size, &x.liveKeyBytes, &x.liveValueBytes, &x.tombstoneBytes, &x.records, &x.linked,
		&x.lastDropped.mod, &x.lastDropped.sub, undoEntries, &x.quotaPrefixes, (*int64)(&x.quotasSince),
		(*int64)(&x.undo.start), (*int64)(&x.undo.end), (*int64)(&x.uncompacted), (*int64)(&x.swept),
	}
}

func (x *index) trees() [3]*keytree.Tree { return [...]*keytree.Tree{&x.live, &x.deleted, &x.attached} }

// Owner names the store that an index was saved for. Fit cannot tell two stores apart that differ in only a few keys.
type Owner struct{ Incarnation, Generation uint64 }

// Write writes what ReadSavedIndex reads.
func (s *SavedIndex) Write(w io.Writer, owner Owner) error {
	x := &s.index
	if _, err := io.WriteString(w, savedMagic); err != nil {
		return err
	}
	out := frameWriter{w: w}
	out.number(int64(owner.Incarnation))
	out.number(int64(owner.Generation))
	for _, n := range x.scalars(new(int64(x.undo.entries))) {
		out.number(*n)
	}
	for _, tree := range x.trees() {
		out.number(int64(tree.Len()))
		for leaf := range tree.Leaves() {
			out.number(int64(leaf.Keys))
			out.number(leaf.Newest)
			out.bytes(leaf.Bound)
			if out.bytes(leaf.Page); out.endIfFull() != nil {
				return out.err
			}
		}
	}
	for at := x.undo.start; at < x.undo.end; {
		part := x.undo.from(at)
		part = part[:min(len(part), int(x.undo.end-at))]
		if out.bytes(part); out.endIfFull() != nil {
			return out.err
		}
		at += undoPosition(len(part))
	}
	return out.end()
}

// ReadSavedIndex takes the size of what r has. It looks at no byte that has not passed its checksum.
func ReadSavedIndex(r io.Reader, size int64, owner Owner) (*SavedIndex, error) {
	in := frameReader{r: r, limit: size}
	if magic := make([]byte, len(savedMagic)); in.fill(magic) != nil || string(magic) != savedMagic {
		return nil, cmp.Or(in.err, errors.New("it is damaged, or of another version of Quoin"))
	}
	if (Owner{uint64(in.number()), uint64(in.number())}) != owner {
		return nil, cmp.Or(in.err, errors.New("it was saved in another directory"))
	}
	s, undoEntries := new(SavedIndex), int64(0)
	x := &s.index
	for _, n := range x.scalars(&undoEntries) {
		*n = in.number()
	}
	x.undo.entries = int(undoEntries)
	for _, tree := range x.trees() {
		var leaves keytree.Loader
		for left := in.number(); left > 0; {
			leaf := keytree.Leaf{Keys: int(in.number()), Newest: in.number(), Bound: in.bytes(), Page: in.bytes()}
			if in.err != nil {
				return nil, in.err
			}
			leaves.Add(leaf)
			left -= int64(leaf.Keys)
		}
		*tree = leaves.Tree()
	}
	for at := x.undo.start; at < x.undo.end && in.err == nil; {
		x.undo.chunks = append(x.undo.chunks, new([undoChunkBytes]byte))
		at += undoPosition(copy(x.undo.from(at), in.bytes()))
	}
	if in.err != nil {
		return nil, in.err
	}
	return s, nil
}

// Fit makes s ready for Load, or returns why it is not an earlier index of a store, and is then of no use. Only the scrub
// compares all of it.
func (s *SavedIndex) Fit(disk *pebblestore.Snapshot) error {
	x := &s.index
	revision, compacted, err := readRevisions(disk)
	switch {
	case err != nil:
		return err
	case revision < x.revision || compacted < x.compacted:
		return fmt.Errorf("it is of a later state, at revision %d, than the store at %d", x.revision, revision)
	}
	same, err := x.hasLatestRecords(disk)
	if same && err == nil && !s.Progress().Leads(compacted) {
		same, err = x.forgetCollected(disk)
	}
	if same && err == nil {
		same, err = x.samplesAreStored(disk)
	}
	if !same && err == nil {
		return errors.New("it is of another store")
	}
	return err
}

func (x *index) hasLatestRecords(disk *pebblestore.Snapshot) (same bool, err error) {
	stored, same := View{disk: disk}, true
	for _, from := range [...]int64{x.revision, max(x.revision-fitSamples, x.compacted, 0)} {
		left := fitSamples
		err = errors.Join(err, stored.scanRows(RowKey(from, 0), x.revision, func(r *record, _ *reader) error {
			if _, agrees := x.agrees(r); !agrees {
				same = false
			}
			if left--; left == 0 {
				return errEndScan
			}
			return nil
		}))
	}
	return same, err
}

// samplesAreStored also makes sure that the store lacks what Collect has deleted, which nothing would delete again.
func (x *index) samplesAreStored(disk *pebblestore.Snapshot) (bool, error) {
	rows, err := disk.Cursor(pebblestore.Records)
	if err != nil {
		return false, err
	}
	defer rows.Close()
	if _, found, err := rows.Get(RowKey(x.lastDropped.mod, x.lastDropped.sub)); found || err != nil {
		return false, err
	}
	var page keytree.Reader
	var known numbers
	var stored record
	passed, due := 0, 0
	for leaf := range x.live.Leaves() {
		if passed += leaf.Keys; passed < due {
			continue
		}
		due += x.live.Len() / fitSamples
		page.Reset(leaf.Page, 1)
		known.unpack(page.Value)
		id := RowKey(known.mod, known.sub)
		row, found, err := rows.Get(id)
		if !found {
			return false, err
		}
		if key, err := parseRecord(&stored, id, row); err != nil || !bytes.Equal(key, page.Key) || !known.sameRow(stored.numbers) {
			return false, err
		}
	}
	return true, nil
}
