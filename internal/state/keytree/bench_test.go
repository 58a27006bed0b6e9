package keytree

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"slices"
	"sort"
	"testing"
)

func scramble(n int) uint64 {
	x := (uint64(n) + 1) * 0x9e3779b97f4a7c15
	x = (x ^ x>>31) * 0xbf58476d1ce4e5b9
	return x ^ x>>29
}

// kubernetesName returns the name of a pod or an event, of which a workload has eight and a namespace a thousand.
func kubernetesName(n int) []byte {
	own, workload := scramble(n), scramble(n/8)
	app := [...]string{"frontend", "checkout-api", "worker", "postgres-exporter", "ingest"}[workload%5]
	pod := fmt.Sprintf("team-%06x/%s-%010x-%05x", scramble(n/1000)>>40, app, workload>>24, own>>44)
	if own%3 == 0 {
		return fmt.Appendf(nil, "/registry/events/%s.18%014x", pod, own&(1<<56-1))
	}
	return fmt.Appendf(nil, "/registry/pods/%s", pod)
}

// usualValue is as long as a record's numbers.
var usualValue = make([]byte, 11)

func filledTree(keys int) *Tree {
	tree := new(Tree)
	for i := range keys {
		key := kubernetesName(i * 7919 % keys)
		tree.Set(new(tree.Find(key)), key, usualValue, 0)
	}
	return tree
}

// slotted is the layout that front coding was chosen over: a count, a prefix of all the keys, an offset for each entry,
// and the entries. It can be searched by bisection.
type slotted []byte

func newSlotted(keys [][]byte, prefix []byte) slotted {
	page := append(slotted{byte(len(keys)), byte(len(prefix))}, prefix...)
	offsets := len(page)
	page = append(page, make([]byte, 2*len(keys))...)
	for i, key := range keys {
		binary.LittleEndian.PutUint16(page[offsets+2*i:], uint16(len(page)))
		page = append(append(append(page, byte(len(key)-len(prefix))), key[len(prefix):]...), usualValue...)
	}
	return slices.Clone(page)
}

func (p slotted) has(key []byte) bool {
	rest, ok := bytes.CutPrefix(key, p[2:2+p[1]])
	_, found := sort.Find(int(p[0]), func(i int) int {
		e := p[binary.LittleEndian.Uint16(p[2+int(p[1])+2*i:]):]
		return bytes.Compare(rest, e[1:1+e[0]])
	})
	return ok && found
}

// BenchmarkLeafLayouts compares leaves of the same keys, too many to stay in the processor's cache. A write is a search
// and a copy.
func BenchmarkLeafLayouts(b *testing.B) {
	const keys = 2_000_000
	tree := filledTree(keys)
	var leaves [][][]byte
	var r Reader
	for leaf := range tree.Leaves() {
		var names [][]byte
		for r.Reset(leaf.Page, 0); r.Next(); {
			names = append(names, bytes.Clone(r.Key))
		}
		leaves = append(leaves, names)
	}
	searchSlotted := func(page, key []byte) bool { return slotted(page).has(key) }
	for _, layout := range []struct {
		name  string
		build func(keys [][]byte) []byte
		has   func(page, key []byte) bool
	}{
		{"whole keys", func(keys [][]byte) []byte { return newSlotted(keys, nil) }, searchSlotted},
		{"one prefix", func(keys [][]byte) []byte {
			return newSlotted(keys, keys[0][:commonPrefix(keys[0], keys[len(keys)-1])])
		}, searchSlotted},
		{"front coding", func(keys [][]byte) []byte {
			var page Builder
			for _, key := range keys {
				page.Add(key, usualValue)
			}
			return slices.Clone(page.Page)
		}, func(page, key []byte) bool { return Page(page).search(key).found }},
	} {
		pages, sought, memory := make([][]byte, len(leaves)), make([][]byte, len(leaves)), 0
		for i, names := range leaves {
			pages[i], sought[i] = layout.build(names), bytes.Clone(names[scramble(i)%uint64(len(names))])
			memory += cap(pages[i])
		}
		for _, op := range []string{"read", "write"} {
			b.Run(layout.name+"/"+op, func(b *testing.B) {
				for n := 0; b.Loop(); n++ {
					i := scramble(n) % uint64(len(pages))
					if !layout.has(pages[i], sought[i]) {
						b.Fatalf("%q is missing", sought[i])
					}
					if op == "write" {
						pages[i] = slices.Clone(pages[i])
					}
				}
				b.ReportMetric(float64(memory)/keys, "B/key")
			})
		}
	}
}

func BenchmarkTree(b *testing.B) {
	const keys = 2_000_000
	tree, names := filledTree(keys), make([][]byte, 1<<18)
	for i := range names {
		names[i] = kubernetesName(int(scramble(i) % keys))
	}
	b.Run("find", func(b *testing.B) {
		for n := 0; b.Loop(); n++ {
			tree.Find(names[n%len(names)])
		}
		b.ReportMetric(float64(tree.Bytes())/keys, "B/key")
	})
	b.Run("set, 100 to a snapshot", func(b *testing.B) {
		for n := 0; b.Loop(); n++ {
			key := names[n%len(names)]
			p := tree.Find(key)
			if tree.Set(&p, key, usualValue, 0); n%100 == 0 {
				tree.Snapshot()
			}
		}
	})
}
