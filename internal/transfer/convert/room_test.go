package convert

import (
	"bytes"
	"crypto/sha256"
	"io"
	"os"
	"testing"

	"github.com/quoinkv/quoin/internal/net/peerhttp"
	"github.com/quoinkv/quoin/internal/transfer/etcdfile/etcdtest"
	"github.com/quoinkv/quoin/internal/transfer/image/imagetest"
)

const (
	tightLimit, ampleLimit = 400_000, 4 << 20
	indexAdvice            = "MiB or more, or compact etcd's history"
)

func longNames() imagetest.Image { return imagetest.Distinct(1000, func(int) int { return 500 }) }

func siteWithLongNames(t *testing.T) site {
	s := site{t: t}
	s.Dir = etcdtest.DataDir(t, longNames(), 1, oneMember, logOf(1).Cut().Entry(2, 2, nil))
	return s.withPromises()
}

func (s site) startWithin(limit int64, rolling bool) func() error {
	return func() error {
		return New(Options{Storage: s.Options, Rolling: rolling, IndexLimit: limit, Dialer: peerhttp.NewDialer(nil)}).Run(s.t.Context())
	}
}

func TestAnIndexThatWillNotFitIsNotConverted(t *testing.T) {
	for _, rolling := range []bool{false, true} {
		s := siteWithLongNames(t)
		s.wantRefused(indexAdvice, s.startWithin(tightLimit, rolling))
		check(t, s.startWithin(ampleLimit, rolling)())
	}
}

func TestARestoreThatWillNotFitSetsNothingAside(t *testing.T) {
	s := newSite(t, false)
	check(t, s.start(true))
	s.swap(restored(t, longNames(), oneMember, 1))
	s.wantRefused(indexAdvice, s.startWithin(tightLimit, false))
	check(t, s.startWithin(ampleLimit, false)())
	s.wantState(s.Dir, longNames())
}

func TestAPreparedStateOutlastsARefusal(t *testing.T) {
	s := siteWithLongNames(t)
	snapshot := s.snapshot()
	prepare := func(limit int64) error {
		_, err := Prepare(t.Context(), PrepareOptions{
			Storage: s.Options, IndexLimit: limit, ClusterID: etcdtest.ClusterID, MemberID: 1,
			Snapshot: func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(snapshot)), nil },
		})
		return err
	}
	check(t, prepare(ampleLimit))
	data, err := s.openEtcd()
	check(t, err)
	place, err := data.Place()
	check(t, err)
	_, _, err = s.readPrepared(data, place)
	data.Close()
	check(t, err)

	s.wantRefused(indexAdvice, func() error { return prepare(tightLimit) })
	s.wantRefused(indexAdvice, func() error { return CheckSnapshotIndex(t.Context(), bytes.NewReader(snapshot), s.Dir, tightLimit) })
	s.wantRefused(indexAdvice, s.startWithin(tightLimit, true))
	check(t, s.startWithin(ampleLimit, true)())
}

// snapshot returns what the site's etcd would send.
func (s site) snapshot() []byte {
	db, err := os.ReadFile(s.member(snapName, "db"))
	check(s.t, err)
	hash := sha256.Sum256(db)
	return append(db, hash[:]...)
}
