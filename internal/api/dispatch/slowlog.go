package dispatch

import (
	"log/slog"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"golang.org/x/time/rate"
	"google.golang.org/grpc/status"
)

const (
	slowLinesPerSecond = 1
	slowLinesBurst     = 10
	maxLoggedKeyBytes  = 128
)

// slowLog writes one line for a slow call. When all calls are slow, it writes few and counts the rest.
type slowLog struct {
	log       *slog.Logger
	threshold time.Duration
	limiter   *rate.Limiter
	unlogged  atomic.Int64
	count     prometheus.Counter
}

func newSlowLog(log *slog.Logger, registry prometheus.Registerer, threshold time.Duration) *slowLog {
	return &slowLog{
		log: log, threshold: threshold, limiter: rate.NewLimiter(slowLinesPerSecond, slowLinesBurst),
		count: promauto.With(registry).NewCounter(prometheus.CounterOpts{
			Name: "quoin_slow_requests_total", Help: "Calls that took longer than the slow-request threshold.",
		}),
	}
}

func (l *slowLog) record(c *call, took time.Duration, err error) {
	if l.threshold <= 0 || took < l.threshold {
		return
	}
	l.count.Inc()
	if !l.limiter.Allow() {
		l.unlogged.Add(1)
		return
	}
	spent := &c.Flow.Spent
	attrs := []slog.Attr{
		slog.String("method", c.method.name), slog.String("remote", c.Wire.Conn.Remote), slog.String("user", c.Access.Caller.GetUser()),
		slog.String("code", status.Code(err).String()), slog.Duration("took", took),
		slog.Duration("queue", spent.Queue), slog.Duration("fsync", spent.Fsync), slog.Duration("quorum", spent.Quorum),
		slog.Duration("apply", spent.Apply), slog.Duration("read", spent.Read), slog.Duration("send", spent.Send),
		slog.Int("request_bytes", c.Flow.RequestBytes), slog.Int("reply_bytes", c.Wire.SentBytes),
	}
	if key := firstKey(c.request); key != nil {
		attrs = append(attrs, slog.String("key", strconv.Quote(string(key[:min(len(key), maxLoggedKeyBytes)]))))
	}
	if n := l.unlogged.Swap(0); n > 0 {
		attrs = append(attrs, slog.Int64("others_not_logged", n))
	}
	l.log.LogAttrs(c, slog.LevelWarn, "slow request", attrs...)
}
