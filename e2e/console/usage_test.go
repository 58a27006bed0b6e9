package console

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp/kb"

	"github.com/quoinkv/quoin/e2e/harness"
)

func TestClientConsoleShowsUsageAndSetsQuotas(t *testing.T) {
	s := newScene(t, harness.Options{})
	s.fillPrefix("/team-a/jobs/", 200)
	s.put("/team-a/\xff/one", "")
	for range 11 {
		s.put("/team-b/hot", strings.Repeat("x", 100<<10))
	}
	ctx, stop := context.WithCancel(t.Context())
	stopped := make(chan struct{})
	defer func() { stop(); <-stopped }()
	go func() {
		defer close(stopped)
		for ; ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
			_, _ = s.etcd.Get(ctx, "/team-a/jobs/0000001") // the page shows whether any got through
		}
	}()

	s.open("#/usage")
	s.sees("tbody tr:first-child", "/team-b/")
	s.sees("tbody tr:first-child [data-title=History]", "1000 KiB")
	s.sees("[aria-label='By client'] tr", "127.0.0.1")
	// Rows change places under the keyboard.
	for _, prefix := range []string{"/team-b/", "/team-a/"} {
		s.tabTo("tbody a", prefix)
		for _, order := range [][2]string{{"Busiest", "/team-a/"}, {"Largest", "/team-b/"}} {
			s.until("(e => (e.click(), true))("+findByText+")", "button", order[0])
			s.sees("tbody tr:first-child", order[1])
			s.focused("a", prefix)
		}
	}
	s.click("button", "Busiest")
	s.tabTo("tbody tr:first-child a", "/team-a/")
	s.press(kb.Enter)
	s.sees("tr", `/team-a/\xff/`)
	s.focused("main *", "")

	s.click("button", "Set a quota")
	s.fill("[name=bytes]", "500M"+kb.Enter)
	s.sees("dialog .notice", "cannot be read as a limit")
	s.fill("[name=bytes]", "1.5 MiB")
	s.fill("[name=keys]", "100"+kb.Enter)
	s.sees("dialog .notice", "It holds 201 keys")
	s.put("/team-a/still", "allowed")
	s.confirm("Set it anyway")
	s.sees("[aria-label=Quotas] tr", "202 of 100")
	if _, err := s.etcd.Put(harness.Context(t), "/team-a/more", ""); err == nil {
		t.Error("a put past the quota was made")
	}

	s.labelled("Change: /team-a/")
	s.fill("[name=keys]", "1,000")
	s.confirm("Set")
	s.sees("[aria-label=Quotas] tr", "of 1.5 MiB202 of 1,000")
	s.click("a", "Every key")
	s.sees("[aria-label='By prefix'] tr", "20% used")
	s.looks("usage")
	s.labelled("Remove: /team-a/")
	s.confirm("Remove")
	s.sees(".empty", "No prefix has a quota")
	s.focused("main *", "")
}
