package datadir

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/quoinkv/quoin/internal/disk/raftlog"
	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/state/keyring"
)

// Report is what Check found. Log and State are nil if they could not be read.
type Report struct {
	Identity Identity
	Log      *LogReport
	State    *StateReport
	Fence    *FenceRecord
	// Kept lists the replaced states that were kept, which are the operator's to delete.
	Kept []string
	// Problems is empty if the files are sound.
	Problems []error
}

// LogReport describes a Raft log.
type LogReport struct {
	raftlog.HardState
	// First is above Last in an empty log.
	First, Last uint64
	// Synced is where the log ended before it lost entries. It is zero if none is lost.
	Synced uint64
	Bytes  int64
	// TornBytes is the size of a write that a crash interrupted. It was never acknowledged.
	TornBytes int
}

// StateReport describes the state as it was last flushed.
type StateReport struct {
	Index, Term, Digest uint64
	// Hash covers the whole logical state. Members agree on it at equal indexes.
	Hash                uint64
	Level               command.Level
	Revision, Compacted int64
	Keys, Leases        int
	Members             int
	Bytes               int64
}

// Check reads every byte of a stopped member's files, and changes none. Damage goes into the report; an error means that
// the directory could not be checked.
func Check(ctx context.Context, opts Options) (Report, error) {
	r, err := check(ctx, opts)
	for _, problem := range r.Problems {
		if isMachines(problem) {
			return r, problem
		}
	}
	return r, err
}

func check(ctx context.Context, opts Options) (Report, error) {
	d, err := openDirectory(opts, true)
	if errors.Is(err, ErrDamaged) {
		return Report{Problems: []error{err}}, nil
	}
	if err != nil {
		return Report{}, err
	}
	defer d.lock.Close()
	r := Report{Identity: d.id}
	if r.Fence, err = d.readFence(); err != nil {
		return r, err
	}
	kept, err := d.generations(keptPrefix)
	if err != nil {
		return r, err
	}
	for _, generation := range kept {
		r.Kept = append(r.Kept, d.keptPath(generation))
	}
	r.add(d.checkLocalFiles())
	log, err := d.openLog()
	if err != nil {
		r.add(err)
		return r, nil
	}
	defer log.Close()
	stored, err := d.peek(log.Generation())
	if errors.Is(err, keyring.ErrWrongKey) || errors.Is(err, ErrLevel) {
		return r, err
	}
	if r.add(err); err == nil {
		r.add(d.checkLog(log, stored))
	} else if damage := log.Damage(); damage != nil {
		r.add(damage)
	}
	base, last := log.Bounds()
	r.Log = &LogReport{HardState: log.HardState(), First: base.Index + 1, Last: last.Index, Bytes: log.DiskBytes(), TornBytes: log.TornBytes()}
	if loss, lost := log.Loss(); lost {
		r.Log.Synced = loss.Last.Index
	}
	if err != nil {
		return r, nil
	}
	r.State, err = d.checkState(ctx, log.Generation())
	r.add(withRepairAdvice(err))
	return r, ctx.Err()
}

func (r *Report) add(problem error) {
	if problem != nil {
		r.Problems = append(r.Problems, problem)
	}
}

// checkLog says what is wrong with a log, and what a start would do about it.
func (d *directory) checkLog(log *raftlog.Log, stored storedState) error {
	err := d.continueLog(log, stored.at)
	if loss, lost := errors.AsType[*LossError](err); lost {
		return cmp.Or(d.admitLoss(loss, stored.members), fmt.Errorf("%w; start it, and it fetches them from the other members", loss))
	}
	if damage := log.Damage(); err == nil && damage != nil {
		return fmt.Errorf("%w, in a part that the member does not need; start it, and it deletes that file", damage)
	}
	return err
}

func (d *directory) checkState(ctx context.Context, generation uint64) (*StateReport, error) {
	l, err := d.load(generation, readOnly)
	if err != nil {
		return nil, err
	}
	defer l.close()
	if err := l.store.Verify(ctx); err != nil {
		return nil, err
	}
	view := l.machine.View()
	defer view.Release()
	hash, err := view.Hash(ctx)
	if err != nil {
		return nil, err
	}
	return &StateReport{
		Index: view.Index(), Term: view.Term(), Digest: view.Digest(), Hash: hash, Level: view.Cluster().Level(),
		Revision: view.Revision(), Compacted: view.Compacted(), Keys: view.KeyCount(), Leases: view.LeaseCount(),
		Members: len(view.Cluster().Members()), Bytes: l.store.DiskBytes(),
	}, nil
}

func (d *directory) checkLocalFiles() error {
	names, err := d.FS.List(d.path(localName))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	slices.Sort(names)
	for _, name := range names {
		if path, err := d.localPath(name); err == nil && name != pledgeName {
			if _, err := d.readSmall(path); errors.Is(err, ErrDamaged) {
				return fmt.Errorf("%w: delete it, as the member can do without it", err)
			} else if err != nil {
				return err
			}
		}
	}
	return nil
}
