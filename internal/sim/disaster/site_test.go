package disaster

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/quoinkv/quoin/internal/sim/simdisk"
	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/transfer/image"
)

// shape is how a cluster was formed, and so what its members' flags say.
type shape int

const (
	lone shape = iota
	loneByExpect
	three
	// In these the first member's flags name only itself, as kubeadm's do.
	grown
	grownByExpect
)

// site is one cluster's machines, and its one client.
type site struct {
	*world
	prefix   string
	shape    shape
	network  *network
	machines []*machine

	// current is the epoch that the operator wants served, and membership counts its changes of members.
	current, membership int
	// floor is the last state that the client has seen. No read may be behind it, nor below the revision highest.
	floor   *version
	highest int64
	// moments are some that a restore can be asked for. Those from before broken may be missing from the backups.
	moments []moment
	broken  time.Time
	// toggled is when auth last went on or off.
	toggled time.Time
}

type moment struct {
	*version
	time      time.Time
	revision  int64
	epoch     int
	forgotten bool
}

func (w *world) newSite(prefix string, shape shape, backups *location) *site {
	s := &site{world: w, prefix: prefix, shape: shape, network: newNetwork(), current: w.newEpoch(), floor: &version{content: emptyContent()}}
	w.real[s.floor.String()] = true
	for _, name := range []string{"a", "b", "c"} {
		if name == "a" || shape >= three {
			s.machines = append(s.machines, &machine{site: s, name: name, backups: backups, directory: directory{disk: simdisk.New(), epoch: s.current}})
		}
	}
	return s
}

func (s *site) found() {
	if s.shape == three {
		s.startAll(s.machines)
		s.awaitServing(s.machines...)
	} else {
		s.machines[0].start()
		s.awaitServing(s.machines[0])
	}
	s.heal()
	s.breaks()
}

func (s *site) startAll(machines []*machine) {
	for _, m := range shuffled(s.world, machines) {
		m.start()
		s.sleep(pick(s.world, 0, 0, s.upTo(1500*time.Millisecond)))
	}
}

func where(machines []*machine, test func(*machine) bool) []*machine {
	return slices.DeleteFunc(slices.Clone(machines), func(m *machine) bool { return !test(m) })
}

func (s *site) others(machines ...*machine) []*machine {
	return where(s.machines, func(m *machine) bool { return !slices.Contains(machines, m) })
}

func (s *site) awaitServing(machines ...*machine) {
	for _, m := range machines {
		s.await(m.name+" to serve", func() bool { return s.read(m) })
	}
}

func (s *site) contentOf(m *machine) (content, int64) {
	view := m.member().View()
	defer view.Release()
	c, revision, _ := load(image.OfView(view)) // it fails only if the member has just stopped, which the caller checks
	return c, revision
}

// look is a linearizable read that is held to nothing.
func (s *site) look(m *machine) (c content, revision int64, ok bool) {
	if !m.serving() || m.member().LinearizeWithin(context.Background(), 300*time.Millisecond) != nil {
		return c, 0, false
	}
	c, revision = s.contentOf(m)
	return c, revision, m.serving()
}

// read is a linearizable read, and reports whether it was answered.
func (s *site) read(m *machine) bool {
	if m.astray && m.running() && time.Since(m.proc.started) < time.Second {
		return false // nothing can tell it until a peer has dialled
	}
	c, revision, ok := s.look(m)
	if !ok {
		return false
	}
	found := s.floor.find(c)
	if found == nil {
		s.failf("%s serves a state that lacks an acknowledged write:\n  %v\nafter the client saw\n  %v", m.name, c, s.floor)
	}
	if revision < s.highest {
		s.failf("%s serves revision %d after the client saw %d, so revisions will be used again", m.name, revision, s.highest)
	}
	s.floor, s.highest = found, revision
	return true
}

// write reads and then changes something through one member.
func (s *site) write(m *machine) bool {
	if !s.read(m) {
		return false
	}
	cmd, next := s.nextCommand(s.floor, s.highest)
	cmd.Caller = command.Internal()
	_, _, err := m.member().ProposeWithin(context.Background(), cmd, 3*time.Second)
	s.notef("%s at %d: %v: %v", m.name, s.highest, cmd.Op, err)
	if err != nil || !m.proc.alive() {
		return false
	}
	if s.floor.auth != next.auth {
		s.toggled = time.Now()
	}
	if s.floor = next; next.wrote {
		s.highest++
	}
	// The next command is in another millisecond, which is as fine as the log's times are.
	s.sleep(2 * time.Millisecond)
	if _, revision := s.contentOf(m); revision == s.highest {
		s.moments = append(s.moments, moment{next, time.Now(), revision, s.current, false})
	}
	s.sleep(2 * time.Millisecond)
	return true
}

// probe is a retrying client that tries every member for a while.
func (s *site) probe(d time.Duration) {
	for end := time.Now().Add(d); time.Now().Before(end); s.sleep(100 * time.Millisecond) {
		for _, m := range s.machines {
			if s.read(m) && s.chance(10) {
				s.write(m)
			}
		}
	}
}

