// Package console tests the web console in Chromium.
package console

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	cdpbrowser "github.com/chromedp/cdproto/browser"
	"github.com/chromedp/cdproto/log"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/cdproto/page"
	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/quoinkv/quoin/e2e/harness"
)

var screenshots = flag.String("screenshots", "", "save pictures of the console in this directory")

// A browser is one tab. It fails the test if the page throws, opens an alert, breaks its policy or asks another host.
type browser struct {
	t      *testing.T
	ctx    context.Context
	origin string

	mu       sync.Mutex
	faults   []string
	requests int // for keys
}

func openBrowser(t *testing.T, chromium, origin string, extra ...chromedp.ExecAllocatorOption) *browser {
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(chromium), chromedp.NoSandbox, chromedp.WSURLReadTimeout(3*time.Minute),
		// The browser's own services stay off, and no name leads anywhere but to loopback.
		chromedp.Flag("disable-component-update", true), chromedp.Flag("disable-domain-reliability", true),
		chromedp.Flag("no-pings", true), chromedp.Flag("no-proxy-server", true),
		chromedp.Flag("host-resolver-rules", "MAP *.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))
	ctx, stop := chromedp.NewExecAllocator(context.Background(), append(options, extra...)...)
	t.Cleanup(stop)
	return openTab(ctx, t, origin)
}

// another opens one more tab, which shares this one's connections.
func (b *browser) another() *browser { return openTab(b.ctx, b.t, b.origin) }

func openTab(parent context.Context, t *testing.T, origin string) *browser {
	ctx, closeTab := chromedp.NewContext(parent, chromedp.WithNewWindow(true))
	t.Cleanup(closeTab)

	b := &browser{t: t, ctx: ctx, origin: origin}
	err := chromedp.Listen(ctx, func(event any) {
		b.mu.Lock()
		defer b.mu.Unlock()
		switch e := event.(type) {
		case *runtime.EventExceptionThrown:
			b.faults = append(b.faults, fmt.Sprintf("%s %+v", e.ExceptionDetails.Text, e.ExceptionDetails.Exception))
		case *page.EventJavascriptDialogOpening:
			b.faults = append(b.faults, "an alert opened: "+e.Message)
		case *log.EventEntryAdded:
			if e.Entry.Source == log.EntrySourceSecurity {
				b.faults = append(b.faults, e.Entry.Text)
			}
		case *network.EventRequestWillBeSent:
			if strings.HasPrefix(e.Request.URL, origin+"/ui/v3/kv/") {
				b.requests++
			} else if !strings.HasPrefix(e.Request.URL, origin+"/ui/") {
				b.faults = append(b.faults, "it asked for "+e.Request.URL)
			}
		}
	})
	harness.Check(t, err)
	t.Cleanup(func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		for _, fault := range b.faults {
			t.Error(fault)
		}
	})
	harness.Check(t, chromedp.Do(ctx, chromedp.EmulateViewport(1280, 800), chromedp.Navigate(origin+"/ui/")))
	return b
}

func run[T any](b *browser, action chromedp.Action[T]) T {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, 2*time.Minute)
	defer cancel()
	result, err := chromedp.Run(ctx, action)
	harness.Check(b.t, err)
	return result
}

func (b *browser) press(keys string) {
	b.t.Helper()
	run(b, chromedp.KeyEvent(keys))
}

func (b *browser) requestCount() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.requests
}

// until waits for a JavaScript expression to be true. Each %s in it is an argument, as JSON.
func (b *browser) until(expression string, args ...any) {
	b.t.Helper()
	for _, arg := range args {
		literal, err := json.Marshal(arg)
		harness.Check(b.t, err)
		expression = strings.Replace(expression, "%s", string(literal), 1)
	}
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(50 * time.Millisecond) {
		if run(b, chromedp.Evaluate[bool]("Boolean(("+expression+"))")) {
			return
		}
		if time.Now().After(deadline) {
			text := run(b, chromedp.Evaluate[string]("document.body.innerText"))
			b.screenshot("failed-" + filepath.Base(b.t.Name()))
			b.t.Fatalf("never true: %s\nThe page says:\n%.3000s", expression, text)
		}
	}
}

const findByText = "[...document.querySelectorAll(%s)].find(e => e.checkVisibility() && e.textContent.includes(%s))"

func (b *browser) sees(selector, text string) {
	b.t.Helper()
	b.until(findByText, selector, text)
}

func (b *browser) misses(selector, text string) {
	b.t.Helper()
	b.until("!"+findByText, selector, text)
}

func (b *browser) counts(selector string, n int) {
	b.t.Helper()
	b.until("document.querySelectorAll(%s).length === %s", selector, n)
}

func (b *browser) click(selector, text string) {
	b.t.Helper()
	b.until("(e => e && (e.focus(), e.click(), true))("+findByText+")", selector, text)
}

