package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/quoinkv/quoin/internal/member"
	"github.com/quoinkv/quoin/internal/net/poll"
	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/transfer/backup/format"
)

const (
	// maxRetryWait bounds the wait after a failure, which doubles from one step. It is also the least time between
	// the full backups that broken lineages call for, unless the interval is shorter.
	maxRetryWait = time.Minute
	// maxStep is how often a leader that ships no changes looks at the clock.
	maxStep = time.Second
	// checkInterval is how often a leader checks whether it can begin, and whether history has been compacted.
	// Compacted changes stay readable for a second, which is enough to ship them.
	checkInterval = 200 * time.Millisecond
	// foundingWait is how long a new cluster's first backup waits for the history's ID, which needs every founder.
	foundingWait = time.Second
	pollInterval = 20 * time.Millisecond
)

// leader times the backups of one term. One goroutine owns it and its shipper, and runs one job at a time beside
// them: the writing or the reading back of a full backup.
type leader struct {
	*env
	shipper *shipper
	term    uint64
	began   time.Time

	// job is nil while none runs, and the next one starts no sooner than retryAt.
	job               chan jobResult
	retryAt           time.Time
	stepWait, jobWait time.Duration
}

func newLeader(e *env, self member.Status) *leader {
	return &leader{env: e, shipper: &shipper{env: e, self: self}, term: self.Term, began: time.Now()}
}

func (l *leader) period() time.Duration { return min(cmp.Or(l.ShipInterval, maxStep), l.Interval) }

func (l *leader) run(ctx context.Context) {
	l.reporter.begin()
	defer l.reporter.end()
	next, check := time.NewTimer(0), time.NewTicker(checkInterval)
	defer next.Stop()
	defer check.Stop()
	var compacted int64
	for {
		select {
		case <-ctx.Done():
			if l.job != nil {
				l.jobEnded(ctx, <-l.job)
			}
			return
		case result := <-l.job:
			l.jobEnded(ctx, result)
		case <-check.C:
			view := l.Member.View()
			if view.Compacted() > compacted && l.shipper.isBehind(view.Compacted()) {
				next.Reset(0)
			}
			compacted = view.Compacted()
			view.Release()
		case <-next.C:
			if !l.caughtUp() {
				next.Reset(min(checkInterval, l.period()))
				continue
			}
			began, err := time.Now(), l.step(ctx)
			if ctx.Err() == nil {
				l.reporter.report(shipping, err)
			}
			l.stepWait = l.backOff(l.stepWait, err)
			next.Reset(max(l.stepWait, l.period()-time.Since(began)))
		}
	}
}

// caughtUp reports whether the state holds all that the last leader shipped, and knows its history.
func (l *leader) caughtUp() bool {
	view := l.Member.View()
	defer view.Release()
	c := view.Cluster()
	// At level 0 the members have no digest, by which one backup file continues another.
	return view.Term() >= l.term && !c.Mixed() && (c.Level() < command.HistoryLevel || c.History() != nil) &&
		(!c.Founding() || l.shipper.stopping || time.Since(l.began) > foundingWait)
}

// step ships the changes since the last step, and starts a job if one is due.
func (l *leader) step(ctx context.Context) error {
	if err := l.shipper.checkLocation(ctx, l.job != nil); err != nil {
		return fmt.Errorf("read the backup target: %w", err)
	}
	view := l.Member.View()
	defer view.Release()
	// A file's time says that it holds all up to then, so it is the view's, however long the shipping takes.
	full := l.shipper.writer(view).header(format.Header_FULL, rand.Uint32(), view)
	if err := l.shipper.ship(ctx, view); err != nil {
		return fmt.Errorf("ship changes: %w", err)
	}
	if l.job != nil || time.Now().Before(l.retryAt) {
		return nil
	}
	job, err := l.shipper.nextJob(ctx, view, full)
	if job != nil {
		done := make(chan jobResult, 1)
		l.job = done
		go func() { done <- job.run(ctx) }()
	}
	return err
}

func (l *leader) jobEnded(ctx context.Context, result jobResult) {
	l.job = nil
	l.shipper.jobEnded(result)
	if ctx.Err() != nil {
		return
	}
	if l.reporter.report(fullBackup, result.err); result.verified {
		result.err = nil // the backup is good, and the next one prunes
	}
	l.jobWait = l.backOff(l.jobWait, result.err)
	l.retryAt = time.Now().Add(l.jobWait)
}

// backOff returns the wait after an attempt, given the wait before it.
func (l *leader) backOff(last time.Duration, err error) time.Duration {
	if err == nil {
		return 0
	}
	return min(max(2*last, l.period()), maxRetryWait, l.Interval)
}

// finish ships the last changes at a shutdown, after a full backup if they have none to follow.
func (l *leader) finish(ctx context.Context) error {
	l.shipper.stopping, l.retryAt = true, time.Time{}
	commit := l.Member.Status().Commit
	applying, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	if poll.Until(applying, pollInterval, func() bool { return l.Member.Status().Applied >= commit && l.caughtUp() }) != nil {
		return errors.New("this member has not applied them")
	}
	if err := l.step(ctx); err != nil || l.job == nil {
		return err
	}
	if result := <-l.job; !result.stored {
		return result.err
	}
	return nil
}
