package console

import (
	"encoding/base64"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/chromedp/chromedp/kb"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/quoinkv/quoin/e2e/harness"
)

// Just under the default --max-request-bytes.
const largest = 3<<19 - 1024

func TestClientConsoleKeepsValues(t *testing.T) {
	s := newScene(t, harness.Options{})
	s.exactBytes()
	s.largeValues()
	s.lateChanges()
	s.unsavedEdits()
	s.writesInDoubt()
	s.oddKeys()
	s.restoreAVersion()
	s.kubernetesObjects()
}

func (s *scene) exactBytes() {
	const key, pasted = "/bytes/value", "\ufeffone\r\ntwo\nthree\rfour\u00a0 \r\n"
	s.put(key, "")
	s.visit(key)
	s.click("button", "Edit")
	s.paste(pasted)
	s.save(key, pasted)

	s.click("button", "Edit")
	s.focused(".editor .cm-content", "")
	s.press(kb.End)
	// press sends a key's character even when the page has taken the key.
	s.until(`!document.activeElement.dispatchEvent(new KeyboardEvent('keydown', {key: 'Enter', cancelable: true}))`)
	s.press("new")
	s.save(key, strings.Replace(pasted, "one\r\n", "one\r\nnew\r\n", 1))

	s.put(key, "one\r\ntwo")
	s.sees(".facts", "8 B")
	s.click("button", "Edit")
	s.focused(".editor .cm-content", "")
	s.press(kb.ArrowDown + kb.End)
	s.until(`!document.activeElement.dispatchEvent(new KeyboardEvent('keydown', {key: 'Enter', cancelable: true}))`)
	s.save(key, "one\r\ntwo\r\n")

	var all []byte
	for b := range 256 {
		all = append(all, byte(b))
	}
	s.click("button", "Edit")
	s.click(".draft button", "Base64")
	s.sees(".draft [aria-pressed=true]", "Base64")
	s.paste(base64.StdEncoding.EncodeToString(all) + "\r\n")
	s.click(".draft button", "Text")
	s.sees(".notice", "not UTF-8")
	s.save(key, string(all))
	s.sees(".facts", "256 B")
	s.downloads("Download", "value", string(all))

	s.click("button", "Edit")
	s.paste("00 ff 0")
	s.click("button", "Save")
	s.sees(".notice", "Hex is pairs")
	s.paste("00 FF 0d\n0a")
	s.save(key, "\x00\xff\r\n")
}

func (s *scene) largeValues() {
	const key = "/large/value"
	text := strings.Repeat("€", largest/3-2) + "end"
	s.put(key, text)
	s.visit(key)
	s.until(`(e => e && (e.scrollTop = e.scrollHeight, e.textContent.endsWith('€€end')))(document.querySelector('.value .cm-scroller'))`)
	s.until(`!document.querySelector('.value .cm-content').dispatchEvent(new KeyboardEvent('keydown', {key: 'f', ctrlKey: true, cancelable: true}))`)
	s.focused(".cm-search input", "")
	s.click("button", "Edit")
	s.focused(".editor .cm-content", "")
	s.press("x")
	s.save(key, "x"+text)

	noise := make([]byte, largest)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	s.click("button", "Edit")
	s.upload(string(noise) + string(noise))
	s.sees(".notice", "1.5 MiB at most")
	s.click("button", "Save")
	s.sees(".notice", "nothing was saved")
	s.upload(string(noise))
	s.sees(".draft", "1,571,840 bytes")
	s.save(key, string(noise))
	s.sees(".value", fmt.Sprintf("% x", noise[:16]))
	s.downloads("Download", "value", string(noise))
	s.click("button", "History")
	s.counts(".version .diff", 3)
}

func (s *scene) lateChanges() {
	var lines strings.Builder
	for i := 0; lines.Len() < largest-100; i++ {
		fmt.Fprintf(&lines, "line %d\n", i)
	}
	long := strings.Repeat("word ", largest/10-10)
	for key, form := range map[string]string{"/diff/line": long + "%s " + long, "/diff/file": lines.String() + "%s\n"} {
		s.put(key, fmt.Sprintf(form, "AAAA"))
		s.put(key, fmt.Sprintf(form, "ZZZZ"))
		s.visit(key)
		s.click("button", "History")
		s.sees(".version:first-of-type :is(.cm-deletedText, .cm-merge-a .cm-changedText)", "AAAA")
		s.sees(".version:first-of-type .cm-merge-b .cm-changedText", "ZZZZ")
		s.screenshot("diff-" + key[len("/diff/"):])
	}

	// Neither the layout of JSON nor line ends hide a change.
	s.put("/diff/space", "{\"a\":1}\n")
	s.put("/diff/space", "{\"a\":1}\r\n")
	s.visit("/diff/space")
	s.click("button", "History")
	s.sees(".version:first-of-type .cm-changedLine", "CR")
}

func (s *scene) unsavedEdits() {
	const closing = `!dispatchEvent(new Event('beforeunload', {cancelable: true}))`
	s.put("/edits/a", "saved")
	s.put("/edits/b", "other")
	s.visit("/edits/a")
	s.click("button", "Refresh")
	s.click("button", "Edit")
	s.until("!" + closing)
	s.paste("draft")
	s.until(closing)
	for _, leave := range [][2]string{{"a[href$='edits%2Fb']", ""}, {"nav a", "Overview"}, {"button", "History"}, {"button", "Watch"}, {"button", "Cancel"}} {
		s.click(leave[0], leave[1])
		s.click("dialog button", "Keep editing")
		s.counts("dialog", 0)
		s.until(`location.hash === '#/keys/%2Fedits%2Fa'`)
		s.sees(".editor", "draft")
	}
	s.click("a[href$='edits%2Fb']", "")
	s.click("dialog button", "Discard")
	s.sees(".value", "other")
	s.holds("/edits/a", "saved")
}

