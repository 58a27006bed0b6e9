package boot

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/quoinkv/quoin/internal/core/admission"
	"github.com/quoinkv/quoin/internal/core/datadir"
	"github.com/quoinkv/quoin/internal/member"
	"github.com/quoinkv/quoin/internal/state/command"
)

// forcedName is the local file that exists while --force-new-cluster has been given at every start since it acted.
const forcedName = "force-flag-spent"

// mayForce reports whether --force-new-cluster is set, and has yet to act.
func (n *Node) mayForce() bool {
	if !n.opts.Config.ForceNewCluster {
		return false
	}
	spent, err := datadir.ReadLocal(n.opts.Storage, forcedName)
	return spent == nil && err == nil
}

// forceOnce obeys --force-new-cluster at the first start that has it, since the flag tends to stay in a unit file.
func (n *Node) forceOnce(ctx context.Context, hadData bool, backups survey) error {
	if found, err := n.Storage.FinishForce(time.Now()); err != nil {
		return fmt.Errorf("finish forcing a new cluster: %w", err)
	} else if found {
		return n.forced()
	}
	if !n.opts.Config.ForceNewCluster {
		return n.Storage.DropLocal(forcedName)
	}
	if spent, err := n.Storage.LoadLocal(forcedName); err != nil {
		return fmt.Errorf("tell whether --force-new-cluster has acted before: %w", err)
	} else if spent != nil {
		n.log.Warn("--force-new-cluster acts once, and has been left on: remove it. To force again, start once without it, and then with it")
		return nil
	}
	own := admission.StandingOf(n.Storage)
	restored := own.History.GetCause() == command.History_RESTORED
	loss, lost := n.Storage.Loss()
	damage := n.Storage.LogDamage()
	switch fresh := own.Applied.Founding() && admission.Chosen(own.History) && !lost; {
	case !hadData, fresh && len(own.Applied.Members()) == 1:
		return n.spendFlag() // it is a new cluster as it is
	case fresh && restored:
		return errors.New("--force-new-cluster was refused: this directory has just been restored as one of several members. " +
			"Start it without the flag, or restore it again with only this member in --initial-cluster")
	}
	if err := n.Join.CheckForce(ctx, own, n.Storage.Identity().ClusterID, n.Storage.LastIndex()); err != nil {
		return fmt.Errorf("--force-new-cluster was refused, and nothing was changed: %w", err)
	}
	found, last := n.askBackups(backups), n.Storage.LastIndex()
	behind := found.reached.Index > last
	if behind && lost && found.successor == nil {
		return fmt.Errorf("--force-new-cluster was refused, and no write was given up: this member's log is whole only up to index %d, and the backups go further, "+
			"%s (index %d). To keep those writes, run `quoin repair` or `%s --force` instead. To lose them, force it without --backup-url",
			last, reach(found.reached), found.reached.Index, n.restoreCommand(nil))
	}
	if behind && found.successor == nil && len(own.Applied.ConfState().GetVoters()) > 1 {
		return fmt.Errorf("--force-new-cluster was refused, and nothing was changed: this member's log ends at index %d, and the backups go further, "+
			"%s (index %d). To keep those writes, run `%s --force` instead. To lose them, force it without --backup-url",
			last, reach(found.reached), found.reached.Index, n.restoreCommand(nil))
	}
	force := datadir.Force{ID: member.RandomID(), Now: time.Now(), Lineage: found.reached.Lineage, Raise: behind || found.successor != nil}
	if err := n.Storage.Force(force); err != nil {
		return err
	}
	if lost {
		n.log.Warn("gave up "+loss.Entries()+" of the Raft log, and the writes in them", "damage", damage)
	}
	return n.forced()
}

func (n *Node) forced() error {
	view := n.Storage.View()
	defer view.Release()
	n.log.Warn("forced a new cluster of this member alone; writes that it did not hold are lost",
		"revision", view.Revision(), "revision_before", n.Storage.History().GetParent().GetRevision())
	return errors.Join(n.spendFlag(), n.Storage.DropLocal(supersededName))
}

func (n *Node) spendFlag() error { return n.Storage.SaveLocal(forcedName, []byte("yes")) }
