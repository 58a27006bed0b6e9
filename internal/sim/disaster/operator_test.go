package disaster

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/quoinkv/quoin/internal/state"

	"github.com/quoinkv/quoin/internal/transfer/backup"
)

// Each disaster starts from a healthy cluster, and ends with a quorum of one. heal does the rest.
var disasters = []func(*site){
	(*site).loseDisks, (*site).loseDisks, (*site).rollBack, (*site).rollBack, (*site).restoreAll, (*site).restoreAll, (*site).restoreOne,
	(*site).forceOne, (*site).forceOne, (*site).bringBackStale, (*site).emptyLocation, (*site).unshare, (*site).shareWithTwin,
}

// paths are what a long run must reach.
var paths = []string{
	"a founder refuses for the backups", "a founder hears of its cluster", "a cluster that was founded in error stops",
	"a rolled-back quorum does not serve", "a fork is seen", "a stale member is turned away", "empty members take a restored state",
	"the same backup is restored again", "force is refused", "force is refused for the backups",
	"a leftover force flag is ignored", "a power cut in a force",
	"a power cut in a restore", "a restore asks which history", "a restore follows a line of descent", "a restore is refused",
	"a restore gives the moment that was asked for", "all was shipped after SIGTERM", "an emptied location is filled again",
	"a location that is not shared is reported", "a second cluster shares the location", "the location is down",
}

func (m *machine) exitedWith(text string) bool {
	return m.proc != nil && isClosed(m.proc.done) && m.proc.err != nil && strings.Contains(m.proc.err.Error(), text)
}

func (s *site) some() []*machine {
	return shuffled(s.world, s.machines)[:1+s.rand.IntN(len(s.machines))]
}

func (s *site) quorum(machines []*machine) bool { return len(machines) > len(s.machines)/2 }

func killAll(machines []*machine) {
	for _, m := range machines {
		m.kill()
	}
}

// loseDisks has a service manager restart machines whose disks are gone.
func (s *site) loseDisks() {
	s.awaitServing(s.machines...)
	lost := s.some()
	rest := s.others(lost...)
	s.notef("== %d disks are lost", len(lost))
	away, unaware := len(rest) > 0 && s.chance(40), s.chance(40)
	if away {
		killAll(rest)
	}
	told := !unaware && s.location.hasFull(s.current)
	for _, m := range lost {
		if m.wipe(); !told {
			m.backups = nil
		}
	}
	for _, m := range lost {
		m.epoch = s.epochs
	}
	s.startAll(lost)
	if blind := !told && (away || len(rest) == 0); blind {
		s.sleep(3 * time.Second)
	} else {
		s.probe(3 * time.Second)
	}
	founded := where(lost, (*machine).serving)
	for _, m := range founded {
		m.astray = len(rest) == 0
	}
	if s.startAll(rest); len(rest) > 0 {
		s.sleep(time.Second)
		s.probe(time.Second)
		if len(founded) > 0 {
			s.reach("a cluster that was founded in error stops")
			killAll(rest) // and it stays stopped
			s.startAll(founded)
			s.probe(2 * time.Second)
			s.startAll(rest)
		}
	}
	for _, m := range lost {
		if m.exitedWith("has backups of this server's cluster") {
			s.reach("a founder refuses for the backups")
		} else if m == s.machines[0] && s.shape >= grown && !away && m.exitedWith("lost its data") {
			s.reach("a founder hears of its cluster")
		}
		m.kill()
		m.backups = s.location
	}
	s.regain(rest)
}

// regain gets a quorum back from the sound machines, or else from the backups.
func (s *site) regain(sound []*machine) {
	switch {
	case s.quorum(sound):
		s.awaitServing(sound...)
	case len(sound) > 0 && s.chance(70):
		killAll(s.machines)
		s.forceOn(sound[0])
	default:
		s.restoreAll()
	}
}

// rollBack returns machines to their snapshots.
func (s *site) rollBack() {
	if s.keepCopies(); s.chance(70) {
		s.probe(s.upTo(time.Second))
		s.write(s.machines[0])
		s.sleep(s.upTo(2 * shipInterval))
	}
	s.awaitServing(s.machines...)
	back := s.some()
	rest := s.others(back...)
	s.notef("== %d machines are rolled back", len(back))
	copies := slices.DeleteFunc(slices.Clone(back[0].attic), func(d directory) bool { return d.generation != s.membership || d.epoch != s.current })
	age := 1 + s.rand.IntN(len(copies))
	killAll(back)
	for _, m := range back {
		m.directory = m.attic[len(m.attic)-age].copied()
	}
	// The copies from after this one are of a future that may not come about.
	s.membership++
	if len(rest) > 0 {
		s.startAll(back)
		s.probe(3 * time.Second)
		if len(where(back, s.read)) == len(back) {
			return
		}
		killAll(back)
		s.regain(rest)
		return
	}
	s.rollBackAll()
}