// fill replaces what a field holds, by typing.
func (b *browser) fill(selector, text string) {
	b.t.Helper()
	b.until("(e => e && (e.focus(), e.select(), true))(document.querySelector(%s))", selector)
	b.press("\b" + text)
}

// open follows a link within the console.
func (b *browser) open(hash string) {
	b.t.Helper()
	b.until("location.hash = %s", hash)
}

// paste replaces what the editor holds, as the clipboard would.
func (b *browser) paste(text string) {
	b.t.Helper()
	b.until(`(editor => {
		if (!editor) return false;
		const clipboardData = new DataTransfer();
		clipboardData.setData('text/plain', %s);
		editor.focus();
		editor.dispatchEvent(new KeyboardEvent('keydown', {key: 'a', ctrlKey: true, cancelable: true}));
		editor.dispatchEvent(new ClipboardEvent('paste', {clipboardData, cancelable: true}));
		return true;
	})([...document.querySelectorAll('.editor .cm-content')].at(-1))`, text)
}

func (b *browser) upload(content string) {
	b.t.Helper()
	file := filepath.Join(b.t.TempDir(), "upload")
	harness.Check(b.t, os.WriteFile(file, []byte(content), 0o600))
	run(b, chromedp.SetUploadFiles("input[type=file]", []string{file}))
}

// downloads presses a button, and expects a file of this name and content.
func (b *browser) downloads(button, name, want string) {
	b.t.Helper()
	dir := b.t.TempDir()
	_, err := chromedp.CallBrowser(b.ctx, cdpbrowser.SetDownloadBehavior,
		cdpbrowser.SetDownloadBehaviorParams{Behavior: cdpbrowser.SetDownloadBehaviorBehaviorAllow, DownloadPath: dir})
	harness.Check(b.t, err)
	b.click("button", button)
	harness.Eventually(b.t, "the file is downloaded", func(context.Context) error {
		got, err := os.ReadFile(filepath.Join(dir, name))
		if err == nil && string(got) != want {
			err = fmt.Errorf("it has %d bytes, %.40q", len(got), got)
		}
		return err
	})
}

// offline has the tab's reads fail, as if its network were down.
func (b *browser) offline(down bool) {
	b.t.Helper()
	b.until(`window.online ??= fetch, window.fetch = %s ? () => Promise.reject(new TypeError('offline')) : online`, down)
}

// cut has the tab's sockets for a call break: "before" they send, "after" they seem to have, or "never".
func (b *browser) cut(call, when string) {
	b.t.Helper()
	b.until(`window.Uncut ??= WebSocket, window.WebSocket = class extends Uncut {
		constructor(url, protocols) {
			super(url, protocols);
			const when = this.url.endsWith(%s) && %s;
			if (when === 'before') this.close();
			if (when === 'after') this.send = () => this.close(4000);
		}
	}`, call, when)
}

// leaveWhileItReads submits a dialog that reads before it writes, and leaves the page before that read is answered.
func (b *browser) leaveWhileItReads(label string) {
	b.t.Helper()
	b.sees("dialog [type=submit]", label)
	b.until(`(plain => {
		const {promise, resolve} = Promise.withResolvers(), held = [];
		window.fetch = (...call) => held[held.push(promise.then(() => plain(...call))) - 1];
		return window.release = () => (window.fetch = plain, resolve(), Promise.allSettled(held).then(() => window.release = null));
	})(fetch)`)
	b.submit(label)
	b.sees("dialog output", "Waiting")
	b.open("#/upgrade")
	b.click("dialog button", "Leave")
	b.counts("dialog", 0)
	b.until("release()")
	b.until("!release")
	b.sees(".tile", "1 of 1 answer")
}

// focused waits until the focus is on such an element.
func (b *browser) focused(selector, text string) {
	b.t.Helper()
	b.until("document.activeElement.matches(%s) && document.activeElement.textContent.includes(%s)", selector, text)
}

// tabTo presses Tab until the focus is on such an element.
func (b *browser) tabTo(selector, text string) {
	b.t.Helper()
	b.sees(selector, text)
	there := fmt.Sprintf("document.activeElement.matches(%q) && document.activeElement.textContent.includes(%q)", selector, text)
	for presses := 0; !run(b, chromedp.Evaluate[bool](there)); presses++ {
		if presses == 30 {
			b.t.Fatalf("Tab does not lead to %s %q", selector, text)
		}
		b.press(kb.Tab)
	}
}

// fits expects that nothing on the page has to be scrolled sideways.
func (b *browser) fits() {
	b.t.Helper()
	b.until(`[...document.querySelectorAll('html, .card, .table, dialog')].every(e => e.scrollWidth <= e.clientWidth)`)
}

func (b *browser) screenshot(name string) {
	if *screenshots != "" {
		png := run(b, chromedp.CaptureScreenshot())
		harness.Check(b.t, os.WriteFile(filepath.Join(*screenshots, name+".png"), png, 0o644))
	}
}
