package backup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/transfer/backup/format"
)

// A job writes a full backup, reads it back, and then prunes. It runs on a goroutine of its own.
type job struct {
	*env
	own  Writer
	file File
	// header and view are nil if the file is stored already. The job releases the view.
	header *format.Header
	view   *state.View
}

type jobResult struct {
	file File
	// stored says that the file is in the target and is not known to be bad, and verified that it is known to be good.
	stored, verified bool
	err              error
}

func (j *job) run(ctx context.Context) jobResult {
	if j.header == nil {
		return j.readBack(ctx)
	}
	began := time.Now()
	err := j.Store.Target.Put(ctx, j.file.Name, func(out io.Writer) error { return writeWhole(ctx, out, j.header, j.Store.Key, j.view) })
	j.view.Release()
	if err != nil {
		return jobResult{file: j.file, err: fmt.Errorf("write a backup: %w", err)}
	}
	result := j.readBack(ctx)
	if result.verified {
		j.Logger.Info("backed up", "file", j.file.Name, "revision", j.file.Revision, "took", time.Since(began).Round(time.Millisecond))
	}
	return result
}

// readBack deletes a file that the job has written and finds damaged twice, so that it is neither restored nor
// retained instead of a good one. Any other failure may be temporary.
func (j *job) readBack(ctx context.Context) jobResult {
	err := j.Store.Verify(ctx, j.file)
	if isDamage(err) {
		err = j.Store.Verify(ctx, j.file)
	}
	if err != nil {
		if j.header != nil && isDamage(err) && ctx.Err() == nil {
			err = errors.Join(err, j.Store.Target.Delete(ctx, j.file.Name))
		}
		return jobResult{file: j.file, stored: !isPermanent(err), err: fmt.Errorf("read the backup back: %w", err)}
	}
	j.reporter.backedUp(j.file)
	j.reporter.report(sharedLocation, j.sharing.check(ctx, j.own, j.file))
	result := jobResult{file: j.file, stored: true, verified: true}
	if err := prune(ctx, j.Store, j.own, j.file, j.Retain); err != nil {
		result.err = fmt.Errorf("prune old backups: %w", err)
	} else if err := j.Store.Target.RemoveUnfinished(ctx, isBackupName); err != nil {
		// That takes a permission of its own in S3, which backups can do without.
		j.Logger.Debug("unfinished uploads could not be removed", "error", err)
	}
	return result
}
