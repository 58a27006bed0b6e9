package convert

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/quoinkv/quoin/internal/core/datadir"
	"github.com/quoinkv/quoin/internal/transfer/etcdfile"
)

// isDue reports whether member/ holds data that is to be converted. It changes nothing.
func (c *Converter) isDue(ctx context.Context, hasQuoin bool) (bool, error) {
	d := c.dir
	r, err := d.readRecord()
	if err != nil {
		return false, err
	}
	if nested := d.member(etcdfile.MemberDir); exists(nested) {
		return false, fmt.Errorf("%s has been moved into %s, and not in its place: to restore it, move the outer one away and the inner one up; "+
			"otherwise move it away", nested, d.member())
	}
	switch db, err := d.statDB(); {
	case err != nil:
		return false, err
	case db != nil && hasQuoin:
		return d.swapped(ctx, r)
	case db != nil:
		return true, nil
	case d.halfMoved(r):
		return false, nil
	}
	strays, err := d.strays()
	if err != nil {
		return false, err
	}
	if len(strays) > 0 {
		return false, fmt.Errorf("%s is part of an etcd member's files, but their database is missing: to restore them, replace all of %s "+
			"and copy nothing into it; otherwise move that directory away", strays[0], d.member())
	}
	if hasQuoin {
		return false, d.checkGuardsOwner()
	}
	if c.opts.Joins {
		return false, nil
	}
	return false, d.checkUnused()
}

// checkUnused keeps a server from founding a cluster beside the traces of a member whose data is missing.
func (d directory) checkUnused() error {
	if d.logGuarded() || d.databaseGuarded() {
		return fmt.Errorf("%s shows that a Quoin member has run here, but holds none of its data, and %s is missing: put that back, "+
			"or restore a backup with `quoin restore BACKUP --force` and this member's settings; to start with no data, delete %[1]s", d.member(), d.root())
	}
	if d.LogDir != "" && (exists(filepath.Join(d.LogDir, guardName)) || hasSegments(d.LogDir)) {
		return fmt.Errorf("%s shows that a member has run here, but %s holds no data: mount its disk, correct --data-dir, "+
			"or run `quoin restore`; to start with no data, empty %[1]s", d.LogDir, d.Dir)
	}
	return nil
}

// swapped reports whether the files in member/ are a restore that is to replace Quoin's data, or else the ones that
// it came from. Anything else is an error.
func (d directory) swapped(ctx context.Context, r *record) (bool, error) {
	choice := fmt.Sprintf("to go on with Quoin's data, run `mv %[1]s %[1]s.old`; to convert etcd's instead, run `mv %[2]s %[2]s.old`, on every member",
		d.member(), d.root())
	unknown := func(err error) error {
		return fmt.Errorf("cannot tell whether %s is what Quoin's data came from: %w; %s", d.member(), err, choice)
	}
	generation, err := etcdfile.Generation(d.Dir)
	if err != nil {
		return false, unknown(err)
	}
	marked := r != nil && generation == r.generation
	if marked && d.halfMoved(r) {
		return false, nil
	}
	marked = marked && r.Aside == ""
	var times fileTimes
	if marked {
		// Every restore ends at about the same transaction, so the mark cannot tell one from another.
		if times, err = d.readFileTimes(d.root()); err != nil || !times.onlyDBChanged(r) && !times.memberIsLater() {
			return false, err
		}
	}
	data, err := d.openEtcd()
	switch {
	case err != nil && marked && d.LogDir != "" && !hasSegments(d.LogDir) && !hasSegments(d.member(walName)):
		return false, nil // a restore has a log
	case err != nil:
		return false, unknown(err)
	}
	defer data.Close()
	switch restored := data.Restored(); {
	case restored && (!marked || times.onlyDBChanged(r)):
		if err := d.proveNewLog(r, data); err != nil {
			return false, unknown(err)
		}
		return true, nil
	case !marked:
		return false, fmt.Errorf("etcd has run on the files in %s, and Quoin's data did not come from them as they are now, "+
			"so each may hold writes that the other lacks: %s", d.member(), choice)
	case !restored:
		return false, nil
	}
	if err := d.proveSwap(ctx, data, times); err != nil {
		return false, unknown(err)
	}
	return true, nil
}

