// Package logging builds a member's logger from its Config.
//
// Logging never blocks and never fails: each output has a bounded queue and a
// goroutine of its own, and a line that finds no room is counted and dropped.
// One record is always one line, whatever its values hold. The standard log
// package is left alone. The last lines are also kept in memory, for a bug report.
package logging

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"sync"
	"time"

	"github.com/coreos/go-systemd/v22/journal"
	"github.com/prometheus/client_golang/prometheus"
	"gopkg.in/natefinch/lumberjack.v2"

	"github.com/quoinkv/quoin/internal/config"
)

// Log is a logger and the outputs behind it.
type Log struct {
	Logger *slog.Logger
	// Level is nil if the Config brought its own Logger, and that is not Adjustable.
	Level *Level

	recent recent
	queues []*Queue
	files  []io.Closer
}

// New opens the outputs that a resolved Config names. If the Config brings
// its own Logger, that is the only output.
func New(cfg config.Config, stdout, stderr io.Writer) (*Log, error) {
	l := new(Log)
	if cfg.Logger != nil {
		handler := cfg.Logger.Handler()
		if adjustable, ok := handler.(Adjustable); ok {
			l.Level = newLevel(adjustable.Usual)
		}
		l.writeTo(handler)
		return l, nil
	}
	level, err := ParseLevel(cfg.LogLevel)
	if err != nil {
		return nil, err
	}
	l.Level = newLevel(level)
	var queues []io.Writer
	for _, name := range cfg.LogOutputs {
		out, err := l.open(cfg, name, stdout, stderr)
		if err != nil {
			l.Close()
			return nil, fmt.Errorf("cannot open the log output %s: %w", name, err)
		}
		q := newQueue(out, func(lines uint64) {
			l.Logger.Warn("dropped log lines, because their output was slow or failing", "output", name, "lines", lines)
		})
		l.queues, queues = append(l.queues, q), append(queues, q)
	}
	all := io.MultiWriter(queues...)
	handler := NewJSONHandler(all, &l.Level.current)
	if cfg.LogFormat == "console" {
		handler = slog.NewTextHandler(all, &slog.HandlerOptions{Level: &l.Level.current, ReplaceAttr: asEtcd})
	}
	l.writeTo(handler)
	return l, nil
}

func (l *Log) writeTo(handler slog.Handler) {
	if l.Level == nil {
		l.Logger = slog.New(rememberer{next: handler, writes: handler.Enabled, recent: &l.recent})
		return
	}
	l.Logger = slog.New(rememberer{next: handler, writes: l.Level.overriding(handler), recent: &l.recent})
	l.Level.log = l.Logger
}

// NewJSONHandler returns a handler that writes lines as --log-format=json does.
func NewJSONHandler(w io.Writer, level slog.Leveler) slog.Handler {
	return slog.NewJSONHandler(w, &slog.HandlerOptions{Level: level, ReplaceAttr: asEtcd})
}

func (l *Log) open(cfg config.Config, name string, stdout, stderr io.Writer) (io.Writer, error) {
	switch name {
	case "stdout":
		return stdout, nil
	case "stderr":
		return stderr, nil
	case "systemd/journal":
		if !journal.Enabled() {
			return nil, errors.New("systemd's journal is not running")
		}
		return journalWriter{}, nil
	}
	if !cfg.EnableLogRotation {
		f, err := os.OpenFile(name, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o640)
		if err == nil {
			l.files = append(l.files, f)
		}
		return f, err
	}
	r := cfg.LogRotation
	rotating := &lumberjack.Logger{
		Filename: name, MaxSize: r.MaxSize, MaxAge: r.MaxAge, MaxBackups: r.MaxBackups,
		LocalTime: r.LocalTime, Compress: r.Compress,
	}
	l.files = append(l.files, rotating)
	_, err := rotating.Write(nil) // opens the file now, while a failure can still be shown
	return rotating, err
}

// asEtcd keeps the field names that collectors of etcd's logs already parse.
func asEtcd(groups []string, a slog.Attr) slog.Attr {
	switch {
	case a.Value.Kind() == slog.KindDuration:
		return slog.String(a.Key, a.Value.Duration().String())
	case len(groups) > 0:
	case a.Key == slog.TimeKey && a.Value.Kind() == slog.KindTime:
		return slog.String("ts", a.Value.Time().Format("2006-01-02T15:04:05.000000Z07:00"))
	case a.Key == slog.LevelKey:
		if level, ok := a.Value.Any().(slog.Level); ok {
			return slog.String(a.Key, LevelName(level))
		}
	}
	return a
}

// Dropped returns how many lines have been lost, summed over the outputs.
func (l *Log) Dropped() (lines uint64) {
	for _, q := range l.queues {
		lines += q.Dropped()
	}
	return lines
}

// Register adds the count of dropped lines to a member's metrics.
func (l *Log) Register(metrics prometheus.Registerer) {
	metrics.MustRegister(prometheus.NewCounterFunc(prometheus.CounterOpts{
		Name: "quoin_log_dropped_lines_total",
		Help: "Log lines lost because their output was slow or failing.",
	}, func() float64 { return float64(l.Dropped()) }))
}

// Close writes what is queued, as far as the outputs take it within a short wait.
func (l *Log) Close() {
	if l.Level != nil {
		l.Level.close()
	}
	var closing sync.WaitGroup
	for _, q := range l.queues {
		closing.Go(q.Close)
	}
	closing.Wait()

	// Closing a file waits for a write that is stuck in it.
	closed := make(chan struct{})
	go func() {
		defer close(closed)
		for _, f := range l.files {
			_ = f.Close() // there is nowhere left to report it
		}
	}()
	select {
	case <-closed:
	case <-time.After(closeWait):
	}
}

// journalWriter sends each line to systemd's journal, at its level's priority.
type journalWriter struct{}

func (journalWriter) Write(lines []byte) (written int, err error) {
	for line := range bytes.Lines(lines) {
		if err := journal.Send(string(bytes.TrimSpace(line)), priorityOf(line), nil); err != nil {
			return written, err
		}
		written += len(line)
	}
	return written, nil
}

// priorityOf reads a line's level, which both formats put right after the time.
func priorityOf(line []byte) journal.Priority {
	_, rest, _ := bytes.Cut(line, []byte(slog.LevelKey))
	switch rest = bytes.TrimLeft(rest, `":=`); {
	case bytes.HasPrefix(rest, []byte("error")):
		return journal.PriErr
	case bytes.HasPrefix(rest, []byte("warn")):
		return journal.PriWarning
	case bytes.HasPrefix(rest, []byte("debug")):
		return journal.PriDebug
	}
	return journal.PriInfo
}

// ID spells the ID of a cluster, a member or a lease as etcd's tools do. Zero is no ID, and is left empty.
func ID[T int64 | uint64](id T) string {
	if id == 0 {
		return ""
	}
	return fmt.Sprintf("%x", id)
}
