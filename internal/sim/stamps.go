package sim

import (
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/state/kv"
)

// noteStamps says what the revisions after one must be stamped with, now that a command has made them.
func (l *ledger) noteStamps(after int64, entry *command.Entry, c *command.Command) {
	if l.level < command.StampLevel || c.GetBeginHistory() != nil {
		return
	}
	caller := c.GetCaller()
	if id := requestIDOf(c); c.GetEncrypted() != nil && id != 0 {
		caller = l.w.callerOf(l.w.clients.calls[id-1].request.Caller, id)
	}
	for revision := after + 1; revision <= l.state.Revision; revision++ {
		l.stamps[revision] = kv.Stamp{TimeMs: entry.GetTimeMs(), User: caller.GetUser(), Expired: c.GetLeaseExpire() != nil}
	}
}

// checkStamps holds the live keys' stamps to the log, whether the member applied them or got them in a snapshot.
func (l *ledger) checkStamps(n *node, view *state.View) {
	reader := view.NewReader()
	defer reader.Close()
	for c := range view.Live([]byte{0}, []byte{0}, view.Revision()) {
		got, err := reader.Stamp(c)
		if n.metDamage(err) {
			return
		}
		if l.w.must(err); got != l.stamps[c.Revision()] {
			l.w.failf("%v has stamped revision %d with %+v, and not %+v", n, c.Revision(), got, l.stamps[c.Revision()])
		}
		l.w.reachIf(got.TimeMs != 0, StampsCompared)
	}
}