// fileTimes is when the mark, etcd's database and member/ were written, and when they were last put in place.
type fileTimes struct{ markWritten, markChanged, dbWritten, memberWritten, memberChanged time.Time }

func (d directory) readFileTimes(root string) (fileTimes, error) {
	var mark, db, member unix.Stat_t
	err := errors.Join(unix.Stat(filepath.Join(root, markName), &mark), unix.Stat(d.member(snapName, "db"), &db), unix.Stat(d.member(), &member))
	if err != nil {
		return fileTimes{}, fmt.Errorf("read the data directory %s: %w", d.Dir, err)
	}
	at := func(t unix.Timespec) time.Time { return time.Unix(t.Unix()) }
	p := fileTimes{markWritten: at(mark.Mtim), markChanged: at(mark.Ctim), dbWritten: at(db.Mtim), memberWritten: at(member.Mtim)}
	if !d.logGuarded() { // guarding may be what changed it
		p.memberChanged = at(member.Ctim)
	}
	return p, nil
}

// onlyDBChanged rules out a copy of the whole directory, since none keeps the time at which the mark changed.
func (p fileTimes) onlyDBChanged(r *record) bool {
	return p.markChanged.Equal(r.MarkChanged) && !p.dbWritten.Equal(r.DBWritten)
}

// markSyncTime is how long a mark may take to be synced and named, after it was written.
const markSyncTime = 10 * time.Second

// memberIsLater is true after a swap, and can be after the whole directory was copied.
func (p fileTimes) memberIsLater() bool {
	return p.dbWritten.After(p.markWritten) || p.markUntouched() && p.memberChanged.After(p.markChanged)
}

// markUntouched is false after a chown, or a copy that keeps times. Those change member/ too, in any order.
func (p fileTimes) markUntouched() bool { return p.markChanged.Sub(p.markWritten) < markSyncTime }

// memberMovedIn is true if member/ was made before the mark, and has got its place since.
func (p fileTimes) memberMovedIn() bool {
	return !p.memberWritten.After(p.markWritten) && p.markUntouched() && !p.memberChanged.Before(p.markChanged)
}

// proveNewLog returns nil if the files cannot be the converted ones with only their database rewritten, as by
// `etcdutl defrag` or an etcd that found no quorum. If those came from a restore, they still look like one.
func (d directory) proveNewLog(r *record, data *etcdfile.DataDir) error {
	if r == nil || r.Aside != "" || d.isAnothers(data) {
		return nil
	}
	times, err := d.readFileTimes(d.root())
	if err != nil || times.memberMovedIn() {
		return err
	}
	// etcd touches the log as it starts, but not the file of the log's snapshot.
	for _, dir := range []string{d.member(snapName), d.member(walName)} {
		entries, err := list(dir)
		if err != nil {
			return err
		}
		for _, e := range entries {
			if filepath.Ext(e.Name()) != ".snap" && !isSegment(e) {
				continue
			}
			if info, err := e.Info(); err != nil {
				return err
			} else if info.ModTime().Before(times.markWritten) {
				return errors.New("its database has been written since the conversion, but its log has not, so it may be no new restore")
			}
		}
	}
	return nil
}

// isAnothers reports whether Quoin's data is known to have other IDs than etcd's.
func (d directory) isAnothers(data *etcdfile.DataDir) bool {
	id, err := datadir.ReadIdentity(d.Options)
	return err == nil && (id.ClusterID != data.WAL.ClusterID || id.MemberID != data.WAL.MemberID)
}

// proveSwap returns nil if the files cannot be the converted ones in a copy of the whole directory. A copy writes the
// mark and the database in one go, with no entry of Quoin's log in between.
func (d directory) proveSwap(ctx context.Context, data *etcdfile.DataDir, times fileTimes) error {
	if d.isAnothers(data) {
		return nil
	}
	copied, err := openScratchCopy(ctx, d)
	if err != nil {
		return fmt.Errorf("read Quoin's log: %w", err)
	}
	defer copied.close()
	first, err := copied.firstStamp()
	if err != nil {
		return fmt.Errorf("read Quoin's log: %w", err)
	}
	if !first.Before(times.markWritten.Truncate(time.Millisecond)) && first.Before(times.dbWritten) {
		return nil
	}
	return errors.New("both are snapshots that etcdutl restored, and the files' times would fit a copy of the data directory as well as a new restore")
}
