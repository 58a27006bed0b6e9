package replica

import (
	"context"
	"fmt"
	"log/slog"
)

// raftLogger sends the Raft library's lines to slog. Its running commentary is demoted to debug: the member logs
// changes of leader itself.
type raftLogger struct{ *slog.Logger }

func (l raftLogger) logf(level slog.Level, format string, v ...any) {
	if ctx := context.Background(); l.Enabled(ctx, level) {
		l.Log(ctx, level, "raft", "detail", fmt.Sprintf(format, v...))
	}
}

func (l raftLogger) Debug(...any)                     {}
func (l raftLogger) Debugf(string, ...any)            {}
func (l raftLogger) Info(v ...any)                    { l.Infof("%s", fmt.Sprint(v...)) }
func (l raftLogger) Infof(format string, v ...any)    { l.logf(slog.LevelDebug, format, v...) }
func (l raftLogger) Warning(v ...any)                 { l.Warningf("%s", fmt.Sprint(v...)) }
func (l raftLogger) Warningf(format string, v ...any) { l.logf(slog.LevelDebug, format, v...) }
func (l raftLogger) Error(v ...any)                   { l.Errorf("%s", fmt.Sprint(v...)) }
func (l raftLogger) Errorf(format string, v ...any)   { l.logf(slog.LevelError, format, v...) }

// Raft calls these when one of its invariants is broken, and expects them not to return.
func (l raftLogger) Fatal(v ...any)                 { panic(fmt.Sprint(v...)) }
func (l raftLogger) Fatalf(format string, v ...any) { panic(fmt.Sprintf(format, v...)) }
func (l raftLogger) Panic(v ...any)                 { panic(fmt.Sprint(v...)) }
func (l raftLogger) Panicf(format string, v ...any) { panic(fmt.Sprintf(format, v...)) }
