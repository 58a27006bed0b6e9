package logging

import (
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/quoinkv/quoin/internal/config"
)

func TestATimedLevelEndsAtTheLastLastingOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		out := new(output)
		l := open(t, nil, out, func(c *config.Config) { c.LogLevel = "error" })
		defer l.Close()
		after := func(d time.Duration, want slog.Level, left time.Duration) {
			t.Helper()
			time.Sleep(d)
			synctest.Wait()
			if s := l.Level.State(); s.Current != want || s.Left != left || s.Configured != slog.LevelError {
				t.Fatalf("got %+v, want %v for %v", s, want, left)
			}
		}
		l.Level.Set(slog.LevelWarn, 0)
		l.Level.Set(slog.LevelDebug, time.Minute)
		after(30*time.Second, slog.LevelDebug, 30*time.Second)
		l.Level.Set(slog.LevelDebug, time.Minute)
		after(45*time.Second, slog.LevelDebug, 15*time.Second)
		l.Logger.Debug("shown")
		after(15*time.Second, slog.LevelWarn, 0)
		l.Logger.Info("left out")

		l.Level.Set(slog.LevelDebug, time.Minute)
		l.Level.Set(slog.LevelError, 0)
		after(time.Hour, slog.LevelError, 0)
		if text := out.String(); strings.Count(text, "the log level has changed") != 6 || !strings.Contains(text, "shown") || strings.Contains(text, "left out") {
			t.Error(text)
		}
	})
}

func TestRecentIsBoundedAndDebugPushesNothingElseOut(t *testing.T) {
	l := open(t, nil, new(output), func(c *config.Config) { c.LogLevel = "error" })
	defer l.Close()
	l.Logger.Debug("before debug was on")
	l.Logger.With("peer", "a").Info("first", "error", errors.New(strings.Repeat("long ", 1<<20)))
	l.Level.Set(slog.LevelDebug, 0)
	for i := range 5000 {
		l.Logger.Debug(fmt.Sprint("line ", i))
	}
	records, size := l.Recent(), 0
	for _, r := range records {
		size += sizeOf(r)
	}
	first, last := records[0], records[len(records)-1]
	if first.Message != "first" || first.NumAttrs() != 2 || last.Message != "line 4999" || size > recentBytes+2*maxRecentText {
		t.Errorf("%d bytes, from %q to %q", size, first.Message, last.Message)
	}
}

func TestAnAdjustableLoggerFollowsTheLevel(t *testing.T) {
	out := new(output)
	l := open(t, nil, nil, func(c *config.Config) {
		c.Logger = slog.New(Adjustable{NewJSONHandler(out, slog.LevelError), slog.LevelWarn})
	})
	defer l.Close()
	l.Logger.Warn("quiet")
	l.Level.Set(slog.LevelDebug, 0)
	l.Logger.With("a", 1).Debug("loud")
	if text := out.String(); strings.Contains(text, "quiet") || !strings.Contains(text, "loud") {
		t.Error(text)
	}
}

func TestAProgramsOwnLoggerKeepsItsLevel(t *testing.T) {
	out := new(output)
	l := open(t, nil, nil, func(c *config.Config) { c.Logger = slog.New(NewJSONHandler(out, slog.LevelWarn)) })
	defer l.Close()
	l.Logger.Info("quiet")
	l.Logger.With("a", 1).Warn("loud")
	if text := out.String(); l.Level != nil || len(l.Recent()) != 2 || strings.Contains(text, "quiet") || !strings.Contains(text, `"loud","a":1`) {
		t.Errorf("%d remembered, and written: %s", len(l.Recent()), text)
	}
}
