package console

import (
	"testing"

	"github.com/quoinkv/quoin/e2e/harness"
)

func TestClientConsoleShowsAMixedCluster(t *testing.T) {
	t.Parallel()
	chromium := harness.Need(t, "chromium")
	c := harness.Start(t, harness.Options{Server: harness.Etcd, Size: 3})
	m := c.Except(c.Leader())[0]
	m.Stop()
	m.UseQuoin()
	m.Start()
	b := openBrowser(t, chromium, m.ClientURL)
	b.sees(".tile", "3 of 3 agree")
	b.sees(".tile", "at revision 1, ")
	b.sees(".tile", "at level 0")
	b.sees("tr", "etcd 3.7.")
	b.sees("body", "1 of 3 members run Quoin")
	b.misses("tr", "down")
}
