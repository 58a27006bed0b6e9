package restore

import (
	"slices"
	"strings"
	"testing"

	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/state/quota"
	"github.com/quoinkv/quoin/internal/transfer/image/imagetest"
)

func TestQuotasAreRestoredAtTheirLevel(t *testing.T) {
	source := imagetest.Generate(30, 8)
	source.Quotas = quota.Limits{{Prefix: "k", Bytes: 1}, {Prefix: "z", Keys: 2}}
	opts := options(t.TempDir(), "a")
	opts.Storage.State.MaxLevel = command.KeyringLevel
	if _, err := Run(t.Context(), source, opts); err == nil || !strings.Contains(err.Error(), "--max-level") {
		t.Fatalf("below their level: %v", err)
	}
	opts.Storage.State.MaxLevel = 0
	_, err := Run(t.Context(), source, opts)
	check(t, err)
	view := open(t, opts.Storage.Dir)
	if q := view.Quotas(); !slices.Equal(q.Limits(), source.Quotas) || q.At(0).Used.Bytes != view.Size() || view.Cluster().Level() != command.QuotaLevel {
		t.Errorf("got %+v, at level %d", q.All(), view.Cluster().Level())
	}
}