// goBackTo has the client accept a loss that the operator chose, or that nobody could know of.
func (s *site) goBackTo(c content, reusesRevisions bool) {
	if s.floor = (&version{content: c}); reusesRevisions {
		s.highest = 0
	}
	s.breaks()
}

func (s *site) breaks() { s.broken = time.Now() }

// adopt takes the state of a member that the operator has kept: any real one from that which it is known to hold.
func (s *site) adopt(m *machine, reusesRevisions bool) {
	var c content
	s.await(m.name+" to serve", func() (ok bool) {
		c, _, ok = s.look(m)
		return ok
	})
	if !s.real[c.String()] || m.holds != nil && m.holds.find(c) == nil {
		s.failf("%s serves\n  %v\nwhich does not follow from what it had:\n  %v", m.name, c, m.holds)
	}
	s.goBackTo(c, reusesRevisions)
}

// heal follows the runbook for every machine that is not in the serving cluster: remove, add, and start it empty.
func (s *site) heal() {
	var via *machine
	s.await("a quorum", func() bool {
		i := slices.IndexFunc(s.machines, s.read)
		via = s.machines[max(i, 0)]
		return i >= 0
	})
	for _, m := range s.machines {
		if m.running() && m.epoch == s.current {
			s.within(4*time.Second, func() bool { return !m.running() || s.read(m) })
		}
	}
	missing := where(s.machines, func(m *machine) bool { return !s.read(m) })
	for _, m := range missing {
		m.wipe()
		s.changeMembers(via, m, command.MemberChange_REMOVE)
	}
	for _, m := range missing {
		m.epoch, m.existing = s.current, s.changeMembers(via, m, command.MemberChange_ADD_VOTER)
		m.start()
		s.awaitServing(m)
		s.membership++
		s.breaks()
	}
	s.awaitServing(s.machines...)
	for _, m := range s.machines {
		m.generation = s.membership
		m.remember()
	}
}

// changeMembers returns the list of members afterwards.
func (s *site) changeMembers(via, m *machine, kind command.MemberChange_Kind) map[string][]string {
	list := map[string][]string{}
	s.await(fmt.Sprint(kind, " of ", m.name), func() bool {
		change := &command.MemberChange{Kind: kind, Id: s.rand.Uint64() | 1, PeerUrls: m.urls()}
		view := via.member().View()
		clear(list)
		for _, listed := range view.Cluster().Members() {
			if list[listed.PeerURLs[0][len("http://"):][:1]] = listed.PeerURLs; slices.Equal(listed.PeerURLs, m.urls()) {
				change.Id = listed.ID
			}
		}
		view.Release()
		if done := (list[m.name] != nil) == (kind == command.MemberChange_ADD_VOTER); done {
			return true
		}
		cmd := &command.Command{Caller: command.Internal(), Op: &command.Command_MemberChange{MemberChange: change}}
		_, _, err := via.member().ProposeWithin(context.Background(), cmd, 3*time.Second)
		s.notef("%v of %s: %v", kind, m.name, err)
		return false
	})
	return list
}

// work is ordinary life, with the faults that need no operator.
func (s *site) work() {
	for range 1 + s.rand.IntN(4) {
		for range s.rand.IntN(6) {
			s.write(pick(s.world, s.machines...))
		}
		switch m, n := pick(s.world, s.machines...), s.rand.IntN(100); {
		case n < 30:
			s.sleep(s.upTo(2 * shipInterval))
		case n < 38:
			s.sleep(fullInterval)
		case n < 60:
			s.keepCopies()
		case n < 70:
			s.restart([]*machine{m})
		case n < 80:
			s.restart(s.machines)
		case n < 86:
			s.outage()
		case n < 90:
			s.location.set(func() { s.location.flaky = 2 })
			s.breaks()
		}
	}
}

// keepCopies is a snapshot of each machine, taken as it runs.
func (s *site) keepCopies() {
	s.awaitServing(s.machines...)
	for _, m := range s.machines {
		m.remember()
		m.attic = append(m.attic, m.copied())
	}
}

func (s *site) restart(machines []*machine) {
	if s.chance(40) {
		if s.sleep(2 * heartbeat); s.write(pick(s.world, s.machines...)) && len(machines) == len(s.machines) {
			terminate(machines...)
			s.checkShipped("after SIGTERM")
		}
		if terminate(machines...); len(machines) < len(s.machines) {
			s.forgetRecent()
		}
	} else if s.snapshotCount < 1000 {
		s.breaks() // a flush takes the entries' times with it
	}
	for _, m := range machines {
		m.kill()
	}
	s.sleep(s.upTo(time.Second))
	s.startAll(machines)
	s.awaitServing(s.machines...)
}

// forgetRecent is for a follower's clean stop, which loses its record of when entries came and of earlier users. Should it
// lead before those entries are shipped, a restore to one of them may be refused.
func (s *site) forgetRecent() {
	for i, m := range s.moments {
		s.moments[i].forgotten = m.forgotten || time.Since(m.time) < 2*shipInterval
	}
}

func (s *site) outage() {
	s.reach("the location is down")
	s.location.set(func() { s.location.down = true })
	s.probe(s.upTo(3 * time.Second))
	s.location.set(func() { s.location.down = false })
	s.breaks()
}
