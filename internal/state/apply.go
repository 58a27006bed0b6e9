package state

import (
	"errors"
	"fmt"

	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/state/keyring"
	"github.com/quoinkv/quoin/internal/state/kv"
	"github.com/quoinkv/quoin/internal/state/lease"
)

// commitBytes is the size at which Apply commits between two entries, and does not wait for the last.
const commitBytes = 32 << 20

// Results that do not come from kv, lease, auth or cluster.
var (
	ErrNoSpace        = errors.New("the quota is used up")
	ErrCorrupt        = errors.New("the members disagree on the state")
	ErrInvalidCommand = errors.New("the command is not valid")
	ErrLevelTooLow    = errors.New("the command needs a higher cluster level")
	// ErrReplyDropped is the one result that is an error though the command took effect.
	ErrReplyDropped = kv.ErrReplyDropped
)

// Applied is what came of some entries.
type Applied struct {
	Entries []Outcome
	// Leases has the grants, checkpoints and ends, in order.
	Leases []lease.Change
	Tally  Tally
}

// Tally counts what some entries did, for metrics.
type Tally struct {
	kv.Tally
	GrantedTTLs []int64
	// Ended counts the leases that were revoked or expired, and Expired those whose expiry this member decided.
	Ended, Expired int
}

// Outcome is what came of one entry.
type Outcome struct {
	Index, Term, Digest uint64
	// Header is zero for the empty entry of a new leader.
	Header command.Header
	// Ignored marks an entry that was proposed in another term than the one it got, and so had no effect.
	Ignored bool
	// Results has one for each command.
	Results []Result
	// ConfChange is what Raft must do. It is nil unless the entry is a membership change that was accepted.
	ConfChange *raftpb.ConfChange
}

// Result is what came of one command.
type Result struct {
	// Response is etcd's reply, with only the revision in its header. It is nil for a command that has no such reply,
	// and for a Put, DeleteRange or Txn that another member proposed.
	Response proto.Message
	Err      error
}

// Apply applies the entries that follow the last applied one.
//
// On a *command.UnreadableError the entries before that one have been applied and are reported, and the machine can
// still be read and collected. Any other error stops it.
func (m *Machine) Apply(entries []*raftpb.Entry) (Applied, error) {
	if m.failure != nil {
		return Applied{}, m.failure
	}
	applied := Applied{Entries: make([]Outcome, 0, len(entries))}
	var unreadable error
	for _, e := range entries {
		if e.GetIndex() != m.position.Index+1 {
			return Applied{}, m.fail(fmt.Errorf("apply: entry %d does not follow entry %d", e.GetIndex(), m.position.Index))
		}
		p, err := m.read(e)
		if err != nil {
			unreadable = fmt.Errorf("entry %d: %w", e.GetIndex(), err)
			break
		}
		if p.reencrypts || m.keys.UnwrittenBytes()+int64(m.batch.Bytes()) > commitBytes {
			if err := m.commit(); err != nil {
				return Applied{}, m.fail(err)
			}
		}
		if err := m.applyEntry(&p, &applied); err != nil {
			return Applied{}, m.fail(fmt.Errorf("apply entry %d: %w", e.GetIndex(), err))
		}
	}
	if len(applied.Entries) > 0 {
		if err := m.commit(); err != nil {
			return Applied{}, m.fail(err)
		}
		m.renewed = true
	}
	applied.Tally, m.tally = m.tally, Tally{}
	applied.Tally.Tally = m.keys.TakeTally()
	return applied, unreadable
}

// proposal is an entry that has been read, and is being applied.
type proposal struct {
	Outcome
	commands     []*command.Command
	isConfChange bool
	reply        bool
	leases       []lease.Change
	// reencrypts is set if it reads stored values, which must be committed first; exposed, if it has a secret in clear
	// though encryption is on.
	reencrypts, exposed bool
}

