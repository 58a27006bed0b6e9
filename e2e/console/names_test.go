package console

import (
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/quoinkv/quoin/e2e/harness"
)

func named(address, name string) string { return strings.Replace(address, "127.0.0.1", name, 1) }

func TestClientConsoleUnderOtherNames(t *testing.T) {
	t.Parallel()
	chromium := harness.Need(t, "chromium")
	proxy := httptest.NewUnstartedServer(nil)
	defer proxy.Close()
	front := named("http://"+proxy.Listener.Addr().String(), "console.test")
	m := harness.Start(t, harness.Options{Flags: []string{"--cors=" + front}}).Members[0]
	member, err := url.Parse(m.ClientURL)
	harness.Check(t, err)
	proxy.Config.Handler = httputil.NewSingleHostReverseProxy(member)
	proxy.Start()

	t.Run("behind a proxy", func(t *testing.T) {
		b := openBrowser(t, chromium, front)
		b.sees(".tile", "Healthy")
		b.open("#/keys?view=watch")
		b.sees(".pane", "No change so far")
	})
	t.Run("rebound", func(t *testing.T) {
		// The page comes from its owner, and then the name leads to the member.
		mux := http.NewServeMux()
		mux.Handle("/", proxy.Config.Handler)
		mux.HandleFunc("/ui/{$}", func(w http.ResponseWriter, _ *http.Request) {
			_, _ = io.WriteString(w, `<!doctype html><link rel="icon" href="icon.svg">`)
		})
		site := httptest.NewServer(mux)
		defer site.Close()
		b := openBrowser(t, chromium, named(site.URL, "rebound.test"))
		b.until(`Promise.all([
			fetch('v3/kv/put', {method: 'POST', body: '{"key":"YQ=="}'}).then(reply => reply.status),
			fetch('console.js', {referrer: '', headers: {'User-Agent': 'curl', 'Accept-Language': ''}}).then(reply => reply.status),
			new Promise(end => Object.assign(new WebSocket('v3/watch'), {onopen: () => end('open'), onerror: () => end('refused')})),
		]).then(results => window.results = results.join())`)
		b.until(`window.results`)
		if got := run(b, chromedp.Evaluate[string]("window.results")); got != "421,421,refused" {
			t.Errorf("a put, a GET and a WebSocket got %s", got)
		}
	})
}
