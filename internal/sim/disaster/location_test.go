package disaster

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"slices"
	"strings"
	"sync"
	"testing/iotest"

	"github.com/quoinkv/quoin/internal/transfer/backup"
	"github.com/quoinkv/quoin/internal/transfer/backup/target"
)

// location is a backup target in memory. It knows which history wrote each file, by the operator's count.
type location struct {
	w *world

	mu    sync.Mutex
	files map[string]storedFile
	down  bool
	// flaky is how many of the next downloads of a full backup break off.
	flaky int
}

type storedFile struct {
	data  []byte
	epoch int
}

var errDown = errors.New("the location is down")

func (l *location) set(change func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	change()
}

func (l *location) count(suffix string, epoch int) (n int) {
	for name, f := range l.files {
		if strings.HasSuffix(name, suffix) && f.epoch == epoch {
			n++
		}
	}
	return n
}

func (l *location) hasFull(epoch int) (has bool) {
	l.set(func() { has = l.count(".full", epoch) > 0 })
	return has
}

// access is one process's way to a location. The operator's has no process, and always works.
type access struct {
	*location
	p *process
}

func (a access) do(fn func() error) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.p != nil && (a.down || !a.p.alive()) {
		return errDown
	}
	return fn()
}

func (a access) Put(_ context.Context, name string, write func(io.Writer) error) error {
	var data bytes.Buffer
	if err := write(&data); err != nil {
		return err
	}
	return a.do(func() error {
		a.files[name] = storedFile{data.Bytes(), a.p.epoch}
		return nil
	})
}

func (a access) Open(_ context.Context, name string) (in io.ReadCloser, err error) {
	err = a.do(func() error {
		f, found := a.files[name]
		if !found {
			return fs.ErrNotExist
		}
		in = io.NopCloser(bytes.NewReader(f.data))
		if a.p != nil && a.flaky > 0 && strings.HasSuffix(name, ".full") {
			a.flaky--
			in = io.NopCloser(io.MultiReader(bytes.NewReader(f.data[:len(f.data)-8]), iotest.ErrReader(errDown)))
		}
		return nil
	})
	return in, err
}

func (a access) List(context.Context) (files []target.File, err error) {
	err = a.do(func() error {
		for name, f := range a.files {
			files = append(files, target.File{Name: name, Size: int64(len(f.data))})
		}
		return nil
	})
	return files, err
}

func (a access) Delete(_ context.Context, name string) error {
	return a.do(func() error {
		switch f, found := a.files[name]; {
		case !found:
		case f.epoch != a.p.epoch:
			a.w.flag("%s of epoch %d deleted %s, which is of epoch %d", a.p.name, a.p.epoch, name, f.epoch)
		case strings.HasSuffix(name, ".full") && a.count(".full", f.epoch) == 1:
			a.w.flag("%s deleted %s, the last full backup of its history", a.p.name, name)
		}
		delete(a.files, name)
		return nil
	})
}

func (access) RemoveUnfinished(context.Context, func(string) bool) error { return nil }

func (w *world) newLocation() *location { return &location{w: w, files: map[string]storedFile{}} }

func (l *location) has(files backup.Catalog) (all bool) {
	l.set(func() {
		all = !slices.ContainsFunc(files, func(f backup.File) bool { return l.files[f.Name].data == nil })
	})
	return all
}
