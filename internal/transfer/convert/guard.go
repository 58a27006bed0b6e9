package convert

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/quoinkv/quoin/internal/core/datadir"
	"github.com/quoinkv/quoin/internal/disk/durable"
	"github.com/quoinkv/quoin/internal/member"
	"github.com/quoinkv/quoin/internal/net/poll"
	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/transfer/etcdfile"
)

// The guard is the same text in two places. As member/snap it stands where etcd needs a directory, whatever its
// --wal-dir, and where a script looks for the database. As a log that has no segment it keeps etcd from founding a
// cluster, and makes the directory by which k3s and RKE2 know a member.
const (
	guardName = "quoin.wal"
	guardText = "This data directory is Quoin's, and this file keeps etcd from starting on it.\n" +
		"The data is not under member/: to back it up, run `etcdctl snapshot save`.\n" +
		"To return to etcd, see `quoin migrate back --help`.\n"
)

const guardInterval = 100 * time.Millisecond

// StartGuard guards the data directory against etcd, once the cluster cannot roll back to a release that refuses a
// guard. Call stop before the member is closed.
func (c *Converter) StartGuard(m *member.Member) (stop func()) {
	due, complaints := c.guardDue(m), rate.Sometimes{Interval: time.Minute}
	try := func() (done bool) {
		if !due() {
			return false
		}
		err := c.guard()
		if err != nil {
			complaints.Do(func() {
				c.opts.Logger.Error("could not guard the data directory against etcd, and will try again", "error", err)
			})
		}
		return err == nil
	}
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	if !try() {
		running.Go(func() {
			if poll.Until(ctx, guardInterval, try) != nil {
				try() // the level may have risen since the last look
			}
		})
	}
	return func() {
		cancel()
		running.Wait()
	}
}

// guardDue returns a function that reports whether the time for the guard has come.
func (c *Converter) guardDue(m *member.Member) func() bool {
	accepted := !c.mayBeReplaced
	var leveledAt uint64 // an index at which the level had risen
	return func() bool {
		select {
		case <-m.Ready():
			accepted = true
		default:
		}
		view := m.View()
		defer view.Release()
		if view.Cluster().Mixed() { // which no release opens
			return accepted || view.Index() == 0
		}
		if leveledAt == 0 && view.Cluster().Level() >= command.HistoryLevel {
			leveledAt = view.Index()
		}
		// A new level shows in the view a moment before it is on disk, and in the status only after.
		return accepted && leveledAt != 0 && m.Status().Applied >= leveledAt
	}
}

// guard sets etcd's files aside, and puts the guard in their place. At no point in between would etcd find the
// directory empty. The member's level must be one that the first release does not run.
func (c *Converter) guard() error {
	d := c.dir
	r, err := d.readRecord()
	if err != nil {
		return err
	}
	db, err := d.statDB()
	if err != nil {
		return err
	}
	if db != nil {
		generation, err := etcdfile.Generation(d.Dir)
		if err != nil {
			return err
		}
		if r == nil || generation != r.generation || !os.SameFile(db, c.convertedDB) || !db.ModTime().Equal(c.convertedDB.ModTime()) {
			return fmt.Errorf("%s has changed while this member ran: restart it", d.member())
		}
	}
	moves := db != nil || d.halfMoved(r)
	if err := d.guardLog(); err != nil {
		return err
	}
	if moves {
		if err := d.moveAside(r); err != nil {
			return fmt.Errorf("set etcd's files aside: %w", err)
		}
		c.opts.Logger.Info("set etcd's files aside; they hold the data from before the move unencrypted, so delete them once you are sure of it",
			"path", filepath.Join(d.Dir, r.Aside))
	}
	return d.guardDatabase()
}

func (d directory) guardLog() error {
	for _, dir := range d.walDirs() {
		if path := filepath.Join(dir, guardName); !exists(path) {
			if err := durable.MkdirAll(d.Files(), dir); err != nil {
				return err
			}
			if err := durable.WriteFile(d.Files(), path, []byte(guardText)); err != nil {
				return err
			}
		}
	}
	return nil
}

func (d directory) guardDatabase() error {
	if d.databaseGuarded() {
		return nil
	}
	if err := durable.Remove(d.Files(), d.member(snapName)); err != nil { // an empty directory
		return err
	}
	id, err := datadir.ReadIdentity(d.Options)
	if err != nil {
		return err
	}
	return durable.WriteFile(d.Files(), d.member(snapName), []byte(signedGuard(id)))
}

// signedGuard names the data that a guard stands for.
func signedGuard(id datadir.Identity) string {
	return fmt.Sprintf("%sIt belongs to the data with the number %x.\n", guardText, id.Incarnation)
}

// checkGuardsOwner fails if member/ is the guard of data that has been set aside. Whoever moved it back meant, as with
// etcd, to bring that data back.
func (d directory) checkGuardsOwner() error {
	if !d.databaseGuarded() {
		return nil
	}
	text, err := os.ReadFile(d.member(snapName))
	if err != nil {
		return err
	}
	owns := func(dir string) bool {
		id, err := datadir.ReadIdentity(datadir.Options{Dir: dir})
		return err == nil && signedGuard(id) == string(text)
	}
	entries, err := list(d.Dir)
	if err != nil || owns(d.Dir) {
		return err
	}
	for _, e := range entries {
		if old := filepath.Join(d.Dir, e.Name()); e.IsDir() && owns(old) {
			return fmt.Errorf("%s is from before this member's data was replaced, but the data is not in it: to go back, run "+
				"`mv %[2]s %[2]s.undone && mv %[3]s/quoin %[2]s`, on every member; to keep the present data, delete %[1]s", d.member(), d.root(), old)
		}
	}
	return nil
}

func (d directory) databaseGuarded() bool {
	info, err := os.Lstat(d.member(snapName))
	return err == nil && info.Mode().IsRegular()
}

func (d directory) logGuarded() bool { return exists(d.member(walName, guardName)) }

func (d directory) unguardLog() (err error) {
	for _, dir := range d.walDirs() {
		err = errors.Join(err, durable.Remove(d.Files(), filepath.Join(dir, guardName)))
	}
	return err
}
