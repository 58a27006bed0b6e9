package flow

import (
	"fmt"
	"runtime"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/quoinkv/quoin/internal/config"
	"github.com/quoinkv/quoin/internal/member"
)

const (
	// callBytes is roughly what a call costs beside its request: a goroutine's stack and gRPC's stream.
	callBytes = 8 << 10
	// A reply of up to tinyReplyBytes is part of that. One of up to SmallReplyBytes never waits behind a larger one.
	tinyReplyBytes  = 1 << 10
	SmallReplyBytes = 64 << 10

	smallRepliesBytes = 32 << 20
	largeRepliesBytes = 64 << 20
	watchRepliesBytes = 48 << 20
	jsonRequestsBytes = 64 << 20
	minWholeBytes     = 2 << 20
	// writesBytes keeps the log's pipeline full.
	writesBytes  = 8 << 20
	maxExports   = 4
	maxTimelines = 4
	// MaxStreams bounds the calls that may last.
	MaxStreams = 100_000

	// minQueueBytes bounds the calls that wait at one gate, unless a quarter of the memory budget is more.
	minQueueBytes = 256 << 20
	// loginQueueBytes bounds the logins that wait, at about eight thousand.
	loginQueueBytes = 64 << 20
	maxQueueWait    = time.Minute

	// A write waits for all that entered the log earlier, so a client that is not alone gets only a portion of the
	// budget for writes. That is four full entries: two on their way, and two that are ready to follow at once.
	portionBytes  = 1 << 20
	portionWrites = 4
)

// Budget is what the clients of one member share.
type Budget struct {
	// Bytes of replies, from before their values are read until they have been written.
	smallReplies, largeReplies, WatchReplies *Gate
	// JSONRequests are the bytes that the gateway takes to read and decode large requests.
	JSONRequests *Gate
	// writes are the bytes of the commands that have been proposed and not yet answered.
	writes *Gate
	// scans are turns at reading many keys, one for each processor. More would only lengthen Go's run queues.
	scans *Gate
	// scanMemory is the bytes that those hold while they choose their keys.
	scanMemory *Gate
	// Logins are turns at bcrypt, on half of the processors, so that a storm of them leaves the rest for other calls.
	Logins *Gate
	// Hashes are turns at reading the whole state, and Exports at sending it.
	Hashes, Exports *Gate
	// Timelines are turns at reading a long stretch of the past, which may be in the backups.
	Timelines *Gate
	// Edits are turns at an undo or an import that the member carries out.
	Edits *Gate
	// Streams are the calls that may last.
	Streams *Gate

	member                 *member.Member
	maxRequestBytes        int
	timeout                time.Duration
	yielder                *yielder
	timeslicer             *timeslicer
	slowReads, failedReads prometheus.Counter
}

// Timeout bounds each of a call's waits on the member. It leaves room for an election.
func Timeout(cfg config.Config) time.Duration { return 5*time.Second + 2*cfg.ElectionTimeout }

// WholeBytes returns the most memory that one reply may take. A larger one is read as it is sent.
func WholeBytes(cfg config.Config) int {
	return int(min(max(cfg.MemoryBudget/32, minWholeBytes), largeRepliesBytes))
}

// NewBudget returns a Budget that must be closed.
func NewBudget(cfg config.Config, m *member.Member, registry prometheus.Registerer) (*Budget, error) {
	yielder, err := newYielder()
	if err != nil {
		return nil, fmt.Errorf("open a pipe: %w", err)
	}
	metrics := promauto.With(registry)
	counter := func(name, help string) prometheus.Counter {
		return metrics.NewCounter(prometheus.CounterOpts{Name: name, Help: help})
	}
	gate := func(capacity, reserve int) *Gate {
		queueBytes := max(minQueueBytes, int(cfg.MemoryBudget/4))
		return newGate(gateLimits{Capacity: capacity, Reserve: reserve, QueueBytes: queueBytes, MaxWait: maxQueueWait})
	}
	metered := func(name string, capacity, reserve int) *Gate {
		g, labels := gate(capacity, reserve), prometheus.Labels{"budget": name}
		metrics.NewGaugeFunc(prometheus.GaugeOpts{Name: "quoin_budget_held", Help: "How much of a shared budget is in use.", ConstLabels: labels},
			func() float64 { return float64(g.Held()) })
		metrics.NewGaugeFunc(prometheus.GaugeOpts{Name: "quoin_budget_waiting_clients", Help: "Clients that wait for a shared budget.", ConstLabels: labels},
			func() float64 { return float64(g.Waiting()) })
		return g
	}
	scanBytes := int(cfg.MemoryBudget / 8)
	b := &Budget{
		smallReplies: metered("small_reply_bytes", smallRepliesBytes, smallRepliesBytes/4),
		largeReplies: metered("large_reply_bytes", largeRepliesBytes, largeRepliesBytes/4),
		WatchReplies: metered("watch_reply_bytes", watchRepliesBytes, watchRepliesBytes/4),
		JSONRequests: metered("json_request_bytes", jsonRequestsBytes, jsonRequestsBytes/4),
		writes:       metered("write_bytes", writesBytes, writesBytes/4),
		scans:        metered("scans", runtime.GOMAXPROCS(0), 1),
		scanMemory:   metered("scan_bytes", scanBytes, scanBytes/4),
		Logins:       newGate(gateLimits{Capacity: max(1, runtime.GOMAXPROCS(0)/2), QueueBytes: loginQueueBytes, MaxWait: maxQueueWait}),
		Hashes:       gate(1, 0),
		Exports:      gate(maxExports, 0),
		Timelines:    gate(maxTimelines, 1),
		Edits:        gate(maxTimelines, 1),
		Streams:      metered("streams", MaxStreams, MaxStreams/10),

		member: m, maxRequestBytes: cfg.MaxRequestBytes, timeout: Timeout(cfg), yielder: yielder,
		slowReads:   counter("etcd_server_slow_read_indexes_total", "Reads that waited over 500 ms for a quorum and for apply."),
		failedReads: counter("etcd_server_read_indexes_failed_total", "Reads that no quorum confirmed."),
	}
	paced := counter("quoin_paced_waits_total", "Times that a busy client's call was held back for a quiet client.")
	if cfg.PaceFloods {
		b.writes.limits.Portion = portion{Amount: portionBytes, Grants: portionWrites, Overhead: callBytes, Reached: paced.Inc}
		b.timeslicer = &timeslicer{yield: yielder.yield}
	}
	return b, nil
}

// Close comes after the last call.
func (b *Budget) Close() { b.yielder.Close() }

func (b *Budget) replies(size int) *Gate {
	if size <= SmallReplyBytes {
		return b.smallReplies
	}
	return b.largeReplies
}
