package rpc

import (
	"bufio"
	"context"
	"errors"
	"io"
	"log/slog"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/api/flow"
	"github.com/quoinkv/quoin/internal/api/quoinpb"
	"github.com/quoinkv/quoin/internal/api/wire"
	"github.com/quoinkv/quoin/internal/net/poll"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/keyring"
	"github.com/quoinkv/quoin/internal/transfer/backup"
)

const (
	// exportChunkBytes is the size of etcd's snapshot messages.
	exportChunkBytes = 32 << 10
	// saveChunkBytes is larger, since no client of etcd's reads a backup, and each message costs both ends a wake-up.
	saveChunkBytes = 256 << 10
	// exportSendTimeout is how long one of them may wait for the client. No history is collected meanwhile.
	exportSendTimeout = time.Minute
	replayPoll        = 10 * time.Millisecond
)

var errNoState = status.Error(codes.Unavailable, "quoin: this member has yet to receive the cluster's data: ask another")

var errExportUnread = status.Error(codes.Aborted, "quoin: the snapshot was given up, because its client stopped reading it for a minute: ask again, and keep reading")

type backupService struct {
	quoinpb.UnimplementedBackupServer
	exporter
	keyFile *keyring.KeyFile
}

// Save sends the state as a backup, which is encrypted here because the client need not have the key.
func (s backupService) Save(_ *quoinpb.SaveRequest, stream quoinpb.Backup_SaveServer) error {
	ctx := stream.Context()
	return s.export(ctx, func(view *state.View, confirmed bool) error {
		return inChunks(saveChunkBytes, func(data []byte) error {
			return sendChunk(ctx, &quoinpb.SaveResponse{Data: data})
		}, func(out io.Writer) error {
			self := s.member.Status()
			writer := backup.Writer{ClusterID: self.ClusterID, MemberID: self.ID, History: s.member.History()}
			return backup.Save(ctx, out, writer, view, backup.KeyOf(s.keyFile), confirmed)
		})
	})
}

// An exporter sends the whole state, as a backup or as etcd's snapshot.
type exporter struct {
	store
	turns *flow.Gate
	log   *slog.Logger
}

// export calls send with a view that holds every acknowledged write, if the member can make sure of that. If it
// cannot, it gives what it has, as etcd does: a cluster that has lost its quorum is the one most in need of a copy.
func (s exporter) export(ctx context.Context, send func(view *state.View, confirmed bool) error) error {
	turn, err := callOf(ctx).Flow.Acquire(ctx, s.turns, 1)
	if err != nil {
		return err
	}
	defer turn.Release()
	// A restored member has a leader before it is ready, and a revision that no client may see.
	confirmed := callOf(ctx).Flow.CatchUp(ctx) && s.member.Status().Ready
	if !confirmed && ctx.Err() == nil {
		s.log.Warn("a snapshot is taken without a quorum, and may lack the latest writes")
		s.awaitReplay(ctx)
	}
	if err := OutOfService(s.member.Status().Health); err != nil {
		return err
	}
	view, err := s.permittedView(ctx)
	if err != nil {
		return err
	}
	defer view.Release()
	if len(view.Cluster().Members()) == 0 {
		return errNoState
	}
	if err := send(view, confirmed && !view.Cluster().Disputed()); err != nil {
		return err
	}
	// The last chunk may have gone out before a fence ended the stream.
	return OutOfService(s.member.Status().Health)
}

// awaitReplay gives a member that has just started the time to apply what it knows to be committed.
func (s exporter) awaitReplay(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	commit := s.member.Status().Commit
	_ = poll.Until(ctx, replayPoll, func() bool { return s.member.Status().Applied >= commit }) // what it has is better than nothing
}

func sendChunk(ctx context.Context, chunk proto.Message) error {
	err := callOf(ctx).Wire.SendWithin(ctx, chunk, exportSendTimeout)
	if errors.Is(err, wire.ErrSendTimeout) {
		return errExportUnread
	}
	return err
}

// inChunks sends what write writes. Each chunk has been encoded by the time that send returns.
func inChunks(size int, send func([]byte) error, write func(io.Writer) error) error {
	out := bufio.NewWriterSize(wire.Chunker{Size: size, Send: send}, size)
	if err := write(out); err != nil {
		return err
	}
	return out.Flush()
}
