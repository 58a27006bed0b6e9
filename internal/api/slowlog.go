package api

import (
	"log/slog"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"
	"google.golang.org/grpc/status"

	"github.com/quoinkv/quoin/internal/core/replica"
)

const (
	slowLinesPerSecond = 1
	slowLinesBurst     = 10
	maxLoggedKeyBytes  = 128
)

// stages say where a call's time went.
type stages struct {
	Queue, Fsync, Quorum, Apply, Read, Send time.Duration
}

func (s *stages) add(t replica.Timing) {
	s.Queue += t.Queue
	s.Fsync += t.Fsync
	s.Quorum += t.Quorum
	s.Apply += t.Apply
}

// slowLog writes one line for a slow call. When all calls are slow, it writes few and counts the rest.
type slowLog struct {
	log       *slog.Logger
	threshold time.Duration
	limiter   *rate.Limiter
	unlogged  atomic.Int64
	count     prometheus.Counter
}

func newSlowLog(log *slog.Logger, threshold time.Duration) *slowLog {
	return &slowLog{
		log: log, threshold: threshold, limiter: rate.NewLimiter(slowLinesPerSecond, slowLinesBurst),
		count: prometheus.NewCounter(prometheus.CounterOpts{
			Name: "quoin_slow_requests_total", Help: "Calls that took longer than the slow-request threshold.",
		}),
	}
}

func (l *slowLog) note(c *call, took time.Duration, err error) {
	if l.threshold <= 0 || took < l.threshold {
		return
	}
	l.count.Inc()
	if !l.limiter.Allow() {
		l.unlogged.Add(1)
		return
	}
	attrs := []slog.Attr{
		slog.String("method", c.method.name), slog.String("remote", c.remote()), slog.String("user", c.caller.GetUser()),
		slog.String("code", status.Code(err).String()), slog.Duration("took", took),
		slog.Duration("queue", c.spent.Queue), slog.Duration("fsync", c.spent.Fsync), slog.Duration("quorum", c.spent.Quorum),
		slog.Duration("apply", c.spent.Apply), slog.Duration("read", c.spent.Read), slog.Duration("send", c.spent.Send),
		slog.Int("request_bytes", c.received), slog.Int("reply_bytes", c.sent),
	}
	if key := firstKey(c.request); key != nil {
		attrs = append(attrs, slog.String("key", strconv.Quote(string(key[:min(len(key), maxLoggedKeyBytes)]))))
	}
	if n := l.unlogged.Swap(0); n > 0 {
		attrs = append(attrs, slog.Int64("others_not_logged", n))
	}
	l.log.LogAttrs(c, slog.LevelWarn, "slow request", attrs...)
}
