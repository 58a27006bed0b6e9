package bench

import (
	"context"
	"net/http"
	"os"
	"syscall"
	"time"

	"github.com/quoinkv/quoin/e2e/harness"
)

// patience takes the place of the harness's, which a large store outlasts.
const patience = time.Hour

// await calls done at an interval until it returns true. The member must run meanwhile.
func (tr *trial) await(m *harness.Member, what string, interval time.Duration, done func(context.Context) bool) {
	tr.t.Helper()
	ctx, cancel := context.WithTimeout(tr.t.Context(), patience)
	defer cancel()
	for !done(ctx) {
		if !m.Running() {
			tr.t.Fatalf("%s exited with code %d before %s", m.Name, m.Wait(), what)
		} else if ctx.Err() != nil {
			tr.t.Fatalf("%s: waited %v for %s", m.Name, patience, what)
		}
		time.Sleep(interval)
	}
}

// start launches a member, and waits until it serves a linearizable read.
func (tr *trial) start(m *harness.Member) {
	tr.t.Helper()
	m.Launch()
	tr.await(m, "its first read", 10*time.Millisecond, func(ctx context.Context) bool {
		code, _, _ := m.Fetch(ctx, http.MethodGet, "/readyz?exclude=non_learner", "")
		return code == http.StatusOK
	})
}

// stop ends a member cleanly.
func (tr *trial) stop(m *harness.Member) {
	tr.t.Helper()
	m.Signal(syscall.SIGTERM)
	for began := time.Now(); m.Running() && time.Since(began) < patience; {
		time.Sleep(5 * time.Millisecond)
	}
	if code := m.Wait(); code != 0 {
		tr.t.Fatalf("%s exited with code %d", m.Name, code)
	}
}

// discard kills a member, and gives its disk space back.
func (tr *trial) discard(m *harness.Member) {
	m.Kill()
	harness.Check(tr.t, os.RemoveAll(m.DataDir))
}

// quoin runs a command, and returns its output.
func (tr *trial) quoin(args ...string) string {
	tr.t.Helper()
	return harness.Command{Path: harness.Quoin.Path(tr.t), Args: args, Timeout: patience}.Run(tr.t).OK(tr.t)
}
