package api

import (
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/state/kv"
)

// kvService is described by hand, because Range replies with bytes that are encoded already.
type kvService struct{ *Server }

func (s kvService) describe() *grpc.ServiceDesc {
	return &grpc.ServiceDesc{
		ServiceName: pb.KV_ServiceDesc.ServiceName,
		Methods: []grpc.MethodDesc{
			unary("Range", s.rangeKeys),
			unary("Put", s.put),
			unary("DeleteRange", s.deleteRange),
			unary("Txn", s.txn),
			unary("Compact", s.compact),
		},
		Streams: []grpc.StreamDesc{streaming("RangeStream", s.rangeStream)},
	}
}

func (s kvService) put(c *call, r *pb.PutRequest) (*pb.PutResponse, error) {
	if err := state.ValidatePut(r); err != nil {
		return nil, err
	}
	var reads readSet
	reads.addPut(r)
	return write[*pb.PutResponse](c, &reads, &command.Command{Op: &command.Command_Put{Put: r}})
}

func (s kvService) deleteRange(c *call, r *pb.DeleteRangeRequest) (*pb.DeleteRangeResponse, error) {
	if err := state.ValidateDelete(r); err != nil {
		return nil, err
	}
	var reads readSet
	reads.addDelete(r)
	return write[*pb.DeleteRangeResponse](c, &reads, &command.Command{Op: &command.Command_DeleteRange{DeleteRange: r}})
}

func (s kvService) txn(c *call, r *pb.TxnRequest) (*pb.TxnResponse, error) {
	if err := state.ValidateTxn(r, s.opts.MaxTxnOps); err != nil {
		return nil, err
	}
	if state.IsReadOnly(r) {
		return s.readTxn(c, r)
	}
	var reads readSet
	reads.addTxn(r)
	return write[*pb.TxnResponse](c, &reads, &command.Command{Op: &command.Command_Txn{Txn: r}})
}

func (s kvService) readTxn(c *call, r *pb.TxnRequest) (reply *pb.TxnResponse, err error) {
	if !state.IsSerializable(r) {
		if err := s.linearize(c); err != nil {
			return nil, err
		}
	}
	var reads readSet
	reads.addTxn(r)
	err = read(c, reading[*kv.TxnReply]{
		visits: reads.visits,
		plan:   func(view *state.View) (*kv.TxnReply, error) { return view.SelectTxn(c.caller, r) },
		build: func(view *state.View, planned *kv.TxnReply) (err error) {
			if reply, err = planned.Build(); err == nil {
				reply.Header = s.header(view.Revision())
				s.member.CountReads(len(r.Compare)+len(reply.Responses), 1)
			}
			return err
		},
	})
	return reply, err
}

// compact does not wait for a physical removal: the history counts against nothing from the moment it is compacted.
func (s kvService) compact(c *call, r *pb.CompactionRequest) (*pb.CompactionResponse, error) {
	return apply[*pb.CompactionResponse](c, s.Server, &command.Command{Op: &command.Command_Compact{Compact: r}})
}

// firstKey returns the key that a request is about, if it is about keys.
func firstKey(request proto.Message) []byte {
	switch r := request.(type) {
	case *pb.RangeRequest:
		return r.Key
	case *pb.PutRequest:
		return r.Key
	case *pb.DeleteRangeRequest:
		return r.Key
	case *pb.TxnRequest:
		if len(r.Compare) > 0 {
			return r.Compare[0].Key
		}
		if len(r.Success) > 0 {
			return firstKey(requestOf(r.Success[0]))
		}
	}
	return nil
}

func requestOf(op *pb.RequestOp) proto.Message {
	switch op := op.GetRequest().(type) {
	case *pb.RequestOp_RequestRange:
		return op.RequestRange
	case *pb.RequestOp_RequestPut:
		return op.RequestPut
	case *pb.RequestOp_RequestDeleteRange:
		return op.RequestDeleteRange
	case *pb.RequestOp_RequestTxn:
		return op.RequestTxn
	}
	return nil
}
