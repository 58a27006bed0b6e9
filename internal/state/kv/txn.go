package kv

import (
	"bytes"
	"cmp"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
)

// path is the way that a txn's compares send it: the branch, and the path of each txn nested in that branch.
type path struct {
	succeeded bool
	ops       []*pb.RequestOp
	nested    []path
}

// choosePath evaluates every compare on the way, the nested ones too, before any operation has run.
func (v *View) choosePath(txn *pb.TxnRequest) (path, error) {
	p := path{succeeded: true, ops: txn.GetSuccess()}
	for _, c := range txn.GetCompare() {
		ok, err := v.holds(c)
		if err != nil {
			return p, err
		}
		if !ok {
			p = path{ops: txn.GetFailure()}
			break
		}
	}
	for _, op := range p.ops {
		if inner := op.GetRequestTxn(); inner != nil {
			nested, err := v.choosePath(inner)
			if err != nil {
				return p, err
			}
			p.nested = append(p.nested, nested)
		}
	}
	return p, nil
}

// walk calls fn for each Range, Put and DeleteRange on the path, in order, until it fails.
func (p path) walk(fn func(*pb.RequestOp) error) (err error) {
	nested := p.nested
	for _, op := range p.ops {
		if op.GetRequestTxn() != nil {
			err, nested = nested[0].walk(fn), nested[1:]
		} else {
			err = fn(op)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// holds reports whether c is true of every key in its range.
func (v *View) holds(c *pb.Compare) (ok bool, err error) {
	rd := reader{view: v, caching: cachingOf(len(c.GetRangeEnd()) > 0)}
	defer rd.close()
	keys := span{c.GetKey(), c.GetRangeEnd()}
	check := func(r *record) bool {
		var value []byte
		if c.GetTarget() == pb.Compare_VALUE {
			value, err = rd.value(r)
		}
		return err == nil && matches(c, &r.numbers, value)
	}
	var found bool
	if keys.single() { // saves an allocation
		r := v.get(keys.key, v.revision)
		found = r.live()
		ok = found && check(&r)
	} else {
		v.each(keys, v.revision, func(r *record) bool { found, ok = true, check(r); return ok })
	}
	if !found {
		return c.GetTarget() != pb.Compare_VALUE && matches(c, &numbers{}, nil), nil
	}
	return ok, err
}

// matches follows etcd in taking an unknown target for equal, and an unknown operator for true.
func matches(c *pb.Compare, r *numbers, value []byte) bool {
	order := 0
	switch c.GetTarget() {
	case pb.Compare_VALUE:
		order = bytes.Compare(value, c.GetValue())
	case pb.Compare_CREATE:
		order = cmp.Compare(r.create, c.GetCreateRevision())
	case pb.Compare_MOD:
		order = cmp.Compare(r.mod, c.GetModRevision())
	case pb.Compare_VERSION:
		order = cmp.Compare(r.version, c.GetVersion())
	case pb.Compare_LEASE:
		order = cmp.Compare(r.lease, c.GetLease())
	}
	switch c.GetResult() {
	case pb.Compare_EQUAL:
		return order == 0
	case pb.Compare_NOT_EQUAL:
		return order != 0
	case pb.Compare_GREATER:
		return order > 0
	case pb.Compare_LESS:
		return order < 0
	}
	return true
}

// checkRange judges the revision of a Range inside a txn, where etcd does not take a negative one for the current.
func (v *View) checkRange(req *pb.RangeRequest) error {
	switch rev := req.GetRevision(); {
	case rev > v.revision:
		return ErrFutureRev
	case rev != 0 && rev < v.compacted:
		return ErrCompacted
	}
	return nil
}

// TxnReply is a txn's reply before its values are read.
type TxnReply struct {
	// Response is complete but for the keys.
	Response *pb.TxnResponse
	lists
}

// SelectTxn runs a valid txn that has no Put and no DeleteRange.
func (v *View) SelectTxn(txn *pb.TxnRequest) (*TxnReply, error) {
	p, err := v.choosePath(txn)
	if err != nil {
		return nil, err
	}
	if err := p.walk(func(op *pb.RequestOp) error { return v.checkRange(op.GetRequestRange()) }); err != nil {
		return nil, err
	}
	reply := &TxnReply{}
	reply.Response, err = p.run(func(op *pb.RequestOp) (*pb.ResponseOp, error) {
		resp, keys, err := v.rangeOp(op.GetRequestRange())
		if err == nil {
			reply.add(keys, resp.GetResponseRange())
		}
		return resp, err
	})
	if err != nil {
		return nil, err
	}
	reply.Response.Header.Revision = v.revision
	return reply, nil
}

// Build reads the values. The view must still be open.
func (t *TxnReply) Build() (*pb.TxnResponse, error) {
	for _, l := range t.parts {
		if err := l.fill(); err != nil {
			return nil, err
		}
	}
	return t.Response, nil
}

// run makes the reply to the path from the reply that do gives to each Range, Put and DeleteRange.
func (p path) run(do func(*pb.RequestOp) (*pb.ResponseOp, error)) (*pb.TxnResponse, error) {
	resp := &pb.TxnResponse{
		Header: &pb.ResponseHeader{}, Succeeded: p.succeeded, Responses: make([]*pb.ResponseOp, len(p.ops)),
	}
	nested := p.nested
	for i, op := range p.ops {
		var err error
		if op.GetRequestTxn() != nil {
			inner := &pb.ResponseOp_ResponseTxn{}
			inner.ResponseTxn, err = nested[0].run(do)
			resp.Responses[i], nested = &pb.ResponseOp{Response: inner}, nested[1:]
		} else {
			resp.Responses[i], err = do(op)
		}
		if err != nil {
			return nil, err
		}
	}
	return resp, nil
}

// rangeOp returns a reply, and the keys that it still lacks.
func (v *View) rangeOp(req *pb.RangeRequest) (*pb.ResponseOp, *Selection, error) {
	s, err := v.Select(req)
	if err != nil {
		return nil, nil, err
	}
	resp := &pb.RangeResponse{Header: v.header(), Count: s.Count, More: s.More}
	return &pb.ResponseOp{Response: &pb.ResponseOp_ResponseRange{ResponseRange: resp}}, s, nil
}

func (v *View) header() *pb.ResponseHeader { return &pb.ResponseHeader{Revision: v.revision} }
