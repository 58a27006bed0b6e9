package disaster

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"testing/synctest"
	"time"

	"github.com/quoinkv/quoin/internal/transfer/backup"
	"github.com/quoinkv/quoin/internal/transfer/image"
	"github.com/quoinkv/quoin/internal/transfer/restore"
)

func (s *site) store() backup.Store {
	return backup.Store{Target: access{location: s.location}, Key: backup.KeyOf(s.keyFile)}
}

// survey returns the location's histories, and the one that an epoch wrote to last.
func (s *site) survey(epoch int) (all backup.Location, own *backup.History) {
	synctest.Wait() // so that nothing is pruned under the operator, who takes no time
	all, err := s.store().List(context.Background())
	s.must(err)
	var latest string
	s.location.set(func() {
		for _, h := range all {
			epochs := map[int]bool{}
			for _, f := range h.Files {
				stored := s.location.files[f.Name]
				if epochs[stored.epoch] = true; stored.epoch == epoch && f.Name > latest {
					own, latest = h, f.Name
				}
			}
			if len(epochs) > 1 {
				s.flag("history %x mixes the files of the epochs %v", h.ID, epochs)
			}
		}
	})
	return all, own
}

// recovered is what a restore would give.
type recovered struct {
	content
	revision int64
	plan     backup.Plan
}

// recover fails the run unless a restore is refused, or gives a state that the cluster really had.
func (s *site) recover(h *backup.History, p backup.Point) (r recovered, err error) {
	if r.plan, err = s.store().Plan(context.Background(), h, p); err != nil {
		return r, err
	}
	if r.content, r.revision, err = load(s.store().Source(r.plan, image.Cut{Note: func(string) { r.plan.Index, r.plan.Revision = 0, -1 }})); err != nil {
		return r, err
	}
	if r.plan.Revision < 0 {
		return r, errors.New("it says that it is not exact")
	}
	if !s.real[r.String()] {
		s.failf("a restore to %+v from %v gives a state that never existed:\n  %v", p, r.plan.Files, r.content)
	}
	return r, nil
}

// shipped returns the latest state in the backups of the current history, or nil.
func (s *site) shipped() *recovered {
	if _, own := s.survey(s.current); own != nil {
		if r, err := s.recover(own, backup.Point{}); err == nil {
			return &r
		}
	}
	return nil
}

func (s *site) checkShipped(when string) {
	if slices.ContainsFunc(s.machines, func(m *machine) bool { return m.backups != s.location }) || s.location.flaky > 0 {
		return
	}
	if r := s.shipped(); r == nil || s.floor.find(r.content) == nil {
		s.failf("%s, the backups have\n  %v\nand not the last acknowledged state:\n  %v", when, r, s.floor)
	}
	s.reach("all was shipped " + when)
}

func (s *site) awaitShipped() {
	s.location.set(func() { s.location.flaky = 0 })
	s.await("the backups to hold the last acknowledged state", func() bool {
		s.sleep(shipInterval / 2)
		r := s.shipped()
		// Turning auth off and on again leaves the content and the revision as they were.
		return r != nil && s.floor.find(r.content) != nil && r.revision >= s.highest && !r.plan.Files[len(r.plan.Files)-1].Time.Before(s.toggled)
	})
}

// checkRestores asks for the latest state, and for some moments by time and by revision.
func (s *site) checkRestores() {
	s.awaitShipped()
	all, own := s.survey(s.current)
	switch h, err := s.store().Choose(context.Background(), all, backup.Point{}); {
	case err != nil:
		s.reach("a restore asks which history")
	case h != own:
		s.failf("a restore takes history %x, and the cluster is in %x", h.ID, own.ID)
	case len(all) > 1:
		s.reach("a restore follows a line of descent")
	}
	for _, h := range all {
		_, _ = s.recover(h, backup.Point{}) // a refusal will do
	}
	for _, m := range shuffled(s.world, s.moments)[:min(len(s.moments), 6)] {
		if all, h := s.survey(m.epoch); h != nil {
			s.checkMoment(all, h, m)
		}
	}
}

func (s *site) checkMoment(all backup.Location, h *backup.History, m moment) {
	// With two full backups kept, the whole of the last interval is.
	due := m.epoch == s.current && m.time.After(s.broken.Add(3*shipInterval)) && time.Since(m.time) < fullInterval-shipInterval && !s.compacts
	points := []backup.Point{{Time: m.time}}
	if m.wrote {
		points = append(points, backup.Point{Revision: m.revision})
	}
	for _, p := range points {
		if chosen, err := s.store().Choose(context.Background(), all, p); err == nil && chosen != h {
			_, _ = s.recover(chosen, p)
		}
		r, err := s.recover(h, p)
		switch {
		case err != nil && due && !m.forgotten:
			s.failf("a restore to %+v is refused: %v", p, err)
		case err != nil:
			s.reach("a restore is refused")
		case p.Revision != 0 && !slices.Contains(m.atRevision(r.plan.Files[len(r.plan.Files)-1], p), r.String()),
			p.Revision == 0 && r.String() != m.String() && (r.plan.Covered || m.epoch == s.current):
			s.failf("a restore to %+v from %v gives\n  %v\nwhere the cluster had\n  %v", p, r.plan.Files, r.content, m.version)
		default:
			s.reach("a restore gives the moment that was asked for")
		}
	}
}

// install restores one machine, through power cuts.
func (m *machine) install(r recovered, exact bool) {
	for cuts := m.chance(25); ; cuts = false {
		if cuts {
			m.disk.StopAtSync(1+m.rand.IntN(25), m.drawStop())
		}
		last, err := m.store().Header(context.Background(), r.plan.Files[len(r.plan.Files)-1])
		m.must(err)
		opts := restore.Options{
			Storage: m.storageOptions(m.config(), m.logger("restore", nil)), Name: m.name, Founders: founders(m.machines), Token: "etcd-cluster",
			Force: true, Parent: backup.ParentAt(last, r.plan.Index), DefaultBump: !exact,
		}
		_, err = restore.Run(context.Background(), m.store().Source(r.plan, image.Cut{}), opts)
		m.must(err)
		stopped := m.disk.Stopped()
		if m.disk = cmp.Or(stopped, m.disk.After(m.drawStop())); stopped == nil {
			m.notef("restored %s to revision %d", m.name, r.revision)
			m.holds, m.forced, m.astray = nil, false, false
			return
		}
		m.reach("a power cut in a restore")
	}
}
