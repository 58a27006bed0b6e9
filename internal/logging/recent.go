package logging

import (
	"context"
	"log/slog"
	"slices"
	"strings"
	"sync"
)

const (
	// recentBytes bounds the debug lines that are remembered, and the others too. Neither kind pushes the other out.
	recentBytes = 512 << 10
	// maxRecentText bounds a message, or a field.
	maxRecentText = 8 << 10
	// About what a record and a field take beside their text.
	recordBytes, attrBytes = 300, 40
)

// recent remembers the last records, whatever the outputs are and whether or not they work.
type recent struct {
	mu            sync.Mutex
	debug, others window
}

type window struct {
	records []slog.Record
	bytes   int
}

func sizeOf(r slog.Record) int {
	size := recordBytes + len(r.Message)
	for a := range r.Attrs {
		if size += attrBytes; a.Value.Kind() == slog.KindString {
			size += len(a.Value.String())
		}
	}
	return size
}

func (m *recent) add(r slog.Record) {
	m.mu.Lock()
	defer m.mu.Unlock()
	w := &m.others
	if r.Level < slog.LevelInfo {
		w = &m.debug
	}
	w.records, w.bytes = append(w.records, r), w.bytes+sizeOf(r)
	for w.bytes > recentBytes {
		w.bytes -= sizeOf(w.records[0])
		w.records[0], w.records = slog.Record{}, w.records[1:]
	}
}

// Recent returns the last records, oldest first: all from info up, and those of debug while that was the level. Their
// fields are text, numbers, booleans and times.
func (l *Log) Recent() []slog.Record {
	l.recent.mu.Lock()
	records := slices.Concat(l.recent.others.records, l.recent.debug.records)
	l.recent.mu.Unlock()
	slices.SortStableFunc(records, func(a, b slog.Record) int { return a.Time.Compare(b.Time) })
	return records
}

// rememberer passes records on to a handler, and keeps a copy that refers to nothing else.
type rememberer struct {
	next slog.Handler
	// writes stands in for the Enabled of next.
	writes func(context.Context, slog.Level) bool
	recent *recent
	attrs  []slog.Attr
}

func (h rememberer) Enabled(ctx context.Context, level slog.Level) bool {
	return level >= slog.LevelInfo || h.writes(ctx, level)
}

func (h rememberer) Handle(ctx context.Context, r slog.Record) error {
	kept := slog.NewRecord(r.Time, r.Level, shorten(r.Message), 0)
	for _, a := range slices.AppendSeq(slices.Clip(h.attrs), r.Attrs) {
		switch a.Value = a.Value.Resolve(); a.Value.Kind() {
		case slog.KindString, slog.KindAny, slog.KindGroup:
			a.Value = slog.StringValue(shorten(a.Value.String()))
		}
		kept.AddAttrs(a)
	}
	h.recent.add(kept)
	if !h.writes(ctx, r.Level) {
		return nil
	}
	return h.next.Handle(ctx, r)
}

func (h rememberer) WithAttrs(attrs []slog.Attr) slog.Handler {
	return rememberer{h.next.WithAttrs(attrs), h.writes, h.recent, slices.Concat(h.attrs, attrs)}
}

func (h rememberer) WithGroup(name string) slog.Handler {
	return rememberer{h.next.WithGroup(name), h.writes, h.recent, h.attrs}
}

// shorten cuts between words, because half a URL may not show that it has a password.
func shorten(text string) string {
	if len(text) <= maxRecentText {
		return text
	}
	return text[:strings.LastIndexAny(text[:maxRecentText], " \n")+1] + "…"
}
