package salvage

import (
	"errors"
	"fmt"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/quoinkv/quoin/internal/core/datadir"
	"github.com/quoinkv/quoin/internal/state/command"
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
}

func readLog(files *datadir.Salvage, ring *keyring.State) (log []*logged, err error) {
	base, _ := files.Bounds()
	for raw, err := range files.Entries(base.Index) {
		if err != nil {
			return nil, err
		}
		e, err := decode(raw, ring)
		if err != nil {
			return nil, err
		}
		log = append(log, e)
	}
	return log, nil
}

func decode(raw *raftpb.Entry, ring *keyring.State) (e *logged, err error) {
	e = &logged{index: raw.GetIndex(), changesMembers: raw.GetType() != raftpb.EntryNormal}
	if e.changesMembers || len(raw.GetData()) == 0 {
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
