package flow

import (
	"sync/atomic"
	"time"
)

// timeslice is how much work may be done between two yields. It keeps their cost small beside that of the work.
const timeslice = time.Millisecond

// A timeslicer makes work that never blocks yield now and then. A nil one never does. It is safe for concurrent use.
//
// A Gate with a turn for each processor is not enough. Such work gives its turn back before the next goroutine runs, so
// a flood would wait in Go's run queue, ahead of everyone, and not at the gate. A yield with a turn in hand moves it there.
type timeslicer struct {
	yield  func()
	worked atomic.Int64
}

// begin comes before a piece of work, and yields if a timeslice has been used up. Its result comes after.
func (s *timeslicer) begin() (end func()) {
	if s == nil {
		return func() {}
	}
	if time.Duration(s.worked.Load()) >= timeslice {
		s.yield()
		s.worked.Store(0) // only now, so that no other work begins meanwhile
	}
	began := time.Now()
	return func() { s.worked.Add(int64(time.Since(began))) }
}
