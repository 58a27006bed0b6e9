// Package console is the web console: static files, served from the binary.
//
// The page is an ordinary client of the JSON gateway, with the token of the
// user who logs in, so it can do what that user can and no more. It never
// parses a string as HTML, and the Content-Security-Policy makes the browser
// hold it to that.
//
// The source is in web. "npm run build" there writes assets, which is committed
// so that building Quoin needs only Go.
package console

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"embed"
	"fmt"
	"net/http"
	"path"
	"strings"
	"time"
)

//go:embed assets
var assets embed.FS

// The nonce is for the editor, which writes its own style sheet. It admits no script.
const policy = "default-src 'none'; script-src 'self'; style-src 'self' 'nonce-%s'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// The system's own table of types may be missing or wrong, and browsers are strict about modules.
var contentTypes = map[string]string{
	".html": "text/html; charset=utf-8",
	".css":  "text/css; charset=utf-8",
	".js":   "text/javascript; charset=utf-8",
	".svg":  "image/svg+xml",
	".txt":  "text/plain; charset=utf-8",
}

// Serve serves the console under /ui/.
func Serve(w http.ResponseWriter, r *http.Request) {
	h := w.Header()
	nonce := rand.Text()
	h.Set("Content-Security-Policy", fmt.Sprintf(policy, nonce))
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("Referrer-Policy", "no-referrer")
	h.Set("Cross-Origin-Opener-Policy", "same-origin")
	if r.Method != http.MethodGet && r.Method != http.MethodHead {
		h.Set("Allow", "GET, HEAD")
		http.Error(w, "Method Not Allowed", http.StatusMethodNotAllowed)
		return
	}
	name := strings.TrimPrefix(r.URL.Path, "/ui/")
	if name == "" {
		name = "index.html"
	}
	content, err := assets.ReadFile("assets/" + name)
	if err != nil {
		http.NotFound(w, r)
		return
	}
	h.Set("Content-Type", contentTypes[path.Ext(name)])
	if name == "index.html" {
		content = bytes.ReplaceAll(content, []byte("{{nonce}}"), []byte(nonce))
	}
	// Browsers ask each time, so that an upgrade never leaves old and new files mixed.
	h.Set("Cache-Control", "no-cache")
	h.Set("ETag", fmt.Sprintf(`"%x"`, sha256.Sum256(content)))
	http.ServeContent(w, r, name, time.Time{}, bytes.NewReader(content))
}
