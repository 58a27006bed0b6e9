package cluster

import (
	"context"
	"errors"
	"slices"
	"testing"

	"github.com/quoinkv/quoin/e2e/harness"
)

func TestADamagedLogHealsUnderTheReleaseAndRollsBack(t *testing.T) {
	t.Parallel()
	old, current := release(t), harness.Quoin.Path(t)
	c := harness.New(t, harness.Options{Size: 3})
	for _, m := range c.Members {
		m.Binary = old
	}
	c.Start()
	m := c.Except(c.Leader())[0]
	m.Stop()
	m.Binary = current
	m.Start()
	load := startLoad(t, c)
	load.progress()

	m.Kill()
	segments := m.Segments()
	damaged := segments[len(segments)-1]
	harness.Damage(t, damaged, harness.ZeroTail)
	m.Start()
	harness.Eventually(t, "the damaged file to go", func(context.Context) error {
		if slices.Contains(m.Segments(), damaged) {
			return errors.New("it is there")
		}
		return nil
	})
	for _, binary := range []string{old, current} {
		m.Kill()
		m.Binary = binary
		m.Start()
		load.progress()
	}
	if m.Metric("quoin_log_damaged") != 0 {
		t.Error("what the release wrote is taken for damage")
	}
	load.verify()
}
