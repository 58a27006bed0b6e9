package api

import (
	"bufio"
	"cmp"
	"context"
	"io"
	"slices"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/api/quoinpb"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/transfer/backup"
	"github.com/quoinkv/quoin/internal/transfer/etcdfile"
	"github.com/quoinkv/quoin/internal/transfer/image"
)

const (
	// exportChunkBytes is the size of etcd's snapshot messages.
	exportChunkBytes = 32 << 10
	// exportSendTimeout is how long one of them may wait for the client. No history is collected meanwhile.
	exportSendTimeout = time.Minute
)

var errExportUnread = status.Error(codes.Aborted, "quoin: the snapshot was given up, because its client stopped reading it")

// Snapshot sends the state as a snapshot that etcd restores. It is made as it is sent, and touches no disk.
func (s maintenanceService) Snapshot(_ *pb.SnapshotRequest, stream pb.Maintenance_SnapshotServer) error {
	ctx := stream.Context()
	return s.export(ctx, func(view *state.View, _ bool) error {
		snapshot, err := etcdfile.NewSnapshot(ctx, image.OfView(view))
		if err != nil {
			return err
		}
		remaining := uint64(snapshot.Size())
		var trailer []byte
		err = inChunks(func(blob []byte) error {
			remaining -= uint64(len(blob))
			return callOf(ctx).sendChunk(&pb.SnapshotResponse{RemainingBytes: remaining, Blob: blob, Version: etcdfile.StorageVersion})
		}, func(out io.Writer) (err error) {
			trailer, err = snapshot.Write(ctx, out)
			return err
		})
		if err != nil {
			return err
		}
		return callOf(ctx).sendChunk(&pb.SnapshotResponse{Blob: trailer, Version: etcdfile.StorageVersion})
	})
}

type backupService struct {
	quoinpb.UnimplementedBackupServer
	*Server
}

// Save sends the state as a backup, which is encrypted here because the client need not have the key.
func (s backupService) Save(_ *quoinpb.SaveRequest, stream quoinpb.Backup_SaveServer) error {
	ctx := stream.Context()
	return s.export(ctx, func(view *state.View, confirmed bool) error {
		return inChunks(func(data []byte) error {
			return callOf(ctx).sendChunk(&quoinpb.SaveResponse{Data: data})
		}, func(out io.Writer) error {
			self := s.member.Status()
			writer := backup.Writer{ClusterID: self.ClusterID, MemberID: self.ID, History: s.member.History()}
			return backup.Save(ctx, out, writer, view, backup.KeyOf(s.opts.KeyFile), confirmed)
		})
	})
}

// export calls send with a view that holds every acknowledged write, if the member can make sure of that. If it
// cannot, it gives what it has, as etcd does: a cluster that has lost its quorum is the one most in need of a copy.
func (s *Server) export(ctx context.Context, send func(view *state.View, confirmed bool) error) error {
	turn, err := callOf(ctx).acquire(ctx, s.budget.exports, 1)
	if err != nil {
		return err
	}
	defer turn.Release()
	confirmed := s.member.Status().Leader != 0 && s.linearize(ctx) == nil
	if !confirmed && ctx.Err() == nil {
		s.log.Warn("a snapshot is taken without a quorum, and may lack the latest writes")
	}
	if err := outOfService(s.member.Status()); err != nil {
		return err
	}
	view, err := s.permittedView(ctx)
	if err != nil {
		return err
	}
	defer view.Release()
	if err := send(view, confirmed && !view.Cluster().Disputed()); err != nil {
		return err
	}
	// The last chunk may have gone out before a fence ended the stream.
	return outOfService(s.member.Status())
}

// sendChunk is send for a call that holds a view, and so must not wait for its client for ever. After an error the
// handler must return, which is the only thing that ends a send in gRPC.
func (c *call) sendChunk(chunk proto.Message) error {
	m, err := c.encode(chunk)
	if err != nil {
		return err
	}
	sent, sender := make(chan error, 1), *c // a copy, since the send may outlive the handler
	go func() { sent <- sender.send(m) }()
	patience := time.NewTimer(exportSendTimeout)
	defer patience.Stop()
	select {
	case err := <-sent:
		return cmp.Or(err, c.Err())
	case <-c.Done():
		return c.Err()
	case <-patience.C:
		return errExportUnread
	}
}

// inChunks sends what write writes. Each chunk has been encoded by the time that send returns.
func inChunks(send func([]byte) error, write func(io.Writer) error) error {
	out := bufio.NewWriterSize(chunker(send), exportChunkBytes)
	if err := write(out); err != nil {
		return err
	}
	return out.Flush()
}

type chunker func([]byte) error

func (send chunker) Write(p []byte) (int, error) {
	for chunk := range slices.Chunk(p, exportChunkBytes) {
		if err := send(chunk); err != nil {
			return 0, err
		}
	}
	return len(p), nil
}
