package backup

import (
	"cmp"
	"log/slog"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/quoinkv/quoin/internal/transfer/backup/format"
)

// Status is how backups stand. Only the leader knows.
type Status struct {
	// Active is true on the leader.
	Active bool
	// LastFull is the time of the last full backup that was read back, and zero if none is known.
	LastFull time.Time
	// LastShipped is the time up to which changes are in the target, and Revision how far that is.
	LastShipped time.Time
	Revision    int64
	// Error is why the last attempt failed, or empty.
	Error string
	// Notice tells for a while of backups that were lost, or left behind by a fork. It is empty otherwise.
	Notice string
}

// activity is one of the things that fail and recover apart from each other.
type activity int

const (
	full activity = iota
	shipping
	sharing
	activities
)

// remindAfter is how often a lasting failure is logged again.
const remindAfter = time.Minute

// board is where a reign posts how it fares, for the log, the metrics and Status.
type board struct {
	log *slog.Logger

	mu       sync.Mutex
	current  Status
	since    time.Time
	errors   [activities]string
	loggedAt [activities]time.Time
	failures int
	// noticeUntil is when current.Notice is dropped.
	noticeUntil time.Time
}

func (b *board) begin() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.current, b.since = Status{Active: true}, time.Now()
}

func (b *board) end() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.current, b.errors = Status{}, [activities]string{}
}

func (b *board) backedUp(f File) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.current.LastFull, b.current.Revision = f.Time, max(b.current.Revision, f.Revision)
}

func (b *board) shipped(h *format.Header) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.current.LastShipped, b.current.Revision = h.Time(), h.Revision
}

// lost withdraws what has been said of the backups so far.
func (b *board) lost(notice string, lasts time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.log.Error("backup failed", "error", notice)
	b.current, b.noticeUntil = Status{Active: b.current.Active, Notice: notice}, time.Now().Add(max(lasts, remindAfter))
	b.failures++
}

func (b *board) report(a activity, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if err == nil {
		if b.errors[a] != "" {
			b.log.Info("backups work again")
		}
		b.errors[a] = ""
		return
	}
	if b.errors[a] == "" || time.Since(b.loggedAt[a]) > remindAfter {
		b.log.Error("backup failed", "error", err)
		b.loggedAt[a] = time.Now()
	}
	b.errors[a] = err.Error()
	b.failures++
}

func (b *board) status() Status {
	b.mu.Lock()
	defer b.mu.Unlock()
	s := b.current
	if s.Error = cmp.Or(b.errors[:]...); time.Now().After(b.noticeUntil) {
		s.Notice = ""
	}
	return s
}

// Describe implements prometheus.Collector. It describes nothing, because the set of metrics comes and goes.
func (b *board) Describe(chan<- *prometheus.Desc) {}

// Collect implements prometheus.Collector. Followers report no age, so that an alert needs no join on leadership.
func (b *board) Collect(out chan<- prometheus.Metric) {
	b.mu.Lock()
	s, since, failures := b.current, b.since, b.failures
	b.mu.Unlock()
	emit := func(name, help string, kind prometheus.ValueType, value float64) {
		out <- prometheus.MustNewConstMetric(prometheus.NewDesc("quoin_backup_"+name, help, nil, nil), kind, value)
	}
	emit("failures_total", "Attempts to back up or to ship changes that failed.", prometheus.CounterValue, float64(failures))
	if !s.Active {
		return
	}
	if !s.LastFull.IsZero() {
		since = s.LastFull
		emit("last_success_timestamp_seconds", "When the last good full backup was taken.", prometheus.GaugeValue, float64(since.Unix()))
	}
	emit("age_seconds", "Age of the last good full backup; with none known, how long this member has led.",
		prometheus.GaugeValue, max(0, time.Since(since).Seconds()))
	if !s.LastShipped.IsZero() {
		emit("shipped_age_seconds", "How far the shipped changes lag behind.", prometheus.GaugeValue, max(0, time.Since(s.LastShipped).Seconds()))
	}
}
