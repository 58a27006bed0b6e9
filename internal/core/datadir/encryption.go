package datadir

import (
	"context"
	"errors"

	"github.com/quoinkv/quoin/internal/disk/pebblestore"
	"github.com/quoinkv/quoin/internal/state/keyring"
)

// ErrPurgeOvertaken means that a purge must begin again, because the state has not come as far as the log had.
var ErrPurgeOvertaken = errors.New("the state changed under the purge")

// BeginPurge closes the log's open file. Once the index that it returns has been applied, call FinishPurge.
func (d *Dir) BeginPurge() (through uint64, err error) { return d.log.Roll() }

// FinishPurge removes from the disk the log up to that index, and every row that has been overwritten or deleted.
// It takes as long as rewriting the state, and holds up nothing else. Files that a view still reads go with the view.
func (d *Dir) FinishPurge(ctx context.Context, through uint64) error {
	compacted := d.state()
	if err := compacted.store.Compact(ctx); err != nil {
		return err
	}
	d.applyMu.Lock()
	defer d.applyMu.Unlock()
	durable, err := compacted.store.DurableIndex()
	if err != nil {
		return err
	}
	if _, lost := d.log.Loss(); lost || d.current != compacted || durable < through {
		return ErrPurgeOvertaken
	}
	d.log.Compact(through)
	return d.log.Prune()
}

// checkKeyFile fails with keyring.ErrWrongKey if a store is encrypted, and this member lacks its key.
func (d *directory) checkKeyFile(st *pebblestore.Store) error {
	rows, err := st.Snapshot()
	if err != nil {
		return err
	}
	defer rows.Close()
	_, err = keyring.Load(rows, d.State.KeyFile)
	return err
}
