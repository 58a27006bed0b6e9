package backup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/transfer/backup/format"
	"github.com/quoinkv/quoin/internal/transfer/image"
)

// outcome is how a job on a full backup ended.
type outcome struct {
	file File
	// stored says that the file is in the target and is not known to be bad, and read that it is known to be good.
	stored, read bool
	err          error
}

func (r *reign) start(job func() outcome) {
	done := make(chan outcome, 1)
	r.job = done
	go func() { done <- job() }()
}

func (r *reign) jobEnded(ctx context.Context, o outcome) {
	r.job = nil
	switch {
	case r.tip == nil || r.tip.header.Lineage != o.file.Lineage:
	case o.stored:
		if r.base.Name != o.file.Name {
			r.baseWriter = r.self.ID
		}
		r.base, r.unread = o.file, !o.read
	case r.base.Name == o.file.Name:
		r.base, r.unread, r.due = File{}, false, time.Time{}
	default:
		r.due = time.Time{}
	}
	if ctx.Err() != nil {
		return
	}
	if r.board.report(full, o.err); o.read {
		o.err = nil // the backup is good, and the next one prunes
	}
	r.jobWait = r.backOff(r.jobWait, o.err)
	r.retryAt = time.Now().Add(r.jobWait)
}

// startFull backs view up. If changes are shipped, the tip must have been brought up to it.
func (r *reign) startFull(ctx context.Context, view *state.View, h *format.Header) error {
	own := r.writer(view)
	h.Distrusted = r.distrusted
	if err := r.witness(ctx, view); err != nil {
		return err
	}
	if r.tip != nil && r.opts.ShipInterval > 0 {
		// Any entries after the tip changed nothing that a backup holds.
		h.Lineage, h.Index, h.Digest = r.tip.header.Lineage, r.tip.header.Index, r.tip.header.Digest
	} else {
		if r.opts.ShipInterval > 0 {
			h.Marks = marksOf(view, r.shipped, h.Time())
		}
		summary := image.Summarize(view)
		r.tip, r.base, r.unread = &tip{header: h, summary: &summary}, File{}, false
	}
	r.started = time.Now()
	r.due = r.started.Add(r.opts.Interval)
	view = view.Retain()
	r.start(func() outcome { return r.backUp(ctx, own, h, view) })
	return nil
}

// backUp releases view.
func (s *Scheduler) backUp(ctx context.Context, own Writer, h *format.Header, view *state.View) outcome {
	file, began := Describe(h), time.Now()
	err := s.opts.Store.Target.Put(ctx, file.Name, func(out io.Writer) error { return writeWhole(ctx, out, h, s.opts.Store.Key, view) })
	view.Release()
	if err != nil {
		return outcome{file: file, err: fmt.Errorf("write a backup: %w", err)}
	}
	o := s.readBack(ctx, own, file, true)
	if o.read {
		s.opts.Logger.Info("backed up", "file", file.Name, "revision", file.Revision, "took", time.Since(began).Round(time.Millisecond))
	}
	return o
}

// readBack checks a full backup, and then prunes. It deletes one that has just been written and is found damaged
// twice, so that it is neither restored nor retained in a good one's place. Any other failure may pass.
func (s *Scheduler) readBack(ctx context.Context, own Writer, file File, fresh bool) outcome {
	store := s.opts.Store
	err := store.Verify(ctx, file)
	if isDamage(err) {
		err = store.Verify(ctx, file)
	}
	if err != nil {
		if fresh && isDamage(err) && ctx.Err() == nil {
			err = errors.Join(err, store.Target.Delete(ctx, file.Name))
		}
		return outcome{file: file, stored: !useless(err), err: fmt.Errorf("read the backup back: %w", err)}
	}
	s.board.backedUp(file)
	s.checkShared(ctx, own, file)
	o := outcome{file: file, stored: true, read: true}
	if err := store.prune(ctx, own, file, s.opts.Retain); err != nil {
		o.err = fmt.Errorf("prune old backups: %w", err)
	} else if err := store.tidy(ctx); err != nil {
		// That takes a permission of its own in S3, which backups can do without.
		s.opts.Logger.Debug("unfinished uploads could not be removed", "error", err)
	}
	return o
}
