package join

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the first seed of TestOneClusterForms")
	seedCount = flag.Uint64("seeds", 250, "how many seeds TestOneClusterForms runs")
)

// world runs the real acceptors and attempts over a network that loses, repeats and reorders, and is partitioned,
// on servers that crash and start in any order.
type world struct {
	rng     *rand.Rand
	servers []*simServer
	// slotsOf resolves a server's --join, which may come out differently each time.
	slotsOf func(*simServer) []slot
	// flying are the deliveries still to happen.
	flying []func()
	calm   bool

	chosen   []server
	conflict []server
	reached  map[string]int
}

type simServer struct {
	acceptor
	at      contact
	up      bool
	side    int
	founded bool
	callers []contact

	try     *attempt
	answers []answer
	// phase counts broadcasts, so that a reply to an earlier one is dropped, as its connection would be.
	phase int
}

func newWorld(seed uint64, reached map[string]int) *world {
	w := &world{rng: rand.New(rand.NewPCG(seed, 0)), reached: reached}
	expect := 1 + w.rng.IntN(4)
	total := expect + w.rng.IntN(6)
	var all []contact
	for i := range total {
		at := contact{url: fmt.Sprintf("http://s%d:1", i)}
		self := server{PeerURLs: []string{at.url}, Incarnation: w.rng.Uint64() | 1, Expect: expect}
		w.servers, all = append(w.servers, &simServer{acceptor: acceptor{self: self}, at: at}), append(all, at)
	}
	slotEach := func(contacts []contact) (slots []slot) {
		for _, c := range contacts {
			slots = append(slots, slot{[]contact{c}, 1})
		}
		return slots
	}
	switch kind := w.rng.IntN(4); {
	case kind == 0: // one name, whose records come and go, but for the first
		w.slotsOf = func(*simServer) []slot {
			view := slices.DeleteFunc(slices.Clone(all), func(c contact) bool { return c != all[0] && !w.calm && w.rng.IntN(2) == 0 })
			return []slot{{view, len(view)}}
		}
	case kind == 1 && total > 1: // each names all the others
		w.slotsOf = func(s *simServer) []slot {
			return slotEach(slices.DeleteFunc(slices.Clone(all), func(c contact) bool { return c == s.at }))
		}
	case kind == 2 && total < 2*expect: // any lists at all, with too few servers for two clusters
		w.slotsOf = func(*simServer) []slot { return slotEach([]contact{all[w.rng.IntN(total)]}) }
	default: // one list for all: some of the servers, and maybe one that never comes
		list := slices.Clone(all[:1+w.rng.IntN(total)])
		if len(list) > 1 && w.rng.IntN(3) == 0 {
			list = append(list, contact{url: "http://absent:1"})
		}
		w.slotsOf = func(*simServer) []slot { return slotEach(list) }
	}
	return w
}

func (w *world) anyServer() *simServer { return w.servers[w.rng.IntN(len(w.servers))] }

func (w *world) storm(steps int) {
	// Each seed has its own weather.
	crashes, splits, haste := w.rng.IntN(30), w.rng.IntN(8), 5+w.rng.IntN(150)
	w.split()
	for range steps {
		switch s, n := w.anyServer(), w.rng.IntN(1000); {
		case n < crashes:
			w.crash(s)
		case n < crashes+splits:
			w.split()
		case n < crashes+splits+haste || len(w.flying) == 0:
			w.proceed(s)
		default:
			w.deliver()
		}
	}
}

func (w *world) split() {
	sides := 1 + w.rng.IntN(2)
	for _, s := range w.servers {
		s.side = w.rng.IntN(sides)
	}
}

func (w *world) crash(s *simServer) {
	if s.try != nil && s.try.request.Step == stepAccept {
		w.reached["a crash while proposing"]++
	}
	s.acceptor = acceptor{self: s.self, promise: s.promise}
	s.up, s.try, s.callers = false, nil, nil
	s.phase++
}

func (w *world) deliver() {
	i := w.rng.IntN(len(w.flying))
	delivery := w.flying[i]
	fate := w.rng.IntN(20)
	if w.calm || fate != 0 { // else it stays, to come again
		w.flying = slices.Delete(w.flying, i, i+1)
	}
	if w.calm || fate != 1 {
		delivery()
	}
}

