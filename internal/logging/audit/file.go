package audit

import (
	"log/slog"
	"os"
	"sync/atomic"
)

// file appends to whatever file has its path, so that it follows a tool which rotates logs by renaming them.
// One goroutine writes.
type file struct {
	path    string
	log     *slog.Logger
	current atomic.Pointer[os.File]
	failing bool
}

func openFile(path string, log *slog.Logger) (*file, error) {
	f := &file{path: path, log: log}
	return f, f.reopen()
}

func (f *file) reopen() error {
	opened, err := os.OpenFile(f.path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	if old := f.current.Swap(opened); old != nil {
		old.Close()
	}
	return nil
}

func (f *file) moved() bool {
	open, err := f.current.Load().Stat()
	if err != nil {
		return false
	}
	named, err := os.Stat(f.path)
	return err != nil || !os.SameFile(open, named)
}

func (f *file) Write(lines []byte) (int, error) {
	if f.moved() {
		_ = f.reopen() // failing that, the lines are safer in the old file than in none
	}
	n, err := f.current.Load().Write(lines)
	if err != nil && !f.failing {
		f.log.Error("cannot write the audit log; its lines are being lost", "error", err)
	}
	f.failing = err != nil
	return n, err
}

func (f *file) close() { f.current.Load().Close() }
