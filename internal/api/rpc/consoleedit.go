package rpc

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/quoinkv/quoin/internal/api/consolepb"
	"github.com/quoinkv/quoin/internal/api/flow"
	"github.com/quoinkv/quoin/internal/api/wire"
	"github.com/quoinkv/quoin/internal/disk/spool"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/transfer/keyset"
	"github.com/quoinkv/quoin/internal/transfer/timeline"
)

const (
	// listedKeys is how many keys of each action a call lists.
	listedKeys       = 200
	progressInterval = 100 * time.Millisecond
	// uploadTime is how long an import may wait for its file, in all.
	uploadTime = 10 * time.Minute
)

func (s consoleService) Undo(r *consolepb.UndoRequest, stream consolepb.Console_UndoServer) error {
	ctx, window := stream.Context(), r.GetWindow()
	return s.edit(ctx, r.Write, func(plan *keyset.Plan, _ spool.Place) (int64, error) {
		span := keyset.Span{Key: window.GetKey(), End: window.GetRangeEnd()}
		return 0, s.past.stream(ctx, span, func(view *state.View, t *timeline.Timeline, _ *timelineStream) error {
			return t.PlanUndo(ctx, window, onlyPermitted(ctx, view, plan.Add))
		})
	})
}

func (s consoleService) Import(stream consolepb.Console_ImportServer) error {
	ctx := stream.Context()
	file := &upload{ctx: ctx, parts: wire.ReceiveAll[consolepb.ImportRequest](ctx, &callOf(ctx).Wire), due: time.After(uploadTime)}
	if err := file.receive(); err != nil {
		return err
	}
	first := file.part
	if first.Write && first.Revision == 0 {
		return fmt.Errorf("%w: an import is written against the revision of its plan", timeline.ErrInvalid)
	}
	span := keyset.PrefixSpan(first.Prefix)
	// So that nobody without a right to the keys can make the member store a file.
	if err := s.past.auth().MayRead(callOf(ctx).Access.Caller, span.Key, span.End); err != nil {
		return err
	}
	return s.edit(ctx, first.Write, func(plan *keyset.Plan, place spool.Place) (revision int64, _ error) {
		sorter := keyset.NewSorter(place)
		defer sorter.Close()
		if err := sorter.AddLines(file, span, s.maxRequestBytes); err != nil {
			if file.failure != nil || errors.Is(err, spool.ErrFull) {
				return 0, cmp.Or(file.failure, err)
			}
			return 0, status.Errorf(codes.InvalidArgument, "quoin: the file is refused: %v", err)
		}
		err := s.past.stream(ctx, span, func(view *state.View, t *timeline.Timeline, _ *timelineStream) error {
			revision = cmp.Or(first.Revision, view.Revision())
			source := keyset.NotEmpty(sorter.Keys(), "the file", first.Prefix)
			return keyset.Copy(source, t.Keys(ctx, span, revision), t.Leases(first.DropEndedLeases), first.Prune, onlyPermitted(ctx, view, plan.Add))
		})
		return revision, err
	})
}

// An upload is the file of an import. It ends only where its sender says so.
type upload struct {
	ctx     context.Context
	parts   <-chan wire.Received[consolepb.ImportRequest]
	part    *consolepb.ImportRequest
	due     <-chan time.Time
	failure error
}

func (u *upload) Read(p []byte) (int, error) {
	for len(u.part.Data) == 0 && !u.part.Last && u.failure == nil {
		u.failure = u.receive()
	}
	if len(u.part.Data) == 0 {
		return 0, cmp.Or(u.failure, io.EOF)
	}
	n := copy(p, u.part.Data)
	u.part.Data = u.part.Data[n:]
	return n, nil
}

func (u *upload) receive() error {
	select {
	case next := <-u.parts:
		if errors.Is(next.Err, io.EOF) {
			return status.Error(codes.InvalidArgument, "quoin: the file ended before its last part, so nothing was written")
		}
		if next.Err == nil {
			u.part = next.Request
		}
		return next.Err
	case <-u.due:
		return status.Errorf(codes.Aborted, "quoin: the file did not arrive within %v, so nothing was written: use quoin import", uploadTime)
	case <-u.ctx.Done():
		return u.ctx.Err()
	}
}

