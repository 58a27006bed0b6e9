package console

import (
	"testing"

	"github.com/quoinkv/quoin/e2e/harness"
)

func TestClientConsoleShowsQuotas(t *testing.T) {
	chromium := harness.Need(t, "chromium")
	cluster := harness.Start(t, harness.Options{})
	cluster.WaitFounded()
	s := &scene{openBrowser(t, chromium, cluster.Members[0].ClientURL), cluster, cluster.Client()}
	s.put(markup+"/k", "v")
	harness.Quoin.Run(t, append([]string{"quota", "set", markup, "--bytes=1KiB", "--keys=1"}, cluster.ConnectionFlags()...)...).OK(t)
	for _, cell := range []string{markup, "100%", "31 B of 1.0 KiB", "1 of 1"} {
		s.sees("td", cell)
	}
	s.sees(".finding", markup)
	s.counts("main img", 0)
}
