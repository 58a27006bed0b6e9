package kv

import (
	"encoding/binary"
	"errors"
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

// StampWith sets the stamp of the changes that follow in this round.
func (k *Keyspace) StampWith(s Stamp) {
	if len(s.User) > maxStampUser {
		s.User = strings.ToValidUTF8(s.User[:maxStampUser], "")
	}
	k.stamp = s.appendTo(k.stamp[:0])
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

// Around returns a change of the last revision from the compaction on that is not known to be later than a time, and the
// first change after that. Either may be missing. Where members' clocks differ, several pairs qualify, and this is one.
func (rd *Reader) Around(timeMs int64) (before, after Change, err error) {
	v := rd.values.view
	for low, high := max(v.compacted, 1), v.revision; low <= high; {
		var first Change
		middle := low + (high-low)/2
		if err := v.Changes(middle, high, func(c Change) bool { first = c; return false }); err != nil {
			return Change{}, Change{}, err
		}
		switch s, err := rd.Stamp(first); {
		case err != nil:
			return Change{}, Change{}, err
		case !first.Exists():
			high = middle - 1
		case s.TimeMs > timeMs:
			after, high = first, middle-1
		default:
			before, low = first, first.Revision()+1
		}
	}
	return before, after, nil
}
