package mixed

import (
	"strings"
	"testing"

	"github.com/quoinkv/quoin/internal/disk/pebblestore"
	"github.com/quoinkv/quoin/internal/net/etcdpeer"
	"github.com/quoinkv/quoin/internal/state/cluster"
)

type nowhere struct{}

func (nowhere) Set(pebblestore.Table, []byte, []byte) {}
func (nowhere) Delete(pebblestore.Table, []byte)      {}

// hashesOf reads members such as "q1 e2 e- l1": Quoin, etcd or a learner, and its hash or none. The first has asked.
func hashesOf(text string) (Hashes, *cluster.State) {
	h := Hashes{Others: map[uint64]etcdpeer.Hash{}}
	var members []cluster.Member
	for i, word := range strings.Fields(text) {
		id := uint64(i + 1)
		members = append(members, cluster.Member{ID: id, Name: string(rune('a' + i)), Learner: word[0] == 'l'})
		if i == 0 {
			h.Own.Hash = uint32(word[1])
		} else if word[1] != '-' {
			h.Others[id] = etcdpeer.Hash{Hash: uint32(word[1]), Quoin: word[0] != 'e'}
		}
	}
	return h, cluster.Mix(nowhere{}, 5, members, nil, nil)
}

func TestWhoGivesWay(t *testing.T) {
	for text, want := range map[string]verdict{
		"q1 e1 e1":       carryOn,
		"q1 e- e-":       carryOn,
		"q1 e2 e2":       stepAside,
		"q1 q2 e2":       stepAside,
		"q1 q2 q2":       stepAside,
		"q1 q1 e2 e2 e2": stepAside,
		"q1 q2 e1":       carryOn, // it is the other that steps aside
		"q1 e1 e1 l2":    carryOn,
		"q1 q1 e2":       raiseCorrupt,
		"q1 e1 e2":       raiseCorrupt,
		"q1 e2 e3":       raiseCorrupt,
		"q1 e2 e-":       raiseCorrupt,
		"q1 e2":          raiseCorrupt,
		"l1 e2 e- e-":    stepAside,
		"l1 e1 e2 e2":    carryOn,
	} {
		if h, c := hashesOf(text); h.judge(c, 1) != want {
			t.Errorf("%s: got %v, want %v", text, h.judge(c, 1), want)
		}
	}
}

func TestBothSidesAreNamed(t *testing.T) {
	h, c := hashesOf("q1 q1 e2 e- e2")
	const want = `at revision 0 the keys differ between Quoin on "a" and Quoin on "b", against etcd on "c" and etcd on "e"`
	if got := h.Sides(c, 1); got != want {
		t.Errorf("got %s", got)
	}
}
