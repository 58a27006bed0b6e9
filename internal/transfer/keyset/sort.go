package keyset

import (
	"bytes"
	"cmp"
	"container/heap"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"slices"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/protobuf/encoding/protodelim"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/disk/spool"
	"github.com/quoinkv/quoin/internal/transfer/image"
)

// heldBytes is what a Sorter or a Plan keeps in memory before it uses the disk. Only tests lower it.
var heldBytes = 16 << 20

// messageBytes is what a decoded key takes beside its bytes.
const messageBytes = 160

// A list is messages in the order in which they were added: first in runs on disk, and then in memory.
type list[M proto.Message] struct {
	place spool.Place
	file  *spool.File
	// ends has the offset at which each run ends.
	ends  []int64
	held  []M
	bytes int
}

// add reports whether it is time to spill.
func (l *list[M]) add(m M) (full bool) {
	l.held, l.bytes = append(l.held, m), l.bytes+messageBytes+proto.Size(m)
	return l.bytes >= heldBytes
}

// spill moves what is held to the disk, as one run.
func (l *list[M]) spill() (err error) {
	if l.file == nil {
		if l.file, err = l.place.Create(); err != nil {
			return err
		}
	}
	for _, m := range l.held {
		if _, err := protodelim.MarshalTo(l.file, m); err != nil {
			return err
		}
	}
	clear(l.held)
	l.ends, l.held, l.bytes = append(l.ends, l.file.Size()), l.held[:0], 0
	return l.file.Flush()
}

// runs returns a function for each run, the held one last, that gives its next message or io.EOF.
func (l *list[M]) runs() (runs []func() (M, error)) {
	var start int64
	var none M
	for _, end := range l.ends {
		in := l.file.Section(start, end)
		runs, start = append(runs, func() (M, error) {
			m := none.ProtoReflect().New().Interface().(M)
			return m, protodelim.UnmarshalOptions{MaxSize: -1}.UnmarshalFrom(in, m)
		}), end
	}
	held := l.held
	return append(runs, func() (m M, err error) {
		if len(held) == 0 {
			return none, io.EOF
		}
		m, held = held[0], held[1:]
		return m, nil
	})
}

// all yields the messages in their order.
func (l *list[M]) all() iter.Seq2[M, error] {
	return func(yield func(M, error) bool) {
		for _, next := range l.runs() {
			for m, err := next(); !errors.Is(err, io.EOF); m, err = next() {
				if !yield(m, err) || err != nil {
					return
				}
			}
		}
	}
}

// Close gives back the disk space.
func (l *list[M]) Close() {
	if l.file != nil {
		_ = l.file.Close() // nothing in it is needed again
	}
}

// A Sorter takes versions of keys in any order. One with Version 0 is a deletion. It must be closed.
type Sorter struct {
	list[*mvccpb.KeyValue]
}

// NewSorter returns a Sorter that uses the disk only if it must.
func NewSorter(place spool.Place) *Sorter { return &Sorter{list[*mvccpb.KeyValue]{place: place}} }

// Add keeps kv, which must not change afterwards.
func (s *Sorter) Add(kv *mvccpb.KeyValue) error {
	if !s.add(kv) {
		return nil
	}
	s.sortHeld()
	return s.spill()
}

func (s *Sorter) sortHeld() {
	slices.SortStableFunc(s.held, func(a, b *mvccpb.KeyValue) int { return bytes.Compare(a.Key, b.Key) })
}

// Versions yields all that was added, by key, and for one key in the order in which it was added.
func (s *Sorter) Versions() Keys {
	s.sortHeld()
	return func(yield func(*mvccpb.KeyValue, error) bool) {
		var heads runHeap
		for i, next := range s.runs() {
			if kv, err := next(); err == nil {
				heads = append(heads, runHead{kv, i, next})
			} else if !errors.Is(err, io.EOF) {
				yield(nil, err)
				return
			}
		}
		for heap.Init(&heads); len(heads) > 0 && yield(heads[0].kv, nil); heap.Fix(&heads, 0) {
			var err error
			if heads[0].kv, err = heads[0].next(); errors.Is(err, io.EOF) {
				heads[0], heads = heads[len(heads)-1], heads[:len(heads)-1]
			} else if err != nil {
				yield(nil, err)
				return
			}
		}
	}
}

// Keys yields the last version of each key, unless that is a deletion.
func (s *Sorter) Keys() Keys {
	versions := s.Versions()
	return func(yield func(*mvccpb.KeyValue, error) bool) {
		var last *mvccpb.KeyValue
		for kv, err := range versions {
			if err != nil {
				yield(nil, err)
				return
			}
			if last.GetVersion() != 0 && !bytes.Equal(last.Key, kv.Key) && !yield(last, nil) {
				return
			}
			last = kv
		}
		if last.GetVersion() != 0 {
			yield(last, nil)
		}
	}
}

type runHead struct {
	kv   *mvccpb.KeyValue
	run  int
	next func() (*mvccpb.KeyValue, error)
}

// runHeap is only initialised and fixed, so it needs no Push or Pop.
type runHeap []runHead

func (h runHeap) Len() int      { return len(h) }
func (h runHeap) Swap(i, j int) { h[i], h[j] = h[j], h[i] }
func (h runHeap) Push(any)      {}
func (h runHeap) Pop() any      { return nil }
func (h runHeap) Less(i, j int) bool {
	return cmp.Or(bytes.Compare(h[i].kv.Key, h[j].kv.Key), h[i].run-h[j].run) < 0
}

// AddImage adds a span of a backup or a snapshot, as it was at a revision, or at its end if that is zero. It returns
// the revision. Nothing that was added counts if it fails.
func (s *Sorter) AddImage(ctx context.Context, source image.Source, span Span, revision int64) (int64, error) {
	summary, err := source.Read(ctx, func(r image.Record) error {
		if revision != 0 && r.Revision > revision || !span.Has(r.KV.Key) {
			return nil
		}
		return s.Add(r.Stored())
	})
	switch {
	case err != nil || revision == 0:
		return summary.Revision, err
	case revision > summary.Revision:
		return 0, fmt.Errorf("it ends at revision %d, before %d", summary.Revision, revision)
	case revision < summary.Compacted:
		return 0, fmt.Errorf("its history starts at revision %d, after %d", summary.Compacted, revision)
	}
	return revision, nil
}
