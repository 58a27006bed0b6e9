package policy

import (
	"cmp"

	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/core/roster"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/command"
)

// BeginHistory has the first leader that can do so give the history its ID.
type BeginHistory struct {
	// ID is random.
	ID uint64
}

// Step implements Policy.
func (h BeginHistory) Step(v *roster.View) []*command.Command {
	applied := v.State.Cluster()
	if !v.Leading() || applied.Level() < command.HistoryLevel || applied.History() != nil {
		return nil
	}
	history := &command.History{}
	proto.Merge(history, v.History())
	if applied.EtcdSeries() != 0 && history.Cause == command.History_UNKNOWN {
		history.Cause = command.History_CONVERTED
	}
	history.Id, history.Root, history.TimeMs = h.ID, h.ID, cmp.Or(history.TimeMs, v.Now.UnixMilli())
	// A cluster that settled on a lower level has served clients since, and it is too late for this.
	if history.Raises = history.Raises && applied.Founding(); history.Raises {
		history.RaisedTo = state.RaisedRevision(v.State.Revision(), v.Now)
	}
	return []*command.Command{{Op: &command.Command_BeginHistory{BeginHistory: history}}}
}
