package salvage

import (
	"errors"
	"fmt"
	"slices"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/quoinkv/quoin/internal/disk/raftlog"
	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/state/etcdlog"
	"github.com/quoinkv/quoin/internal/state/keyring"
)

var errNeedsKeyFile = errors.New("the state is encrypted: give this command the member's --encryption-key-file, or its --config-file")

// logged is an entry of the Raft log, decrypted as far as the keys allow.
type logged struct {
	index  uint64
	header command.Header
	// commands is empty for an entry that apply ignores, and for one that changesMembers.
	commands       []*command.Command
	changesMembers bool
	// unexplained counts the commands that are still encrypted, and are not known to have been writes to keys.
	unexplained int
	// anonymous says that a command with no user is known to have changed a key, so that auth was off.
	anonymous bool
	// lost says that damage has taken it, or that it is etcd's, so that it may have done anything.
	lost bool
}

func (r *run) readLog() error {
	for raw, err := range r.files.Entries(r.base.Index) {
		if err != nil {
			return err
		}
		e, err := decode(raw, r.ring)
		if err != nil {
			return err
		}
		e.lost = e.lost || r.lostWithin(e.index-1, e.index)
		r.log = append(r.log, e)
	}
	return nil
}

// lostWithin reports whether the log has lost one of the entries after one index, up to another.
func (r *run) lostWithin(after, through uint64) bool {
	return slices.ContainsFunc(r.lost, func(l raftlog.Loss) bool { return max(l.After, after) < min(l.Last.Index, through) })
}

// lostEntries has a sentence for each gap in the log.
func (r *run) lostEntries() (notes []string) {
	for _, l := range r.lost {
		fate := "Their writes are lost, and the names of their keys with them."
		switch {
		case r.backups != nil && r.backups.Last.Index >= l.Last.Index:
			fate = "The backups have their writes."
		case r.backups != nil && r.backups.Last.Index > l.After:
			fate = fmt.Sprintf("The backups have the writes up to entry %d, and the later ones are lost.", r.backups.Last.Index)
		case !r.placed:
			fate = "Their writes are lost, unless the state had them."
		}
		notes = append(notes, fmt.Sprintf("The Raft log is damaged, and lacks %s. %s", l.Entries(), fate))
	}
	return notes
}

func decode(raw *raftpb.Entry, ring *keyring.State) (e *logged, err error) {
	e = &logged{index: raw.GetIndex(), changesMembers: raw.GetType() != raftpb.EntryNormal}
	if e.changesMembers || len(raw.GetData()) == 0 {
		return e, nil
	}
	if etcdlog.Holds(raw) { // from level 0, where what it did depends on more than the entry
		e.lost = true
		return e, nil
	}
	if e.header, err = command.ReadHeader(raw.GetData()); err != nil || e.header.Term != raw.GetTerm() {
		return e, err
	}
	decoded, err := command.DecodeEntry(raw.GetData(), command.MaxLevel)
	if err != nil {
		return nil, fmt.Errorf("entry %d: %w", e.index, err)
	}
	e.commands = decoded.GetCommands()
	for i, c := range e.commands {
		if c.GetEncrypted() == nil {
			continue
		}
		if ring.File() == nil {
			return nil, errNeedsKeyFile
		}
		if inner, err := ring.DecryptCommand(c.GetEncrypted(), command.MaxLevel); err == nil {
			e.commands[i] = inner
		} else {
			e.unexplained++
		}
	}
	return e, nil
}

// entries returns those after one index, up to another.
func (r *run) entries(after, through uint64) []*logged {
	after = max(after, r.base.Index)
	return r.log[after-r.base.Index : max(after, through)-r.base.Index]
}
