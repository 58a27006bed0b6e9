package console

import (
	"testing"

	"github.com/quoinkv/quoin/e2e/harness"
)

func TestClientConsoleShowsQuotas(t *testing.T) {
	s := newScene(t, harness.Options{})
	s.cluster.WaitFounded()
	s.put(markup+"/k", "v")
	s.cluster.RunQuoin([]string{"quota", "set", markup, "--bytes=1KiB", "--keys=1"}).OK(t)
	s.sees(".finding", markup)
	s.counts("main img", 0)
	s.open("#/usage")
	for _, cell := range []string{markup, "100%", "31 B of 1.0 KiB", "1 of 1"} {
		s.sees("td", cell)
	}
	s.counts("main img", 0)
}
