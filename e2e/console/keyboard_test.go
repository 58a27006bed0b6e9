package console

import (
	"strings"
	"testing"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/quoinkv/quoin/e2e/harness"
)

func TestClientConsoleByKeyboardOnASmallDarkScreen(t *testing.T) {
	s := newScene(t, harness.Options{})
	long := "/app/" + strings.Repeat("long", 40)
	s.put("/app/a", "one")
	s.put(long, long)
	run(s.browser, chromedp.EmulateViewport(360, 740))
	s.check(chromedp.Call(s.ctx, emulation.SetEmulatedMedia,
		emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: "dark"}}}))
	s.until(`getComputedStyle(document.body).colorScheme === 'dark'`)
	s.sees("td", "leader")
	s.counts(".chart canvas", 3)
	s.fits()
	s.screenshot("small-overview")

	s.tabTo("nav a", "Keys")
	s.press(kb.Enter)
	s.sees("a.entry", "long")
	s.tabTo(".entry", "/")
	s.press(kb.ArrowDown + kb.ArrowDown + kb.Enter)
	s.tabTo("button", "Edit")
	s.press(kb.Enter)
	s.focused(".editor .cm-content", "one")
	s.press(kb.End + " two")
	s.fits()
	s.screenshot("small-edit")
	s.tabTo("button", "Save")
	s.press(kb.Enter)
	s.focused("button", "Edit")
	s.holds("/app/a", "one two")

	// Neither someone else's write nor a dialog takes the focus away.
	s.put("/app/a", "three")
	s.sees(".value", "three")
	s.focused("button", "Edit")
	s.press(kb.Tab + kb.Enter)
	s.focused("dialog button", "Cancel")
	s.press(kb.Escape)
	s.focused(".pane button", "Delete")
	s.press(kb.Enter)
	s.tabTo("dialog button", "Delete")
	s.press(kb.Enter)
	s.sees(".pane", "does not exist now")
	s.focused(".pane *", "")
	s.tabTo("button", "History")
	s.press(kb.Enter)
	s.tabTo(".version button", "Restore")
	s.press(kb.Enter)
	s.sees("dialog .diff", "three")
	s.fits()
	s.screenshot("small-restore")
	s.tabTo("dialog button", "Restore")
	s.press(kb.Enter)
	s.counts(".version", 5)
	s.focused(".version button", "Restore")
	s.holds("/app/a", "three")

	s.visit(long)
	s.sees(".value", long)
	s.fits()
	for _, page := range []string{"Timeline", "Leases", "Users and roles", "Usage", "Backups", "Upgrade"} {
		s.click("nav a", page)
		s.sees("h1", page)
		s.misses("main", "Loading…")
		s.fits()
	}
}