// read decodes an entry. It changes nothing, and its only error is a *command.UnreadableError.
func (m *Machine) read(e *raftpb.Entry) (proposal, error) {
	p := proposal{Outcome: Outcome{Index: e.GetIndex(), Term: e.GetTerm()}}
	unreadable := func(cause error) error {
		return &command.UnreadableError{Level: p.Header.Level, Max: m.opts.MaxLevel, Cause: cause}
	}
	data := e.GetData()
	switch e.GetType() {
	case raftpb.EntryNormal:
	case raftpb.EntryConfChange:
		var cc raftpb.ConfChange
		if err := proto.Unmarshal(data, &cc); err != nil {
			return p, unreadable(err)
		}
		data, p.isConfChange = cc.GetContext(), true
	default:
		return p, unreadable(fmt.Errorf("it is of type %v", e.GetType()))
	}
	if len(data) == 0 {
		return p, nil
	}
	var err error
	if p.Header, err = command.ReadHeader(data); err != nil {
		return p, unreadable(err)
	}
	if p.Header.Term != p.Term {
		p.Ignored = true // at every level, so there is no need to read on
		return p, nil
	}
	entry, err := command.DecodeEntry(data, m.opts.MaxLevel)
	if err != nil {
		return p, err
	}
	p.commands = entry.GetCommands()
	if err := m.decrypt(&p); err != nil {
		return p, unreadable(err)
	}
	p.reply = m.opts.Member == 0 || m.opts.Member == p.Header.Member

	// Only a rise that takes effect stops a member that cannot follow it. One that is refused must not.
	if len(p.commands) == 1 && !p.isConfChange {
		c := p.commands[0]
		if set := c.GetSetLevel(); command.Level(set.GetLevel()) > m.opts.MaxLevel && m.auth.RequireRoot(c.GetCaller()) == nil {
			if _, err := m.cluster.SetLevel(discard{}, set); err == nil {
				return p, &command.UnreadableError{Level: command.Level(set.GetLevel()), Max: m.opts.MaxLevel}
			}
		}
	}
	return p, nil
}

func (m *Machine) applyEntry(p *proposal, applied *Applied) error {
	m.keys.StartEntry()
	p.leases = applied.Leases
	if len(p.commands) > 0 {
		p.Results = make([]Result, len(p.commands))
	}
	for i, c := range p.commands {
		resp, err := m.applyCommand(p, c)
		if err == nil {
			p.Results[i].Response = resp
			continue
		}
		if _, failed := errors.AsType[*kv.DiskError](err); failed {
			return err
		}
		p.Results[i].Err = err
	}
	if p.exposed {
		m.setKeyring(m.keyring.Exposed(m.batch))
	}
	for _, n := range [...]uint64{
		m.position.Digest, p.Index, p.Term, uint64(m.keys.Revision()), uint64(m.keys.Compacted()), uint64(m.keys.Size()),
	} {
		m.batch.FoldNumber(n)
	}
	p.Digest = m.batch.TakeDigest()
	m.position.Index, m.position.Term, m.position.Digest = p.Index, p.Term, p.Digest
	m.noteEntry(p)
	applied.Entries, applied.Leases = append(applied.Entries, p.Outcome), p.leases
	return nil
}

func (m *Machine) applyCommand(p *proposal, c *command.Command) (proto.Message, error) {
	alone := c.GetMemberChange() != nil || c.GetSetLevel() != nil
	if p.isConfChange != (c.GetMemberChange() != nil) || alone && len(p.commands) > 1 {
		return nil, ErrInvalidCommand
	}
	// LevelOf is slow, and nothing that was read is above MaxLevel.
	if level := m.cluster.Level(); level < m.opts.MaxLevel && command.LevelOf(c) > level {
		return nil, ErrLevelTooLow
	}
	caller := c.GetCaller()
	switch op := c.GetOp().(type) {
	case *command.Command_Put:
		return m.put(p, caller, op.Put)
	case *command.Command_DeleteRange:
		return m.deleteRange(p, caller, op.DeleteRange)
	case *command.Command_Txn:
		return m.txn(p, caller, op.Txn)
	case *command.Command_Compact:
		return m.compact(p, caller, op.Compact)
	case *command.Command_LeaseGrant:
		return m.grantLease(p, caller, op.LeaseGrant)
	case *command.Command_LeaseRevoke:
		return m.revokeLease(p, caller, op.LeaseRevoke)
	case *command.Command_LeaseExpire:
		return nil, m.expireLeases(p, op.LeaseExpire)
	case *command.Command_LeaseCheckpoint:
		m.checkpointLeases(p, op.LeaseCheckpoint)
		return nil, nil
	case *command.Command_Auth:
		return m.changeAuth(caller, op.Auth)
	case *command.Command_Alarm:
		return m.changeAlarm(caller, op.Alarm)
	case *command.Command_MemberChange:
		return nil, m.changeMember(p, caller, op.MemberChange)
	case *command.Command_MemberUpdate:
		if err := m.auth.RequireRoot(caller); err != nil {
			return nil, err
		}
		return nil, m.setCluster(m.cluster.UpdateMember(m.batch, op.MemberUpdate))
	case *command.Command_MemberPublish:
		return nil, m.setCluster(m.cluster.Publish(m.batch, op.MemberPublish))
	case *command.Command_SetLevel:
		if err := m.auth.RequireRoot(caller); err != nil {
			return nil, err
		}
		return nil, m.setCluster(m.cluster.SetLevel(m.batch, op.SetLevel))
	case *command.Command_Keyring:
		return nil, m.changeKeyring(p, caller, op.Keyring)
	case *command.Command_BeginHistory:
		return nil, m.beginHistory(caller, op.BeginHistory)
	case *command.Command_Encrypted:
		return nil, keyring.ErrKeyRemoved
	}
	return nil, ErrInvalidCommand
}
