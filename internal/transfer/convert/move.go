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
	// targets are where they may be moved to, best first. A later one is for a home on another file system.
	targets []string
}

// parts returns the logs, and then the database: for as long as that is in member/, a start knows whose the rest is.
func (d directory) parts(name string) (parts []part) {
	for i, home := range d.walDirs() {
		p := part{home: home, owns: func(e fs.DirEntry) bool { return isWALFile(e.Name()) }}
		if i == 0 {
			p.targets = []string{memberPath(filepath.Join(d.Dir, name), walName)}
		}
		p.targets = append(p.targets, memberPath(filepath.Join(home, name), walName))
		parts = append(parts, p)
	}
	return append(parts, part{
		home:    d.member(),
		owns:    func(e fs.DirEntry) bool { return e.Name() == snapName && !e.Type().IsRegular() },
		targets: []string{memberPath(filepath.Join(d.Dir, name)), memberPath(d.member(name))},
	})
}

// halfMoved reports whether a crash interrupted a move. The guard tells that member/ has not been replaced since.
func (d directory) halfMoved(r *record) bool { return r != nil && r.Moving && d.logGuarded() }

// moveAside may be interrupted and called again. The log must be guarded.
func (d directory) moveAside(r *record) error {
	if r.Aside == "" {
		target, err := restore.SetAside(d.Options)
		if err != nil {
			return err
		}
		r.Aside = filepath.Base(target)
	}
	if err := d.setMoving(r, true); err != nil {
		return err
	}
	for _, p := range d.parts(r.Aside) {
		var err error
		for _, target := range p.targets {
			if err = d.move(p, p.home, target); !errors.Is(err, syscall.EXDEV) {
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
			if err := durable.Remove(d.Files(), d.member(snapName)); err != nil {
				return err
			}
		}
		for _, target := range p.targets {
			if err := d.move(p, target, p.home); err != nil {
				return err
			}
			for dir := target; dir != p.home && dir != filepath.Clean(d.Dir) && syscall.Rmdir(dir) == nil; {
				dir = filepath.Dir(dir)
			}
		}
	}
	r.Aside = ""
	return d.setMoving(r, false)
}

func (d directory) setMoving(r *record, moving bool) error {
	r.Moving = moving
	return r.save(d.Files(), d.root())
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
		if err := durable.MkdirAll(d.Files(), to); err != nil {
			return err
		}
		target := filepath.Join(to, e.Name())
		if _, err := os.Lstat(target); err == nil {
			return &fs.PathError{Op: "move to", Path: target, Err: fs.ErrExist}
		}
		if err := durable.Rename(d.Files(), filepath.Join(from, e.Name()), target); err != nil {
			return err
		}
	}
	return durable.SyncDir(d.Files(), from)
}

// etcdDirs returns the data directory and the log's directory that etcd's files now make up.
func (d directory) etcdDirs(r *record) (dataDir, walDir string) {
	parts := d.parts(r.Aside)
	for _, p := range parts[:len(parts)-1] {
		for _, target := range p.targets {
			if hasSegments(target) {
				walDir = target
			}
		}
	}
	if dataDir = d.member(r.Aside); !exists(memberPath(dataDir, snapName)) {
		dataDir = filepath.Join(d.Dir, r.Aside)
	}
	return dataDir, walDir
}
