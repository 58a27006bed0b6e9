package kv

import (
	"cmp"
	"errors"
	"fmt"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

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

// DeleteLeased deletes the keys that a lease holds.
func (k *Keyspace) DeleteLeased(id int64) error {
	var keys []*keyHistory
	var bytes int64
	eachAttached(k.attached, id, func(h *keyHistory) bool {
		keys, bytes = append(keys, h), bytes+int64(len(h.key))+rowOverheadBytes
		return true
	})
	if bytes > k.allowance {
		return ErrWriteTooLarge
	}
	k.open = false
	for _, h := range keys {
		k.change(h, new(record), nil)
	}
	return nil
}

// Compact moves the compaction revision. What that frees leaves Size at once, and is deleted later, by Collect.
func (k *Keyspace) Compact(rev int64) error {
	switch {
	case rev <= k.compacted:
		return ErrCompacted
	case rev > k.revision:
		return ErrFutureRev
	}
	for i, end := k.changes.search(k.compacted+1), k.changes.search(rev+1); i < end; i++ {
		r := k.changes.at(i)
		freed := freedAt(r)
		if k.size -= freed; freed > 0 && k.quotas != nil {
			k.refund(r, freed)
		}
	}
	k.foldQuotas()
	k.compacted = rev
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

// deletionBytes returns the most that a deletion writes, in a command that writes others bytes before it. While
// deleting every key would take a small part of what is allowed, that bound will do, and saves a pass over the range.
func (k *Keyspace) deletionBytes(req *pb.DeleteRangeRequest, others int64) (bytes int64) {
	keys := span{req.GetKey(), req.GetRangeEnd()}
	if keys.single() {
		return int64(len(keys.key)) + rowOverheadBytes
	}
	if all := k.liveKeyBytes + int64(k.live.Len())*rowOverheadBytes; others+all <= k.allowance/8 {
		return all
	}
	k.each(keys, k.revision, func(r *record) bool {
		bytes += int64(len(r.of.key)) + rowOverheadBytes
		return true
	})
	return bytes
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
	if after > max(k.budget/8, minReadBytes) {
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
	case k.replies.unread > max(k.budget/2, minUnreadBytes):
		d.drop(errTooManyUnread)
	default:
		k.replies.unread += int64(keys.Len()) * selectedKeyBytes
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
	if errors.Is(err, ErrSortTooLarge) {
		d.drop(err)
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return resp, k.list(d, keys, resp.GetResponseRange())
}

func (k *Keyspace) put(req *pb.PutRequest, d *draft) (resp *pb.PutResponse, err error) {
	h := k.historyOf(req.GetKey())
	prev := h.newest.Load()
	r, value := &record{version: 1, lease: req.GetLease()}, req.GetValue()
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
	k.change(h, r, value)
	k.tally.Puts++
	k.tally.PutBytes += len(h.key) + len(value)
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
	keys.add(prev)
	return k.list(d, keys, into)
}

func (k *Keyspace) deleteRange(req *pb.DeleteRangeRequest, d *draft) (resp *pb.DeleteRangeResponse, err error) {
	k.tally.Deletes++
	deleted := k.newSelection(false)
	k.each(span{req.GetKey(), req.GetRangeEnd()}, k.revision, func(r *record) bool { deleted.add(r); return true })
	if d.wanted {
		resp = &pb.DeleteRangeResponse{Deleted: int64(deleted.Len())}
		if req.GetPrevKv() {
			if err := k.list(d, deleted, resp); err != nil {
				return nil, err
			}
		}
	}
	for _, r := range deleted.records {
		k.change(r.of, new(record), nil)
	}
	if resp != nil {
		resp.Header = k.header()
	}
	return resp, nil
}

// change gives r the command's revision and the next sub-revision, and adds it to the index and the digest.
func (k *Keyspace) change(h *keyHistory, r *record, value []byte) {
	if !k.open {
		k.open, k.nextSub = true, 0
		k.revision++
	}
	r.of, r.mod, r.sub, r.valueLen = h, k.revision, k.nextSub, uint32(len(value))
	k.nextSub++
	if r.version == 1 {
		r.create = r.mod
	}
	if len(value) > 0 {
		encoded := r.encode(value)
		r.data.Store(&encoded[0])
		k.batch.Fold(encoded)
	} else {
		k.scratch = r.appendEncoded(k.scratch[:0], nil)
		k.batch.Fold(k.scratch)
	}
	if k.link(h, r); k.quotas != nil {
		k.charge(r)
	}

	bytes := r.weight() + rowOverheadBytes
	k.unwritten = append(k.unwritten, r)
	k.unwrittenBytes += bytes
	k.allowance -= bytes
}