// rollBackAll leaves only the backups to tell, if they can be reached.
func (s *site) rollBackAll() {
	m, shipped, blind := s.machines[0], s.shipped(), s.chance(50)
	s.location.set(func() { s.location.down, s.location.flaky = blind, 0 })
	s.startAll(s.machines)
	var c content
	if !s.within(4*time.Second, func() (ok bool) { c, _, ok = s.look(m); return ok }) {
		if blind {
			s.failf("a cluster does not start while its backups are out of reach")
		}
		s.reach("a rolled-back quorum does not serve")
		s.regain([]*machine{m}[:s.rand.IntN(2)*(len(s.machines)/2)])
		return
	}
	// What the backups hold beyond the copies is lost only if they could not say so.
	lacks := shipped != nil && m.holds != nil && c.String() != shipped.String() && m.holds.find(shipped.content) != nil &&
		m.holds.find(shipped.content).find(c) == nil
	if lacks && !blind {
		s.failf("%s serves\n  %v\nthough it can reach backups of\n  %v", m.name, c, shipped)
	}
	s.adopt(m, true)
	s.moments = nil
	if !blind {
		return
	}
	for range s.rand.IntN(12) {
		s.write(m)
	}
	_, before := s.survey(s.current)
	s.location.set(func() { s.location.down = false })
	s.awaitShipped()
	if s.moments = nil; lacks {
		s.await("the fork to be seen", func() bool { _, after := s.survey(s.current); return after.ID != before.ID })
		s.reach("a fork is seen")
		if s.awaitServing(m); s.maxLevel == 0 && s.highest <= shipped.revision {
			s.failf("after a fork, revision %d is not above the other branch's %d", s.highest, shipped.revision)
		}
	}
}

// drawRestore picks a history and a point of it, and ends the run if there is nothing to restore.
func (s *site) drawRestore() recovered {
	all, h := s.survey(s.current)
	if len(all) == 0 {
		panic(over{})
	}
	if h == nil || s.chance(15) {
		h = pick(s.world, all...)
	}
	var point backup.Point
	if len(s.moments) > 0 && s.chance(50) {
		m := pick(s.world, s.moments...)
		point = pick(s.world, backup.Point{Time: m.time}, backup.Point{Revision: m.revision})
	}
	r, err := s.recover(h, point)
	if err != nil {
		r, err = s.recover(h, backup.Point{})
	}
	if err != nil {
		panic(over{}) // the location was emptied under a leader, which died before it had noticed
	}
	return r
}

// restoreAll restores some or all machines. The others start empty, stay down, or come back as they were.
func (s *site) restoreAll() {
	s.notef("== a restore")
	if s.chance(50) {
		terminate(s.machines...)
	}
	killAll(s.machines)
	r := s.drawRestore()
	s.restoreFrom(r)
	if s.chance(30) && s.location.has(r.plan.Files) {
		// Until the others have met it, a member that is restored again is one that is restored late.
		s.heal()
		s.write(pick(s.world, s.machines...))
		s.sleep(s.upTo(2 * shipInterval))
		s.reach("the same backup is restored again")
		killAll(s.machines)
		s.restoreFrom(r)
	}
}

func (s *site) restoreFrom(r recovered) {
	// Below level 3 a revision that came from the clock needs an exact bump.
	restored, exact := s.some(), s.chance(15) || s.maxLevel != 0 && r.revision >= state.ClockRevisions
	if s.chance(40) {
		restored = s.machines
	}
	rest := s.others(restored...)
	s.current, s.membership = s.newEpoch(), s.membership+1
	for _, m := range restored {
		m.install(r, exact)
		m.epoch, m.force = s.current, false
	}
	// Below level 3 no command can raise the revision.
	s.goBackTo(r.content, exact || s.maxLevel != 0)
	if s.quorum(restored) && s.chance(70) {
		s.startAll(slices.Concat(restored, rest[:s.rand.IntN(len(rest)+1)]))
		s.probe(time.Second)
		s.awaitServing(restored...)
		s.turnAway(rest)
		return
	}
	for _, m := range rest {
		m.wipe()
		m.epoch = s.current
	}
	s.startAll(s.machines)
	s.probe(2 * time.Second)
	s.startAll(s.machines) // those that refused while no restored member ran
	if s.awaitServing(s.machines...); len(rest) > 0 {
		s.reach("empty members take a restored state")
	}
}

// turnAway starts machines with the data of another history. The cluster must not notice.
func (s *site) turnAway(stale []*machine) {
	rest := where(s.others(stale...), (*machine).running)
	for _, m := range stale {
		m.force = false
		m.start()
		s.probe(2 * time.Second)
		if !m.serving() {
			s.reach("a stale member is turned away")
		}
		m.kill()
	}
	s.awaitServing(rest...)
}

// restoreOne takes a restore for the way to repair one member of a cluster that runs.
func (s *site) restoreOne() {
	if len(s.machines) == 1 {
		s.restoreAll()
		return
	}
	s.notef("== one member is restored")
	s.awaitShipped()
	m := pick(s.world, s.machines...)
	m.kill()
	m.install(s.drawRestore(), s.maxLevel != 0)
	m.epoch = s.newEpoch()
	s.turnAway([]*machine{m})
}

