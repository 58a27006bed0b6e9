package watch

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
)

func holds(s span, key string) bool {
	return key == s.key || (s.end != oneKey && key > s.key && (s.end == noEnd || key < s.end))
}

func randomSpan(random *rand.Rand, letters int) span {
	first := random.IntN(letters)
	s := span{key: string(rune('a' + first))}
	switch random.IntN(4) {
	case 0:
		s.end = noEnd
	case 1, 2:
		s.end = string(rune('a' + first + 1 + random.IntN(4)))
	}
	return s
}

func TestIndexAgreesWithAScan(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	var x index[int]
	var entries []*entry[int]
	for step := range 5000 {
		if growing := step/500%2 == 0; len(entries) == 0 || (random.IntN(5) > 0) == growing {
			entries = append(entries, x.add(randomSpan(random, 26), step))
		} else {
			i := random.IntN(len(entries))
			x.remove(entries[i])
			entries = slices.Delete(entries, i, i+1)
		}
		key := randomSpan(random, 30).key
		var got, want []int
		x.match([]byte(key), func(v int) { got = append(got, v) })
		for _, e := range entries {
			if holds(e.node.span, key) {
				want = append(want, e.value)
			}
		}
		if slices.Sort(got); !slices.Equal(got, want) || x.empty() != (len(entries) == 0) {
			t.Fatalf("step %d: %q matches %v, want %v", step, key, got, want)
		}
	}
}

func TestIndexStaysBalanced(t *testing.T) {
	var x index[int]
	for i := range 1 << 12 {
		x.add(span{fmt.Sprintf("%05d/", i), fmt.Sprintf("%05d0", i)}, i)
	}
	if depth := x.ranges.depth(); depth > 14 {
		t.Fatalf("4096 ranges added in order make a tree of depth %d", depth)
	}
}

// change is the model's record of one event.
type change struct {
	key      string
	revision int64
	deleted  bool
}

// expectation is what the model knows of one watch.
type expectation struct {
	span
	noPut bool
	next  int64 // every event below has been seen
	floor int64
}

type modelClient struct {
	*client
	watches map[int64]*expectation
	need    int
}

type model struct {
	*world
	random  *rand.Rand
	live    map[string]bool
	log     []change
	clients []*modelClient
}

// TestRandomHistories interleaves writes, compactions, the hub and the streams in any order, with small allowances.
func TestRandomHistories(t *testing.T) {
	for seed := range uint64(60) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			m := &model{world: newWorld(t, seed%2 == 0), random: rand.New(rand.NewPCG(seed, 0)), live: map[string]bool{}}
			for range 3 {
				m.clients = append(m.clients, &modelClient{client: m.open(), watches: map[int64]*expectation{}})
			}
			for range 600 {
				m.act(m.clients[m.random.IntN(len(m.clients))])
			}
			m.advance()
			for _, c := range m.clients {
				for c.due {
					m.receive(c)
				}
				for id, e := range c.watches {
					if missed := m.owed(e, m.view.Revision()); len(missed) > 0 {
						t.Fatalf("watch %d was never sent %v", id, missed)
					}
				}
				c.stream.Close()
			}
			if streams, watches := m.hub.Count(); streams+watches+m.hub.bytes != 0 || !m.hub.spans.empty() {
				t.Fatalf("%d streams and %d watches are left", streams, watches)
			}
		})
	}
}

func (m *model) act(c *modelClient) {
	const letters = 8
	revision, s := m.view.Revision(), randomSpan(m.random, letters)
	switch n := m.random.IntN(100); {
	case n < 25:
		m.put("v", s.key, s.key+"2")
		m.live[s.key], m.live[s.key+"2"] = true, true
		m.log = append(m.log, change{s.key, revision + 1, false}, change{s.key + "2", revision + 1, false})
	case n < 30:
		m.delete(s.key, s.end)
		for _, key := range slices.Sorted(maps.Keys(m.live)) {
			if holds(s, key) {
				delete(m.live, key)
				m.log = append(m.log, change{key, revision + 1, true})
			}
		}
	case n < 32:
		if at := revision - m.random.Int64N(20); at > max(m.view.Compacted(), 0) {
			m.compact(at)
		}
	case n < 34:
		m.machine.Age()
		m.collect()
	case n < 42:
		for range 1 + m.random.IntN(3) { // watches of one span are served in groups
			m.createRandom(c, s)
		}
	case n < 46:
		if ids := slices.Sorted(maps.Keys(c.watches)); len(ids) > 0 {
			id := ids[m.random.IntN(len(ids))]
			c.stream.Cancel(m.view, id)
			delete(c.watches, id)
			m.receive(c)
		}
	case n < 52:
		c.requestProgress()
	case n < 65:
		m.hub.Advance(m.view)
	case c.due:
		m.receive(c)
	}
}

func (m *model) createRandom(c *modelClient, s span) {
	revision := m.view.Revision()
	r := &pb.WatchCreateRequest{Key: []byte(s.key), RangeEnd: []byte(s.end)}
	e := &expectation{span: s, noPut: m.random.IntN(5) == 0, next: revision + 1, floor: revision}
	if e.noPut {
		r.Filters = []pb.WatchCreateRequest_FilterType{pb.WatchCreateRequest_NOPUT}
	}
	if m.random.IntN(3) > 0 {
		r.StartRevision = max(1, revision+10-m.random.Int64N(40))
		e.next, e.floor = r.StartRevision, r.StartRevision
	}
	reply := c.create(r)
	m.must(reply.Err)
	c.watches[reply.WatchID] = e
	m.receive(c)
}

// owed returns the events up to a revision that a watch has not seen.
func (m *model) owed(e *expectation, revision int64) (events []change) {
	for _, c := range m.log {
		if c.revision >= e.next && c.revision <= revision && holds(e.span, c.key) && (c.deleted || !e.noPut) {
			events = append(events, c)
		}
	}
	return events
}

func (m *model) receive(c *modelClient) {
	batch := c.step(max(c.need, m.random.IntN(2000)))
	c.need = batch.Need
	for _, r := range batch.Responses {
		if r.WatchID == NoID {
			for _, e := range c.watches {
				m.checkProgress(e, r.Revision)
			}
			continue
		}
		e := c.watches[r.WatchID]
		switch {
		case e == nil:
			m.Fatalf("a response for watch %d, which has ended", r.WatchID)
		case r.Canceled:
			if e.next >= r.CompactRevision {
				m.Fatalf("a watch at %d was canceled by a compaction at %d", e.next, r.CompactRevision)
			}
			delete(c.watches, r.WatchID)
		case len(r.Events) == 0:
			m.checkProgress(e, r.Revision)
		default:
			m.checkEvents(e, r)
		}
	}
}

func (m *model) checkProgress(e *expectation, revision int64) {
	if missed := m.owed(e, revision); len(missed) > 0 || revision < e.floor || revision < e.next-1 {
		m.Fatalf("progress %d for %+v, which has not been sent %v", revision, e, missed)
	}
	e.next = revision + 1
}

func (m *model) checkEvents(e *expectation, r Response) {
	decoded, err := r.Decode()
	m.must(err)
	var got []change
	for _, event := range decoded.Events {
		got = append(got, change{string(event.Kv.Key), event.Kv.ModRevision, event.Type == mvccpb.Event_DELETE})
	}
	last := got[len(got)-1].revision
	if want := m.owed(e, last); !slices.Equal(got, want) {
		m.Fatalf("%+v got %v, want %v", e, got, want)
	}
	e.next = last + 1
}
