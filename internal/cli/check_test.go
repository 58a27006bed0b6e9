package cli

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/quoinkv/quoin/internal/core/datadir"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/cluster"
)

func TestCheck(t *testing.T) {
	opts := datadir.Options{Dir: t.TempDir()}
	expect := func(wantCode int, want string, flags ...string) string {
		t.Helper()
		var out strings.Builder
		app, root := newApp(nil, &out, &out, nil), &cobra.Command{Use: "quoin"}
		root.AddCommand(newCheckCommand(app))
		code := app.execute(t.Context(), root, append([]string{"check", "--data-dir", opts.Dir}, flags...))
		if code != wantCode || !strings.Contains(out.String(), want) || strings.Contains(out.String(), "\x1b") {
			t.Fatalf("exit code %d, want %d and %q:\n%s", code, wantCode, want, &out)
		}
		return out.String()
	}
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	expect(exitFailure, "holds no Quoin data")
	expect(exitUsage, "no-such-flag", "--no-such-flag")

	must(datadir.Create(opts, datadir.Identity{ClusterID: 0xc1, MemberID: 0xa, Incarnation: 1}, func(b *state.Builder) error {
		b.Members = []cluster.Member{{ID: 0xa, PeerURLs: []string{"http://a.test:2380"}}}
		return nil
	}))
	expect(exitOK, "a of cluster c1")
	var result checkResult
	must(json.Unmarshal([]byte(expect(exitOK, `"problems":[]`, "--json")), &result))
	if !result.Sound || result.Log.Last != 1 || result.State.Members != 1 {
		t.Errorf("got %+v", result)
	}

	s, err := datadir.Open(opts)
	must(err)
	expect(exitFailure, "in use by another process")
	must(errors.Join(s.Fence(datadir.FenceRecord{Index: 1, Reason: "outvoted\x1b[2J"}), s.Close()))
	expect(exitUnhealthy, "fenced at index 1")

	must(os.WriteFile(filepath.Join(datadir.Root(opts), "log", "0000000000000001.log"), []byte("rot"), 0o600))
	expect(exitUnhealthy, "0000000000000001.log is damaged")
}
