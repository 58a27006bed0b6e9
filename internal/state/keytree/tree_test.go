package keytree

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"
	"unsafe"
)

// keyShapes are ways of naming keys, chosen to make shared prefixes grow and shrink.
var keyShapes = map[string]func(r *rand.Rand, serial int) []byte{
	"scattered":  func(r *rand.Rand, _ int) []byte { return fmt.Appendf(nil, "/prefix/%08x", r.Uint32()) },
	"ascending":  func(_ *rand.Rand, serial int) []byte { return fmt.Appendf(nil, "/log/%09d", serial) },
	"descending": func(_ *rand.Rand, serial int) []byte { return fmt.Appendf(nil, "/log/%09d", 999_999_999-serial) },
	"paths":      func(r *rand.Rand, _ int) []byte { return kubernetesName(r.IntN(1 << 20)) },
	"zeros and prefixes of each other": func(r *rand.Rand, _ int) []byte {
		key := make([]byte, 1+r.IntN(14))
		for i := range key {
			key[i] = [...]byte{0, 0, 1, 0xff}[r.IntN(4)]
		}
		return key
	},
	"some longer than a leaf": func(r *rand.Rand, _ int) []byte {
		length := [...]int{1, 1, 1, 1, 1, 120, 130, 600, 3000, 9000}[r.IntN(10)]
		return fmt.Appendf(nil, "%02x%0*d", r.IntN(256), length, r.IntN(1000))
	},
}

type item struct {
	key, value []byte
	stamp      int64
}

// model is a tree as a sorted list.
type model []*item

func (m model) search(key []byte) (int, bool) {
	return slices.BinarySearchFunc(m, key, func(it *item, key []byte) int { return bytes.Compare(it.key, key) })
}

func (m model) with(it *item) model {
	at, found := m.search(it.key)
	if found {
		m[at] = it
		return m
	}
	return slices.Insert(m, at, it)
}

func (m model) checkLookup(t *testing.T, tree *Tree, key []byte) {
	t.Helper()
	at, found := m.search(key)
	if p := tree.Find(key); tree.Rank(key) != at || p.Found() != found || found && !bytes.Equal(p.Value, m[at].value) {
		t.Fatalf("%q has rank %d and is found: %t; want %d and %t", key, tree.Rank(key), p.Found(), at, found)
	}
	if found && !bytes.Equal(tree.KeyAt(at), key) {
		t.Fatalf("rank %d has %q, want %q", at, tree.KeyAt(at), key)
	}
	var c Cursor
	before := bytes.Clone(key)
	if c.Seek(tree, key, Every); c.Next() != (at < len(m)) || at < len(m) && !bytes.Equal(c.Key, m[at].key) || !bytes.Equal(key, before) {
		t.Fatalf("a cursor from %q begins at %q", before, c.Key)
	}
}

// measure checks what each slot says of its child, and returns the memory below it.
func measure(t *testing.T, s *slot, height int) (memory int64, leaves int) {
	if height == 0 {
		return leafMemory(len(s.leaf())), 1
	}
	b := s.branch()
	if sum := slotOf(b); b.n == 0 || sum.keys != s.keys || sum.newest > s.newest {
		t.Fatalf("a branch of %d has %d keys up to stamp %d; its parent says %d and %d", b.n, sum.keys, sum.newest, s.keys, s.newest)
	}
	memory = b.memory()
	for i := range b.slots[:b.n] {
		m, l := measure(t, &b.slots[i], height-1)
		memory, leaves = memory+m, leaves+l
	}
	return memory, leaves
}

func (m model) checkWhole(t *testing.T, tree *Tree, r *rand.Rand) {
	t.Helper()
	var c Cursor
	var all Builder
	c.Seek(tree, nil, Every)
	for _, it := range m {
		if !c.Next() || !bytes.Equal(c.Key, it.key) || !bytes.Equal(c.Value, it.value) {
			t.Fatalf("a walk gives %q=%x; want %q=%x", c.Key, c.Value, it.key, it.value)
		}
		all.Add(it.key, it.value)
	}
	if c.Next() || tree.Len() != len(m) || len(m) == 0 && tree.Bytes() != 0 {
		t.Fatalf("the tree has %d keys in %d bytes; want %d", tree.Len(), tree.Bytes(), len(m))
	}
	if len(m) == 0 {
		return
	}
	if memory, leaves := measure(t, &tree.root, tree.height); memory != tree.Bytes() || leaves > 3+len(all.Page)/(maxLeafBytes/8) {
		t.Fatalf("%d bytes take %d leaves and %d bytes, and the tree says %d", len(all.Page), leaves, memory, tree.Bytes())
	}
	from, after, walked := r.IntN(len(m)), m[r.IntN(len(m))].stamp, 0
	c.Seek(tree, m[from].key, after)
	more := c.Next()
	for _, it := range m[from:] {
		if more && bytes.Equal(c.Key, it.key) {
			more, walked = c.Next(), walked+1
		} else if it.stamp > after {
			t.Fatalf("a walk for stamps above %d misses %q, which has %d", after, it.key, it.stamp)
		}
	}
	if counted := tree.CountNewer(from, len(m), after); more || counted != walked {
		t.Fatalf("that walk has %d keys, and %d were counted", walked, counted)
	}
}

