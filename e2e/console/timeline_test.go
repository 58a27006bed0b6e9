package console

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/quoinkv/quoin/e2e/harness"
)

var changes = flag.Int("changes", 6000, "how many keys the timeline sees created, deleted and brought back")

func TestClientConsoleTimeline(t *testing.T) {
	s := newScene(t, harness.Options{})
	s.undoByKeyboard()
	s.undoAWindow()
	s.restoreFromTheTimeline()
	s.deleteWhatWasCounted()
	s.exportAndImport()
	s.importPastAQuota()
	s.changedObjects()
	s.manyChanges()
	s.compactedChanges()
}

func (s *scene) undoByKeyboard() {
	s.put("/app/colour", "green")
	s.put("/app/"+markup, "big")
	s.put("/app/\xff\x1b", "odd")
	s.put("/other", "stays")
	s.open("#/timeline")
	s.fill("[name=prefix]", "/app/"+kb.Enter)
	s.counts("tbody tr", 3)
	s.deletePrefix("/app/")
	s.sees("tbody tr:first-child", `delete /app/\xff\x1b`)
	s.looks("timeline")

	s.tabTo("tbody button", "Undo")
	s.press(kb.Enter)
	s.focused("[name=to]", "")
	s.looks("undo")
	s.press(kb.Enter)
	s.sees("summary", "3 keys will be created")
	s.sees("dialog li", markup)
	s.looks("undo-plan")
	s.hasKeys("/app/", 0)
	s.tabTo("dialog button", "Change 3 keys")
	s.press(kb.Enter)
	s.focused(".outcome", "Created 3, updated 0 and deleted 0")
	s.holds("/app/\xff\x1b", "odd")
	s.looks("undo-done")

	s.tabTo("button", "Take it back")
	s.press(kb.Enter)
	s.sees("summary", "3 keys will be deleted")
	s.confirm("Change 3 keys")
	s.hasKeys("/app/", 0)
	s.holds("/other", "stays")
}

func (s *scene) undoAWindow() {
	s.put("/w/a", "good")
	s.put("/w/b", "good")
	s.leased(0x77, "/w/c")
	to := s.revision()
	s.put("/w/a", "bad")
	s.put("/w/b", "bad")
	s.check(s.etcd.Revoke(harness.Context(s.t), 0x77))
	until := s.revision()
	s.put("/w/b", "mended")

	s.open("#/timeline?prefix=/w/")
	s.sees(".title", "/w/")
	s.click("button", "Undo…")
	for typed, refusal := range map[string]string{"yesterday": "neither a revision nor a time", "2026-02-30 10:00": "“2026-02-30", "9,999": "in the future"} {
		s.fill("[name=to]", typed+kb.Enter)
		s.sees("dialog .notice", refusal)
	}
	s.fill("[name=to]", fmt.Sprint(" ", to, " "))
	s.fill("[name=up-to]", fmt.Sprint(until, kb.Enter))
	s.sees("details", "written after the window/w/b")
	s.sees("details", "the lease has ended/w/c")
	s.confirm("Change 1 key")
	s.sees(".outcome", "/w/b")
	s.holds("/w/a", "good")
	s.holds("/w/b", "mended")

	s.click("button", "Undo…")
	s.fill("[name=to]", "-1h"+kb.Enter)
	s.sees("summary", "2 keys will be deleted")
	s.dismiss()
	s.hasKeys("/w/", 2)
}

func (s *scene) restoreFromTheTimeline() {
	const key = "/odd/\xfe%41 \\x41"
	s.put(key, "first\r\n")
	s.put(key, "second\r\n")
	s.put(key+"2", "other")
	s.fill("[name=prefix]", `/odd/\xfe%41 \x5cx41`+kb.Enter)
	s.counts("tbody tr", 3)
	s.click("button.change", "update")
	s.sees("dialog .diff", "first")
	s.sees("dialog .diff", "second")
	s.submit("Restore")
	s.confirm("Change 1 key")
	s.holds(key, "first\r\n")
	s.holds(key+"2", "other")
}

func (s *scene) deleteWhatWasCounted() {
	s.fillPrefix("/cache/", 10)
	s.open("#/timeline?prefix=/cache/")
	s.sees("tr", "10 keys: 10 created")
	s.click("button", "Delete…")
	s.leaveWhileItReads("Delete 10 keys")
	s.open("#/timeline?prefix=/cache/")
	s.click("button", "Delete…")
	s.sees("dialog", "10 keys")

	// The count is the same, and the keys are not.
	s.deletePrefix("/cache/0000000")
	s.put("/cache/new", "")
	s.submit("Delete 10 keys")
	s.sees("dialog .notice", "this try deleted nothing")
	s.sees("dialog strong", "10 keys")
	s.deletePrefix("/cache/0000001")
	s.submit("Delete 10 keys")
	s.sees("dialog strong", "9 keys")
	s.hasKeys("/cache/", 9)

	s.put("/cache/new", "rewritten")
	s.confirm("Delete 9 keys")
	s.hasKeys("/cache/", 0)
	s.click("button", "Take it back")
	s.confirm("Change 9 keys")
	s.holds("/cache/new", "rewritten")

	s.open("#/timeline")
	s.sees(".title", "every key")
	s.click("button", "Delete…")
	s.submit("Delete")
	s.sees("dialog .notice", "Tick the box")
	s.dismiss()
	s.hasKeys("/cache/", 9)
}

