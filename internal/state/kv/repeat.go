package kv

import "errors"

// A put with ignore_value writes its key's value again, so a few bytes in the log can cost apply any number. These
// bounds are part of level 1.
const (
	// maxCommandRepeats bounds the bytes that one command repeats, unless they are of one value.
	maxCommandRepeats = 32 << 20
	// An entry that has repeated maxEntryRepeats bytes takes no further command that repeats more than smallRepeats.
	// A proposer paces its commands by the values that it sees, so only values that have grown since can fill an entry.
	maxEntryRepeats = 64 << 20
	smallRepeats    = 4 << 10
)

var (
	// ErrRepeatsTooMuch refuses a txn for its own size.
	ErrRepeatsTooMuch = errors.New("the puts with ignore_value would rewrite more than 32 MiB: split the txn")
	// ErrEntryFull refuses a command for what came before it in its entry. It may be proposed again.
	ErrEntryFull = errors.New("the log entry has rewritten too many values")
)

// entryLimits is what the entry in progress has used of its limits.
type entryLimits struct {
	allowance int64 // how much more it may write
	repeated  int64 // the bytes of values that it has written again
}

// repeats is the values that a command writes again.
type repeats struct{ values, bytes int64 }

// allowRepeats is a command's last check, and counts its repeats if they pass.
func (l *entryLimits) allowRepeats(r repeats) error {
	switch {
	case r.values > 1 && r.bytes > maxCommandRepeats:
		return ErrRepeatsTooMuch
	case l.repeated >= maxEntryRepeats && r.bytes > smallRepeats:
		return ErrEntryFull
	}
	l.repeated += r.bytes
	return nil
}
