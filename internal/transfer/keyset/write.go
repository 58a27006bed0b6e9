package keyset

import (
	"context"
	"errors"
	"fmt"
	"strings"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/quoinkv/quoin/internal/transfer/timeline/timelinepb"
)

const (
	// batchKeys and batchBytes fit the default limits of etcd and Quoin. A nested txn needs one operation to spare.
	batchKeys  = 127
	batchBytes = 1 << 20
)

// A Txn sends a txn to a cluster, in some caller's name. Its errors are etcd's.
type Txn func(context.Context, *pb.TxnRequest) (*pb.TxnResponse, error)

// A Writer carries out plans. Its writes are guarded, so sending one twice does no harm.
type Writer struct {
	Txn Txn
	// Report is told of each key that was to be written, with its own action if it was, or was found as that would leave it.
	Report func(key []byte, done Action) error
	// Tally is what has become of the plan so far.
	Tally Tally

	maxKeys int
}

// Begin finds what the cluster would refuse before anything is written, by compares that never hold: the largest
// value, and with eachKey any key that the caller may not write. It comes before Write.
func (w *Writer) Begin(ctx context.Context, p *Plan, eachKey bool) error {
	w.Tally, w.maxKeys = p.Unwritten(), batchKeys
	if eachKey {
		if err := w.inBatches(p, func(batch []*Edit) error { return w.try(ctx, batch, false) }); err != nil {
			return err
		}
	}
	if p.largest == nil {
		return nil
	}
	return w.try(ctx, []*Edit{p.largest}, true)
}

func (w *Writer) try(ctx context.Context, batch []*Edit, withValues bool) error {
	trials := make([]*pb.TxnRequest, len(batch))
	for i, e := range batch {
		trial := &Edit{Action: e.Action, Key: e.Key, Lease: e.Lease, Guard: -1}
		if withValues {
			trial.Value = e.Value
		}
		trials[i] = guarded(trial)
	}
	reply, err := w.Txn(ctx, nest(trials...))
	switch known := rpctypes.Error(err); {
	case err == nil:
		w.Tally.FirstRevision = reply.Header.Revision + 1
		return nil
	case len(batch) == 1:
		return fmt.Errorf("nothing was written, as %q cannot be: %w", batch[0].Key, err)
	case !errors.Is(known, rpctypes.ErrPermissionDenied) && !errors.Is(known, rpctypes.ErrTooManyOps) && !tooLarge(err):
		return err
	}
	if err := w.try(ctx, batch[:len(batch)/2], withValues); err != nil {
		return err
	}
	return w.try(ctx, batch[len(batch)/2:], withValues)
}

// Write makes a plan's edits, in txns of many keys. One key's race holds back no other.
func (w *Writer) Write(ctx context.Context, p *Plan) error {
	return w.inBatches(p, func(batch []*Edit) error { return w.write(ctx, batch) })
}

func (w *Writer) inBatches(p *Plan, send func([]*Edit) error) error {
	var batch []*Edit
	bytes := 0
	for e, err := range p.Edits() {
		if err != nil {
			return err
		}
		if !Writes(e.Action) {
			continue
		}
		if bytes += sizeOf(e); len(batch) >= w.maxKeys || len(batch) > 0 && bytes > batchBytes {
			if err := send(batch); err != nil {
				return err
			}
			batch, bytes = batch[:0], sizeOf(e)
		}
		batch = append(batch, e)
	}
	if len(batch) == 0 {
		return nil
	}
	return send(batch)
}

func (w *Writer) write(ctx context.Context, batch []*Edit) error {
	txns := make([]*pb.TxnRequest, len(batch))
	for i, e := range batch {
		txns[i] = guarded(e)
	}
	reply, err := w.Txn(ctx, nest(txns...))
	switch known := rpctypes.Error(err); {
	case err == nil:
		return w.settle(ctx, batch, reply)
	case len(batch) == 1 && errors.Is(known, rpctypes.ErrLeaseNotFound):
		return w.report(batch[0], timelinepb.Edit_LEASE_ENDED, 0)
	case len(batch) == 1:
		return fmt.Errorf("write %q: %w", batch[0].Key, err)
	case errors.Is(known, rpctypes.ErrTooManyOps):
		w.maxKeys = len(batch) / 2
	case !errors.Is(known, rpctypes.ErrLeaseNotFound) && !tooLarge(err):
		return fmt.Errorf("write %q and the next %d: %w", batch[0].Key, len(batch)-1, err)
	}
	if err := w.write(ctx, batch[:len(batch)/2]); err != nil {
		return err
	}
	return w.write(ctx, batch[len(batch)/2:])
}

// tooLarge is true of the server's refusal and of gRPC's, which has no code of its own.
func tooLarge(err error) bool {
	return errors.Is(rpctypes.Error(err), rpctypes.ErrRequestTooLarge) ||
		status.Code(err) == codes.ResourceExhausted && strings.Contains(err.Error(), "larger than max")
}

// settle reports a batch. A guard also fails on the writer's own write, if the reply to that was lost.
func (w *Writer) settle(ctx context.Context, batch []*Edit, reply *pb.TxnResponse) error {
	var failed []*Edit
	var keys [][]byte
	for i, e := range batch {
		if !reply.Responses[i].GetResponseTxn().GetSucceeded() {
			failed, keys = append(failed, e), append(keys, e.Key)
		} else if err := w.report(e, e.Action, reply.Header.Revision); err != nil {
			return err
		}
	}
	found, err := w.Txn.lookup(ctx, keys)
	if err != nil {
		return err
	}
	for i, e := range failed {
		wanted := &mvccpb.KeyValue{Value: e.Value, Lease: e.Lease}
		if e.Action == timelinepb.Edit_DELETE {
			wanted = nil
		}
		outcome, revision := timelinepb.Edit_RACED, int64(0)
		if Same(wanted, found[i]) {
			outcome, revision = e.Action, max(reply.Header.Revision, found[i].GetModRevision())
		}
		if err := w.report(e, outcome, revision); err != nil {
			return err
		}
	}
	return nil
}

func (w *Writer) report(e *Edit, done Action, revision int64) error {
	w.Tally.add(done, revision)
	return w.Report(e.Key, done)
}

func guarded(e *Edit) *pb.TxnRequest {
	op := &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: &pb.PutRequest{Key: e.Key, Value: e.Value, Lease: e.Lease}}}
	if e.Action == timelinepb.Edit_DELETE {
		op.Request = &pb.RequestOp_RequestDeleteRange{RequestDeleteRange: &pb.DeleteRangeRequest{Key: e.Key}}
	}
	unchanged := &pb.Compare{Key: e.Key, Target: pb.Compare_MOD, Result: pb.Compare_EQUAL, TargetUnion: &pb.Compare_ModRevision{ModRevision: e.Guard}}
	return &pb.TxnRequest{Compare: []*pb.Compare{unchanged}, Success: []*pb.RequestOp{op}}
}

func nest(txns ...*pb.TxnRequest) *pb.TxnRequest {
	outer := &pb.TxnRequest{}
	for _, txn := range txns {
		outer.Success = append(outer.Success, &pb.RequestOp{Request: &pb.RequestOp_RequestTxn{RequestTxn: txn}})
	}
	return outer
}
