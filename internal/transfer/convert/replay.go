package convert

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"os"

	"github.com/cockroachdb/pebble/v2/vfs"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/quoinkv/quoin/internal/core/datadir"
	"github.com/quoinkv/quoin/internal/disk/pebblestore"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/transfer/etcdfile"
	"github.com/quoinkv/quoin/internal/transfer/image"
	"github.com/quoinkv/quoin/internal/transfer/restore"
)

// entries calls fn for each entry of some member's log after an index.
type entries func(after uint64, fn func(*raftpb.Entry) error) error

// replayer brings this member's database up to the end of a log, in a scratch state, with Quoin's own state machine.
type replayer struct {
	data    *etcdfile.DataDir
	staging *restore.Staging
	opts    datadir.Options

	store   *pebblestore.Store
	machine *state.Machine
	// view is the result, once a replay has succeeded, and index how far it went.
	view  *state.View
	index uint64
}

// latest returns this member's copy at the end of the log that was last replayed on it, or else of its own.
func (r *replayer) latest(ctx context.Context) (image.Source, error) {
	if r.view == nil {
		// After a clean stop there is nothing to replay, and no need for a second copy on disk.
		pending := false
		err := r.data.WAL.Entries(r.data.DB.Index, func(e *raftpb.Entry) error {
			req, err := etcdfile.Request(e)
			pending = pending || err != nil || req != nil && !changesNothing(req)
			return nil
		})
		if err != nil || !pending {
			return r.data.DB, err
		}
		if err := r.replay(ctx, r.data.WAL.Entries); err != nil {
			return nil, err
		}
	}
	return image.OfView(r.view), nil
}

func (r *replayer) replay(ctx context.Context, log entries) error {
	r.close()
	if err := r.load(ctx); err != nil {
		return err
	}
	alarms, err := r.data.DB.Alarms()
	if err != nil {
		return err
	}
	t := newTranslator(alarms)
	r.index = r.data.DB.Index
	err = log(r.index, func(e *raftpb.Entry) error {
		r.index = e.GetIndex()
		req, err := etcdfile.Request(e)
		if err != nil {
			return r.unsettled(err)
		}
		if req == nil {
			return ctx.Err()
		}
		return errors.Join(r.apply(t, req), ctx.Err())
	})
	if err == nil {
		r.view = r.machine.View()
	}
	return err
}

func (r *replayer) unsettled(cause error) error {
	return fmt.Errorf("entry %d of etcd's log may have been acknowledged, but %w: %w", r.index, etcdfile.ErrNotReplayable, cause)
}

func (r *replayer) load(ctx context.Context) (err error) {
	if r.store, err = pebblestore.Open(vfs.Default, r.staging.Scratch("state"), r.opts.Store); err != nil {
		return err
	}
	opts := r.opts.State
	opts.Member = r.data.WAL.MemberID // the entries name no member, so no replies are built
	b := state.NewBuilder(r.store, opts)
	if _, err := image.Fill(ctx, b, r.data.DB); err != nil {
		return err
	}
	if err := b.Finish(); err != nil {
		return err
	}
	r.machine, err = state.Open(r.store, opts)
	return err
}

func (r *replayer) apply(t *translator, req *pb.InternalRaftRequest) error {
	view := r.machine.View()
	defer view.Release()
	c, err := t.translate(req, view)
	if err != nil {
		return r.unsettled(err)
	}
	if c == nil {
		return nil
	}
	encoded, err := command.Encode(c)
	if err != nil {
		return r.unsettled(err)
	}
	data := command.EncodeEntry(command.Header{Level: command.MinLevel, Term: view.Term()}, [][]byte{encoded})
	applied, err := r.machine.Apply([]*raftpb.Entry{{Index: new(view.Index() + 1), Term: new(view.Term()), Data: data}})
	if err != nil {
		return err
	}
	if refusal := applied.Entries[0].Results[0].Err; refusal != nil && !etcdRefusesToo(req, refusal) {
		return r.unsettled(fmt.Errorf("etcd may have accepted what Quoin refuses: %w", refusal))
	}
	return nil
}

func (r *replayer) close() {
	if r.view != nil {
		r.view.Release()
	}
	if r.machine != nil {
		r.machine.Close()
	}
	if r.store != nil {
		_ = r.store.Close() // it is thrown away
		<-r.store.Closed()
	}
	r.view, r.machine, r.store = nil, nil, nil
	_ = os.RemoveAll(r.staging.Scratch("state")) // Staging tries again, and a Builder refuses what is left
}

// fingerprint is what copies are compared by.
type fingerprint struct {
	Index        uint64 `json:"index"`
	Revision     int64  `json:"revision"`
	Hash         uint32 `json:"hash"`
	AuthRevision uint64 `json:"authRevision"`
	AuthHash     uint32 `json:"authHash"`
}

func (f fingerprint) String() string {
	return fmt.Sprintf("index %d, revision %d, hash %d, auth revision %d, auth hash %d", f.Index, f.Revision, f.Hash, f.AuthRevision, f.AuthHash)
}

func (r *replayer) fingerprint(ctx context.Context, log entries) (fingerprint, error) {
	if err := r.replay(ctx, log); err != nil {
		return fingerprint{}, err
	}
	kv, err := r.view.HashKV(ctx, 0)
	if err != nil {
		return fingerprint{}, err
	}
	// Password hashes are left out: up to etcd 3.4 each member salted its own.
	auth, h := r.view.Auth(), crc32.NewIEEE()
	fmt.Fprintln(h, auth.Enabled())
	for _, u := range auth.Users() {
		fmt.Fprintf(h, "user %q %q %t\n", u.Name, u.Roles, u.Options.GetNoPassword())
	}
	for _, role := range auth.Roles() {
		fmt.Fprintf(h, "role %q\n", role.Name)
		for _, p := range role.KeyPermission {
			fmt.Fprintf(h, "%d %q %q\n", p.PermType, p.Key, p.RangeEnd)
		}
	}
	return fingerprint{Index: r.index, Revision: r.view.Revision(), Hash: kv.Hash, AuthRevision: auth.Revision(), AuthHash: h.Sum32()}, nil
}
