package kv

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"unsafe"
)

// keyShapes are ways of naming keys, chosen to make heads tie, and prefixes grow and shrink.
var keyShapes = map[string]func(r *rand.Rand, serial int) []byte{
	"scattered":  func(r *rand.Rand, _ int) []byte { return fmt.Appendf(nil, "/prefix/%08x", r.Uint32()) },
	"ascending":  func(_ *rand.Rand, serial int) []byte { return fmt.Appendf(nil, "/log/%09d", serial) },
	"descending": func(_ *rand.Rand, serial int) []byte { return fmt.Appendf(nil, "/log/%09d", 999_999_999-serial) },
	"paths": func(r *rand.Rand, _ int) []byte {
		return fmt.Appendf(nil, "/registry/kind-%d/namespace-%d/name-%d", r.IntN(3), r.IntN(20), r.IntN(500))
	},
	"zeros and prefixes of each other": func(r *rand.Rand, _ int) []byte {
		key := make([]byte, 1+r.IntN(14))
		for i := range key {
			key[i] = [...]byte{0, 0, 1, 0xff}[r.IntN(4)]
		}
		return key
	},
}

// sortedKeys is the model of a tree.
type sortedKeys []*keyHistory

func (s sortedKeys) search(key []byte) (int, bool) {
	return slices.BinarySearchFunc(s, key, func(h *keyHistory, key []byte) int { return bytes.Compare(h.key, key) })
}

func (s sortedKeys) checkLookup(t *testing.T, tree *keyTree, key []byte) {
	t.Helper()
	at, found := s.search(key)
	var next, exact *keyHistory
	if at < len(s) {
		next = s[at]
	}
	if found {
		exact = next
	}
	if from := tree.From(key); tree.Rank(key) != at || tree.Get(key) != exact || from.Next() != next {
		t.Fatalf("%q has rank %d and is found: %t; want %d and %t", key, tree.Rank(key), tree.Get(key) != nil, at, found)
	}
}

// checkNode returns the keys below n, and counts its leaves.
func checkNode(t *testing.T, n *node, leaves *int) (keys sortedKeys) {
	for i, h := range n.keys[:n.n] {
		if !bytes.HasPrefix(h.key, n.keys[0].key[:n.shared]) || n.heads[i] != headOf(h.key, n.shared) {
			t.Fatalf("%q has the head %x after %d bytes, in a run from %q", h.key, n.heads[i], n.shared, n.keys[0].key)
		}
		if n.branch == nil {
			keys = append(keys, h)
			continue
		}
		below := checkNode(t, n.children[i], leaves)
		if below[0] != h || len(below) != int(n.sizes[i]) {
			t.Fatalf("a child has %d keys from %q; its parent says %d from %q", len(below), below[0].key, n.sizes[i], h.key)
		}
		keys = append(keys, below...)
	}
	if slices.ContainsFunc(n.keys[n.n:], func(h *keyHistory) bool { return h != nil }) ||
		n.branch != nil && slices.ContainsFunc(n.children[n.n:], func(n *node) bool { return n != nil }) {
		t.Fatal("a node keeps alive what it no longer has")
	}
	if n.branch == nil {
		*leaves++
	}
	return keys
}

func (s sortedKeys) checkWhole(t *testing.T, tree *keyTree) {
	t.Helper()
	var stored, walked sortedKeys
	leaves := 0
	if tree.root != nil {
		stored = checkNode(t, tree.root, &leaves)
	}
	all := tree.From(nil)
	for h := all.Next(); h != nil; h = all.Next() {
		walked = append(walked, h)
	}
	if !slices.Equal(stored, s) || !slices.Equal(walked, s) || tree.Len() != len(s) {
		t.Fatalf("the tree holds %d keys, yields %d and counts %d; want %d", len(stored), len(walked), tree.Len(), len(s))
	}
	if leaves > 2+len(s)/(fanout/5) {
		t.Fatalf("%d keys take %d leaves", len(s), leaves)
	}
}

func TestATreeAndItsSnapshotsMatchASortedList(t *testing.T) {
	for name, shape := range keyShapes {
		t.Run(name, func(t *testing.T) {
			r := rand.New(rand.NewPCG(1, uint64(len(name))))
			var tree keyTree
			var model sortedKeys
			type snapshot struct {
				tree  keyTree
				model sortedKeys
			}
			var snapshots []snapshot
			serial := 0
			for _, phase := range []struct{ steps, addsInTen, sweepsInTen int }{
				{16000, 9, 0}, {4000, 5, 0}, {5000, 1, 9}, {12000, 1, 0}, {3000, 8, 5}, {3000, 0, 5},
			} {
				sweep := len(model) / 3
				for range phase.steps {
					serial++
					key := shape(r, serial)
					model.checkLookup(t, &tree, key)
					model.checkLookup(t, &tree, key[:r.IntN(len(key))])
					if at, found := model.search(key); r.IntN(10) < phase.addsInTen && !found {
						model = slices.Insert(model, at, newHistory(key))
						tree.Add(model[at])
					} else if len(model) > 0 && !found {
						if at = r.IntN(len(model)); r.IntN(10) < phase.sweepsInTen {
							at = sweep % len(model)
						}
						tree.Remove(model[at])
						model = slices.Delete(model, at, at+1)
					}
					if r.IntN(20) == 0 {
						if now := tree.Snapshot(); r.IntN(40) == 0 {
							snapshots = append(snapshots, snapshot{now, slices.Clone(model)})
						}
					}
				}
				model.checkWhole(t, &tree)
			}
			for _, h := range model {
				tree.Remove(h)
			}
			sortedKeys{}.checkWhole(t, &tree)
			for _, s := range snapshots {
				s.model.checkWhole(t, &s.tree)
			}
		})
	}
}

func TestNodesFitTheirSizeClass(t *testing.T) {
	const class = 416
	if leaf, fork := unsafe.Sizeof(node{})+unsafe.Sizeof(run{}), unsafe.Sizeof(node{})+unsafe.Sizeof(branch{}); max(leaf, fork) > class {
		t.Errorf("a leaf takes %d bytes and a branch %d", leaf, fork)
	}
}
