package member

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/state/keyring"
)

const (
	// A member with a key file warns this often while encryption is not on.
	clearWarningInterval = time.Minute
	// A purge waits this many election timeouts for each of its two steps in the log, and as long before it retries.
	purgeTimeouts = 5
)

// encrypt returns a command as it goes into the log. In a cluster that was founded with a key file, it waits for the
// first key.
func (m *Member) encrypt(ctx context.Context, cmd *command.Command, timeout time.Duration) (*command.Command, error) {
	var changed <-chan struct{}
	var expired <-chan time.Time
	for {
		view := m.View()
		encrypted, err := view.Encrypt(cmd, rand.Uint64())
		view.Release()
		if !errors.Is(err, state.ErrNoKeyYet) {
			return encrypted, err
		}
		if changed == nil && timeout > 0 {
			expired = time.After(timeout)
		}
		if changed != nil {
			select {
			case <-changed:
			case <-expired:
				return nil, err
			case <-ctx.Done():
				return nil, err
			case <-m.life.Done():
				return nil, ErrStopped
			}
		}
		changed = m.Changed()
	}
}

// keyringLoop does this member's share of each round of purging. It ends at once if there is no key file.
func (m *Member) keyringLoop() {
	var purged uint64
	for warnAt := time.Now().Add(purgeTimeouts * m.opts.Core.ElectionTimeout); ; {
		view := m.View()
		ring, cluster := view.Keyring(), view.Cluster()
		view.Release()
		if ring.File() == nil {
			return
		}
		if _, err := ring.Agreed(cluster); !ring.Active() && err != nil && time.Now().After(warnAt) {
			m.log.Warn("encryption at rest is not on yet", "reason", err)
			warnAt = time.Now().Add(clearWarningInterval)
		}
		pause := m.opts.Core.Heartbeat
		if err := m.purgeIfDue(ring, &purged); err != nil && m.Err() == nil {
			m.log.Warn("could not finish purging old data from this member's files, and will try again", "error", err)
			pause = purgeTimeouts * m.opts.Core.ElectionTimeout
		}
		if !m.sleep(pause) {
			return
		}
	}
}

func (m *Member) sleep(d time.Duration) (alive bool) {
	select {
	case <-time.After(d):
		return true
	case <-m.life.Done():
		return false
	}
}

// purgeIfDue notes in purged the round that it has done, so that a failure to report it does not repeat the work.
func (m *Member) purgeIfDue(ring *keyring.State, purged *uint64) error {
	round, due := ring.PurgeDue(m.id.MemberID)
	// A fenced member's files are evidence.
	if status := m.Status(); !due || status.Fenced != "" || status.Halted != "" {
		return nil
	}
	if *purged < round {
		if err := m.purge(); err != nil {
			return err
		}
		*purged = round
		m.log.Info("encryption at rest: this member's files hold nothing in clear or under an older key",
			"active_key", ring.Keys()[len(ring.Keys())-1].ID, "key_encryption_key", ring.Wrapper().String())
	}
	ctx, cancel := context.WithTimeout(m.life, purgeTimeouts*m.opts.Core.ElectionTimeout)
	defer cancel()
	done := &command.KeyringChange_Purged_{Purged: &command.KeyringChange_Purged{Member: m.id.MemberID, Round: round}}
	_, err := m.Propose(ctx, &command.Command{Caller: command.Internal(), Op: &command.Command_Keyring{Keyring: &command.KeyringChange{Change: done}}})
	return err
}

func (m *Member) purge() error {
	through, err := m.storage.BeginPurge()
	if err != nil {
		return err
	}
	// The first pause also lets followers fetch the entries that are about to go.
	deadline := time.Now().Add(purgeTimeouts * m.opts.Core.ElectionTimeout)
	for m.sleep(m.opts.Core.Heartbeat) && time.Now().Before(deadline) {
		if m.Status().Applied >= through {
			return m.storage.FinishPurge(m.life, through)
		}
	}
	return errors.New("the last entries of the log have not been committed")
}
