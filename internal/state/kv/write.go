package kv

import (
	"cmp"
	"errors"
	"fmt"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/state/keyring"
	"github.com/quoinkv/quoin/internal/state/lease"
)

const (
	// maxEntryBytes bounds what one log entry writes, since Pebble takes no batch of 4 GiB. A small entry can reach it:
	// by deleting a vast range. It is part of level 1.
	maxEntryBytes = 2 << 30
	// rowOverheadBytes is the most that a change writes besides its key and value.
	rowOverheadBytes = 96
	// The replies of one round may hold this much, however small the budget: see replyMemory.
	minReadBytes   = 1 << 20
	minUnreadBytes = 32 << 20
)

// ErrReplyDropped is the one error that does not mean a refusal. An *Unread is one too, until it is read.
var ErrReplyDropped = errors.New("the request was applied, but its reply was dropped")

var errTooManyUnread = errors.New("the replies that wait to be sent list more keys than --memory-budget has room for: send fewer such writes at once")

// Each method in this file takes a valid request, and makes one revision if it changes any key. It builds a reply
// only if asked to, as only the member that proposed a command has someone to answer.

// StartEntry begins a log entry.
func (k *Keyspace) StartEntry() { k.entryLimits = entryLimits{allowance: maxEntryBytes} }

// Put applies a Put.
func (k *Keyspace) Put(req *pb.PutRequest, leases *lease.Table, reply bool) (*pb.PutResponse, error) {
	var again repeats
	bytes, err := k.checkPut(req, leases, &again)
	if err != nil {
		return nil, err
	}
	if bytes > k.allowance {
		return nil, ErrWriteTooLarge
	}
	if err := k.allowRepeats(again); err != nil {
		return nil, err
	}
	k.open = false
	draft := draft{wanted: reply}
	resp, err := k.put(req, &draft)
	return finish(&draft, resp, err)
}

// DeleteRange applies a DeleteRange.
func (k *Keyspace) DeleteRange(req *pb.DeleteRangeRequest, reply bool) (*pb.DeleteRangeResponse, error) {
	if k.deletionBytes(req, 0) > k.allowance {
		return nil, ErrWriteTooLarge
	}
	k.open = false
	draft := draft{wanted: reply}
	resp, err := k.deleteRange(req, &draft)
	return finish(&draft, resp, err)
}

// Txn applies a Txn. All of the chosen path is checked before any of it runs.
func (k *Keyspace) Txn(req *pb.TxnRequest, leases *lease.Table, reply bool) (*pb.TxnResponse, error) {
	p, err := k.choosePath(req)
	if err != nil {
		return nil, err
	}
	if err := k.checkPath(p, leases); err != nil {
		return nil, err
	}
	k.open = false
	k.tally.Txns++
	k.tally.Ranges += len(req.GetCompare())
	draft := &draft{wanted: reply}
	if !reply {
		return nil, p.walk(func(op *pb.RequestOp) error { _, err := k.runOp(op, draft); return err })
	}
	resp, err := p.run(func(op *pb.RequestOp) (*pb.ResponseOp, error) { return k.runOp(op, draft) })
	if err == nil {
		resp.Header.Revision = k.revision
	}
	return finish(draft, resp, err)
}

// Compact moves the compaction revision. What that frees leaves Size at once, and is deleted later, by Collect.
func (k *Keyspace) Compact(rev int64) error {
	switch {
	case rev <= k.compacted:
		return ErrCompacted
	case rev > k.revision:
		return ErrFutureRev
	}
	from := k.uncompacted
	if k.compact(rev); k.quotas != nil {
		k.refund(from)
	}
	k.foldQuotas()
	k.tally.Compactions++
	return nil
}

// Raise moves the revision up to rev, which is above it, and compacts there.
func (k *Keyspace) Raise(rev int64) {
	k.revision = rev
	_ = k.Compact(rev) // it is above the last compaction, and not in the future
}

func (k *Keyspace) checkPath(p path, leases *lease.Table) error {
	var total int64
	var again repeats
	err := p.walk(func(op *pb.RequestOp) (err error) {
		var bytes int64
		switch op := op.GetRequest().(type) {
		case *pb.RequestOp_RequestRange:
			err = k.checkRange(op.RequestRange)
		case *pb.RequestOp_RequestPut:
			bytes, err = k.checkPut(op.RequestPut, leases, &again)
		case *pb.RequestOp_RequestDeleteRange:
			bytes = k.deletionBytes(op.RequestDeleteRange, total)
		}
		if total += bytes; err == nil && total > k.allowance {
			return ErrWriteTooLarge
		}
		return err
	})
	if err != nil {
		return err
	}
	return k.allowRepeats(again)
}

// checkPut returns the most that the put writes, and adds to again the value that it repeats.
func (k *Keyspace) checkPut(req *pb.PutRequest, leases *lease.Table, again *repeats) (int64, error) {
	if id := req.GetLease(); id != 0 {
		if _, ok := leases.Get(id); !ok {
			return 0, lease.ErrNotFound
		}
	}
	bytes := PutCost(req) + rowOverheadBytes
	if req.GetIgnoreValue() || req.GetIgnoreLease() {
		prev := k.get(req.GetKey(), k.revision)
		if !prev.live() {
			return 0, ErrKeyNotFound
		}
		if req.GetIgnoreValue() {
			bytes += int64(prev.valueLen)
			again.values, again.bytes = again.values+1, again.bytes+int64(prev.valueLen)
		}
	}
	return bytes, nil
}

// replyMemory is what the replies of one round hold. Apply cannot wait for memory, and after a crash it builds replies
// for callers who have gone. So past its share of the budget it leaves values unread, and past another it drops replies.
// That changes nothing but the replies.
type replyMemory struct{ read, unread int64 }

