package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"

	"github.com/quoinkv/quoin/internal/transfer/backup/format"
	"github.com/quoinkv/quoin/internal/transfer/backup/target"
	"github.com/quoinkv/quoin/internal/transfer/image"
)

// Store is a target, and the key to its encrypted files, which may be nil.
type Store struct {
	Target target.Target
	Key    format.Key
	// Progress, if it is set, gets a copy of the bytes that are read.
	Progress io.Writer
}

// open calls fn with a reader of f, whose header it has checked against the name.
func (s Store) open(ctx context.Context, f File, fn func(*format.Reader) error) error {
	in, err := s.Target.Open(ctx, f.Name)
	if err != nil {
		return fmt.Errorf("%s: %w", f.Name, err)
	}
	defer in.Close()
	r, err := format.NewReader(io.TeeReader(in, cmp.Or(s.Progress, io.Discard)))
	if err == nil && Describe(r.Header).Name != f.Name {
		err = fmt.Errorf("%w: its content is that of %s", format.ErrDamaged, Describe(r.Header).Name)
	}
	if err == nil {
		err = fn(r)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", f.Name, err)
	}
	return nil
}

// Header reads the start of a file.
func (s Store) Header(ctx context.Context, f File) (h *format.Header, err error) {
	err = s.open(ctx, f, func(r *format.Reader) error {
		h = r.Header
		return nil
	})
	return h, err
}

// headerIfIntact returns nil for a file that has been pruned, or is damaged: that shows when the file is needed. So it
// does for one that another user has saved by hand, which must not hide the rest.
func (s Store) headerIfIntact(ctx context.Context, f File) (*format.Header, error) {
	h, err := s.Header(ctx, f)
	if isDamage(err) || errors.Is(err, fs.ErrNotExist) || !f.scheduled() && errors.Is(err, fs.ErrPermission) {
		return nil, nil
	}
	return h, err
}

// Verify reads all of a file.
func (s Store) Verify(ctx context.Context, f File) error {
	return s.eachRecord(ctx, f, func(image.Record) error { return nil })
}

func (s Store) eachRecord(ctx context.Context, f File, fn func(image.Record) error) error {
	return s.open(ctx, f, func(r *format.Reader) error {
		_, err := r.Read(ctx, s.Key, fn)
		return err
	})
}

// isDamage tells a damaged file from a failure to reach it.
func isDamage(err error) bool {
	return errors.Is(err, format.ErrDamaged) || errors.Is(err, format.ErrNotBackup)
}

// isPermanent reports whether a read that failed would fail again.
func isPermanent(err error) bool {
	return isDamage(err) || errors.Is(err, fs.ErrNotExist) || errors.Is(err, format.ErrWrongKey) || errors.Is(err, format.ErrEncrypted)
}

// has reports whether a file exists.
func (s Store) has(ctx context.Context, name string) (bool, error) {
	in, err := s.Target.Open(ctx, name)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	return true, in.Close()
}

// Delete removes full backups before their changes, so that an interruption leaves no gap.
func (s Store) Delete(ctx context.Context, files Catalog) error {
	for _, f := range append(files.Where(File.Whole), files.Where(File.isChanges)...) {
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := s.Target.Delete(ctx, f.Name); err != nil {
			return err
		}
	}
	return nil
}
