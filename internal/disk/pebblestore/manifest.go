package pebblestore

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/record"
)

// The tags of a manifest's edits that a store with this package's options has. Pebble does not export its decoder.
const (
	tagComparator   = 1
	tagLogNumber    = 2
	tagNextFile     = 3
	tagLastSequence = 4
	tagDeletedFile  = 6
	tagPrevLog      = 9
	tagNewFile2     = 100
	tagNewFile4     = 103

	fieldEnd = 1
	// fieldEssential is set in the tag of a new file's field that a reader may not pass over.
	fieldEssential = 1 << 6

	internalKeySuffixBytes = 8
)

// listing is what a manifest says of one sstable.
type listing struct {
	number, level uint64
	bytes         int64
	// The file's keys lie in [from, to).
	from, to []byte
	newest   pebble.SeqNum
}

// manifestName picks the manifest that the latest marker names, or else the latest one.
func manifestName(names []string) (manifest string) {
	marked := ""
	for _, name := range slices.Sorted(slices.Values(names)) {
		if strings.HasPrefix(name, "MANIFEST-") {
			manifest = name
		} else if strings.HasPrefix(name, "marker.manifest.") {
			marked = name[strings.LastIndexByte(name, '.')+1:]
		}
	}
	if slices.Contains(names, marked) {
		return marked
	}
	return manifest
}

// readManifest returns the files that the edits before any damage list, and whether there was none.
func readManifest(data []byte) (files []listing, whole bool) {
	live := map[uint64]listing{}
	records := record.NewReader(bytes.NewReader(data), 0)
	for edits := 0; ; edits++ {
		var edit []byte
		r, err := records.Next()
		if err == nil {
			edit, err = io.ReadAll(r)
		}
		if err != nil || !applyEdit(live, edit) {
			return slices.Collect(maps.Values(live)), errors.Is(err, io.EOF) && edits > 0
		}
	}
}

// applyEdit changes nothing, and reports false, if it cannot read all of the edit.
func applyEdit(live map[uint64]listing, edit []byte) bool {
	r := editReader{rest: edit}
	var added []listing
	var deleted []uint64
	for len(r.rest) > 0 && !r.failed {
		switch tag := r.number(); tag {
		case tagComparator:
			r.field()
		case tagLogNumber, tagNextFile, tagLastSequence, tagPrevLog:
			r.number()
		case tagDeletedFile:
			r.number() // its level
			deleted = append(deleted, r.number())
		case tagNewFile2, tagNewFile4:
			added = append(added, r.newFile(tag))
		default:
			return false
		}
	}
	if r.failed {
		return false
	}
	for _, number := range deleted {
		delete(live, number)
	}
	for _, l := range added {
		live[l.number] = l
	}
	return true
}

type editReader struct {
	rest   []byte
	failed bool
}

func (r *editReader) number() uint64 {
	n, size := binary.Uvarint(r.rest)
	r.rest, r.failed = r.rest[max(size, 0):], r.failed || size <= 0
	return n
}

func (r *editReader) field() []byte {
	field, rest, ok := cutField(r.rest)
	r.rest, r.failed = rest, r.failed || !ok
	return field
}

func (r *editReader) key() []byte {
	key := r.field()
	return key[:max(len(key)-internalKeySuffixBytes, 0)]
}

func (r *editReader) newFile(tag uint64) (l listing) {
	l.level, l.number, l.bytes = r.number(), r.number(), int64(r.number())
	l.from, l.to = r.key(), after(r.key())
	r.number() // its oldest sequence number
	l.newest = pebble.SeqNum(r.number())
	for tag == tagNewFile4 && !r.failed {
		field := r.number()
		if field == fieldEnd {
			break
		}
		r.field()
		r.failed = r.failed || field&fieldEssential != 0
	}
	return l
}

// after returns the first key above key.
func after(key []byte) []byte { return append(slices.Clip(key), 0) }
