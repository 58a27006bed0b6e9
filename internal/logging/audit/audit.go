// Package audit writes the audit log: one line of JSON for each event, saying who did what, from where, and how it
// ended. An Event has no field that could hold a password, a token or a value. Recording never waits for the disk.
package audit

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/quoinkv/quoin/internal/logging"
)

// Bounds on one line.
const (
	maxTextBytes = 512
	maxRanges    = 128
)

// Outcome is how an action ended.
type Outcome string

// A failed action may still have taken effect, if its error is a timeout. A refused one has not.
const (
	OK      Outcome = "ok"
	Refused Outcome = "refused"
	Failed  Outcome = "failed"
)

// Event is one line. Its field names are a contract with those who parse the file.
type Event struct {
	Time time.Time `json:"time"`
	// Member is the one that wrote the line.
	Member string `json:"member"`
	// User is who acted, or tried to log in, and Proof how that is known.
	User   Text   `json:"user,omitempty"`
	Proof  string `json:"proof,omitempty"`
	Remote Text   `json:"remote,omitempty"`
	// Action is the full name of a gRPC method, or a change that the member saw in the cluster.
	Action  string  `json:"action"`
	Target  Target  `json:"target,omitzero"`
	Outcome Outcome `json:"outcome"`
	Error   Text    `json:"error,omitempty"`
}

// Target is what was acted on.
type Target struct {
	User       Text    `json:"user,omitempty"`
	Role       Text    `json:"role,omitempty"`
	Permission string  `json:"permission,omitempty"`
	Keys       []Range `json:"keys,omitempty"`
	// MoreKeys counts the ranges that were left out of Keys.
	MoreKeys int    `json:"more_keys,omitempty"`
	Lease    string `json:"lease,omitempty"`
	Revision int64  `json:"revision,omitempty"`
	Member   string `json:"member,omitempty"`
	PeerURLs Text   `json:"peer_urls,omitempty"`
	Alarm    string `json:"alarm,omitempty"`
	// LogLevel is a level that was set, with how long for if it is to go back.
	LogLevel Text `json:"log_level,omitempty"`
	// MemberName is a member's name or ID, as the caller gave it.
	MemberName Text `json:"member_name,omitempty"`

	LimitBytes *int64 `json:"limit_bytes,omitempty"`
	LimitKeys  *int64 `json:"limit_keys,omitempty"`
	DryRun     bool   `json:"dry_run,omitempty"`
}

// Range is a key, or a range of keys in etcd's form.
type Range struct {
	Key Text `json:"key"`
	End Text `json:"end,omitempty"`
}

// AddRange notes a key or a range that was acted on.
func (t *Target) AddRange(key, end []byte) {
	if len(t.Keys) == maxRanges {
		t.MoreKeys++
		return
	}
	t.Keys = append(t.Keys, Range{Text(key), Text(end)})
}

// Text is bytes that a client chose. In the log they are cut to maxTextBytes, and whatever is not printable is
// spelt as in a Go string, so that a reader who prints the field is as safe as one who prints the line.
type Text string

// MarshalText implements encoding.TextMarshaler.
func (t Text) MarshalText() ([]byte, error) {
	quoted := strconv.AppendQuote(nil, string(t[:min(len(t), maxTextBytes)]))
	text := quoted[1 : len(quoted)-1]
	if len(t) > maxTextBytes {
		text = fmt.Appendf(text, `\...(%d bytes)`, len(t))
	}
	return text, nil
}

// Options say where the log goes.
type Options struct {
	// Path is the file to append to. With none, there is no audit log.
	Path string
	// Writes asks for a line for each write as well.
	Writes  bool
	Logger  *slog.Logger
	Metrics prometheus.Registerer
}

// Log is an open audit log. A nil *Log records nothing. Its methods may be called from any goroutine.
type Log struct {
	file   *file
	queue  *logging.Queue
	writes bool
}

// Open opens the log. It returns nil if there is to be none.
func Open(opts Options) (*Log, error) {
	if opts.Path == "" {
		return nil, nil
	}
	f, err := openFile(opts.Path, opts.Logger)
	if err != nil {
		return nil, fmt.Errorf("--audit-log: %w", err)
	}
	l := &Log{file: f, queue: logging.NewQueue(f), writes: opts.Writes}
	if opts.Metrics != nil {
		opts.Metrics.MustRegister(prometheus.NewCounterFunc(prometheus.CounterOpts{
			Name: "quoin_audit_lines_lost_total",
			Help: "Lines that never reached the audit log, because its disk was too slow or failed.",
		}, func() float64 { return float64(l.queue.Dropped()) }))
	}
	return l, nil
}

// Writes reports whether each write is to be recorded.
func (l *Log) Writes() bool { return l != nil && l.writes }

// Record adds a line, stamped with the present time.
func (l *Log) Record(e Event) {
	if l == nil {
		return
	}
	e.Time = time.Now().UTC()
	line, _ := json.Marshal(e)               // no field can fail
	_, _ = l.queue.Write(append(line, '\n')) // a line that is dropped is counted
}

// Close writes what is queued, and closes the file.
func (l *Log) Close() {
	if l != nil {
		l.queue.Close()
		l.file.close()
	}
}

// HandOver is the event of one member giving its data to another, or refusing to. It is recorded before the first byte.
func HandOver(action string, from, to uint64, refusal error) Event {
	e := Event{Member: strconv.FormatUint(from, 16), Action: action, Target: Target{Member: strconv.FormatUint(to, 16)}, Outcome: OK}
	if refusal != nil {
		e.Outcome, e.Error = Refused, Text(refusal.Error())
	}
	return e
}
