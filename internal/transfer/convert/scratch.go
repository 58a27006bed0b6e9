package convert

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/quoinkv/quoin/internal/core/datadir"
	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/transfer/restore"
)

// scratchCopy is a stopped member's files, open, where recovering and applying do no harm.
type scratchCopy struct {
	*datadir.Dir
	staging *restore.Staging
}

func openScratchCopy(ctx context.Context, d directory) (_ *scratchCopy, err error) {
	staging, err := restore.Stage(d.Options)
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			staging.Close()
		}
	}()
	opts := d.Options
	opts.Dir = staging.Scratch("copy")
	if err := copyTree(ctx, d.root(), datadir.Root(opts)); err != nil {
		return nil, err
	}
	if d.LogDir != "" {
		opts.LogDir = staging.Scratch("log")
		own, err := datadir.LogPath(d.Options)
		if err == nil && exists(own) {
			err = copyTree(ctx, own, filepath.Join(opts.LogDir, filepath.Base(own)))
		}
		if err != nil {
			return nil, err
		}
	}
	s, err := datadir.Open(opts)
	if err != nil {
		return nil, err
	}
	return &scratchCopy{s, staging}, nil
}

func (c *scratchCopy) close() {
	_ = c.Abandon() // it is thrown away
	c.staging.Close()
}

// copyTree links the tables, which never change, and so takes little more space than the log.
func copyTree(ctx context.Context, from, to string) error {
	return fs.WalkDir(os.DirFS(from), ".", func(name string, e fs.DirEntry, err error) error {
		source, target := filepath.Join(from, name), filepath.Join(to, name)
		switch {
		case err != nil || ctx.Err() != nil:
			return errors.Join(err, ctx.Err())
		case e.IsDir():
			return os.MkdirAll(target, 0o700)
		case e.Type() == fs.ModeSymlink:
			return copyTree(ctx, source, target) // the log, on another disk
		case strings.HasSuffix(name, ".sst") && os.Link(source, target) == nil:
			return nil
		}
		return vfs.Copy(vfs.Default, source, target)
	})
}

// firstStamp returns when the oldest entry in the log was proposed, or the zero time.
func (c *scratchCopy) firstStamp() (first time.Time, err error) {
	_, err = c.FindEntry(0, func(e *raftpb.Entry) bool {
		if h, err := command.ReadHeader(e.GetData()); e.GetType() == raftpb.EntryNormal && err == nil && h.TimeMs != 0 {
			first = time.UnixMilli(h.TimeMs)
		}
		return !first.IsZero()
	})
	return first, err
}
