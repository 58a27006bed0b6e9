package keyset

import (
	"bytes"
	"errors"
	"fmt"
	"iter"
	"unicode/utf8"

	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/quoinkv/quoin/internal/disk/spool"
	"github.com/quoinkv/quoin/internal/transfer/timeline/timelinepb"
)

// Edit is what is done with one key.
type Edit = timelinepb.Edit

// Leases says what becomes of keys that were attached to a lease.
type Leases struct {
	// Exists tells whether the cluster that is written to has a lease.
	Exists func(id int64) (bool, error)
	// DropEnded writes a key whose lease it lacks, with none. Such a key never expires, so by default it is left.
	DropEnded bool
}

// Edit returns what makes a key as it is wanted. Nil stands for an absent key, which not both may be.
func (l Leases) Edit(wanted, current *mvccpb.KeyValue) (*Edit, error) {
	e := &Edit{Key: wanted.GetKey(), Guard: current.GetModRevision()}
	if wanted == nil {
		e.Action, e.Key = timelinepb.Edit_DELETE, current.Key
		return e, nil
	}
	lease := wanted.Lease
	if lease != 0 && lease != current.GetLease() {
		switch exists, err := l.Exists(lease); {
		case err != nil:
			return nil, err
		case !exists && l.DropEnded:
			lease = 0
		case !exists:
			e.Action = timelinepb.Edit_LEASE_ENDED
			return e, nil
		}
	}
	if !Same(&mvccpb.KeyValue{Value: wanted.Value, Lease: lease}, current) {
		if e.Action, e.Value, e.Lease = timelinepb.Edit_UPDATE, wanted.Value, lease; current == nil {
			e.Action = timelinepb.Edit_CREATE
		}
	}
	return e, nil
}

// Writes reports whether an action changes its key.
func Writes(a Action) bool {
	return a == timelinepb.Edit_CREATE || a == timelinepb.Edit_UPDATE || a == timelinepb.Edit_DELETE
}

// A Plan is edits that are kept from when they are decided until they are made, so that what was shown and agreed to
// is what is written, whatever has been compacted meanwhile. It must be closed.
type Plan struct {
	list[*Edit]
	Tally
	largest *Edit
	prefix  []byte
}

// NewPlan returns an empty Plan, which uses the disk only if it must.
func NewPlan(place spool.Place) *Plan {
	return &Plan{list: list[*Edit]{place: place}}
}

// Add appends an edit. One that does nothing is only counted.
func (p *Plan) Add(e *Edit) error {
	if e.Action < 0 || e.Action >= timelinepb.Edit_RACED {
		return fmt.Errorf("the plan has the action %v, which this program does not know", e.Action)
	}
	p.Tally.add(e.Action, 0)
	if Writes(e.Action) {
		if p.largest == nil {
			p.prefix = e.Key
		}
		if p.largest == nil || sizeOf(e) > sizeOf(p.largest) {
			p.largest = e
		}
		for !bytes.HasPrefix(e.Key, p.prefix) {
			p.prefix = p.prefix[:len(p.prefix)-1]
		}
	}
	if e.Action != timelinepb.Edit_NONE && p.list.add(e) {
		return p.spill()
	}
	return nil
}

// Edits yields them in their order.
func (p *Plan) Edits() iter.Seq2[*Edit, error] { return p.all() }

// Copy calls add with what gives the current keys the source's values. With prune, it deletes those that the source lacks.
func Copy(source, current Keys, leases Leases, prune bool, add func(*Edit) error) error {
	return Join(source, current, func(wanted, current *mvccpb.KeyValue) error {
		if wanted == nil && !prune {
			return nil
		}
		edit, err := leases.Edit(wanted, current)
		switch {
		case err != nil:
			return err
		case len(edit.Key) == 0:
			return errors.New("a key would have no name under the new prefix")
		}
		return add(edit)
	})
}

// Prefix returns the longest text that all the keys which are written begin with.
func (p *Plan) Prefix() string {
	prefix := p.prefix
	for !utf8.Valid(prefix) {
		prefix = prefix[:len(prefix)-1]
	}
	return string(prefix)
}

// sizeOf is about what an edit adds to a txn, which has its key twice.
func sizeOf(e *Edit) int { return 2*len(e.GetKey()) + len(e.GetValue()) + 48 }
