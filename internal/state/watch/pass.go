package watch

import (
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/kv"
)

const (
	// maxRevisions bounds the revisions in one response, as in etcd.
	maxRevisions = 1000

	// What an event, and one watch's reference to it, cost in memory beside the key and values.
	eventBytes = 128
	hitBytes   = 24
)

// pass is one walk over the change log. It first chooses events by their sizes alone, and reads values only for the
// whole revisions that fit the allowance. A revision that no allowance is to fit becomes a Large for each watch.
type pass struct {
	stream    *Stream
	from      int64
	allowance int

	chosen []choice
	hits   []hit
	bytes  int
	// The same three, at the end of the last whole revision.
	kept struct{ chosen, hits, bytes int }

	revision           int64
	scanned, revisions int
}

type choice struct {
	change   kv.Change
	withPrev bool
}

// A hit is an event for a group: watches that are next to each other in one span, and are to get the same events.
type hit struct {
	first  *watch
	chosen int
}

// deliver is the only way in which an event reaches a watch. It serves the watches that stand between the revisions
// from and to, and returns the first revision that it left out.
func (s *Stream) deliver(view *state.View, from, to int64, allowance int, batch *Batch) (next int64, err error) {
	if from > to {
		return from, nil
	}
	s.passes++
	p := pass{stream: s, from: from, allowance: allowance, hits: make([]hit, 0, min(s.lastHits, allowance/hitBytes))}
	next = to + 1
	err = view.Changes(from, to, func(c kv.Change) bool {
		if c.Revision() != p.revision {
			if !p.endRevision() || p.scanned >= maxScanned || p.revisions >= maxRevisions {
				next = c.Revision()
				return false
			}
			p.revision = c.Revision()
		}
		p.consider(c)
		return true
	})
	if err != nil {
		return from, err
	}
	if !p.endRevision() {
		switch need := p.bytes - p.kept.bytes; {
		case need <= s.limits.Whole:
			next, batch.Need = p.revision, need
		case p.kept.hits > 0:
			next = p.revision
		default:
			return p.revision + 1, p.respondInPieces(view, batch)
		}
	}
	batch.Bytes, s.lastHits = p.kept.bytes, p.kept.hits+p.kept.hits/4
	return next, p.respond(view, batch)
}

// endRevision keeps the revision that has just been read, if it fits.
func (p *pass) endRevision() bool {
	if p.bytes > p.allowance {
		return false
	}
	if len(p.hits) > p.kept.hits {
		p.revisions++
	}
	p.kept.chosen, p.kept.hits, p.kept.bytes = len(p.chosen), len(p.hits), p.bytes
	return true
}

// consider notes the watches that want a change. Past the allowance it only counts, to learn what the revision needs.
func (p *pass) consider(c kv.Change) {
	p.scanned++
	fits := p.bytes <= p.allowance
	wanted, withPrev := false, false
	p.stream.spans.matchSpans(c.Key(), func(entries []*entry[*watch]) {
		for len(entries) > 0 {
			w := p.firstOfGroup(entries)
			if entries = entries[w.group:]; !p.serves(w, c) {
				continue
			}
			wanted, withPrev = true, withPrev || w.prevKV
			p.bytes += w.group * hitBytes
			if fits {
				p.hits = append(p.hits, hit{w, len(p.chosen)})
			}
		}
	})
	if !wanted {
		return
	}
	p.bytes += eventBytes + c.Size()
	if withPrev {
		p.bytes += c.PrevSize()
	}
	if fits {
		p.chosen = append(p.chosen, choice{c, withPrev})
	}
}

// firstOfGroup returns the first of the watches, with the size of its group.
func (p *pass) firstOfGroup(entries []*entry[*watch]) *watch {
	s, first := p.stream, entries[0].value
	if first.grouped == s.passes {
		return first
	}
	first.grouped, first.group = s.passes, 1
	for _, e := range entries[1:] {
		w := e.value
		if s.position(w) != s.position(first) || w.noPut != first.noPut || w.noDelete != first.noDelete || w.prevKV != first.prevKV {
			break
		}
		first.group++
	}
	return first
}

// serves reports whether a watch whose range holds a change is to get it from this pass.
func (p *pass) serves(w *watch, c kv.Change) bool {
	at := p.stream.position(w)
	return at >= p.from && at <= p.revision && w.wants(c)
}

// respond reads each chosen event once, and gives each watch one response that refers to its share of them.
func (p *pass) respond(view *state.View, batch *Batch) error {
	events := make([]Event, p.kept.chosen)
	for i, c := range p.chosen[:p.kept.chosen] {
		var err error
		if events[i], err = c.read(); err != nil {
			return err
		}
	}
	hits := p.hits[:p.kept.hits]
	watches := 0
	for _, h := range hits {
		if h.first.hits++; h.first.hits == 1 {
			watches += h.first.group
		}
	}
	batch.reserve(watches)
	unused := make([]*Event, len(hits))
	for _, h := range hits {
		w := h.first
		if w.hits > 0 {
			w.response = len(batch.Responses)
			for _, e := range w.inStream.node.entries[w.inStream.position:][:w.group] {
				batch.Responses = append(batch.Responses, e.value.respond(view, unused[:w.hits:w.hits]))
			}
			// The first response is filled below, and with it the others, which share its events.
			batch.Responses[w.response].Events = unused[:0:w.hits]
			unused, w.hits = unused[w.hits:], 0
		}
		r := &batch.Responses[w.response]
		r.Events = append(r.Events, &events[h.chosen])
	}
	return nil
}

func (w *watch) respond(view *state.View, events []*Event) Response {
	r := Response{WatchID: w.id, Revision: view.Revision(), Events: events, mayFragment: w.fragment}
	if w.prevKV {
		r.prevFrom = max(w.compacted, 0) + 1
	}
	w.quiet = false
	return r
}

func (c choice) read() (Event, error) {
	e := Event{Revision: c.change.Revision(), Deleted: c.change.Deleted()}
	var err error
	if e.kv, err = c.change.Encoded(); err == nil && c.withPrev {
		e.prev, err = c.change.PrevEncoded()
	}
	return e, err
}
