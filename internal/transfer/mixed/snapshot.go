package mixed

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"

	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/core/datadir"
	"github.com/quoinkv/quoin/internal/disk/durable"
	"github.com/quoinkv/quoin/internal/disk/pebblestore"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/transfer/etcdfile"
	"github.com/quoinkv/quoin/internal/transfer/image"
)

// SendSnapshot implements member.Bridge.
func (b *Bridge) SendSnapshot(ctx context.Context, request *raftpb.Message) error {
	view := b.member.View()
	defer view.Release()
	if !view.Cluster().Mixed() || view.Term() > request.GetTerm() {
		return errors.New("the state has moved on since the snapshot was asked for")
	}
	database, err := etcdfile.NewDatabase(ctx, view)
	if err != nil {
		return err
	}
	m := proto.CloneOf(request)
	m.Snapshot = etcdfile.RaftSnapshot(view.Place())
	return b.wire.SendSnapshot(ctx, m, func(out io.Writer) error {
		buffered := bufio.NewWriterSize(out, 256<<10)
		_, err := database.Write(ctx, buffered)
		return cmp.Or(err, buffered.Flush())
	})
}

// spoolPath is where a leader's database waits to be read, which cannot be done as it arrives.
func (b *Bridge) spoolPath() string {
	return filepath.Join(datadir.Root(b.opts.Storage), "snapshot.db"+durable.TempSuffix)
}

func (h wireHandler) Snapshot(m *raftpb.Message, database io.Reader) error {
	snapshot := m.GetSnapshot()
	return h.member.Snapshot(m, database, func(database io.Reader, into *pebblestore.Store) error {
		spool, err := os.OpenFile(h.spoolPath(), os.O_RDWR|os.O_CREATE|os.O_TRUNC, 0o600)
		if err != nil {
			return err
		}
		defer os.Remove(spool.Name())
		defer spool.Close()
		size, err := io.Copy(spool, database)
		if err != nil {
			return err
		}
		db, err := etcdfile.OpenDB(spool, size)
		if err != nil {
			return err
		}
		place, err := db.PlaceIn(snapshot)
		if err != nil {
			return err
		}
		if err := BuildKeys(h.ctx, into, db); err != nil {
			return err
		}
		return state.SetPlace(into, place)
	})
}

// BuildKeys fills an empty store from etcd's database. state.SetPlace completes it.
func BuildKeys(ctx context.Context, into *pebblestore.Store, db *etcdfile.DB) error {
	builder := state.NewBuilder(into, state.Options{})
	if _, err := image.Fill(ctx, builder, db); err != nil {
		return err
	}
	return builder.FinishKeys()
}
