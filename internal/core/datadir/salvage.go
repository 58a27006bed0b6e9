package datadir

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"strconv"

	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/disk/durable"
	"github.com/quoinkv/quoin/internal/disk/pebblestore"
	"github.com/quoinkv/quoin/internal/disk/raftlog"
	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/state/keyring"
)

// The files that a salvage with a loss leaves for the operator. Each name goes on with the new state's generation.
const (
	lossPrefix     = "lost-"
	passwordPrefix = "root-password-"
)

// Salvage is a stopped member's files, held while a new state is built from what is left of the old one.
//
// The swap in the log is the commit point. A state that begins a history brings its origin along in its own directory,
// and the member stays fenced until that is in place.
type Salvage struct {
	d   *directory
	log *raftlog.Log
	// next is the new state's generation.
	next uint64
	// newest is where the log ended when it was opened.
	newest raftlog.Position
	// lost are the entries that the chosen run lacks, in order, and later is where the run after the first of them ends.
	lost  []raftlog.Loss
	later raftlog.Position
	// resumed says that the log may be written.
	resumed bool
}

// Loss is what a state that lacks something is installed with.
type Loss struct {
	Origin *command.History
	// Report is for the operator, and so is RootPassword, if it is not empty.
	Report, RootPassword []byte
}

// Installed says where a salvage has left things. What it did not write is empty.
type Installed struct{ KeptAt, Report, RootPassword string }

// WithSalvage calls use with the member's files locked. A new state that use has not installed is deleted.
func WithSalvage(opts Options, use func(*Salvage) error) error {
	return withLog(opts, false, func(d *directory, log *raftlog.Log) error {
		last, err := d.lastGeneration(log.Generation())
		if err != nil {
			return err
		}
		s := &Salvage{d: d, log: log, next: last + 1}
		_, s.newest = log.Bounds()
		if err = use(s); s.next != 0 {
			err = errors.Join(err, d.FS.RemoveAll(d.statePath(s.next)))
		}
		return err
	})
}

// Remains returns what can be read of a stopped member's state. It changes no file.
func Remains(opts Options) (remains *pebblestore.Remains, err error) {
	err = withLog(opts, true, func(d *directory, log *raftlog.Log) (err error) {
		remains, err = (&Salvage{d: d, log: log}).Remains()
		return err
	})
	return remains, err
}

// Remains returns what can be read of the old state.
func (s *Salvage) Remains() (*pebblestore.Remains, error) {
	base, _ := s.log.Bounds()
	return pebblestore.Examine(s.d.FS, s.d.statePath(s.log.Generation()), base.Index)
}

// Options returns the member's, with their defaults.
func (s *Salvage) Options() Options { return s.d.Options }

// Identity returns whose files these are.
func (s *Salvage) Identity() Identity { return s.d.id }

// Origin returns how the member's history began, or nil.
func (s *Salvage) Origin() (*command.History, error) { return s.d.readOrigin() }

// Committed returns an index that is known to be committed.
func (s *Salvage) Committed() uint64 {
	base, _ := s.log.Bounds()
	return max(base.Index, s.log.HardState().Commit)
}

// Sound describes the old state if neither it nor the entries after it need a repair, and otherwise returns nil.
func (s *Salvage) Sound(ctx context.Context) (*StateReport, error) {
	stored, err := s.d.peek(s.log.Generation())
	if errors.Is(err, keyring.ErrWrongKey) || errors.Is(err, ErrLevel) || isMachines(err) {
		return nil, err
	}
	if err != nil || s.Follow(stored.at) != nil || len(s.lost) > 0 {
		return nil, nil
	}
	if fence, err := s.d.readFence(); err != nil || fence != nil {
		return nil, err
	}
	report, err := s.d.checkState(ctx, s.log.Generation())
	if isMachines(err) {
		return nil, err
	}
	return report, ctx.Err() // the salvage finds out what is wrong
}

// Tidy drops the states that an earlier attempt has left. It follows the choice of a run. A damaged log is left as it is
// until there is a new state, since to resume it would change which run is its newest.
func (s *Salvage) Tidy() error {
	if interrupted, err := s.Interrupted(); err != nil || !interrupted && s.log.Damage() != nil {
		return err
	}
	if err := s.resume(); err != nil {
		return err
	}
	return s.d.sweep(s.log.Generation())
}

func (s *Salvage) resume() error {
	if s.resumed {
		return nil
	}
	s.resumed = true
	return s.log.Resume()
}

