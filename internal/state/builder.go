package state

import (
	"context"
	"fmt"

	"go.etcd.io/etcd/api/v3/authpb"
	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/quoinkv/quoin/internal/disk/pebblestore"
	"github.com/quoinkv/quoin/internal/state/auth"
	"github.com/quoinkv/quoin/internal/state/cluster"
	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/state/keyring"
	"github.com/quoinkv/quoin/internal/state/kv"
	"github.com/quoinkv/quoin/internal/state/lease"
	"github.com/quoinkv/quoin/internal/state/quota"
)

// builderBatchBytes is how much a Builder gathers before it commits.
const builderBatchBytes = 1 << 20

// Builder makes a cluster's first state in an empty store. Call Encrypt first, if at all, then the other
// methods in any order, and last Finish. The store is of no use if any of them fails.
type Builder struct {
	// Revision is the current revision, if it is to be above the last record and Compacted.
	Revision, Compacted int64
	// Members are the founders, and Level is what the cluster is founded at.
	Members []cluster.Member
	Level   command.Level

	store   *pebblestore.Store
	opts    Options
	batch   *pebblestore.Batch
	records *kv.Importer
	keyring *keyring.State
	// hasQuotas is set once one has been added.
	hasQuotas bool
}

// NewBuilder returns a builder of a state with no keys, no members and no auth, at the lowest level.
func NewBuilder(s *pebblestore.Store, opts Options) *Builder {
	batch := s.NewBatch()
	return &Builder{store: s, opts: opts, batch: batch, records: kv.NewImporter(batch), Compacted: -1, Level: command.MinLevel}
}

// Encrypt encrypts all that is added after it, and so must come first. The data key follows from the first key of
// Options.KeyFile and from seed. The cluster is founded at command.KeyringLevel at least.
func (b *Builder) Encrypt(seed []byte) (err error) {
	b.keyring, err = keyring.Found(b.batch, b.opts.KeyFile, seed)
	b.records.EncryptWith(b.keyring)
	return err
}

// AddRecord adds a change. Records must come in revision order. A tombstone needs only its key. Those that the
// compaction revision has made obsolete are accepted, and count for nothing.
func (b *Builder) AddRecord(record *mvccpb.KeyValue, rev, sub int64, tombstone bool) error {
	if err := b.records.Add(kv.Record{KV: record, Revision: rev, Sub: sub, Tombstone: tombstone}); err != nil {
		return err
	}
	return b.commitIfFull()
}

// AddLease adds a lease. Its GrantIndex is ignored.
func (b *Builder) AddLease(l lease.Lease) error {
	if l.ID == 0 || l.TTL < 1 || l.TTL > lease.MaxTTL {
		return fmt.Errorf("lease %x with a TTL of %d s cannot have been granted", l.ID, l.TTL)
	}
	l.GrantIndex, l.RemainingMs = 1, min(max(l.RemainingMs, 0), l.TTL*1000)
	lease.Write(b.batch, l)
	return b.commitIfFull()
}

// SetAuth sets the users and roles. Call it at most once.
func (b *Builder) SetAuth(enabled bool, revision uint64, users []*authpb.User, roles []*authpb.Role) error {
	_, err := auth.Import(b.keyring.Writer(b.batch), enabled, revision, users, roles)
	return err
}

// SetQuotas sets the quotas by prefix. With any, the cluster is founded at command.QuotaLevel at least.
func (b *Builder) SetQuotas(limits quota.Limits) error {
	b.hasQuotas = len(limits) > 0
	return quota.Import(b.batch, limits)
}

func (b *Builder) commitIfFull() error {
	if b.batch.Bytes() < builderBatchBytes {
		return nil
	}
	return b.batch.Commit()
}

// Finish makes the state durable, at index 1 and term 1. It loads what was built and takes its Hash for the digest, so
// members that were given the same logical state agree, whatever the order and however much obsolete history came along.
func (b *Builder) Finish() error {
	if b.keyring.Active() {
		b.Level = max(b.Level, command.KeyringLevel)
	}
	if b.hasQuotas {
		b.Level = max(b.Level, command.QuotaLevel)
	}
	cluster.Found(b.batch, b.Members, b.Level)
	if err := b.finishKeys(); err != nil {
		return err
	}
	m, err := Open(b.store, b.opts)
	if err != nil {
		return err
	}
	defer m.Close()
	v := m.View()
	defer v.Release()
	digest, err := v.Hash(context.Background())
	if err != nil {
		return err
	}
	b.batch.SetPosition(pebblestore.Position{Index: 1, Term: 1, Digest: digest})
	if err := b.batch.Commit(); err != nil {
		return err
	}
	return b.store.Flush()
}

func (b *Builder) finishKeys() error {
	if err := b.records.Finish(b.Revision, b.Compacted); err != nil {
		return err
	}
	return b.batch.Commit()
}

// FinishKeys is Finish for a state at level 0, which SetPlace completes.
func (b *Builder) FinishKeys() error {
	if err := b.finishKeys(); err != nil {
		return err
	}
	return b.store.Flush()
}
