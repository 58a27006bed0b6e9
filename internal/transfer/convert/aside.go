package convert

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/quoinkv/quoin/internal/disk/durable"
	"github.com/quoinkv/quoin/internal/transfer/restore"
)

// A part is a directory in which etcd has files. They move one by one, because Quoin's own log may lie among them.
type part struct {
	home string
	owns func(fs.DirEntry) bool
	// asides are where they may be set aside, best first. A later one is for a home on another file system.
	asides []string
}

// parts returns the logs, and then the database: for as long as that is in member/, a start knows whose the rest is.
func (d directory) parts(aside string) (parts []part) {
	for i, home := range d.walDirs() {
		p := part{home: home, owns: func(e fs.DirEntry) bool { return isWALFile(e.Name()) }}
		if i == 0 {
			p.asides = []string{memberPath(filepath.Join(d.Dir, aside), walName)}
		}
		p.asides = append(p.asides, memberPath(filepath.Join(home, aside), walName))
		parts = append(parts, p)
	}
	return append(parts, part{
		home:   d.member(),
		owns:   func(e fs.DirEntry) bool { return e.Name() == snapName && !e.Type().IsRegular() },
		asides: []string{memberPath(filepath.Join(d.Dir, aside)), memberPath(d.member(aside))},
	})
}

// halfMoved reports whether a crash cut a move short. The guard tells that member/ has not been replaced since.
func (d directory) halfMoved(r *record) bool { return r != nil && r.Moving && d.logGuarded() }

// moveAside may be cut short and called again. The log must be guarded.
func (d directory) moveAside(r *record) error {
	if r.Aside == "" {
		aside, err := restore.SetAside(d.Options)
		if err != nil {
			return err
		}
		r.Aside = filepath.Base(aside)
	}
	if err := d.setMoving(r, true); err != nil {
		return err
	}
	for _, p := range d.parts(r.Aside) {
		var err error
		for _, aside := range p.asides {
			if err = d.move(p, p.home, aside); !errors.Is(err, syscall.EXDEV) {
				break
			}
		}
		if err != nil {
			return err
		}
	}
	return d.setMoving(r, false)
}

// moveBack undoes moveAside, but for the guard of the log, which etcd passes over once it has segments.
func (d directory) moveBack(r *record) error {
	if err := d.guardLog(); err != nil {
		return err
	}
	if err := d.setMoving(r, true); err != nil {
		return err
	}
	for _, p := range d.parts(r.Aside) {
		if p.home == d.member() && d.databaseGuarded() {
			if err := d.remove(d.member(snapName)); err != nil {
				return err
			}
		}
		for _, aside := range p.asides {
			if err := d.move(p, aside, p.home); err != nil {
				return err
			}
			for dir := aside; dir != p.home && dir != filepath.Clean(d.Dir) && syscall.Rmdir(dir) == nil; {
				dir = filepath.Dir(dir)
			}
		}
	}
	r.Aside = ""
	return d.setMoving(r, false)
}

func (d directory) setMoving(r *record, moving bool) error {
	r.Moving = moving
	return r.save(d.files(), d.root())
}

func (d directory) move(p part, from, to string) error {
	entries, err := list(from)
	if err != nil || entries == nil {
		return err
	}
	for _, e := range entries {
		if !p.owns(e) {
			continue
		}
		if err := durable.MkdirAll(d.files(), to); err != nil {
			return err
		}
		target := filepath.Join(to, e.Name())
		if _, err := os.Lstat(target); err == nil {
			return &fs.PathError{Op: "move to", Path: target, Err: fs.ErrExist}
		}
		if err := durable.Rename(d.files(), filepath.Join(from, e.Name()), target); err != nil {
			return err
		}
	}
	return durable.SyncDir(d.files(), from)
}

// whereabouts returns the data directory and the log's directory that etcd's files now make up.
func (d directory) whereabouts(r *record) (dataDir, walDir string) {
	parts := d.parts(r.Aside)
	for _, p := range parts[:len(parts)-1] {
		for _, aside := range p.asides {
			if hasSegments(aside) {
				walDir = aside
			}
		}
	}
	if dataDir = d.member(r.Aside); !exists(memberPath(dataDir, snapName)) {
		dataDir = filepath.Join(d.Dir, r.Aside)
	}
	return dataDir, walDir
}
