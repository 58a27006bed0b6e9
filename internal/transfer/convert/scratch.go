package convert

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/quoinkv/quoin/internal/core/datadir"
	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/transfer/restore"
)

// batchBytes bounds the entries that are read at once.
const batchBytes = 16 << 20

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
		own, _, err := d.logsApart()
		if err == nil && own != "" {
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
		return copyFile(source, target)
	})
}

func copyFile(from, to string) error {
	in, err := os.Open(from)
	if err != nil {
		return err
	}
	defer in.Close()
	out, err := os.Create(to)
	if err != nil {
		return err
	}
	_, err = io.Copy(out, in)
	return errors.Join(err, out.Close())
}

// applyWholeLog applies every entry, committed or not: a commit index can lag behind what was acknowledged.
func (c *scratchCopy) applyWholeLog(ctx context.Context) error {
	view := c.View()
	next := view.Index() + 1
	view.Release()
	for next <= c.LastIndex() && ctx.Err() == nil {
		entries, err := c.Raft().Entries(next, c.LastIndex()+1, batchBytes)
		if err != nil {
			return err
		}
		if _, err := c.Apply(entries); err != nil {
			return err
		}
		next += uint64(len(entries))
	}
	return ctx.Err()
}

// firstStamp returns when the oldest entry in the log was proposed, or the zero time.
func (c *scratchCopy) firstStamp() (time.Time, error) {
	next, err := c.Raft().FirstIndex()
	for err == nil && next <= c.LastIndex() {
		var entries []*raftpb.Entry
		entries, err = c.Raft().Entries(next, c.LastIndex()+1, batchBytes)
		for _, e := range entries {
			if h, err := command.ReadHeader(e.GetData()); e.GetType() == raftpb.EntryNormal && err == nil && h.TimeMs != 0 {
				return time.UnixMilli(h.TimeMs), nil
			}
		}
		next += uint64(len(entries))
	}
	return time.Time{}, err
}
