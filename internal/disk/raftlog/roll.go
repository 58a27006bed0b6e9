package raftlog

import "fmt"

// Roll starts a new segment now, and returns the index at which a Compact deletes all earlier ones.
func (l *Log) Roll() (last uint64, err error) {
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	if err := l.tail.stopped(); err != nil {
		return 0, err
	}
	if err := l.roll(); err != nil {
		return 0, l.fail(fmt.Errorf("write the Raft log in %s: %w", l.opts.Dir, err))
	}
	_, end := l.Bounds()
	return end.Index, nil
}
