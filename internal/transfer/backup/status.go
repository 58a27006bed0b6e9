package backup

import (
	"cmp"
	"log/slog"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/quoinkv/quoin/internal/transfer/backup/format"
)

// Status is the state of the backups. Only the leader knows.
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
	fullBackup activity = iota
	shipping
	sharedLocation
	activities
)

// remindAfter is how often a lasting failure is logged again.
const remindAfter = time.Minute

// reporter collects successes and failures for the log, the metrics and Status.
type reporter struct {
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

func (r *reporter) begin() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.current, r.since = Status{Active: true}, time.Now()
}

func (r *reporter) end() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.current, r.errors = Status{}, [activities]string{}
}

func (r *reporter) backedUp(f File) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.current.LastFull, r.current.Revision = f.Time, max(r.current.Revision, f.Revision)
}

func (r *reporter) shipped(h *format.Header) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.current.LastShipped, r.current.Revision = h.Time(), h.Revision
}

// lost forgets the earlier successes, whose files are gone or unusable.
func (r *reporter) lost(notice string, lasts time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.log.Error("backup failed", "error", notice)
	r.current, r.noticeUntil = Status{Active: r.current.Active, Notice: notice}, time.Now().Add(max(lasts, remindAfter))
	r.failures++
}

func (r *reporter) report(a activity, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err == nil {
		if r.errors[a] != "" {
			r.log.Info("backups work again")
		}
		r.errors[a] = ""
		return
	}
	if r.errors[a] == "" || time.Since(r.loggedAt[a]) > remindAfter {
		r.log.Error("backup failed", "error", err)
		r.loggedAt[a] = time.Now()
	}
	r.errors[a] = err.Error()
	r.failures++
}

func (r *reporter) status() Status {
	r.mu.Lock()
	defer r.mu.Unlock()
	s := r.current
	if s.Error = cmp.Or(r.errors[:]...); time.Now().After(r.noticeUntil) {
		s.Notice = ""
	}
	return s
}

// Describe implements prometheus.Collector. It describes nothing, because the set of metrics comes and goes.
func (r *reporter) Describe(chan<- *prometheus.Desc) {}

// Collect implements prometheus.Collector. Followers report no age, so that an alert needs no join on leadership.
func (r *reporter) Collect(out chan<- prometheus.Metric) {
	r.mu.Lock()
	s, since, failures := r.current, r.since, r.failures
	r.mu.Unlock()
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
