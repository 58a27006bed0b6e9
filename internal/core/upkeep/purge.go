package upkeep

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/quoinkv/quoin/internal/core/datadir"
	"github.com/quoinkv/quoin/internal/core/roster"
	"github.com/quoinkv/quoin/internal/core/task"
	"github.com/quoinkv/quoin/internal/state/command"
)

// A purge waits this many election timeouts for the log to be applied, and as long before it tries again.
const purgeTimeouts = 5

// Purge does this member's share of each round that removes plaintext, and data under older keys, from the members'
// files. It closes the log's open file, waits until all of that is applied, rewrites the state, and says so in the log.
// A fenced member's files are evidence, and no policy runs there.
type Purge struct {
	Self  *roster.Self
	Tasks *task.Queue
	Log   *slog.Logger

	// begun is the round that waits for the entry at through to be applied, and done the last that was finished.
	begun, through, done uint64
	busy                 bool
	notBefore, giveUpAt  time.Time
}

// Step makes it a policy.Policy.
func (p *Purge) Step(v *roster.View) []*command.Command {
	switch round, due := v.State.Keyring().PurgeDue(v.ID); {
	case !due || p.busy || v.Now.Before(p.notBefore):
	case p.done >= round:
		p.notBefore = v.Now.Add(v.ElectionTimeout)
		purged := &command.KeyringChange_Purged_{Purged: &command.KeyringChange_Purged{Member: v.ID, Round: round}}
		return []*command.Command{{Op: &command.Command_Keyring{Keyring: &command.KeyringChange{Change: purged}}}}
	case p.begun != round:
		p.begin(round)
	case v.Raft.Applied >= p.through:
		p.finish()
	case v.Now.After(p.giveUpAt):
		p.retry(errors.New("the last entries of the log have not been committed"))
	}
	return nil
}

func (p *Purge) begin(round uint64) {
	var through uint64
	p.run(func(_ context.Context, dir *datadir.Dir) (err error) {
		through, err = dir.BeginPurge()
		return err
	}, func() {
		p.begun, p.through = round, through
		// The pause lets followers fetch the entries that are about to go.
		p.notBefore, p.giveUpAt = p.Self.Now.Add(p.Self.Heartbeat), p.Self.Now.Add(purgeTimeouts*p.Self.ElectionTimeout)
	})
}

func (p *Purge) finish() {
	through, ring := p.through, p.Self.State.Keyring()
	p.run(func(ctx context.Context, dir *datadir.Dir) error { return dir.FinishPurge(ctx, through) }, func() {
		p.begun, p.done = 0, p.begun
		p.Log.Info("encryption at rest: this member's files hold no plaintext, and nothing under an older key",
			"active_key", ring.Keys()[len(ring.Keys())-1].ID, "key_encryption_key", ring.Wrapper().String())
	})
}

func (p *Purge) run(do func(context.Context, *datadir.Dir) error, succeeded func()) {
	p.busy = true
	p.Tasks.Add(&task.Func{Kind: task.Purge, Do: do, Done: func(err error) error {
		if p.busy = false; err != nil {
			p.retry(err)
		} else {
			succeeded()
		}
		return nil
	}})
}

func (p *Purge) retry(err error) {
	p.Log.Warn("could not finish purging old data from this member's files, and will try again", "error", err)
	p.begun, p.notBefore = 0, p.Self.Now.Add(purgeTimeouts*p.Self.ElectionTimeout)
}
