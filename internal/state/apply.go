package state

import (
	"errors"
	"fmt"
	"slices"

	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/state/etcdlog"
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
)

// Applied is the result of one Apply.
type Applied struct {
	Entries []Outcome
	// Leases has the grants, checkpoints and ends, in order.
	Leases []lease.Change
	// Logins has those that went through the log, which they do at level 0.
	Logins []Login
	Tally  Tally
}

// Tally counts what some entries did, for metrics.
type Tally struct {
	kv.Tally
	GrantedTTLs []int64
	// Ended counts the leases that were revoked or expired, and Expired those whose expiry this member decided.
	Ended, Expired int
}

// Outcome is the result of one entry.
type Outcome struct {
	Index, Term, Digest uint64
	// Header is zero for the empty entry of a new leader. For a request of etcd's, it has only the ID, as its Serial.
	Header command.Header
	// Ignored marks an entry that had no effect, and whose commands may be proposed again: it was proposed in another
	// term than the one it got, or it is a request of etcd's that came too late.
	Ignored bool
	// Results has one for each command.
	Results []Result
	// ConfChange is what Raft must do. It is nil unless the entry is a membership change that was accepted.
	ConfChange *raftpb.ConfChange
}

// Result is one command's reply, or its refusal.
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
	m.applied = Applied{Entries: make([]Outcome, 0, len(entries))}
	defer func() { m.applied = Applied{} }()
	var unreadable error
	for _, raw := range entries {
		if raw.GetIndex() != m.position.Index+1 {
			return Applied{}, m.fail(fmt.Errorf("apply: entry %d does not follow entry %d", raw.GetIndex(), m.position.Index))
		}
		e, err := m.decode(raw)
		if err != nil {
			unreadable = fmt.Errorf("entry %d: %w", e.Index, err)
			break
		}
		if e.readsStore || m.keys.UnwrittenBytes()+int64(m.batch.Bytes()) > commitBytes {
			if err := m.commit(); err != nil {
				return Applied{}, err
			}
		}
		if err := m.applyEntry(&e); err != nil {
			return Applied{}, m.fail(fmt.Errorf("apply entry %d: %w", e.Index, err))
		}
	}
	if len(m.applied.Entries) > 0 {
		if err := m.commit(); err != nil {
			return Applied{}, err
		}
	}
	m.applied.Tally.Tally = m.keys.TakeTally()
	return m.applied, unreadable
}

// entry is a Raft entry that has been decoded, and is being applied.
type entry struct {
	Outcome
	commands     []*command.Command
	isConfChange bool
	// reply is set if this member proposed it, and so has callers to answer.
	reply bool
	// readsStore is set if it reads stored rows, which must be committed first; exposed, if it has a secret in
	// plaintext though encryption is on.
	readsStore, exposed bool
	// etcd is set, in place of commands, for an entry in etcd's format.
	etcd *etcdlog.Request
}

// decode changes nothing, and its only error is a *command.UnreadableError.
func (m *Machine) decode(raw *raftpb.Entry) (entry, error) {
	e := entry{Outcome: Outcome{Index: raw.GetIndex(), Term: raw.GetTerm()}}
	unreadable := func(cause error) error {
		return &command.UnreadableError{Level: e.Header.Level, Max: m.opts.MaxLevel, Cause: cause}
	}
	data := raw.GetData()
	switch raw.GetType() {
	case raftpb.EntryNormal:
	case raftpb.EntryConfChange:
		var cc raftpb.ConfChange
		if err := proto.Unmarshal(data, &cc); err != nil {
			return e, unreadable(err)
		}
		data, e.isConfChange = cc.GetContext(), true
	default:
		return e, unreadable(fmt.Errorf("it is of type %v", raw.GetType()))
	}
	if m.cluster.EtcdSeries() != 0 && len(raw.GetData()) > 0 && !command.IsEntry(data) {
		if err := m.decodeEtcd(&e, raw); err != nil {
			return e, unreadable(err)
		}
		return e, nil
	}
	if len(data) == 0 {
		return e, nil
	}
	var err error
	if e.Header, err = command.ReadHeader(data); err != nil {
		return e, unreadable(err)
	}
	if e.Header.Term != e.Term {
		e.Ignored = true // at every level, so there is no need to read on
		return e, nil
	}
	decoded, err := command.DecodeEntry(data, m.opts.MaxLevel)
	if err != nil {
		return e, err
	}
	e.commands = decoded.GetCommands()
	if err := m.decrypt(&e); err != nil {
		return e, unreadable(err)
	}
	e.reply = m.opts.Member == 0 || m.opts.Member == e.Header.Member

	// A member stops at a level that it cannot run only if the change takes effect. One that is refused must not stop it.
	if e.readsStore = e.readsStore || m.cluster.Mixed(); len(e.commands) == 1 && e.isConfChange == m.cluster.Mixed() {
		set := e.commands[0].GetSetLevel()
		if level := command.Level(set.GetLevel()); level > m.opts.MaxLevel &&
			m.auth.RequireRoot(e.commands[0].GetCaller()) == nil && m.cluster.CheckLevel(set) == nil {
			return e, &command.UnreadableError{Level: level, Max: m.opts.MaxLevel}
		}
	}
	return e, nil
}