func (s *scene) exportAndImport() {
	large := strings.Repeat("\x00\xff\r\n", 100_000)
	s.put("/files/\xff", large)
	s.put("/files/a", "one")
	s.put("/files/b", "two")
	file := s.quoin("export", "--prefix=/files/", "-")
	s.open("#/timeline?prefix=/files/")
	s.sees(".title", "/files/")
	s.click("button", "Export")
	s.fill("[name=at]", "1"+kb.Enter)
	s.sees("dialog .notice", "No file was saved")
	s.fill("[name=at]", "")
	s.downloads("Download", fmt.Sprintf("files-%d.jsonl", s.revision()), file)
	s.sees(".notice", "Exported 3 keys")

	s.deletePrefix("/files/")
	s.put("/files/extra", "")
	s.click("button", "Import")
	s.upload(strings.Replace(file, `"two"`, "two", 1))
	s.submit("Show the plan")
	s.sees("dialog .notice", "line 3")
	s.looks("import")
	s.upload(strings.TrimSuffix(file, "{\"end\":true}\n"))
	s.submit("Show the plan")
	s.sees("dialog .notice", "cut short")
	s.upload("\ufeff" + strings.ReplaceAll(file, "\n", "\r\n"))
	s.click("[name=prune]", "")
	s.submit("Show the plan")
	s.sees("details", "will be deleted/files/extra")
	s.put("/files/b", "theirs")
	s.confirm("Change 4 keys")
	s.sees(".outcome details", "since the plan/files/b")
	s.holds("/files/b", "theirs")
	s.holds("/files/\xff", large)
	s.hasKeys("/files/", 3)
}

func (s *scene) importPastAQuota() {
	s.fillPrefix("/tight/", 300)
	file := s.quoin("export", "--prefix=/tight/", "-")
	s.deletePrefix("/tight/")
	s.quoin("quota", "set", "/tight/", "--keys=200")
	s.open("#/timeline?prefix=/tight/")
	s.sees(".title", "/tight/")
	s.click("button", "Import")
	s.upload(file)
	s.submit("Show the plan")
	s.submit("Change 300 keys")
	s.sees("dialog .notice.bad", "quota")
	s.misses("dialog .notice", "rpc error")
	s.misses("dialog .notice", "quoin:")
	s.sees("dialog", "127 of 300 written")
	s.sees("dialog .notice", "The rest was refused")
	s.misses("dialog", "At least")
	s.quoin("quota", "remove", "/tight/")
	s.confirm("Go on")
	s.hasKeys("/tight/", 300)
	s.click("button", "Take it back")
	s.confirm("Change 300 keys")
	s.hasKeys("/tight/", 0)

	s.put("/tight/one", "")
	s.quoin("quota", "set", "/tight/", "--bytes=1")
	s.click("button", "Delete…")
	s.sees("dialog .notice", "may have no room for an undo")
	s.confirm("Delete 1 key")
	s.click("button", "Take it back")
	s.submit("Change 1 key")
	s.sees("dialog .notice.bad", "quota")
	s.counts("dialog .notice", 1)
	s.misses("dialog", "At least")
	s.dismiss()
	s.misses(".notice", "interrupted")
}

func (s *scene) changedObjects() {
	const widget = `{"apiVersion":"example.com/v1","kind":"Widget","metadata":{"name":"w"},"spec":{"replicas":%d}}`
	const secret = `{"apiVersion":"v1","kind":"Secret","metadata":{"name":"db"},"data":{"password":"aHVudGVyMg=="}}`
	s.put("/registry/example.com/widgets/shop/w", fmt.Sprintf(widget, 2))
	s.put("/registry/example.com/widgets/shop/w", fmt.Sprintf(widget, 5))
	s.put("/registry/secrets/shop/db", strings.Replace(secret, "aHVudGVyMg", "aHVudGVyMQ", 1))
	s.put("/registry/secrets/shop/db", secret)
	s.put("/registry/configmaps/shop/sealed", "k8s:enc:aescbc:v1:key:first")
	s.put("/registry/configmaps/shop/sealed", "k8s:enc:aescbc:v1:key:second")
	s.deletePrefix("/registry/secrets/")
	s.open("#/timeline?prefix=/registry/")
	s.click("button.change", "update /registry/example.com")
	s.sees("dialog .fields", "spec.replicas: 2 → 5")
	s.sees("dialog .diff", "replicas: 5")
	s.looks("change")
	s.dismiss()

	s.click("button.change", "update /registry/configmaps")
	s.sees("dialog .diff", "second")
	s.dismiss()
	s.click("button.change", "update /registry/secrets")
	s.sees("dialog .fields", "data.password")
	s.sees("dialog", "has changed, in what is hidden")
	s.misses("dialog", "aHVudGVy")
	s.dismiss()

	s.click("button.change", "delete /registry/secrets")
	s.sees("dialog .diff", "kind: Secret")
	s.misses("dialog", "aHVudGVyMg==")
	s.click("dialog button", "Show secrets")
	s.sees("dialog .diff", "aHVudGVyMg==")
	s.dismiss()
}