// proceed is a server's next move: to start, to begin an attempt, or to stop waiting for replies.
func (w *world) proceed(s *simServer) {
	switch {
	case !s.up:
		s.up = true
	case s.founded:
	case isFounder(s.self, s.chosen):
		s.founded = true
	case s.try == nil:
		s.try = newAttempt(s.self, w.slotsOf(s))
		w.broadcast(s, s.try.request)
	default:
		w.advance(s)
	}
}

func (w *world) advance(s *simServer) {
	end := s.try.advance(s.answers)
	if end == nil {
		req := s.try.request
		if req.Step == stepAccept && slices.ContainsFunc(s.answers, func(a answer) bool { return a.Promise.Founders != nil }) {
			w.reached["an earlier proposal taken up"]++
		}
		w.broadcast(s, req)
		return
	}
	if end.chosen != nil {
		w.note(end.chosen)
		w.broadcast(s, request{From: s.self, Step: stepAnnounce, Founders: end.chosen})
	} else if s.try.request.Step == stepAccept {
		w.reached["a proposal left hanging"]++
	}
	s.try = nil
}

func (w *world) note(founders []server) {
	switch {
	case w.chosen == nil:
		w.chosen = founders
	case !slices.EqualFunc(w.chosen, founders, func(a, b server) bool { return a.Incarnation == b.Incarnation }):
		w.conflict = founders
	}
}

func (w *world) broadcast(from *simServer, req request) {
	from.phase++
	from.answers = nil
	phase := from.phase
	var callers []string
	for _, c := range from.callers {
		callers = append(callers, c.url)
	}
	for _, c := range contactsOf(from.acceptor, from.try.slots, callers) {
		i := slices.IndexFunc(w.servers, func(s *simServer) bool { return s.at == c || s == from && c == contact{} })
		if i < 0 {
			continue
		}
		to := w.servers[i]
		w.flying = append(w.flying, func() {
			if !to.up || to.side != from.side {
				return
			}
			r := to.take(from, req)
			w.flying = append(w.flying, func() {
				if from.phase == phase && !slices.ContainsFunc(from.answers, func(a answer) bool { return a.from == c }) {
					from.answers = append(from.answers, answer{c, r})
				}
			})
		})
	}
}

func (s *simServer) take(from *simServer, req request) (r reply) {
	if s.founded {
		return reply{Exists: true}
	}
	if from != s && !slices.Contains(s.callers, from.at) {
		s.callers = append(s.callers, from.at)
	}
	s.acceptor, r = s.answer(req)
	return r
}

// heal ends the faults, and lets the servers make their moves in a random order.
func (w *world) heal(moves int) {
	w.calm = true
	for _, s := range w.servers {
		s.up, s.side = true, 0
	}
	for range moves {
		for len(w.flying) > 0 {
			w.deliver()
		}
		// One server has the field for a whole attempt now and then, as random pauses bring about.
		s := w.anyServer()
		for w.proceed(s); s.try != nil && w.rng.IntN(4) != 0; w.proceed(s) {
			for len(w.flying) > 0 {
				w.deliver()
			}
		}
	}
}

func TestOneClusterForms(t *testing.T) {
	if testing.Short() {
		*seedCount = min(*seedCount, 20)
	}
	reached := map[string]int{}
	for seed := *firstSeed; seed < *firstSeed+*seedCount; seed++ {
		w := newWorld(seed, reached)
		w.storm(1500)
		if w.chosen != nil {
			reached["a cluster founded in the storm"]++
		}
		w.heal(40 * len(w.servers))
		replay := fmt.Sprintf("go test ./internal/member/join -run %s -seed %d -seeds 1", t.Name(), seed)
		switch expect := w.servers[0].self.Expect; {
		case w.conflict != nil:
			t.Fatalf("two clusters were founded, by %v and by %v\n%s", w.chosen, w.conflict, replay)
		case !slices.ContainsFunc(w.servers, func(s *simServer) bool { return s.founded }):
			t.Fatalf("no cluster was founded\n%s", replay)
		case len(w.chosen) != expect || validateFounders(w.chosen) != nil:
			t.Fatalf("the founders are %v, and %d were expected\n%s", w.chosen, expect, replay)
		}
	}
	t.Log(reached)
	if *seedCount >= 100 && len(reached) < 4 {
		t.Errorf("the seeds reached only %v", reached)
	}
}