func (m *Machine) applyEntry(e *entry) error {
	m.keys.StartEntry()
	e.Results = slices.Grow(e.Results, len(e.commands))
	var err error
	switch {
	case e.etcd != nil:
		err = e.addResult(m.applyEtcd(e))
	case m.cluster.Mixed() && len(e.commands) > 0:
		err = m.leaveMixedLevel(e)
	default:
		for i := 0; i < len(e.commands) && err == nil; i++ {
			err = e.addResult(m.applyCommand(e, e.commands[i]))
		}
	}
	if err != nil {
		return err
	}
	if e.exposed {
		m.setKeyring(m.keyring.Exposed(m.batch))
	}
	for _, n := range [...]uint64{
		m.position.Digest, e.Index, e.Term, uint64(m.keys.Revision()), uint64(m.keys.Compacted()), uint64(m.keys.Size()),
	} {
		m.batch.FoldNumber(n)
	}
	// At level 0 each member has begun from its own copy, at its own index, so there is no digest to share.
	if e.Digest = m.batch.TakeDigest(); m.cluster.Mixed() {
		e.Digest = 0
	}
	m.position.Index, m.position.Term, m.position.Digest = e.Index, e.Term, e.Digest
	m.journal.addStep(&e.Outcome, m.keys.Revision(), m.opts.Clock)
	m.applied.Entries = append(m.applied.Entries, e.Outcome)
	return nil
}

// addResult notes how a command ended, and returns its error if that is the disk's.
func (e *entry) addResult(resp proto.Message, err error) error {
	if err == nil {
		e.Results = append(e.Results, Result{Response: resp})
		return nil
	}
	if _, failed := errors.AsType[*kv.DiskError](err); failed {
		return err
	}
	e.Results = append(e.Results, Result{Err: err})
	return nil
}

// applyCommand returns etcd's reply, or why the command is refused. A command that it does not name needs root.
func (m *Machine) applyCommand(e *entry, c *command.Command) (_ proto.Message, err error) {
	if e.isConfChange != (c.GetMemberChange() != nil) || c.NeedsOwnEntry() && len(e.commands) > 1 {
		return nil, ErrInvalidCommand
	}
	// LevelOf is slow, and nothing that was read is above MaxLevel.
	if level := m.cluster.Level(); level < m.opts.MaxLevel && command.LevelOf(c) > level {
		return nil, ErrLevelTooLow
	}
	caller := c.GetCaller()
	if m.cluster.Level() >= command.StampLevel {
		m.keys.StampWith(kv.Stamp{TimeMs: e.Header.TimeMs, User: caller.GetUser(), Expired: c.GetLeaseExpire() != nil})
	}
	switch op := c.GetOp().(type) {
	case *command.Command_Put:
		return m.put(e, caller, op.Put)
	case *command.Command_DeleteRange:
		return m.deleteRange(e, caller, op.DeleteRange)
	case *command.Command_Txn:
		return m.txn(e, caller, op.Txn)
	case *command.Command_Compact:
		return m.compact(e, caller, op.Compact)
	case *command.Command_LeaseGrant:
		return m.grantLease(e, caller, op.LeaseGrant)
	case *command.Command_LeaseRevoke:
		return m.revokeLease(e, caller, op.LeaseRevoke)
	case *command.Command_LeaseExpire:
		return nil, m.expireLeases(e, op.LeaseExpire)
	case *command.Command_LeaseCheckpoint:
		m.checkpointLeases(op.LeaseCheckpoint)
		return nil, nil
	case *command.Command_Auth:
		return m.changeAuth(e, caller, op.Auth)
	case *command.Command_MemberPublish:
		m.cluster, err = m.cluster.Publish(m.batch, op.MemberPublish)
		return nil, err
	case *command.Command_Encrypted: // decrypt has replaced each one whose key is still there
		return nil, keyring.ErrKeyRemoved
	case nil:
		return nil, ErrInvalidCommand
	}
	return m.applyAdmin(e, c)
}
