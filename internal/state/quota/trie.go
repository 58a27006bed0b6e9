package quota

import "bytes"

// trie is a radix tree of prefixes. A compaction looks up the key of every change that it frees, and among a thousand
// quotas a binary search would take most of its time.
type trie struct {
	// label is what all the prefixes here have in common, beyond the parent's.
	label string
	// innermost is the position of the longest prefix that ends here or above, or -1.
	innermost int
	// firsts has the first byte of each child's label.
	firsts   []byte
	children []trie
}

// newTrie takes the limits from one position up to another, whose prefixes share depth bytes and lie within the quota
// at position above. It fills in their part of outer.
func newTrie(ls Limits, from, to, depth, above int, outer []int) trie {
	first, last, end := ls[from].Prefix, ls[to-1].Prefix, depth
	for end < len(first) && first[end] == last[end] {
		end++
	}
	t := trie{label: first[depth:end], innermost: above}
	if end == len(first) {
		outer[from], t.innermost = above, from
		from++
	}
	for from < to {
		next, b := from+1, ls[from].Prefix[end]
		for next < to && ls[next].Prefix[end] == b {
			next++
		}
		t.firsts, t.children = append(t.firsts, b), append(t.children, newTrie(ls, from, next, end, t.innermost, outer))
		from = next
	}
	return t
}

// find returns the position of the longest prefix that key has, or -1.
func (t *trie) find(key []byte) int {
	found := -1
	for len(key) >= len(t.label) && string(key[:len(t.label)]) == t.label {
		if found, key = t.innermost, key[len(t.label):]; len(key) == 0 {
			break
		}
		child := bytes.IndexByte(t.firsts, key[0])
		if child < 0 {
			break
		}
		t = &t.children[child]
	}
	return found
}
