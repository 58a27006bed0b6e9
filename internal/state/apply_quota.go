package state

import (
	"slices"

	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/state/quota"
)

// maxQuotaUndo bounds Journal.Quotas, as the bounds of its other parts do.
const maxQuotaUndo = 1 << 12

// QuotaUndo is a prefix's limit before a change.
type QuotaUndo struct {
	Point
	Before quota.Limit
}

// changeQuota works under NOSPACE, and takes a limit below the present use: both are how a runaway writer is stopped.
func (m *Machine) changeQuota(e *entry, change *command.QuotaChange) error {
	before, after, err := m.keys.Quotas().Limits().Plan(change)
	if err != nil || after == before {
		return err
	}
	m.journal.addQuota(Point{e.Index, m.keys.Revision()}, before)
	m.keys.SetQuota(after, change.GetCount())
	return nil
}

func (j *Journal) addQuota(at Point, before quota.Limit) {
	if len(j.Quotas) == maxQuotaUndo {
		j.QuotasSince = j.Quotas[maxQuotaUndo/2-1].after()
		j.Quotas = slices.Clone(j.Quotas[maxQuotaUndo/2:])
	}
	j.Quotas = append(j.Quotas, QuotaUndo{at, before})
}
