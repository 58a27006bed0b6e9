package core

import (
	"cmp"

	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/command"
)

// historian has the first leader that can do so draw the history's ID.
type historian struct {
	// id is random.
	id uint64
}

func (h historian) Step(o *Outlook) []*command.Command {
	applied := o.View.Cluster()
	if !o.Leading || applied.Level() < command.HistoryLevel || applied.History() != nil {
		return nil
	}
	history := &command.History{}
	proto.Merge(history, o.History)
	history.Id, history.Root, history.TimeMs = h.id, h.id, cmp.Or(history.TimeMs, o.Now.UnixMilli())
	// A cluster that settled on a lower level has served clients since, and it is too late for this.
	if history.Raises = history.Raises && applied.Founding(); history.Raises {
		history.RaisedTo = state.RaisedRevision(o.View.Revision(), o.Now)
	}
	return []*command.Command{{Op: &command.Command_BeginHistory{BeginHistory: history}}}
}

func (c *Core) history() *command.History { return cmp.Or(c.view.Cluster().History(), c.cfg.History) }

// awaitsRaise reports whether the state's revision is one that no client may see.
func (c *Core) awaitsRaise() bool { return c.history().GetRaises() && c.view.Cluster().Founding() }
