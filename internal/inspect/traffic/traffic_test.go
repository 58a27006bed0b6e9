package traffic

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/quoinkv/quoin/internal/state/kv"
	"github.com/quoinkv/quoin/internal/state/quota"
)

func TestGrouping(t *testing.T) {
	for _, c := range []struct {
		prefix string
		depth  int
		key    string
		want   string
	}{
		{"", 2, "/registry/pods/default/a", "/registry/pods/"}, {"", 2, "a/b/c/d", "a/b/"}, {"", 2, "/a/b", "/a/"},
		{"", 2, "flat", ""}, {"", 0, "/a/b", "/"}, {"/a", 1, "/a/b/c", "/a/b/"}, {"/a/", 1, "/a/", "/a/"},
	} {
		if got := (Grouping{[]byte(c.prefix), c.depth}).Of([]byte(c.key)); string(got) != c.want {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}

func TestHeavyHitterSurvivesACrowd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var m Meter
		m.Record(Call{Key: []byte("/before/a"), Took: time.Second})
		const crowd = 20 * KeptRows
		go func() {
			synctest.Wait()
			for i := range crowd {
				m.Record(Call{Client: fmt.Sprint("client", i), Key: fmt.Appendf(nil, "/%d/a", i), Bytes: 1})
				if i%100 == 0 {
					m.Record(Call{Client: "hog", Key: []byte("/hot/a"), Write: true, Bytes: 10})
				}
			}
			m.Record(Call{Key: []byte("elsewhere")})
			if held := len((*m.observers.Load())[0].clients.rows); held > 4*KeptRows {
				t.Errorf("%d rows are held", held)
			}
		}()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		top, err := m.Observe(ctx, Grouping{Prefix: []byte("/"), Depth: 1})
		if err != nil {
			t.Fatal(err)
		}
		hot, hog := top.Prefixes[0], top.Clients[0]
		if string(hot.Name) != "/hot/" || hot.Writes != crowd/100 || string(hog.Name) != "hog" || hog.TrafficBytes != crowd/10 || top.Total.Reads != crowd {
			t.Errorf("got %v, %v, and %v in all", hot, hog, top.Total)
		}
		if r := m.Requests(); r.Reads != crowd+2 || r.Writes != crowd/100 || r.ReadSeconds != 1 {
			t.Errorf("got %v", r)
		}
	})
}

func TestObserversAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var m Meter
		ctx, cancel := context.WithCancel(t.Context())
		for range maxObservers {
			go func() { _, _ = m.Observe(ctx, Grouping{}) }()
		}
		synctest.Wait()
		if _, err := m.Observe(ctx, Grouping{}); !errors.Is(err, errBusy) {
			t.Errorf("got %v", err)
		}
		cancel()
		synctest.Wait()
		if _, err := m.Observe(ctx, Grouping{}); err != nil {
			t.Errorf("after the others left: %v", err)
		}
	})
}

// A directory's own keys lie before and after its many subdirectories.
func TestMeasureIsExactAcrossPruning(t *testing.T) {
	const crowd = 10 * KeptRows
	live := func(n int64) kv.KeySize {
		return kv.KeySize{Current: n, Usage: quota.Usage{Bytes: n, Revisions: 1, Keys: 1}}
	}
	sizes := func(yield func([]byte, kv.KeySize) bool) {
		yield([]byte("a/0"), live(1))
		for i := range crowd {
			yield(fmt.Appendf(nil, "a/1%06d/k", i), live(5))
		}
		yield([]byte("a/2"), live(100))
	}
	busy := &Row{Name: []byte("a/1009000/")}
	total, largest, err := Measure(t.Context(), Grouping{Depth: 2}, sizes, []*Row{busy})
	if err != nil || total.Keys != crowd+2 || total.SizeBytes != 5*crowd+101 || busy.SizeBytes != 5 ||
		string(largest[0].Name) != "a/" || largest[0].SizeBytes != 101 || len(largest) != KeptRows {
		t.Errorf("got %v, %v, %v, %v", total, largest[0], busy, err)
	}
}
