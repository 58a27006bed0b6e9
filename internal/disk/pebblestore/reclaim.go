package pebblestore

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/quoinkv/quoin/internal/disk/durable"
)

const maxReclaimPause = 10 * time.Second

// reclaimer is the one background job that the store adds to Pebble's own.
type reclaimer struct {
	ctx    context.Context
	cancel context.CancelFunc
	// running is held by the job.
	running sync.Mutex
}

// stop ends the job, and lets no other start.
func (r *reclaimer) stop() {
	r.cancel()
	r.running.Lock()
}

// Reclaim starts to give back the disk space of the deleted Records and Values whose keys are below limit. Left to
// itself, Pebble does so only as further writes push the deletions down its levels, which on an idle member is never.
// It reports false if the last Reclaim is still running. A deterministic store only flushes.
func (s *Store) Reclaim(limit []byte) (started bool, err error) {
	if s.deterministic {
		return true, s.Flush()
	}
	if !s.reclaimer.running.TryLock() {
		return false, s.health.fatal()
	}
	go func() {
		defer s.reclaimer.running.Unlock()
		ctx := s.reclaimer.ctx
		for _, t := range [...]Table{Values, Records} {
			if err := s.compactPatiently(ctx, []byte{byte(t)}, append([]byte{byte(t)}, limit...)); err != nil && ctx.Err() == nil {
				s.health.log.Warn("the space of compacted history could not be given back", "error", err)
			}
		}
	}()
	return true, nil
}

// compactPatiently tries again on a full disk, where the files that one slice has freed may not be gone yet.
func (s *Store) compactPatiently(ctx context.Context, start, end []byte) error {
	for pause := retryPause; ; pause = min(2*pause, maxReclaimPause) {
		if err := s.compact(ctx, start, end); !durable.Full(err) || s.health.fatal() != nil {
			return err
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Compact rewrites the files without their deleted and overwritten rows, and returns when it is done.
func (s *Store) Compact(ctx context.Context) error {
	if err := s.Flush(); err != nil {
		return err
	}
	defer s.pacer.hurry()()
	return s.compact(ctx, []byte{0}, []byte{0xff})
}

func (s *Store) compact(ctx context.Context, start, end []byte) error {
	if err := s.acquire(); err != nil {
		return err
	}
	defer s.done()
	// Pebble first flushes the range, and would wait for ever if that failed.
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.health.writable, cancel)()
	// In parts where it can, so that the old files go as the new ones come.
	if err := s.db.Compact(ctx, start, end, !s.deterministic); err != nil {
		return fmt.Errorf("compact the state: %w", cmp.Or(s.health.fatal(), classify(err)))
	}
	s.waitForDeletions()
	return nil
}
