package datadir

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/quoinkv/quoin/internal/disk/durable"
	"github.com/quoinkv/quoin/internal/disk/raftlog"
)

const (
	rootName    = "quoin"
	newRootName = "quoin.new"

	identityName = "IDENTITY"
	originName   = "ORIGIN"
	forcingName  = "FORCING"
	lockName     = "LOCK"
	fenceName    = "FENCED"
	ballastName  = "BALLAST"
	probeName    = "PROBE" + durable.TempSuffix
	logName      = "log"
	localName    = "local"
	statePrefix  = "state-"
	keptPrefix   = "kept-"
	// keepName, in a state's directory, has that state renamed and not deleted once it is replaced.
	keepName = "KEEP"

	firstGeneration = 1
)

// The reasons for which a data directory is refused. Damage is a *raftlog.DamageError, pebblestore.ErrDamaged or ErrDamaged.
var (
	errNoData        = errors.New("holds no Quoin data")
	errExists        = errors.New("holds Quoin data already")
	ErrLocked        = errors.New("is in use by another process")
	errUnknownFormat = errors.New("has an unknown format")
	ErrDamaged       = errors.New("is damaged")
)

// directory is a member's files, and the lock on them once it is taken.
type directory struct {
	Options
	root string
	id   Identity
	lock io.Closer
}

func newDirectory(opts Options, name string) *directory {
	opts = opts.withDefaults()
	return &directory{Options: opts, root: opts.FS.PathJoin(opts.Dir, name)}
}

// openDirectory reads the identity and takes the lock, in that order, so that nothing of an unknown format is touched.
func openDirectory(opts Options, shared bool) (*directory, error) {
	d := newDirectory(opts, rootName)
	var err error
	if d.id, err = d.readIdentity(); err != nil {
		return nil, err
	}
	d.State.Member = d.id.MemberID
	return d, d.takeLock(shared)
}

func (d *directory) takeLock(shared bool) (err error) {
	switch d.lock, err = lockFile(d.FS, d.path(lockName), shared); {
	case errors.Is(err, ErrLocked):
		return fmt.Errorf("the data directory %s %w: stop that one, or choose another --data-dir", d.Dir, err)
	case err != nil:
		return fmt.Errorf("lock the data directory %s: %w", d.Dir, err)
	}
	return nil
}

func (d *directory) path(names ...string) string {
	return d.FS.PathJoin(append([]string{d.root}, names...)...)
}

func (o Options) exists(path string) (bool, error) {
	_, err := o.Files().Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil, err
}

func (d *directory) statePath(generation uint64) string {
	return d.path(statePrefix + strconv.FormatUint(generation, 10))
}

func (d *directory) keptPath(generation uint64) string {
	return d.path(keptPrefix + strconv.FormatUint(generation, 10))
}

// logPath is named for the incarnation under --wal-dir, so that a log never meets a state that is not its own.
func (d *directory) logPath() string {
	if d.LogDir == "" {
		return d.path(logName)
	}
	return d.FS.PathJoin(d.LogDir, d.walDirLogName())
}

func (d *directory) walDirLogName() string {
	return fmt.Sprintf("quoin-log-%x-%x", d.id.MemberID, d.id.Incarnation)
}

func (d *directory) logOptions() raftlog.Options {
	return raftlog.Options{
		FS: d.FS, Dir: d.logPath(), Owner: d.id.Incarnation,
		SegmentBytes: d.SegmentBytes, CacheBytes: d.LogCacheBytes, NoSync: d.NoSync,
	}
}

const replaceAdvice = "keep its files; if the other members have a leader, remove this one and add it again with an empty data directory, or else restore a backup"

// openLog reads the log, and changes nothing.
func (d *directory) openLog() (*raftlog.Log, error) {
	found, err := d.exists(d.logPath())
	if err != nil {
		return nil, fmt.Errorf("read the Raft log: %w", err)
	}
	if !found {
		if inside, _ := d.exists(d.path(logName)); inside {
			return nil, fmt.Errorf("the Raft log is in %s, not under --wal-dir: leave that flag out, or move the log to %s",
				d.path(logName), d.logPath())
		}
		return nil, fmt.Errorf("the Raft log is not in %s: set --wal-dir to the directory that holds %s; if it is lost, %s",
			d.logPath(), d.walDirLogName(), replaceAdvice)
	}
	log, err := raftlog.Open(d.logOptions())
	switch damage, found := errors.AsType[*raftlog.DamageError](err); {
	case found && damage.HidesEnd:
		return nil, fmt.Errorf("%w: %s; %w", err, replaceAdvice, ErrLogGone)
	case found:
		return nil, fmt.Errorf("%w: put this member's own file back, or %s", err, replaceAdvice)
	}
	return log, err
}

// generations lists, in order, the numbers of the directories whose names start with prefix.
func (d *directory) generations(prefix string) ([]uint64, error) {
	names, err := d.FS.List(d.root)
	var found []uint64
	for _, name := range names {
		digits, ok := strings.CutPrefix(name, prefix)
		if n, err := strconv.ParseUint(digits, 10, 63); ok && err == nil {
			found = append(found, n)
		}
	}
	slices.Sort(found)
	return found, err
}

// lastGeneration returns a number that no state's exceeds, whether it is in use, staged or kept.
func (d *directory) lastGeneration(current uint64) (uint64, error) {
	states, err := d.generations(statePrefix)
	if err != nil {
		return 0, err
	}
	kept, err := d.generations(keptPrefix)
	return slices.Max(slices.Concat(states, kept, []uint64{current})), err
}

// sweep drops every state but the one that the log, which must be durable, names.
func (d *directory) sweep(current uint64) error {
	states, err := d.generations(statePrefix)
	for _, generation := range states {
		if generation != current {
			err = errors.Join(err, d.dropState(generation))
		}
	}
	return err
}

// keepState marks a state as evidence, to outlive its replacement.
func (d *directory) keepState(generation uint64) error {
	return durable.WriteFile(d.FS, d.FS.PathJoin(d.statePath(generation), keepName), nil)
}

// dropState deletes a state that is closed, or renames it if it is to be kept.
func (d *directory) dropState(generation uint64) error {
	if _, err := d.dropSome(generation, math.MaxInt); err != nil {
		return fmt.Errorf("drop the unused state in %s: %w", d.statePath(generation), err)
	}
	return nil
}

// dropSome is dropState, but stops after deleting maxFiles.
func (d *directory) dropSome(generation uint64, maxFiles int) (done bool, err error) {
	path := d.statePath(generation)
	names, err := d.FS.List(path)
	switch {
	case err != nil:
		return false, err
	case slices.Contains(names, keepName):
		return true, durable.Rename(d.FS, path, d.keptPath(generation))
	}
	for _, name := range names[:min(len(names), maxFiles)] {
		// Remove, unlike RemoveAll, lets the file system free a large file gently.
		if file := d.FS.PathJoin(path, name); d.FS.Remove(file) != nil {
			err = errors.Join(err, d.FS.RemoveAll(file))
		}
	}
	if err != nil || len(names) > maxFiles {
		return false, err
	}
	return true, d.FS.RemoveAll(path)
}
