package repair

import (
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/quoinkv/quoin/internal/core/datadir"
	"github.com/quoinkv/quoin/internal/net/peer"
	"github.com/quoinkv/quoin/internal/net/peerhttp"
)

// optionsFor returns a stopped member, and a source for each offer. Asked for its state, a source hangs.
func optionsFor(t *testing.T, offers ...Offer) Options {
	opts := Options{Storage: datadir.Options{FS: vfs.NewMem(), Dir: "data"}, Prover: peer.NewProver(peer.ProverOptions{})}
	if err := datadir.Create(opts.Storage, datadir.Identity{ClusterID: 1, MemberID: 1, Incarnation: 1}, nil); err != nil {
		t.Fatal(err)
	}
	for _, offer := range offers {
		source := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == offerPath {
				_ = json.NewEncoder(w).Encode(offer)
				return
			}
			if offer.Bytes > 0 {
				_, _ = w.Write([]byte("QUOIN"))
				w.(http.Flusher).Flush()
			}
			<-r.Context().Done()
		}))
		t.Cleanup(source.Close)
		opts.Candidates = append(opts.Candidates, source.URL)
	}
	return opts
}

func TestTheFreshestStateIsTakenUnlessTheOperatorChooses(t *testing.T) {
	opts := optionsFor(t, Offer{Name: "behind", Index: 5}, Offer{Name: "current", Index: 9}, Offer{Name: "close", Index: 8})
	for chosen, want := range map[bool]string{false: "current", true: "behind"} {
		opts.Chosen = chosen
		if plan, err := Prepare(t.Context(), opts); err != nil || plan.Name != want {
			t.Errorf("chosen %v: the plan is %+v, %v; want the state of %q", chosen, plan, err, want)
		}
	}
}

func TestAMemberThatIsBehindTheAlarmDoesNotHideIt(t *testing.T) {
	_, err := Prepare(t.Context(), optionsFor(t, Offer{Name: "behind", Index: 5}, Offer{Name: "current", Index: 9, Disputed: true}))
	if err == nil || !strings.Contains(err.Error(), "--from") {
		t.Errorf("got %v, want the operator asked to choose", err)
	}
}

func TestASourceThatHangsEndsTheRepair(t *testing.T) {
	for name, offer := range map[string]Offer{"before it answers": {}, "in the middle": {Bytes: 1}} {
		plan, err := Prepare(t.Context(), optionsFor(t, offer))
		if err != nil {
			t.Fatal(err)
		}
		plan.stallTimeout = 50 * time.Millisecond
		if _, err := plan.Run(t.Context()); !errors.Is(err, peerhttp.ErrStalled) {
			t.Errorf("%s: got %v, want %v", name, err, peerhttp.ErrStalled)
		}
	}
}
