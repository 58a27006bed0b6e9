package boot

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/quoinkv/quoin/internal/core/admission"
	"github.com/quoinkv/quoin/internal/core/datadir"
	"github.com/quoinkv/quoin/internal/member"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/command"
)

// supersededName is the local file that keeps a member from serving again, and holds the reason.
const supersededName = "superseded"

// openData opens the data directory, after making it if there is none.
func (n *Node) openData(ctx context.Context, backups survey) error {
	opts := n.opts.Storage
	existed, err := datadir.Exists(opts)
	if err == nil && !existed {
		err = n.createData(ctx)
	}
	if err != nil {
		return err
	}
	n.Join.HasData()
	opts.AcceptLoss = n.mayForce()
	n.Storage, err = datadir.Open(opts)
	switch _, lost := errors.AsType[*datadir.LossError](err); {
	case (lost || errors.Is(err, datadir.ErrLogGone)) && n.opts.Config.ForceNewCluster && !opts.AcceptLoss:
		return fmt.Errorf("%w. That flag is set, but has acted before; to have it act again, delete %s", err, datadir.LocalPath(opts, forcedName))
	case !lost && errors.Is(err, datadir.ErrDamaged):
		return fmt.Errorf("%w; `quoin check` lists the damage", err)
	case err != nil:
		return err
	}
	// A restore that was interrupted has left the old data whole, or the new.
	if err := errors.Join(datadir.EndRestore(opts), n.Join.RemoveScratch()); err != nil {
		return fmt.Errorf("tidy the data directory: %w", err)
	}
	if err := n.forceOnce(ctx, existed, backups); err != nil {
		return err
	}
	return cmp.Or(n.checkSuperseded(), n.checkRestoredMembers())
}

// checkRestoredMembers keeps members that were each restored alone from serving as so many clusters.
func (n *Node) checkRestoredMembers() error {
	cfg, own := n.opts.Config, admission.StandingOf(n.Storage)
	want := max(len(cfg.InitialCluster), cfg.BootstrapExpect)
	fresh := own.History.GetCause() == command.History_RESTORED && own.Applied.Founding()
	if !fresh || len(own.Applied.Members()) != 1 || want <= 1 || cfg.ForceNewCluster {
		return nil
	}
	return fmt.Errorf("%s was restored as a cluster of this member alone, but its settings are those of one of %d. "+
		"Restore each of them with --force and the same --initial-cluster that lists them all; "+
		"or, to run this one alone, start it once with --force-new-cluster", cfg.DataDir, want)
}

func (n *Node) createData(ctx context.Context) error {
	plan, err := n.Join.Form(ctx)
	if cfg := n.opts.Config; err != nil && cfg.Migrate != "" && ctx.Err() == nil {
		return fmt.Errorf("%s has no data of etcd's or Quoin's, so first check --data-dir and its volume. If they are right: %w", cfg.DataDir, err)
	} else if err != nil {
		return err
	}
	opts := n.opts.Storage
	n.peers = plan.Peers
	if plan.Series != 0 {
		return datadir.CreateEmptyMixed(opts, plan.Identity, plan.Series)
	}
	if opts.History = plan.History; plan.Founders == nil {
		return datadir.Create(opts, plan.Identity, nil)
	}
	return datadir.Create(opts, plan.Identity, func(b *state.Builder) error {
		b.Members = plan.Founders
		return b.SetRootUsers(plan.RootUsers)
	})
}

// peersName is the local file that names the members to one with an empty state.
const peersName = "peers"

// introduce tells a member with an empty state whom it may take one from. If that fails, its settings name some.
func (n *Node) introduce() {
	if len(admission.StandingOf(n.Storage).Applied.Members()) > 0 {
		return
	}
	if n.peers != nil {
		data, _ := json.Marshal(n.peers) // it cannot fail
		_ = n.Storage.SaveLocal(peersName, data)
	} else if data, err := n.Storage.LoadLocal(peersName); err != nil || json.Unmarshal(data, &n.peers) != nil {
		return
	}
	n.Member.Introduce(n.peers)
}

// checkSuperseded holds a member to what a peer told it in an earlier start. That peer may be out of reach now.
func (n *Node) checkSuperseded() error {
	reason, err := n.Storage.LoadLocal(supersededName)
	if err != nil || reason == nil {
		return err
	}
	return n.superseded(errors.New(string(reason)))
}

func (n *Node) superseded(reason error) error {
	return fmt.Errorf("%w. But if this server has the data that you want, stop the other member for good, and delete %s",
		reason, datadir.LocalPath(n.opts.Storage, supersededName))
}

// lastSaveTimeout keeps the saving of a vast key index well within the 30 s that Kubernetes gives a stop.
const lastSaveTimeout = 15 * time.Second

// closeData writes nothing more to the state after a member has failed: its disk may be the cause.
func (n *Node) closeData() error {
	if n.Member == nil || errors.Is(n.Member.Err(), member.ErrStopped) {
		if n.Member != nil && n.Storage.IndexNeed() != datadir.IndexCurrent {
			ctx, cancel := context.WithTimeout(context.Background(), lastSaveTimeout)
			defer cancel()
			n.Storage.SaveIndex(ctx)
		}
		return n.Storage.Close()
	}
	var err error
	if cause, ok := errors.AsType[admission.SupersededError](n.Member.Err()); ok {
		err = n.Storage.SaveLocal(supersededName, []byte(cause.Error()))
	}
	return errors.Join(err, n.Storage.Abandon())
}
