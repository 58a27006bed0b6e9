package kv

import (
	"encoding/binary"
	"errors"
	"sort"
	"strings"
)

const (
	// maxStampUser keeps a stamp below rowOverheadBytes, so that the largest entry still fits in a batch.
	maxStampUser  = 64
	maxStampBytes = binary.MaxVarintLen64 + 2 + maxStampUser
)

// A Stamp says when a change was made, and by whom. It is stored in the change's row, and is not held in memory. No
// result of apply depends on it. The zero Stamp means that nothing is known.
type Stamp struct {
	// TimeMs is by the clock of the member that proposed the change.
	TimeMs int64
	User   string
	// Expired marks a deletion by the expiry of a lease.
	Expired bool
}

// stampRun gives a stamp to the unwritten records from a position on, up to the next run.
type stampRun struct {
	first int
	Stamp
}

// StampWith sets the stamp of the changes that follow in this round.
func (k *Keyspace) StampWith(s Stamp) {
	if len(s.User) > maxStampUser {
		s.User = strings.ToValidUTF8(s.User[:maxStampUser], "")
	}
	if n := len(k.stamps); n == 0 || k.stamps[n-1].Stamp != s {
		k.stamps = append(k.stamps, stampRun{len(k.unwritten), s})
	}
}

// writeRecords adds the round's rows of pebblestore.Records to the batch.
func (k *Keyspace) writeRecords() {
	stamp, runs := make([]byte, 0, maxStampBytes), k.stamps
	for i, r := range k.unwritten {
		for ; len(runs) > 0 && runs[0].first == i; runs = runs[1:] {
			stamp = runs[0].appendTo(stamp[:0])
		}
		writeRecord(k.batch, r, stamp)
	}
	clear(k.stamps)
	k.stamps = k.stamps[:0]
}

func (s Stamp) appendTo(b []byte) []byte {
	if s.TimeMs <= 0 {
		return b
	}
	who := uint64(len(s.User)) << 1
	if s.Expired {
		who |= 1
	}
	return append(binary.AppendUvarint(binary.AppendUvarint(b, uint64(s.TimeMs)), who), s.User...)
}

// cutStamp undoes appendTo. The user lies within row.
func cutStamp(row []byte) (s Stamp, user, rest []byte, err error) {
	ms, n := binary.Uvarint(row)
	who, m := binary.Uvarint(row[max(n, 0):])
	if n <= 0 || m <= 0 || who>>1 > uint64(len(row)-n-m) {
		return s, nil, nil, errors.New("is cut short")
	}
	row = row[n+m:]
	return Stamp{TimeMs: int64(ms), Expired: who&1 != 0}, row[:who>>1], row[who>>1:], nil
}

// Around returns the last change from the compaction on that is not known to be later than a time, and the one after
// it. Either may be missing. Where members' clocks differ, several pairs qualify, and this is one of them.
func (rd *Reader) Around(timeMs int64) (before, after Change, err error) {
	v := rd.values.view
	first := v.changes.search(v.compacted)
	at := first + sort.Search(v.changes.len()-first, func(i int) bool {
		s, failure := rd.Stamp(Change{v, v.changes.at(first + i)})
		err = errors.Join(err, failure)
		return s.TimeMs > timeMs
	})
	if at > first {
		before = Change{v, v.changes.at(at - 1)}
	}
	if at < v.changes.len() {
		after = Change{v, v.changes.at(at)}
	}
	return before, after, err
}