// Room returns the free space beside the old state, and the size of the log's entries.
func (s *Salvage) Room() (free, logBytes int64, err error) {
	free, err = s.d.freeAt(s.d.root)
	base, last := s.log.Bounds()
	if logBytes = s.log.Bytes(base.Index, last.Index); len(s.lost) > 0 {
		logBytes = s.log.DiskBytes()
	}
	return free, logBytes, err
}

// NewStore returns an empty store for the new state. Any that it returned before must be closed.
func (s *Salvage) NewStore() (*pebblestore.Store, error) {
	if err := s.d.FS.RemoveAll(s.d.statePath(s.next)); err != nil {
		return nil, err
	}
	return pebblestore.Open(s.d.FS, s.d.statePath(s.next), s.d.Store)
}

// Install checks the new state, which is flushed and closed, and puts it in use. It follows Tidy. loss is nil for a
// state that is the one which was there.
func (s *Salvage) Install(ctx context.Context, loss *Loss) (Installed, error) {
	d, generation := s.d, s.next
	built, err := d.checkState(ctx, generation)
	if err != nil {
		return Installed{}, fmt.Errorf("read the new state back: %w", err)
	}
	at := raftlog.Position{Index: built.Index, Term: built.Term}
	// The swap to an entry that the log lacks ends its record of the loss, in one step with the state that reports it.
	if _, last := s.Bounds(); len(s.lost) == 0 {
		err = d.checkContinuous(s.log, at)
	} else if loss == nil || at != last {
		err = fmt.Errorf("the new state does not account for %s of the Raft log", s.lost[0].Entries())
	}
	if err != nil {
		return Installed{}, err
	}
	if err := s.prepare(loss); err != nil {
		return Installed{}, err
	}
	if err := s.resume(); err != nil {
		return Installed{}, err
	}
	s.next = 0 // a swap that fails may be durable all the same
	keptAt, err := d.replaceState(s.log, generation, at)
	if err != nil {
		return Installed{}, err
	}
	done, err := s.Finish()
	done.KeptAt = keptAt
	return done, err
}

// prepare writes what must be there before the commit point, and removes what an earlier attempt wrote there.
func (s *Salvage) prepare(loss *Loss) error {
	d := s.d
	report, password := s.notePaths(s.next)
	if err := errors.Join(durable.Remove(d.FS, report), durable.Remove(d.FS, password), durable.SyncDir(d.FS, d.root)); err != nil || loss == nil {
		return err
	}
	origin, err := proto.Marshal(loss.Origin)
	if err != nil {
		return err
	}
	if err := errors.Join(d.writeSmall(s.pendingOrigin(s.next), origin), durable.WriteFile(d.FS, report, loss.Report)); err != nil {
		return err
	}
	if len(loss.RootPassword) > 0 {
		if err := durable.WriteFile(d.FS, password, loss.RootPassword); err != nil {
			return err
		}
	}
	if fence, err := d.readFence(); err != nil || fence != nil {
		return err
	}
	fence, _ := json.Marshal(FenceRecord{Reason: "a repair of its state has not finished"}) // it cannot fail
	return d.writeSmall(d.path(fenceName), fence)
}

func (s *Salvage) pendingOrigin(generation uint64) string {
	return s.d.FS.PathJoin(s.d.statePath(generation), originName)
}

func (s *Salvage) notePaths(generation uint64) (report, password string) {
	suffix := strconv.FormatUint(generation, 10) + ".txt"
	return s.d.path(lossPrefix + suffix), s.d.path(passwordPrefix + suffix)
}

// Interrupted reports whether an earlier salvage with a loss passed its commit point, and did not Finish.
func (s *Salvage) Interrupted() (bool, error) {
	return s.d.exists(s.pendingOrigin(s.log.Generation()))
}

// Finish does what follows the commit point, and lifts the fence.
func (s *Salvage) Finish() (Installed, error) {
	d, pending := s.d, s.pendingOrigin(s.log.Generation())
	origin, err := d.readSmall(pending)
	if err == nil {
		err = d.writeSmall(d.path(originName), origin)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return Installed{}, err
	}
	if err := durable.Remove(d.FS, d.path(fenceName)); err != nil {
		return Installed{}, err
	}
	return s.Notes(), durable.Remove(d.FS, pending)
}

// Notes returns the files that the salvage which made the state in use has left, as far as they are still there.
func (s *Salvage) Notes() (notes Installed) {
	report, password := s.notePaths(s.log.Generation())
	if found, _ := s.d.exists(report); found {
		notes.Report = report
	}
	if found, _ := s.d.exists(password); found {
		notes.RootPassword = password
	}
	return notes
}
