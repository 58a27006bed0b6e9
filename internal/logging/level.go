package logging

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"time"
)

// ErrOwnLogger refuses to show or change the level of a Logger that came with the Config.
var ErrOwnLogger = errors.New("it logs through the Logger of the program that runs it, which sets the level")

// ParseLevel reads the name of a level.
func ParseLevel(name string) (slog.Level, error) {
	switch strings.ToLower(strings.TrimSpace(name)) {
	case "debug":
		return slog.LevelDebug, nil
	case "info":
		return slog.LevelInfo, nil
	case "warn", "warning":
		return slog.LevelWarn, nil
	case "error":
		return slog.LevelError, nil
	}
	return 0, fmt.Errorf("the log level %.40q is none of debug, info, warn and error", name)
}

// LevelName spells a level as --log-level does.
func LevelName(level slog.Level) string { return strings.ToLower(level.String()) }

// A Level is the least severity that a Log writes. It can change while the member runs.
type Level struct {
	current    slog.LevelVar
	configured slog.Level
	log        *slog.Logger

	mu sync.Mutex
	// lasting is the level to go back to, when timer fires at until.
	lasting slog.Level
	timer   *time.Timer
	until   time.Time
}

// Adjustable is a handler for Config.Logger whose level may change at run time. Its Handle must write records of any
// level. While the level is Usual, the handler's own Enabled decides.
type Adjustable struct {
	slog.Handler
	Usual slog.Level
}

// overriding returns a handler's Enabled, as it is while the level is the configured one.
func (l *Level) overriding(h slog.Handler) func(context.Context, slog.Level) bool {
	return func(ctx context.Context, level slog.Level) bool {
		if current := l.current.Level(); current != l.configured {
			return level >= current
		}
		return h.Enabled(ctx, level)
	}
}

// LevelState is how a Level stands.
type LevelState struct {
	Current, Configured slog.Level
	// Next takes the place of Current once Left has passed. Left is zero if Current is to stay.
	Next slog.Level
	Left time.Duration
}

func newLevel(configured slog.Level) *Level {
	l := &Level{configured: configured, lasting: configured}
	l.current.Set(configured)
	return l
}

// State returns how the level stands.
func (l *Level) State() LevelState {
	l.mu.Lock()
	defer l.mu.Unlock()
	s := LevelState{Current: l.current.Level(), Configured: l.configured, Next: l.lasting}
	if l.timer != nil {
		s.Left = max(time.Until(l.until), time.Millisecond)
	}
	return s
}

// Set changes the level for a time, or until further notice if that is zero. A timed change ends at the last level that
// had no time, so that two in a row cannot leave debug on for good.
func (l *Level) Set(level slog.Level, lasts time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.stopTimer()
	if lasts <= 0 {
		l.lasting = level
		l.change(level)
		return
	}
	l.change(level, "for", lasts)
	var timer *time.Timer
	timer = time.AfterFunc(lasts, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		if l.timer == timer {
			l.timer = nil
			l.change(l.lasting)
		}
	})
	l.timer, l.until = timer, time.Now().Add(lasts)
}

// change logs at a level that shows, because a log that falls silent or swells must say why.
func (l *Level) change(to slog.Level, more ...any) {
	from := l.current.Level()
	l.current.Set(min(from, to))
	l.log.Log(context.Background(), max(min(from, to), slog.LevelInfo), "the log level has changed",
		append([]any{"from", LevelName(from), "to", LevelName(to)}, more...)...)
	l.current.Set(to)
}

func (l *Level) stopTimer() {
	if l.timer != nil {
		l.timer.Stop()
		l.timer = nil
	}
}

func (l *Level) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.stopTimer()
}
