package cluster

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/quoinkv/quoin/e2e/harness"
)

// wantRepair repairs a stopped member with its own settings.
func wantRepair(t *testing.T, m *harness.Member, code int, text string, flags ...string) {
	t.Helper()
	result := harness.Command{Path: harness.Quoin.Path(t), Args: slices.Concat([]string{"repair"}, m.Args, flags), Env: m.Env}.Run(t)
	if result.Code != code || !strings.Contains(result.Stdout+result.Stderr, text) {
		t.Fatalf("want exit code %d and %q, got %v", code, text, result)
	}
}

func lastFile(t *testing.T, m *harness.Member, pattern string) string {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join(m.DataDir, "quoin", pattern))
	if err != nil || len(paths) == 0 {
		t.Fatalf("no file matches %s: %v", pattern, err)
	}
	return slices.Max(paths)
}

func TestTheReleaseOpensWhatWasSalvagedAtItsLevel(t *testing.T) {
	t.Parallel()
	old, current := release(t), harness.Quoin.Path(t)
	c := harness.Start(t, harness.Options{Env: []string{fmt.Sprint("QUOIN_MAX_LEVEL=", releaseLevel)}})
	m := c.Members[0]
	awaitLevel(t, c, releaseLevel)
	put(t, m, "early", "kept")
	startRelease := func(last string) {
		t.Helper()
		m.Binary = old
		m.Start()
		wantValue(t, m, "early", "kept")
		wantValue(t, m, "last", last)
		put(t, m, "by", "the release")
		m.Stop()
		m.Binary = current
		m.Start()
	}

	put(t, m, "last", "in the log")
	m.Stop()
	harness.Check(t, os.RemoveAll(lastFile(t, m, "state-*")))
	wantRepair(t, m, 0, "Nothing is lost")
	startRelease("in the log")

	// After a restore, only the backup has the early key.
	file := save(t, c)
	m.Stop()
	restore(t, c, file, m)
	m.Start()
	put(t, m, "last", "in the backup")
	file = save(t, c)
	put(t, m, "last", "after the backup")
	m.Stop()
	harness.Check(t, os.RemoveAll(lastFile(t, m, "state-*")))
	wantRepair(t, m, 1, "name them with --backup")
	wantRepair(t, m, 0, "No key is known to be lost", "--backup="+file, "--accept-loss")
	startRelease("after the backup")
}

func TestABackupFillsInWhatALoneMembersLogHasLost(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{})
	m := c.Members[0]
	c.WaitFounded()
	for i := range 20 {
		put(t, m, "last", fmt.Sprint("value ", i))
	}
	file := save(t, c)
	m.Kill()
	segment := lastFile(t, m, "log/*.log")
	data, err := os.ReadFile(segment)
	harness.Check(t, err)
	harness.Check(t, os.Truncate(segment, int64(strings.Index(string(data), "value 10"))))

	wantRepair(t, m, 1, "lacks the 10 entries")
	wantRefusedStart(t, m, "the 10 entries")
	wantRepair(t, m, 0, "The backups have their writes", "--backup="+file, "--accept-loss")
	m.Start()
	wantValue(t, m, "last", "value 19")
}

func TestOneOfSeveralMembersIsSalvagedOnRequest(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Size: 3})
	m := c.Leader()
	put(t, m, "key", "value")
	file := save(t, c)
	c.WaitAgreed()
	for _, m := range c.Members {
		m.Kill()
	}
	harness.Check(t, os.RemoveAll(lastFile(t, m, "state-*")))

	wantRepair(t, m, 1, "add --salvage")
	wantRepair(t, m, 1, "add --accept-loss", "--salvage", "--backup="+file)
	wantRepair(t, m, 0, "only this one", "--salvage", "--backup="+file, "--accept-loss")
	m.Start()
	wantValue(t, m, "key", "value")
	put(t, m, "key", "alone")
}
