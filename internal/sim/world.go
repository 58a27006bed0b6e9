package sim

import (
	"container/heap"
	"fmt"
	"io"
	"math/rand/v2"
	"runtime/debug"
	"time"

	"github.com/cespare/xxhash/v2"
)

const (
	tailLines = 60
	// maxEvents ends a run whose members keep each other busy without time passing.
	maxEvents = 2_000_000
)

// Result is what came of one seed.
type Result struct {
	// Trace is a hash of all that happened.
	Trace   uint64
	Reached map[Path]int
	// Failure is nil if every check held. Tail has the events that led up to it.
	Failure error
	Tail    []string
}

// Run simulates one seed. If trace is not nil, every event and message is written to it.
func Run(seed uint64, trace io.Writer) Result {
	w := newWorld(seed, trace)
	if seed%mixedEvery == 0 {
		w.mix()
	}
	return w.run(w.randomScenario)
}

// world is the clock, the queue of what is to come, and everybody in the run.
type world struct {
	rng *rand.Rand
	cfg config

	now    time.Duration
	queue  eventQueue
	serial uint64

	nodes []*node
	// cuts counts the partitions that block each route.
	cuts     map[route]int
	backlogs backlogs
	ledger   ledger
	clients  clients
	watchers []*watcher
	operator operator
	// calm is true once no more faults will strike.
	calm bool

	hash    *xxhash.Digest
	trace   io.Writer
	lines   []string
	reached map[Path]int
}

func newWorld(seed uint64, trace io.Writer) *world {
	w := &world{rng: rand.New(rand.NewPCG(seed, 0x71756f696e)), hash: xxhash.New(), trace: trace, cuts: map[route]int{}, reached: map[Path]int{}}
	w.cfg = w.drawConfig()
	return w
}

// violation is the panic that ends a run in which a check has failed.
type violation struct{ error }

// noHealthyVoter is the panic that ends a run in which snapshots have replaced the state of every healthy voter. The
// members then agree, and nothing is left to judge them by.
type noHealthyVoter struct{}

func (w *world) failf(format string, args ...any) { panic(violation{fmt.Errorf(format, args...)}) }

func (w *world) must(err error) {
	if err != nil {
		w.failf("unexpected error: %w", err)
	}
}

func (w *world) run(scenario func()) (result Result) {
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case noHealthyVoter:
			w.reach(HealthyStateLost)
		case stoppedSafely:
			w.reach(StoppedSafely)
		case violation:
			result.Failure = cause.error
		default:
			result.Failure = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
		}
		result.Trace, result.Reached = w.hash.Sum64(), w.reached
		if result.Failure != nil {
			result.Tail = append(w.lines[max(len(w.lines)-tailLines, 0):], w.describeNodes()...)
		}
	}()
	w.notef("%+v", w.cfg)
	w.found()
	scenario()
	w.recover()
	w.finish()
	return result
}

// notef records an event, as part of the trace's hash.
func (w *world) notef(format string, args ...any) {
	w.remarkf(format, args...)
	_, _ = w.hash.WriteString(w.lines[len(w.lines)-1]) // never fails
}

// remarkf records text that may differ between replays, such as an error from Pebble.
func (w *world) remarkf(format string, args ...any) {
	line := fmt.Sprintf("%4d.%06d ", w.now/time.Second, w.now%time.Second/time.Microsecond) + fmt.Sprintf(format, args...)
	if w.lines = append(w.lines, line); w.trace != nil {
		fmt.Fprintln(w.trace, line)
	}
}

type event struct {
	at     time.Duration
	serial uint64
	do     func()
}

type eventQueue []*event

func (q eventQueue) Len() int      { return len(q) }
func (q eventQueue) Swap(i, j int) { q[i], q[j] = q[j], q[i] }
func (q *eventQueue) Push(e any)   { *q = append(*q, e.(*event)) }

func (q eventQueue) Less(i, j int) bool {
	return q[i].at < q[j].at || q[i].at == q[j].at && q[i].serial < q[j].serial
}

func (q *eventQueue) Pop() any {
	last := (*q)[len(*q)-1]
	*q = (*q)[:len(*q)-1]
	return last
}

func (w *world) after(delay time.Duration, do func()) {
	if w.serial++; w.serial > maxEvents {
		w.failf("the run does not come to rest")
	}
	heap.Push(&w.queue, &event{w.now + delay, w.serial, do})
}

func (w *world) runFor(d time.Duration) {
	end := w.now + d
	for len(w.queue) > 0 && w.queue[0].at <= end {
		w.step()
	}
	w.now = end
}

func (w *world) step() {
	e := heap.Pop(&w.queue).(*event)
	w.now = e.at
	e.do()
}

// await runs until a condition holds, and fails if that takes longer than bound.
func (w *world) await(what string, bound time.Duration, holds func() bool) {
	for deadline := w.now + bound; !holds(); w.runFor(heartbeat / 2) {
		if w.now >= deadline {
			w.excuseOutage()
			w.failf("after %v, still waiting for %s", bound, what)
		}
	}
}

func (w *world) chance(percent int) bool { return w.rng.IntN(100) < percent }

func (w *world) between(low, high time.Duration) time.Duration {
	return low + time.Duration(w.rng.Int64N(int64(high-low)+1))
}

// around returns a delay with the given mean: mostly short, and now and then long.
func (w *world) around(mean time.Duration) time.Duration {
	if w.chance(10) {
		return w.between(0, 11*mean)
	}
	return w.between(0, mean)
}

func pick[T any](w *world, among ...T) T { return among[w.rng.IntN(len(among))] }
