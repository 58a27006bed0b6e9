package cli

import (
	"fmt"
	"io"
	"strings"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/quoinkv/quoin/internal/transfer/keyset"
)

const (
	progressWidth    = 30
	progressInterval = 100 * time.Millisecond
)

// A progress is a bar on stderr, drawn only if that is a terminal. Any
// goroutine may move it.
type progress struct {
	label string
	total int64 // zero if unknown

	mu    sync.Mutex
	out   io.Writer // nil if nothing is to be drawn
	count int64
	drawn time.Time
}

func (a *app) progress(label string, total int64) *progress {
	p := &progress{label: escape(label), total: total}
	if _, ok := terminal(a.stderr); ok && a.getenv("TERM") != "dumb" {
		p.out = a.stderr
	}
	return p
}

func (p *progress) set(n int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.count = n
	p.draw()
}

// Write counts the bytes.
func (p *progress) Write(b []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.count += int64(len(b))
	p.draw()
	return len(b), nil
}

func (p *progress) draw() {
	if p.out == nil || time.Since(p.drawn) < progressInterval {
		return
	}
	p.drawn = time.Now()
	if p.total <= 0 {
		fmt.Fprintf(p.out, "\r\x1b[K%s %d", p.label, p.count)
		return
	}
	share := min(1, max(0, float64(p.count)/float64(p.total)))
	fmt.Fprintf(p.out, "\r\x1b[K%s [%-*s] %3.0f%%", p.label, progressWidth, strings.Repeat("=", int(share*progressWidth)), 100*share)
}

// wipe makes room for a line of output. The bar comes back when it next moves.
func (p *progress) wipe() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.out != nil {
		fmt.Fprint(p.out, "\r\x1b[K")
	}
}

// done wipes the bar.
func (p *progress) done() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.out != nil {
		fmt.Fprint(p.out, "\r\x1b[K")
		p.out = nil
	}
}

// counting moves the bar by one for each key.
func (p *progress) counting(keys keyset.Keys) keyset.Keys {
	return func(yield func(*mvccpb.KeyValue, error) bool) {
		var count int64
		for kv, err := range keys {
			count++
			if p.set(count); !yield(kv, err) {
				return
			}
		}
	}
}
