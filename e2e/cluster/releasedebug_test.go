package cluster

import (
	"context"
	"errors"
	"path/filepath"
	"strings"
	"testing"

	"github.com/quoinkv/quoin/e2e/harness"
)

func TestDebugNamesTheMembersOfTheRelease(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{Size: 3})
	old := c.Members[0]
	old.Binary = release(t)
	c.Start()
	const older = "it runs an older Quoin"

	harness.Eventually(t, "each member to answer", func(context.Context) error {
		r := quoin(t, c, "debug log-level debug --json")
		if r.Code != 1 || strings.Count(r.Stdout, `"level":"debug"`) != 2 || !strings.Contains(r.Stdout, `"name":"m1","error":"`+older) {
			return errors.New(r.String())
		}
		return nil
	})
	out := quoin(t, c, "debug bundle --json "+filepath.Join(t.TempDir(), "all.tar.gz")).OK(t)
	if strings.Count(out, "/heap.pprof") != 2 || strings.Count(out, older) != 1 {
		t.Error(out)
	}
	// Through the release alone there is still the status.
	out = quoin(t, c, "debug bundle --json "+filepath.Join(t.TempDir(), "old.tar.gz"), old).OK(t)
	if !strings.Contains(out, `"files":["status.json","facts.json","manifest.json"]`) || !strings.Contains(out, "does not have this command") {
		t.Error(out)
	}
}
