package quoin

import (
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/quoinkv/quoin/internal/state/command"
)

const guardInterval = 100 * time.Millisecond

// startGuard guards the data directory against etcd once the cluster cannot roll back to a release that refuses a guard.
func (s *Server) startGuard(inDoubt bool) {
	g := &guardian{server: s, inDoubt: inDoubt, complaints: rate.Sometimes{Interval: time.Minute}}
	if g.try() {
		return
	}
	stop := make(chan struct{})
	var running sync.WaitGroup
	running.Go(func() {
		tick := time.NewTicker(guardInterval)
		defer tick.Stop()
		for {
			select {
			case <-tick.C:
				if g.try() {
					return
				}
			case <-stop:
				g.try()
				return
			}
		}
	})
	s.onClose(func() {
		close(stop)
		running.Wait()
	})
}

// guardian waits for the moment to put the guard in place.
type guardian struct {
	server *Server
	// inDoubt holds the guard back until the cluster has accepted the member: if it does not, the next start must
	// still see that member/ was deleted.
	inDoubt bool
	// leveledAt is an index at which the level had risen, or zero.
	leveledAt  uint64
	complaints rate.Sometimes
}

func (g *guardian) try() (done bool) {
	if !g.due() {
		return false
	}
	err := g.server.convert.Guard()
	if err != nil {
		g.complaints.Do(func() {
			g.server.log.Error("could not guard the data directory against etcd, and will try again", "error", err)
		})
	}
	return err == nil
}

func (g *guardian) due() bool {
	m := g.server.node.Member
	select {
	case <-m.Ready():
		g.inDoubt = false
	default:
	}
	view := m.View()
	defer view.Release()
	if g.leveledAt == 0 && view.Cluster().Level() >= command.HistoryLevel {
		g.leveledAt = view.Index()
	}
	// A new level shows in the view a moment before it is on disk, and in the status only after.
	return !g.inDoubt && g.leveledAt != 0 && m.Status().Applied >= g.leveledAt
}