func (s *site) bringBackStale() {
	m := pick(s.world, s.machines...)
	i := slices.IndexFunc(m.attic, func(d directory) bool { return d.epoch != s.current })
	if i < 0 {
		s.restoreAll()
		return
	}
	s.notef("== a stale member comes back")
	if len(s.machines) == 1 {
		s.awaitShipped()
		if all, own := s.survey(s.current); own.Parent == nil || len(all) > 2 || !s.location.hasFull(m.attic[i].epoch) {
			return // nothing ties it to the history that has replaced it
		}
	}
	m.kill()
	own, force := m.directory, m.force
	m.directory = m.attic[i].copied()
	s.turnAway([]*machine{m})
	m.directory, m.force = own, force
	m.start()
}

// forceOne forces a member while the others run, are cut off, or are down.
func (s *site) forceOne() {
	m := pick(s.world, s.machines...)
	rest := s.others(m)
	s.notef("== %s is forced", m.name)
	s.awaitServing(s.machines...)
	if m.forced { // it has acted, or was on at the first start
		m.force = true
		s.reach("a leftover force flag is ignored")
		s.restart([]*machine{m})
		return
	}
	m.kill()
	switch n := s.rand.IntN(3); {
	case n == 0 && len(rest) > 0:
		m.force = true
		m.start()
		if s.probe(2 * time.Second); !m.exitedWith("--force-new-cluster was refused") {
			s.failf("%s was not refused, though it can reach a quorum", m.name)
		}
		s.reach("force is refused")
		m.force = false
		m.start()
	case n == 1:
		s.probe(s.upTo(2 * time.Second))
		s.network.isolate(m.name + ":2380")
		s.forceOn(m)
		s.network.isolate("")
		s.await("the old members to stop", func() bool { return len(where(rest, (*machine).running)) == 0 })
	default:
		s.probe(s.upTo(time.Second))
		killAll(rest)
		s.forceOn(m)
		s.turnAway(rest[:s.rand.IntN(len(rest)+1)])
	}
}

// forceOn follows the runbook for a lost quorum, and may forget its last step.
func (s *site) forceOn(m *machine) {
	if m.kill(); m.forced {
		m.force = false
		m.start()
		s.sleep(10 * time.Millisecond)
		m.kill()
	}
	s.current, s.membership = s.newEpoch(), s.membership+1
	m.force, m.epoch = true, s.current
	if s.chance(30) {
		m.disk.StopAtSync(1+s.rand.IntN(20), s.drawStop())
		m.start()
		if s.sleep(10 * time.Millisecond); m.disk.Stopped() != nil {
			s.reach("a power cut in a force")
		}
		m.kill()
	}
	m.start()
	if s.sleep(100 * time.Millisecond); m.exitedWith("the backups go further") {
		s.reach("force is refused for the backups")
		m.backups = nil // the operator chooses the loss
		m.start()
	}
	s.adopt(m, false)
	if m.force = s.chance(60); m.backups == nil {
		m.kill()
		m.backups = s.location
		m.start()
	}
}

func (s *site) emptyLocation() {
	s.awaitShipped()
	s.notef("== the location is emptied")
	suffix := pick(s.world, "", "", ".full", ".changes")
	s.location.set(func() {
		maps.DeleteFunc(s.location.files, func(name string, _ storedFile) bool { return strings.HasSuffix(name, suffix) })
	})
	s.breaks()
	if s.chance(50) {
		s.write(s.machines[0])
	}
	s.awaitShipped()
	s.reach("an emptied location is filled again")
}

func (s *site) unshare() {
	if len(s.machines) == 1 {
		return
	}
	m := pick(s.world, s.machines...)
	s.notef("== %s gets a location of its own", m.name)
	m.backups = s.newLocation()
	s.restart([]*machine{m})
	s.await("a leader to say that the location is not shared", func() bool {
		return slices.ContainsFunc(s.machines, func(m *machine) bool { return strings.Contains(m.proc.node.Backups.Status().Error, "not shared") })
	})
	s.reach("a location that is not shared is reported")
	m.kill()
	m.backups = s.location
	m.start()
	s.breaks()
}

// shareWithTwin points a second cluster with the same names and URLs at the location, for longer than backups are kept.
func (s *site) shareWithTwin() {
	s.awaitShipped()
	s.reach("a second cluster shares the location")
	twin := s.newSite("twin ", s.shape, nil)
	defer killAll(twin.machines)
	twin.found()
	twin.probe(time.Second)
	killAll(twin.machines)
	for _, m := range twin.machines {
		m.backups = s.location
	}
	killAll(s.machines)
	twin.startAll(twin.machines)
	twin.awaitServing(twin.machines...)
	s.sleep(retain*fullInterval + shipInterval)
	killAll(twin.machines)
	s.startAll(s.machines)
	s.breaks()
}