func reloaded(tree *Tree) *Tree {
	var l Loader
	for leaf := range tree.Leaves() {
		l.Add(leaf)
	}
	return new(l.Tree())
}

func TestATreeAndItsSnapshotsMatchASortedList(t *testing.T) {
	for name, shape := range keyShapes {
		t.Run(name, func(t *testing.T) {
			r := rand.New(rand.NewPCG(1, uint64(len(name))))
			tree, m, serial := new(Tree), model{}, 0
			fresh := func() *item {
				serial++
				return &item{shape(r, serial), bytes.Repeat([]byte{byte(serial)}, r.IntN(60)), int64(serial)}
			}
			snapshots := map[*Tree]model{}
			for _, phase := range []struct{ steps, addsInTen int }{{9000, 9}, {2000, 5}, {6000, 1}, {2000, 8}, {3000, 0}} {
				for range phase.steps {
					it, adds := fresh(), r.IntN(10) < phase.addsInTen
					m.checkLookup(t, tree, it.key)
					m.checkLookup(t, tree, it.key[:r.IntN(len(it.key))])
					if len(m) > 0 && (!adds || r.IntN(5) == 0) {
						it.key = m[r.IntN(len(m))].key
					}
					var page Builder
					switch p := tree.Find(it.key); {
					case adds && r.IntN(100) == 0:
						some := model{it}
						for range r.IntN(200) {
							some = some.with(fresh())
						}
						for _, it := range some {
							page.Add(it.key, it.value)
							it.stamp, m = int64(serial), m.with(it)
						}
						tree.SetAll(page.Page, int64(serial))
					case adds:
						tree.Set(&p, it.key, it.value, it.stamp)
						m = m.with(it)
					case r.IntN(100) == 0:
						from, _ := m.search(it.key)
						to, skips := min(from+r.IntN(500), len(m)), r.IntN(3)
						kept := slices.DeleteFunc(slices.Clone(m[from:to]), func(it *item) bool {
							if r.IntN(4) < skips {
								return false
							}
							page.Add(it.key, nil)
							return true
						})
						page.Add(bytes.Repeat([]byte{0xff}, 20), nil) // which it does not have
						tree.RemoveAll(page.Page)
						m = slices.Replace(m, from, to, kept...)
					case r.IntN(200) == 0:
						from, _ := m.search(it.key)
						to := min(from+r.IntN(700), len(m))
						tree.RemoveRange(from, to)
						m = slices.Delete(m, from, to)
					case p.Found():
						tree.Remove(&p)
						at, _ := m.search(it.key)
						m = slices.Delete(m, at, at+1)
					}
					if r.IntN(20) == 0 {
						if now := tree.Snapshot(); r.IntN(40) == 0 {
							snapshots[&now] = slices.Clone(m)
						}
					}
				}
				m.checkWhole(t, tree, r)
				tree = reloaded(tree)
				m.checkWhole(t, tree, r)
			}
			for _, it := range m {
				tree.Remove(new(tree.Find(it.key)))
			}
			model{}.checkWhole(t, tree, r)
			for snapshot, m := range snapshots {
				m.checkWhole(t, snapshot, rand.New(rand.NewPCG(2, 0)))
			}
		})
	}
}

func TestALongPrefixIsShared(t *testing.T) {
	var tree Tree
	for i := range 2000 {
		key := fmt.Appendf(nil, "%02000d", i)
		tree.Set(new(tree.Find(key)), key, usualValue, 0)
	}
	if each := tree.Bytes() / 2000; each > 150 {
		t.Errorf("keys that differ only in their last bytes take %d each", each)
	}
}

func TestAFrozenPageNeverChanges(t *testing.T) {
	r := rand.New(rand.NewPCG(3, 0))
	var tree Tree
	var held, copies []Page
	for i := range 5000 {
		key := kubernetesName(r.IntN(500))
		tree.Set(new(tree.Find(key)), key, []byte{byte(i)}, 0)
		var c Cursor
		if c.Seek(&tree, kubernetesName(r.IntN(500)), Every); c.Next() && c.Frozen() {
			page, _ := c.Entry()
			held, copies = append(held, page), append(copies, bytes.Clone(page))
		}
		if i%30 == 0 {
			tree.Snapshot()
		}
	}
	if len(held) < 1000 || !slices.EqualFunc(held, copies, func(a, b Page) bool { return bytes.Equal(a, b) }) {
		t.Errorf("%d pages were frozen, and one has changed, or those are too few", len(held))
	}
}

func TestBytesIsWhatTheHeapHolds(t *testing.T) {
	const allocatorHeader = 8
	if size := unsafe.Sizeof(branch{}); size+allocatorHeader > branchBytes {
		t.Errorf("a branch takes %d bytes", size)
	}
	live := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	before := live()
	tree := filledTree(100_000)
	if took := live() - before; took < tree.Bytes()*97/100 || took > tree.Bytes()*103/100 {
		t.Errorf("the tree takes %d bytes, and says %d", took, tree.Bytes())
	}
}
