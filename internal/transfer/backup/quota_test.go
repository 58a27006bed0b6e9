package backup

import (
	"fmt"
	"testing"
	"time"

	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/transfer/image/imagetest"
)

func (w *world) setQuota(prefix string, bytes int64) {
	w.apply(&command.Command{Op: &command.Command_Quota{Quota: &command.QuotaChange{Prefix: []byte(prefix), Bytes: &bytes}}})
}

func TestQuotasAreRestoredToEveryPoint(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		byTime, byRevision := map[time.Time]imagetest.Image{}, map[int64]imagetest.Image{}
		for i := range int64(24) {
			if i%4 == 0 { // so that some files have a quota's change and no write
				w.put("k", 0)
				byRevision[w.now().Revision] = w.now()
				w.pass(time.Second)
			}
			w.setQuota(fmt.Sprint("\xff", i%2), i%3*(1000+i)*min(i%8/2, 1))
			w.pass(time.Second)
			byTime[time.Now()] = w.now()
			w.pass(shipInterval / 3)
			switch i {
			case 8:
				w.elect(2)
			case 15:
				w.pass(interval)
			}
		}
		w.put("k", 0)
		w.pass(shipInterval)
		if imagetest.Equal(t, w.now(), w.at(Point{})); len(w.now().Quotas) == 0 {
			t.Fatal("no quota is left")
		}
		for when, want := range byTime {
			imagetest.Equal(t, want, w.at(Point{Time: when}))
		}
		for revision, want := range byRevision {
			imagetest.Equal(t, want, w.at(Point{Revision: revision}))
		}
	})
}