// edit makes a plan, tells of it, and writes it if it is to. It holds no view while it writes.
func (s consoleService) edit(ctx context.Context, write bool, makePlan func(*keyset.Plan, spool.Place) (revision int64, _ error)) error {
	c := callOf(ctx)
	turn, err := c.Flow.Acquire(ctx, s.edits, 1)
	if err != nil {
		return err
	}
	defer turn.Release()
	place, err := s.past.spool()
	if err != nil {
		return err
	}
	plan := keyset.NewPlan(place)
	defer plan.Close()
	revision, err := makePlan(plan, place)
	if err != nil {
		return err
	}
	report := &editReport{call: c, next: &consolepb.Progress{Planned: countsOf(plan.Tally), Revision: revision}, listed: map[keyset.Action]int{}}
	for e, err := range plan.Edits() {
		if err != nil {
			return err
		}
		report.list(e.Key, e.Action)
	}
	if err := report.send(plan.Unwritten(), !write); err != nil || !write {
		return err
	}
	writer := keyset.Writer{Txn: s.txn}
	writer.Report = func(key []byte, done keyset.Action) error {
		if !keyset.Writes(done) {
			report.list(key, done)
		}
		if flow.Now()-report.sent < progressInterval {
			return nil
		}
		return report.send(writer.Tally, false)
	}
	if err := writer.Begin(ctx, plan, false); err != nil {
		return err
	}
	err = writer.Write(ctx, plan)
	return cmp.Or(err, report.send(writer.Tally, err == nil))
}

// txn is a keyset.Txn. Each is audited as if the client had sent it.
func (s consoleService) txn(ctx context.Context, txn *pb.TxnRequest) (*pb.TxnResponse, error) {
	c := callOf(ctx)
	c.Flow.RequestBytes = 0
	if err := c.Err(); err != nil {
		return nil, err
	}
	reply, err := s.kv.Txn(ctx, txn)
	s.auditor.Call(&c.Access, c.Wire.Conn.Remote, pb.KV_Txn_FullMethodName, txn, err)
	if err != nil {
		return nil, txnFailure{status.Convert(c.Failure(err))}
	}
	return reply, nil
}

// A txnFailure is a status error whose text can end another's sentence.
type txnFailure struct{ status *status.Status }

func (f txnFailure) GRPCStatus() *status.Status { return f.status }

func (f txnFailure) Error() string {
	return strings.TrimPrefix(strings.TrimPrefix(f.status.Message(), "quoin: "), "etcdserver: ")
}

type editReport struct {
	call   *Call
	next   *consolepb.Progress
	listed map[keyset.Action]int
	sent   time.Duration
}

func (r *editReport) list(key []byte, a keyset.Action) {
	if r.listed[a]++; r.listed[a] <= listedKeys {
		r.next.Keys = append(r.next.Keys, &consolepb.Progress_Key{Action: keyset.Name(a), Key: key})
	}
}

func (r *editReport) send(done keyset.Tally, finished bool) error {
	if r.next.Done, r.next.Finished = countsOf(done), finished; done.LastRevision != 0 {
		r.next.FirstRevision, r.next.LastRevision = done.FirstRevision, done.LastRevision
	}
	err := r.call.Wire.SendWithin(r.call, r.next, exportSendTimeout)
	r.next.Keys, r.sent = nil, flow.Now()
	return err
}

func countsOf(t keyset.Tally) *consolepb.Progress_Counts {
	return &consolepb.Progress_Counts{
		Created: t.Created, Updated: t.Updated, Deleted: t.Deleted, Unchanged: t.Unchanged, WrittenLater: t.WrittenLater, LeaseEnded: t.LeaseEnded, Raced: t.Raced,
	}
}
