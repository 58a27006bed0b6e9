package state

import (
	"errors"
	"fmt"
	"testing"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/quoinkv/quoin/internal/disk/pebblestore"
	"github.com/quoinkv/quoin/internal/state/keyring"
)

// garbageAhead begins a pass over 10 MB of values, all but the last of which have been compacted and not collected.
func garbageAhead(t *testing.T) *fixture {
	f := newFixture(t, holding(Options{}, 1))
	f.do(raiseToKeyring)
	f.write(100, 1, 100<<10)
	f.do(fmt.Sprintf(`compact {revision: %d}`, f.keys.Revision()))
	f.want(nil, f.addition(10))
	return f
}

func (f *fixture) encryptedValues() (n int) {
	disk := must(f.store.Snapshot())
	defer disk.Close()
	check(f.t, disk.Scan(pebblestore.Values, func(_, row []byte) error {
		if keyring.IsEncrypted(row) {
			n++
		}
		return nil
	}))
	return n
}

func TestAReencryptStepKeepsGarbageOutOfItsBatch(t *testing.T) {
	f := garbageAhead(t)
	p := must(f.decode(entryOf(f.position.Index+1, f.entryHeader(), internalCommand(`keyring {reencrypt {bytes: 1000}}`))))
	check(t, f.applyEntry(&p))
	if size := f.batch.Bytes(); size > 101<<10 {
		t.Errorf("a step over one live value of 100 KiB has a batch of %d bytes", size)
	}
	check(t, f.commit())
	if n := f.encryptedValues(); n != 100 || f.keyring.Pass().Running {
		t.Errorf("%d values of 100 are encrypted, and the pass is %+v", n, f.keyring.Pass())
	}
}

func TestAReencryptStepThatDiesAmongGarbageCanBeReplayed(t *testing.T) {
	f, whole := garbageAhead(t), garbageAhead(t)
	step := []*raftpb.Entry{entryOf(f.position.Index+1, f.entryHeader(), internalCommand(`keyring {reencrypt {bytes: 1000}}`))}
	want := must(whole.Apply(step)).Entries[0].Digest

	// The step stops at the last row of garbage, which is missing for the moment.
	var keys, rows [][]byte
	f.view(func(v *View) {
		check(t, v.disk.Scan(pebblestore.Values, func(key, row []byte) error {
			keys, rows = append(keys, append([]byte{}, key...)), append(rows, append([]byte{}, row...))
			return nil
		}))
	})
	meddle := f.store.NewBatch()
	meddle.Drop(pebblestore.Values, keys[98], 0)
	check(t, errors.Join(meddle.Commit(), f.refresh()))
	if _, err := f.Apply(step); !errors.Is(err, pebblestore.ErrDamaged) {
		t.Fatalf("got %v", err)
	}
	if n := f.encryptedValues(); n < 50 {
		t.Errorf("of 98 values, %d had been committed and the others were held in memory", n)
	}
	copy(meddle.Reserve(pebblestore.Values, keys[98], len(rows[98])), rows[98])
	check(t, meddle.Commit())

	f.restart()
	if got := must(f.Apply(step)).Entries[0].Digest; got != want || f.hash() != whole.hash() || f.encryptedValues() != 100 {
		t.Errorf("the replay gives digest %x and %d encrypted values, want %x and 100", got, f.encryptedValues(), want)
	}
}

func TestACompactionOvertakesAReencryptStep(t *testing.T) {
	f := garbageAhead(t)
	for _, seen := range []int64{-1, f.keys.Compacted() - 1} {
		f.want(keyring.ErrOvertaken, internalCommand(`keyring {reencrypt {bytes: 1000 compacted: %d}}`, seen))
	}
	f.want(nil, internalCommand(`keyring {reencrypt {bytes: 1000 compacted: %d}}`, f.keys.Compacted()))
}
