package migrate

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/quoinkv/quoin/e2e/harness"
	"github.com/quoinkv/quoin/internal/transfer/etcdfile/etcdtest"
	"github.com/quoinkv/quoin/internal/transfer/image/imagetest"
)

var budgetAdvice = regexp.MustCompile(`give (--memory-budget=\d+MiB)`)

// The names alone take more than half of the least budget.
func TestAnIndexThatWillNotFitIsRefusedWithTheBudgetThatWillDo(t *testing.T) {
	t.Parallel()
	const tight = "--memory-budget=32MiB"
	advice := func(r harness.Result) string {
		t.Helper()
		found := budgetAdvice.FindStringSubmatch(r.Stdout + r.Stderr)
		if r.Code == 0 || found == nil {
			t.Fatal(r)
		}
		return found[1]
	}
	dir := t.TempDir()
	snapshot, location := filepath.Join(dir, "snapshot.db"), filepath.Join(dir, "backups")+"/"
	harness.Check(t, os.WriteFile(snapshot, etcdtest.Snapshot(t, imagetest.Distinct(9000, func(int) int { return 2000 })), 0o600))

	c := harness.New(t, harness.Options{Server: harness.Etcd})
	m := c.Members[0]
	restoreAll(t, c, harness.Etcdutl.Path(t), "snapshot", "restore", snapshot)
	c.Start()
	local := "--data-dir=" + m.DataDir
	enough := advice(c.RunQuoin([]string{"migrate", "check", local, tight}))
	c.RunQuoin([]string{"migrate", "check", local, enough}).OK(t)
	advice(c.RunQuoin([]string{"migrate", "prepare", local, tight}))
	c.Stop()

	m.Binary, m.Args = harness.Quoin.Path(t), append(m.Args, tight)
	m.Args = append(m.Args, advice(m.Command().Run(t)))
	c.Start()
	must(t)(m.Client().Put(harness.Context(t), "key", "value"))
	c.RunQuoin([]string{"backup", "save", location}).OK(t)

	for _, source := range []string{snapshot, location} {
		restore := harness.Command{
			Path: harness.Quoin.Path(t), Args: []string{"restore", source, "--dry-run"}, Env: []string{"QUOIN_MEMORY_BUDGET=32MiB"},
		}
		if out := restore.Run(t).OK(t); !strings.Contains(out, "would be refused: the key index") {
			t.Errorf("a dry run that names no member printed %s", out)
		}
		data := filepath.Join(t.TempDir(), "data")
		restore.Args = []string{"restore", source, "--data-dir=" + data}
		restore.Args = append(restore.Args, advice(restore.Run(t)))
		if _, err := os.Stat(data); err == nil {
			t.Error("the refusal left a directory")
		}
		restore.Run(t).OK(t)
	}
}
