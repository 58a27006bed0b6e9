package sim

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
)

func (n *node) logger() *slog.Logger { return slog.New(logHandler{n}) }

// logHandler puts a member's log among the events. Raft's commentary goes only into a full trace.
type logHandler struct{ n *node }

func (h logHandler) Enabled(_ context.Context, level slog.Level) bool {
	return level >= slog.LevelInfo || h.n.trace != nil
}

func (h logHandler) Handle(_ context.Context, r slog.Record) error {
	h.n.reachIf(strings.Contains(r.Message, "unfinished write"), TornTail)
	h.n.reachIf(strings.Contains(r.Message, "does not need"), HarmlessLogDamage)
	h.n.reachIf(strings.Contains(r.Message, "loaded the saved key index"), FromSavedIndex)
	h.n.reachIf(strings.Contains(r.Message, "saved one cannot be used"), SavedIndexRefused)
	if strings.Contains(r.Message, "once acknowledged") && !h.n.logDamaged {
		h.n.failf("%v is sound, and logs: %s", h.n, r.Message)
	}
	line := r.Message
	for attr := range r.Attrs {
		line += fmt.Sprint(" ", attr)
	}
	h.n.remarkf("%v logs: %s", h.n, line)
	return nil
}

func (h logHandler) WithAttrs([]slog.Attr) slog.Handler { return h }
func (h logHandler) WithGroup(string) slog.Handler      { return h }
