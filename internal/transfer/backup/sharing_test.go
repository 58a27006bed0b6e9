package backup

import (
	"context"
	"io"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/quoinkv/quoin/internal/net/peer"
	"github.com/quoinkv/quoin/internal/state/cluster"
	"github.com/quoinkv/quoin/internal/transfer/backup/target"
)

// fixedAnswers are what each member says to a call. One that has none is silent.
type fixedAnswers map[uint64]string

func (fixedAnswers) Handle(string, peer.Method) {}

func (a fixedAnswers) Call(ctx context.Context, to uint64, _ string, _ []byte) (io.ReadCloser, error) {
	if answer, ok := a[to]; ok {
		return io.NopCloser(strings.NewReader(answer)), nil
	}
	<-ctx.Done()
	return nil, ctx.Err()
}

func TestSilentMemberDoesNotHideAnUnsharedLocation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		location, err := target.Open(t.TempDir(), nil)
		check(t, err)
		f := File{Name: "file"}
		check(t, location.Put(t.Context(), f.Name, func(io.Writer) error { return nil }))
		own := Writer{MemberID: 1, Members: []cluster.Member{{ID: 1, Name: "a"}, {ID: 2, Name: "b"}, {ID: 3, Name: "c"}}}

		err = newSharingCheck(fixedAnswers{2: "false"}, Store{Target: location}).check(t.Context(), own, f)
		if err == nil || !strings.Contains(err.Error(), `not shared with "b",`) {
			t.Errorf("got %v, want b alone to be named", err)
		}
		check(t, newSharingCheck(fixedAnswers{2: "true"}, Store{Target: location}).check(t.Context(), own, f))
	})
}
