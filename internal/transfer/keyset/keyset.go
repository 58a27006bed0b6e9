// Package keyset moves sets of keys between clusters, backups and files, in bounded memory.
//
// Whatever its origin, a set is [Keys]: a stream in key order. [Join] compares two. A [Plan] holds the edits that make
// one like the other, and a [Writer] makes them, each guarded by a compare.
package keyset

import (
	"bytes"
	"errors"
	"fmt"
	"iter"
	"slices"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/state/kv"
)

// Keys yields keys in order. An error ends it.
type Keys = iter.Seq2[*mvccpb.KeyValue, error]

// Span is a range of keys, given in etcd's way.
type Span struct{ Key, End []byte }

// Has reports whether a key lies in the span.
func (s Span) Has(key []byte) bool { return kv.Within(key, s.Key, s.End) }

// After returns what is left of a span of several keys once a key has been dealt with.
func (s Span) After(key []byte) Span { return Span{append(bytes.Clone(key), 0), s.End} }

// Keyed is anything that has a key.
type Keyed interface{ GetKey() []byte }

// Join calls fn for each key that either stream has, in order. The zero T stands for the one that lacks it.
func Join[T Keyed](left, right iter.Seq2[T, error], fn func(left, right T) error) error {
	next, stop := iter.Pull2(right)
	defer stop()
	var none T
	r, failure, more := next()
	for l, err := range left {
		for ; err == nil && failure == nil && more && bytes.Compare(r.GetKey(), l.GetKey()) < 0; r, failure, more = next() {
			err = fn(none, r)
		}
		switch {
		case err != nil:
		case failure != nil:
			err = failure
		case more && bytes.Equal(r.GetKey(), l.GetKey()):
			if err = fn(l, r); err == nil {
				r, failure, more = next()
			}
		default:
			err = fn(l, none)
		}
		if err != nil {
			return err
		}
	}
	for ; failure == nil && more; r, failure, more = next() {
		if err := fn(none, r); err != nil {
			return err
		}
	}
	return failure
}

// Rename replaces a prefix that all the keys have, which keeps their order.
func Rename(keys Keys, from, to []byte) Keys {
	if bytes.Equal(from, to) {
		return keys
	}
	return func(yield func(*mvccpb.KeyValue, error) bool) {
		for kv, err := range keys {
			if err == nil {
				kv = proto.CloneOf(kv)
				kv.Key = slices.Concat(to, kv.Key[len(from):])
			}
			if !yield(kv, err) {
				return
			}
		}
	}
}

// Same reports whether two versions of a key have the same value and lease. Nil stands for an absent key.
func Same(a, b *mvccpb.KeyValue) bool {
	return (a == nil) == (b == nil) && a.GetLease() == b.GetLease() && bytes.Equal(a.GetValue(), b.GetValue())
}

// PrefixSpan returns the keys that begin with a prefix.
func PrefixSpan(prefix []byte) Span {
	if len(prefix) == 0 {
		return Span{[]byte{0}, []byte{0}}
	}
	return Span{prefix, kv.PrefixEnd(prefix)}
}

// ErrEmpty means that a source has nothing to copy, which is more likely a mistyped prefix than a wish.
var ErrEmpty = errors.New("has no key that begins with")

// NotEmpty fails with ErrEmpty if a source has no key under a prefix.
func NotEmpty(keys Keys, source string, prefix []byte) Keys {
	return func(yield func(*mvccpb.KeyValue, error) bool) {
		found := false
		for kv, err := range keys {
			if found = true; !yield(kv, err) {
				return
			}
		}
		if !found {
			yield(nil, fmt.Errorf("%s %w %q", source, ErrEmpty, prefix))
		}
	}
}