func (s *scene) manyChanges() {
	s.fillPrefix("/many/", *changes)
	s.open("#/timeline?prefix=/many/")
	s.counts("tbody tr", 50)
	s.sees("tbody tr:last-child", fmt.Sprintf("/many/%07d", *changes-5000))
	s.click("a", "Older changes")
	s.sees("tbody tr:first-child", fmt.Sprintf("/many/%07d", *changes-5100))
	s.focused("main *", "")
	s.click("a", "Newest changes")

	s.sees("tbody tr:first-child", fmt.Sprintf("/many/%07d", *changes-100))
	s.click("[name=live]", "")
	s.sees(".liveness", "as read")
	s.click("button", "Delete…")
	s.confirm("Delete")
	s.click("tbody tr:first-child button", "Show the first 200")
	s.counts("tbody tr:first-child button.change", 200)
	s.counts("tbody tr", 50)
	s.click("button", "Take it back")
	s.submit("Change")
	for written := 50_000; written < *changes; written += 50_000 { // a million take longer than one wait
		s.until("!document.querySelector('dialog') || document.querySelector('dialog progress')?.value >= %s", written)
	}
	s.counts("dialog", 0)
	s.hasKeys("/many/", *changes)

	s.click("[name=deletions]", "")
	s.fill("[name=prefix]", "/cache/"+kb.Enter)
	s.counts("tbody tr", 3)
	s.fill("[name=by]", "ada"+kb.Enter)
	s.sees(".notice", "leaves out 11 changes whose user is unknown")
	s.counts("tbody tr", 0)
}

func (s *scene) compactedChanges() {
	s.put("/w/a", "newer")
	compacted := s.revision()
	s.check(s.etcd.Compact(harness.Context(s.t), compacted))
	s.open("#/timeline?prefix=/w/")
	s.click("button.change", "update /w/a")
	s.sees("dialog .notice", "The value before this change is unknown")
	s.dismiss()
	s.click("a", "Look in the backups")
	s.sees(".notice", fmt.Sprintf("revisions 2 to %d have been compacted, and are in no backup", compacted-1))
	s.counts(".notice", 1)
}

func TestClientConsoleGoesOnWithAnUndo(t *testing.T) {
	const keys = 10_000
	s := newScene(t, harness.Options{})
	m := s.cluster.Members[0]
	s.fillPrefix("/app/", keys)
	s.deletePrefix("/app/")
	deleted := s.revision()
	m.SetFlag("max-txn-ops", "2") // so that the undo takes thousands of writes
	m.Restart()

	s.open("#/timeline?prefix=/app/")
	s.labelled(fmt.Sprint("Undo revision ", deleted))
	s.submit("Show the plan")
	s.sees("summary", "10,000 keys will be created")
	written := s.etcd.Watch(harness.Context(t), "/app/", clientv3.WithPrefix(), clientv3.WithRev(deleted+1))
	s.submit("Change 10,000 keys")
	<-written
	m.Pause()
	s.open("#/overview")
	s.sees("dialog", "may be saved")
	s.click("dialog button", "Stay")
	s.sees("dialog .notice", "The outcome is unknown")
	m.Kill()
	s.sees("dialog button", "Go on")
	s.looks("undo-interrupted")
	s.dismiss()
	s.sees(".staleness", "Stale")

	m.RemoveFlags("max-txn-ops")
	m.Start()
	run(s.browser, chromedp.Reload())
	s.sees(".notice", "how much of it was written is unknown")
	remembered := run(s.browser, chromedp.Evaluate[string](`sessionStorage.getItem('unfinished ')`))
	s.click("button", "Plan the rest")
	s.sees("dialog", "Already as wanted")
	s.confirm("Go on")
	s.hasKeys("/app/", keys)
	s.misses(".notice", "interrupted")
	s.click("button", "Take it back")
	s.sees("summary", "10,000 keys will be deleted")

	// Another history, at the same address, has revisions of the same numbers.
	m.Kill()
	harness.Check(t, os.RemoveAll(m.DataDir))
	m.Start()
	s.fillPrefix("/app/", keys+200)
	s.submit("Change 10,000 keys")
	s.sees("dialog .notice", "restored or replaced")
	for _, button := range []string{"Plan the rest", "Undo all since"} {
		s.until(`sessionStorage.setItem('unfinished ', %s), true`, remembered)
		run(s.browser, chromedp.Reload())
		s.click("button", button)
		s.sees(".notice", "restored or replaced")
	}
	s.hasKeys("/app/", keys+200)
}