func (s *scene) writesInDoubt() {
	tryTwice := func(button string) {
		s.t.Helper()
		s.cut("kv/txn", "after")
		s.click(button, "")
		s.sees(".notice", "The outcome is unknown")
		s.cut("kv/txn", "before")
		s.click(button, "")
		s.sees(".notice.warn", "an earlier try is still unknown")
		s.misses("button", "Cancel")
		s.cut("kv/txn", "never")
	}
	s.put("/doubt", "old")
	s.visit("/doubt")
	s.click("button", "Edit")
	s.paste("new")
	tryTwice(".edit .primary")
	s.save("/doubt", "new")

	s.click("button", "Delete")
	tryTwice("dialog [type=submit]")
	s.open("#/overview")
	s.click("dialog button", "Stay")
	s.confirm("Delete")
	s.hasKeys("/doubt", 0)

	s.click("button", "New key")
	s.fill("dialog [name=key]", "/doubt")
	s.paste("newer")
	tryTwice("dialog [type=submit]")
	s.click("dialog button", "Close")
	s.sees("dialog", "may be saved")
	s.click("dialog button", "Discard")
	s.counts("dialog", 0)
}

func (s *scene) oddKeys() {
	const key, link = "/odd/é 100%41?a=b#c", "#/keys/%2Fodd%2F%C3%A9%20100%2541%3Fa%3Db%23c"
	s.open("#/keys?prefix=%2Fodd%2F")
	s.sees(".tree", "No key that you may read")
	s.click("button", "New key")
	s.focused("[name=key]", "")
	s.press(strings.TrimPrefix(key, "/odd/"))
	s.paste("odd")
	s.click("dialog button", "Create")
	s.sees(".value", "odd")
	s.holds(key, "odd")
	s.until(`location.hash === %s && document.querySelector('a.entry')?.hash === location.hash`, link)

	const leaseID = 0xabc
	s.check(s.cluster.Members[0].Stubs().Lease.LeaseGrant(harness.Context(s.t), &pb.LeaseGrantRequest{ID: leaseID, TTL: 3600}))
	s.put(key, "leased", clientv3.WithLease(leaseID))
	s.sees(".facts a[href='#/leases/0000000000000abc']", "0000000000000abc")
	s.click("button", "Edit")
	s.paste("still leased")
	s.save(key, "still leased")
	s.sees(".value", "still leased")
	s.sees(".facts", "0000000000000abc")
}

func (s *scene) restoreAVersion() {
	const key = "/restore/key"
	s.put(key, "good\r\n\xff")
	s.put(key, "bad")
	s.visit(key)
	s.click("button", "History")
	s.click(".version button", "Restore")
	s.sees("dialog del", "bad")
	s.check(s.etcd.Delete(harness.Context(s.t), key))
	s.click("dialog button", "Restore")
	s.sees("dialog .notice", "Nothing was restored")
	s.click("dialog button", "Cancel")
	s.sees(".version", "deleted")
	s.click(".version:last-of-type button", "Restore")
	s.click("dialog button", "Restore")
	s.counts(".version", 4)
	s.holds(key, "good\r\n\xff")
}

func (s *scene) kubernetesObjects() {
	const deployment = `{"apiVersion":"apps/v1","kind":"Deployment","metadata":{"name":"web"},"spec":{"replicas":%d}}`
	s.put("/registry/deployments/shop/web", fmt.Sprintf(deployment, 2))
	s.put("/registry/deployments/shop/web", fmt.Sprintf(deployment, 5))
	s.visit("/registry/deployments/shop/web")
	s.sees(".value .cm-line", "  replicas: 5")
	s.click("button", "History")
	s.sees(".fields", "spec.replicas: 2 → 5")

	// A Secret in protobuf, named db, whose password is hunter2.
	const key, encoded = "/registry/secrets/shop/db", "aHVudGVyMg=="
	const secret = "k8s\x00\n\x0c\n\x02v1\x12\x06Secret\x12\x1b\n\x04\n\x02db\x12\x13\n\x08password\x12\x07hunter2"
	hidden := func() {
		s.t.Helper()
		s.until(`!/hunter|aHVudGVy/.test(document.body.textContent)`)
	}
	s.open("#/keys?prefix=%2Fregistry%2F&view=watch")
	s.sees(".pane", "No change so far")
	s.put(key, strings.Replace(secret, "hunter2", "hunter1", 1))
	s.put(key, secret)
	s.counts(".feed li", 2)
	hidden()
	s.click(".feed a", key)
	s.sees(".value", "kind: Secret")
	hidden()
	for _, bytes := range []string{"Hex", "Base64", "Download", "Edit"} {
		s.misses(".pane button", bytes)
	}
	s.click("button", "Show secrets")
	s.sees(".value", encoded)
	s.sees(".pane button", "Download")
	s.click("button", "Hide secrets")
	hidden()
	s.click("button", "History")
	s.sees(".fields", "data.password")
	s.sees(".value", "kind: Secret")
	hidden()
	s.click("button", "Show secrets")
	s.sees(".fields", encoded)
}
