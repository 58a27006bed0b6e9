// Package traffic counts a member's key-value calls, and on request tells them
// apart by key prefix and by client.
//
// While nobody is looking, a call costs two atomic additions. Memory is bounded
// however many keys and clients there are: the totals stay exact, and the
// smallest rows are given up.
package traffic

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/quoinkv/quoin/internal/inspect/inspectpb"
)

// MaxObservers bounds the observations that run at one time.
const MaxObservers = 8

// ErrBusy is returned past MaxObservers.
var ErrBusy = errors.New("too many others are watching this member's traffic")

// A Meter counts calls. Its zero value is ready, and a nil one counts nothing.
type Meter struct {
	reads, writes counter

	changing  sync.Mutex
	observers atomic.Pointer[[]*observer] // replaced, never changed
}

type counter struct {
	calls  atomic.Uint64
	micros atomic.Int64
}

// A Call is one finished Range, Put, DeleteRange or Txn.
type Call struct {
	Client string
	// Key is the first that the call names. It is not kept.
	Key   []byte
	Write bool
	// Bytes is the size of the request and the reply together.
	Bytes int
	Took  time.Duration
}

// Record counts a call.
func (m *Meter) Record(c Call) {
	if m == nil {
		return
	}
	total := &m.reads
	if c.Write {
		total = &m.writes
	}
	total.calls.Add(1)
	total.micros.Add(c.Took.Microseconds())
	if observers := m.observers.Load(); observers != nil {
		for _, o := range *observers {
			o.record(c)
		}
	}
}

// Requests returns the totals since the Meter was made.
func (m *Meter) Requests() *inspectpb.Requests {
	return &inspectpb.Requests{
		Reads: m.reads.calls.Load(), ReadSeconds: float64(m.reads.micros.Load()) / 1e6,
		Writes: m.writes.calls.Load(), WriteSeconds: float64(m.writes.micros.Load()) / 1e6,
	}
}

type observer struct {
	grouping Grouping

	mu                sync.Mutex
	total             Row
	prefixes, clients Tally
	ended             bool
}

func (o *observer) record(c Call) {
	if !bytes.HasPrefix(c.Key, o.grouping.Prefix) {
		return
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.ended {
		return
	}
	for _, row := range [...]*Row{&o.total, o.prefixes.Row(o.grouping.Of(c.Key)), o.clients.Row([]byte(c.Client))} {
		if row.TrafficBytes += uint64(c.Bytes); c.Write {
			row.Writes++
		} else {
			row.Reads++
		}
	}
}

// Observe counts the calls from now until ctx ends.
func (m *Meter) Observe(ctx context.Context, g Grouping) (*inspectpb.TopResponse, error) {
	o := &observer{grouping: g}
	if !m.change(func(all []*observer) []*observer { return append(all, o) }) {
		return nil, ErrBusy
	}
	<-ctx.Done()
	m.change(func(all []*observer) []*observer {
		return slices.DeleteFunc(all, func(other *observer) bool { return other == o })
	})
	o.mu.Lock()
	defer o.mu.Unlock()
	o.ended = true
	return &inspectpb.TopResponse{Total: &o.total, Prefixes: o.prefixes.Busiest(KeptRows), Clients: o.clients.Busiest(KeptRows)}, nil
}

func (m *Meter) change(edit func([]*observer) []*observer) bool {
	m.changing.Lock()
	defer m.changing.Unlock()
	var all []*observer
	if old := m.observers.Load(); old != nil {
		all = slices.Clone(*old)
	}
	if all = edit(all); len(all) > MaxObservers {
		return false
	}
	m.observers.Store(&all)
	return true
}
