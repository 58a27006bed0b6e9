package kv

import (
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quoinkv/quoin/internal/state/keytree"
)

const (
	// tombstonePageBytes is how many bytes of tombstones enter the trees at a time.
	tombstonePageBytes = 64 << 10
	// manyDeletions is the number from which the batch is given room beforehand.
	manyDeletions = 4096
)

// DeleteLeased deletes the keys that a lease holds.
func (k *Keyspace) DeleteLeased(id int64) error {
	var keys, keyBytes int64
	eachAttached(&k.attached, id, func(key []byte) bool { keys, keyBytes = keys+1, keyBytes+int64(len(key)); return true })
	if keyBytes+keys*rowOverheadBytes > k.allowance {
		return ErrWriteTooLarge
	}
	if k.open = false; keys == 0 {
		return nil
	}
	if keys >= manyDeletions {
		k.makeRoom(keys, keyBytes)
	}
	before, d := k.snapshot(), deletion{Keyspace: k, scattered: true}
	eachAttached(&before.attached, id, func(key []byte) bool {
		r := before.get(key, before.revision)
		return d.add(&r)
	})
	d.flush()
	return nil
}

// deletionBytes returns the most that a deletion writes, in a command that writes others bytes before it. While
// deleting every key would take a small part of what is allowed, that bound will do, and saves a pass over the range.
func (k *Keyspace) deletionBytes(req *pb.DeleteRangeRequest, others int64) int64 {
	keys := span{req.GetKey(), req.GetRangeEnd()}
	if keys.single() {
		return int64(len(keys.key)) + rowOverheadBytes
	}
	if all := k.liveKeyBytes + int64(k.live.Len())*rowOverheadBytes; others+all <= k.allowance/8 {
		return all
	}
	return k.keyBytesIn(keys) + int64(countIn(&k.live, keys))*rowOverheadBytes
}

func (x *index) keyBytesIn(s span) (bytes int64) {
	var c keytree.Cursor
	c.Seek(&x.live, s.key, keytree.Every)
	for range countIn(&x.live, s) {
		c.Next()
		bytes += int64(len(c.Key))
	}
	return bytes
}

func (k *Keyspace) deleteRange(req *pb.DeleteRangeRequest, d *draft) (resp *pb.DeleteRangeResponse, err error) {
	k.tally.Deletes++
	keys := span{req.GetKey(), req.GetRangeEnd()}
	count := k.count(keys, k.revision)
	if d.wanted {
		resp = &pb.DeleteRangeResponse{Deleted: count}
		if req.GetPrevKv() {
			deleted := k.newSelection(false)
			deleted.chooseInOrder(&pb.RangeRequest{}, keys, k.revision)
			if err := k.list(d, deleted, resp); err != nil {
				return nil, err
			}
		}
	}
	switch {
	case count == 0:
	case keys.single():
		at := k.locate(keys.key)
		k.change(&record{key: keys.key}, &at, nil)
	default:
		if count >= manyDeletions {
			k.makeRoom(count, k.keyBytesIn(keys))
		}
		before, all := k.snapshot(), deletion{Keyspace: k}
		before.each(keys, before.revision, all.add)
		all.flush()
		gone := ranksIn(&k.live, keys)
		k.live.RemoveRange(gone.from, gone.to)
	}
	if resp != nil {
		resp.Header = k.header()
	}
	return resp, nil
}

// makeRoom grows the batch for some tombstones, and for what else its round is likely to write.
func (k *Keyspace) makeRoom(keys, keyBytes int64) {
	k.batch.Grow(int(keyBytes+k.unwrittenBytes) + int(keys)*(rowFramingBytes+1+len(k.stamp)) + closingBytes)
}

// deletion deletes live keys that are given in order, and changes the trees a leaf at a time.
type deletion struct {
	*Keyspace
	tombstones keytree.Builder
	// scattered has flush take the keys out of the live tree. A range is quicker taken out whole.
	scattered bool
}

// add always asks for more.
func (d *deletion) add(prev *record) bool {
	r := record{key: prev.key}
	d.number(&r, nil)
	d.succeed(&r, &prev.numbers)
	d.store(&r, &prev.numbers, nil)
	var room [maxNumbersBytes]byte
	if d.tombstones.Add(r.key, r.pack(room[:0])); len(d.tombstones.Page) >= tombstonePageBytes {
		d.flush()
	}
	return true
}

func (d *deletion) flush() {
	if d.scattered {
		d.live.RemoveAll(d.tombstones.Page)
	}
	d.deleted.SetAll(d.tombstones.Page, d.revision)
	d.tombstones.Reset(d.tombstones.Page)
}
