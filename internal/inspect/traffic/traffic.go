// Package traffic counts a member's key-value calls, and on request tells them
// and its watch events apart by key prefix and by client.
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

// maxObservers bounds the observations that run at one time.
const maxObservers = 8

// errBusy is returned past maxObservers.
var errBusy = errors.New("too many others are watching this member's traffic")

// A Meter counts calls. Its zero value is ready.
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
	total := &m.reads
	if c.Write {
		total = &m.writes
	}
	total.calls.Add(1)
	total.micros.Add(c.Took.Microseconds())
	for _, o := range m.observing() {
		if c.Write {
			o.record(c.Client, c.Key, &Row{Writes: 1, TrafficBytes: uint64(c.Bytes)})
		} else {
			o.record(c.Client, c.Key, &Row{Reads: 1, TrafficBytes: uint64(c.Bytes)})
		}
	}
}

func (m *Meter) observing() []*observer {
	if all := m.observers.Load(); all != nil {
		return *all
	}
	return nil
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

func (o *observer) record(client string, key []byte, figures *Row) {
	if !bytes.HasPrefix(key, o.grouping.Prefix) {
		return
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.ended {
		return
	}
	Add(&o.total, figures)
	Add(o.prefixes.Row(o.grouping.Of(key)), figures)
	Add(o.clients.Row([]byte(client)), figures)
}

// Observe counts the calls and events from now until ctx ends.
func (m *Meter) Observe(ctx context.Context, g Grouping) (*inspectpb.TopResponse, error) {
	o := &observer{grouping: g}
	if !m.change(func(all []*observer) []*observer { return append(all, o) }) {
		return nil, errBusy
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
	all := edit(slices.Clone(m.observing()))
	if len(all) > maxObservers {
		return false
	}
	m.observers.Store(&all)
	return true
}
