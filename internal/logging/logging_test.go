package logging

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coreos/go-systemd/v22/journal"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/quoinkv/quoin/internal/config"
)

// An output takes lines once its gate, if it has one, is closed.
type output struct {
	gate chan struct{}
	err  error

	mu   sync.Mutex
	text strings.Builder
}

func (o *output) Write(b []byte) (int, error) {
	if o.gate != nil {
		<-o.gate
	}
	if o.err != nil {
		return 0, o.err
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.Write(b)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}

func open(t *testing.T, stdout, stderr *output, edit func(*config.Config)) *Log {
	cfg := config.Default()
	edit(&cfg)
	l, err := New(cfg, stdout, stderr)
	if err != nil {
		t.Fatal(err)
	}
	return l
}

func TestOneRecordIsOneLine(t *testing.T) {
	for _, format := range []string{"json", "console"} {
		synctest.Test(t, func(t *testing.T) {
			out := new(output)
			l := open(t, nil, out, func(c *config.Config) { c.LogFormat, c.LogLevel = format, "warn" })
			l.Logger.Info("hidden")
			l.Logger.Warn("first\nsecond", "name", "a\n\x1b[31mb", "took", 1500*time.Millisecond)
			l.Close()
			line := out.String()
			if strings.Count(line, "\n") != 1 || strings.Contains(line, "\x1b") || priorityOf([]byte(line)) != journal.PriWarning {
				t.Errorf("%s: %q", format, line)
			}
			var fields map[string]string
			if err := json.Unmarshal([]byte(line), &fields); format == "json" &&
				(err != nil || fields["level"] != "warn" || fields["ts"] == "" || fields["msg"] != "first\nsecond" || fields["took"] != "1.5s") {
				t.Errorf("%q: %v", line, err)
			}
		})
	}
}

func TestStalledOutputBlocksNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stalled, healthy := &output{gate: make(chan struct{})}, new(output)
		l := open(t, healthy, stalled, func(c *config.Config) { c.LogOutputs = []string{"stderr", "stdout"} })
		metrics := prometheus.NewRegistry()
		l.Register(metrics)
		const lines = 40
		for range lines {
			l.Logger.Info("line", "padding", strings.Repeat("x", queueBytes/10))
			synctest.Wait()
		}
		dropped := int(l.Dropped())
		if got := strings.Count(healthy.String(), "\n"); got != lines || dropped < lines/2 || testutil.ToFloat64(metrics) != float64(dropped) {
			t.Errorf("the healthy output got %d lines, and %d were dropped", got, dropped)
		}

		close(stalled.gate)
		synctest.Wait()
		l.Close()
		if got := stalled.String(); strings.Count(got, `"msg":"line"`) != lines-dropped || strings.Count(got, "dropped log lines") != 1 {
			t.Errorf("after the stall: %d lines, with %d dropped", strings.Count(got, "\n"), dropped)
		}
	})
}

func TestCloseDoesNotWaitForAStalledOutput(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stalled := &output{gate: make(chan struct{})}
		defer close(stalled.gate)
		l := open(t, nil, stalled, func(*config.Config) {})
		l.Logger.Info("stuck")
		start := time.Now()
		if l.Close(); time.Since(start) != closeWait {
			t.Errorf("Close took %v", time.Since(start))
		}
	})
}

func TestFailingOutputIsCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := open(t, nil, &output{err: errors.New("disk full")}, func(*config.Config) {})
		l.Logger.Info("one")
		l.Logger.Info("two")
		if l.Close(); l.Dropped() != 2 {
			t.Errorf("%d dropped", l.Dropped())
		}
	})
}

func TestRotation(t *testing.T) {
	dir := t.TempDir()
	l := open(t, nil, nil, func(c *config.Config) {
		c.LogOutputs, c.EnableLogRotation, c.LogRotation.MaxSize = []string{filepath.Join(dir, "quoin.log")}, true, 1
	})
	defer l.Close()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(time.Millisecond) {
		l.Logger.Info("line", "padding", strings.Repeat("x", 100<<10))
		if files, _ := os.ReadDir(dir); len(files) > 1 {
			return
		} else if time.Now().After(deadline) {
			t.Fatal("the file was never rotated")
		}
	}
}

func TestUnwritableOutputIsRefused(t *testing.T) {
	cfg := config.Default()
	cfg.LogOutputs = []string{filepath.Join(t.TempDir(), "missing", "quoin.log")}
	if _, err := New(cfg, nil, nil); err == nil || !strings.Contains(err.Error(), "cannot open the log output") {
		t.Errorf("got %v", err)
	}
}
