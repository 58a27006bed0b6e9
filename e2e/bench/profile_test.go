package bench

import (
	"flag"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/quoinkv/quoin/e2e/harness"
)

var profiles = flag.String("profiles", "", "write CPU profiles of the measured work into this directory")

// profile records each member until stop is called. A profile's length is fixed when it starts, so it takes short ones.
func (tr *trial) profile() (stop func()) {
	if *profiles == "" {
		return func() {}
	}
	harness.Check(tr.t, os.MkdirAll(*profiles, 0o755))
	var stopped atomic.Bool
	var group errgroup.Group
	for _, m := range tr.Members {
		group.Go(func() error {
			for n := 0; !stopped.Load(); n++ {
				code, body, err := m.Fetch(tr.t.Context(), http.MethodGet, "/debug/pprof/profile?seconds=2", "")
				if err != nil {
					return err
				}
				if code != http.StatusOK {
					return fmt.Errorf("profile of %s: status %d: %s", m.Name, code, body)
				}
				name := fmt.Sprintf("%s-%s-%d.pprof", strings.ReplaceAll(tr.t.Name(), "/", "-"), m.Name, n)
				if err := os.WriteFile(filepath.Join(*profiles, name), []byte(body), 0o644); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return func() {
		stopped.Store(true)
		harness.Check(tr.t, group.Wait())
	}
}
