package convert

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/quoinkv/quoin/internal/core/datadir"
	"github.com/quoinkv/quoin/internal/disk/spool"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/transfer/etcdfile"
	"github.com/quoinkv/quoin/internal/transfer/image"
)

// orCompact adds the other way to make an index fit, which etcd still offers.
func orCompact(err error) error {
	if _, tooLarge := errors.AsType[*image.IndexError](err); tooLarge {
		return fmt.Errorf("%w, or compact etcd's history", err)
	}
	return err
}

// checkIndex refuses a database before anything is built from it.
func checkIndex(ctx context.Context, db *etcdfile.DB, limit int64) error {
	return orCompact(image.CheckIndex(ctx, db, limit))
}

// checkRoom refuses a state that has been built, and leaves too little memory or disk.
func (d directory) checkRoom(view *state.View, indexLimit int64) error {
	if err := image.CheckIndexBytes(view.IndexBytes(), indexLimit); err != nil {
		return orCompact(err)
	}
	usage, err := d.Files().GetDiskUsage(d.Dir)
	if disk := (datadir.Disk{Used: view.Size(), Free: int64(usage.AvailBytes)}); err == nil && disk.Free < disk.Reserve() {
		return fmt.Errorf("its disk would be left with %d MiB, and Quoin keeps %d MiB in reserve: make room", disk.Free>>20, disk.Reserve()>>20+1)
	}
	return nil
}

// CheckSnapshotIndex refuses a running etcd's snapshot as a conversion would refuse its database. A snapshot cannot be
// read as it arrives, so it waits in a nameless file on the disk of dir.
func CheckSnapshotIndex(ctx context.Context, snapshot io.Reader, dir string, limit int64) error {
	file, err := spool.Place{Near: dir, KeepFree: datadir.MaxAmple}.Create()
	if err != nil {
		return err
	}
	defer file.Close()
	if _, err := io.Copy(file, snapshot); err != nil {
		return err
	}
	if err := file.Flush(); err != nil {
		return err
	}
	db, err := openSnapshot(file, file.Size())
	if err != nil {
		return err
	}
	return checkIndex(ctx, db, limit)
}