// draft is a command's reply, while it is being built.
type draft struct {
	wanted  bool
	dropped error
	unread  lists
}

func (d *draft) drop(why error) {
	d.wanted, d.dropped = false, fmt.Errorf("%w: %w", ErrReplyDropped, why)
}

// finish returns a reply, or the error that stands for it.
func finish[R proto.Message](d *draft, resp R, err error) (none R, _ error) {
	switch {
	case err != nil || d.dropped != nil:
		return none, cmp.Or(err, d.dropped)
	case len(d.unread.parts) > 0:
		return none, &Unread{resp, d.unread}
	}
	return resp, nil
}

// mayRead reports whether the round's replies have room for so many more bytes, and counts them if so.
func (k *Keyspace) mayRead(bytes int) bool {
	after := k.replies.read + int64(bytes)
	if after > max(k.budget.Shared/8, minReadBytes) {
		return false
	}
	k.replies.read = after
	return true
}

// list puts keys in a reply, or leaves them to be read later.
func (k *Keyspace) list(d *draft, keys *Selection, into proto.Message) error {
	switch {
	case k.mayRead(keys.Memory()):
		return list{keys, into}.fill()
	case k.replies.unread > max(k.budget.Shared/2, minUnreadBytes):
		d.drop(errTooManyUnread)
	default:
		k.replies.unread += int64(keys.held)
		d.unread.add(keys, into)
	}
	return nil
}

func (k *Keyspace) runOp(op *pb.RequestOp, d *draft) (*pb.ResponseOp, error) {
	switch op := op.GetRequest().(type) {
	case *pb.RequestOp_RequestPut:
		resp, err := k.put(op.RequestPut, d)
		if resp == nil {
			return nil, err
		}
		return &pb.ResponseOp{Response: &pb.ResponseOp_ResponsePut{ResponsePut: resp}}, nil
	case *pb.RequestOp_RequestDeleteRange:
		resp, err := k.deleteRange(op.RequestDeleteRange, d)
		if resp == nil {
			return nil, err
		}
		return &pb.ResponseOp{Response: &pb.ResponseOp_ResponseDeleteRange{ResponseDeleteRange: resp}}, nil
	}
	if k.tally.Ranges++; !d.wanted {
		return nil, nil
	}
	resp, keys, err := k.rangeOp(op.GetRequestRange())
	if errors.Is(err, ErrSortTooLarge) || errors.Is(err, ErrTooManyAtOnce) {
		d.drop(err)
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return resp, k.list(d, keys, resp.GetResponseRange())
}

func (k *Keyspace) put(req *pb.PutRequest, d *draft) (resp *pb.PutResponse, err error) {
	at := k.locate(req.GetKey())
	prev := &record{req.GetKey(), at.newest}
	r, value := &record{req.GetKey(), numbers{version: 1, lease: req.GetLease()}}, req.GetValue()
	if prev.live() {
		r.create, r.version = prev.create, prev.version+1
		if req.GetIgnoreLease() {
			r.lease = prev.lease
		}
		if req.GetIgnoreValue() {
			if value, err = k.value(prev); err != nil {
				return nil, err
			}
		}
	}
	if d.wanted {
		resp = &pb.PutResponse{}
		if req.GetPrevKv() && prev.live() {
			if err := k.listPrevious(d, prev, resp); err != nil {
				return nil, err
			}
		}
	}
	k.change(r, &at, value)
	k.tally.Puts++
	k.tally.PutBytes += len(r.key) + len(value)
	if resp != nil {
		resp.Header = k.header()
	}
	return resp, nil
}

func (k *Keyspace) listPrevious(d *draft, prev *record, into *pb.PutResponse) (err error) {
	if k.mayRead(prev.encodedSize()) { // saves making a selection
		into.PrevKv, err = k.keyValue(prev)
		return err
	}
	keys := k.newSelection(false)
	keys.addCopy(prev)
	return k.list(d, keys, into)
}

// change makes r the newest record of its key, which was found at a place.
func (k *Keyspace) change(r *record, at *place, value []byte) {
	k.number(r, value)
	k.link(r, at)
	k.store(r, &at.newest, value)
}

// number gives r the command's revision and the next sub-revision.
func (k *Keyspace) number(r *record, value []byte) {
	if !k.open {
		k.open, k.nextSub = true, 0
		k.revision++
	}
	r.recordID, r.valueLen = recordID{k.revision, k.nextSub}, uint32(len(value))
	if k.nextSub++; r.version == 1 {
		r.create = r.mod
	}
}

// store adds a record that the index has to the digest, the batch, the quotas and what is cached.
func (k *Keyspace) store(r *record, prev *numbers, value []byte) {
	if len(value) > 0 {
		encoded := r.encode(value)
		k.batch.Fold(encoded)
		k.round.written.push(r.recordID, encoded)
		k.unwritten = append(k.unwritten, r.valueIn(encoded))
		k.unwrittenBytes += int64(rowFramingBytes + keyring.RowOverhead + len(value))
	} else {
		k.scratch = r.appendEncoded(k.scratch[:0], nil)
		k.batch.Fold(k.scratch)
	}
	if prev.valueLen > 0 && len(k.round.replaced) < maxReplacedInRound {
		k.round.replaced = append(k.round.replaced, replacedValue{prev.recordID, cacheCost(&record{r.key, *prev})})
	}
	if k.quotas != nil {
		k.charge(r)
	}
	writeRecord(k.batch, r, k.stamp)
	k.recent.append(r)
	k.allowance -= r.weight() + rowOverheadBytes
}
