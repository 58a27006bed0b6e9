// Package charts keeps the last hour of a member's traffic and size, and adds up those of all members.
//
// Each member keeps its own, in memory. So the others still have the time in which one was down, and a time of which
// none knows stays a gap.
package charts

import (
	"cmp"
	"context"
	"encoding/binary"
	"io"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/quoinkv/quoin/internal/inspect/traffic"
	"github.com/quoinkv/quoin/internal/member"
	"github.com/quoinkv/quoin/internal/net/poll"
	"github.com/quoinkv/quoin/internal/state/cluster"
)

const (
	// Interval is the time that one point covers. Points end at its multiples, so that the members' coincide.
	Interval = 5 * time.Second
	kept     = int(time.Hour / Interval)

	method = "inspect.charts"
	// answerTimeout keeps a frozen member from holding up the others' points.
	answerTimeout = time.Second
)

// Point is one Interval. Members exchange it in the encoding of package binary, so it may not change.
type Point struct {
	EndMs int64
	// Reads and Writes are calls per second, and ReadSeconds and WriteSeconds the time that those took.
	Reads, Writes, ReadSeconds, WriteSeconds float64
	// SizeBytes and DiskBytes are the largest of any member's.
	SizeBytes, DiskBytes int64
	Members              uint32
	HadLeader            bool
}

func (p *Point) add(other Point) {
	p.EndMs, p.Members, p.HadLeader = other.EndMs, p.Members+other.Members, p.HadLeader || other.HadLeader
	p.Reads, p.ReadSeconds = p.Reads+other.Reads, p.ReadSeconds+other.ReadSeconds
	p.Writes, p.WriteSeconds = p.Writes+other.Writes, p.WriteSeconds+other.WriteSeconds
	p.SizeBytes, p.DiskBytes = max(p.SizeBytes, other.SizeBytes), max(p.DiskBytes, other.DiskBytes)
}

// A Recorder takes a member's points.
type Recorder struct {
	member  *member.Member
	stop    context.CancelFunc
	running sync.WaitGroup

	mu     sync.Mutex
	points []Point
}

// Start returns a Recorder that answers other members from now on. Close it before the member.
func Start(m *member.Member, meter *traffic.Meter) *Recorder {
	ctx, stop := context.WithCancel(context.Background())
	r := &Recorder{member: m, stop: stop}
	m.Peers().Handle(method, func(_ context.Context, _ uint64, request []byte, out io.Writer) error {
		after, _ := binary.Varint(request)
		return binary.Write(out, binary.BigEndian, r.own(after))
	})
	r.running.Go(func() { r.run(ctx, meter) })
	return r
}

// Close stops the recording.
func (r *Recorder) Close() {
	r.stop()
	r.running.Wait()
}

func (r *Recorder) run(ctx context.Context, meter *traffic.Meter) {
	for was, began := meter.Requests(), time.Now(); ; {
		end := began.Truncate(Interval).Add(Interval)
		if poll.Pause(ctx, min(time.Until(end), Interval)) != nil {
			return
		}
		is, now := meter.Requests(), time.Now()
		// A process that was frozen, or whose clock was set, cannot say when its calls were made.
		if seconds := now.Sub(began).Seconds(); now.Sub(end).Abs() < Interval/2 && seconds >= 1 {
			view := r.member.View()
			r.keep(Point{
				EndMs: end.UnixMilli(), Reads: float64(is.Reads-was.Reads) / seconds, Writes: float64(is.Writes-was.Writes) / seconds,
				ReadSeconds: (is.ReadSeconds - was.ReadSeconds) / seconds, WriteSeconds: (is.WriteSeconds - was.WriteSeconds) / seconds,
				SizeBytes: view.Size(), DiskBytes: r.member.Dir().DiskBytes(), Members: 1, HadLeader: r.member.Status().Leader != 0,
			})
			view.Release()
		}
		was, began = is, now
	}
}

func (r *Recorder) keep(p Point) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.points = slices.DeleteFunc(r.points, func(old Point) bool { return old.EndMs >= p.EndMs || old.EndMs <= p.EndMs-time.Hour.Milliseconds() })
	r.points = append(r.points, p)
}

func (r *Recorder) own(afterMs int64) []Point {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(r.points), func(p Point) bool { return p.EndMs <= afterMs })
}

// All returns the sums of the members that answer, oldest first. It holds back the newest point until all have taken it.
func (r *Recorder) All(ctx context.Context, afterMs int64) []Point {
	view := r.member.View()
	members := view.Cluster().Members()
	view.Release()
	now := time.Now()
	afterMs = max(afterMs, now.Add(-time.Hour).UnixMilli())
	return sum(poll.All(ctx, answerTimeout, members, func(ctx context.Context, m cluster.Member) []Point { return r.ask(ctx, m.ID, afterMs) }),
		now.Add(-answerTimeout).UnixMilli())
}

// ask returns nothing for a member that is down, or does not keep points.
func (r *Recorder) ask(ctx context.Context, id uint64, afterMs int64) (points []Point) {
	if id == r.member.Status().ID {
		return r.own(afterMs)
	}
	body, err := r.member.Peers().Call(ctx, id, method, binary.AppendVarint(nil, afterMs))
	if err != nil {
		return nil
	}
	defer body.Close()
	for p := (Point{}); len(points) < kept && binary.Read(body, binary.BigEndian, &p) == nil; {
		points = append(points, p)
	}
	return points
}

func sum(members [][]Point, untilMs int64) []Point {
	sums := map[int64]Point{}
	for _, p := range slices.Concat(members...) {
		if total := sums[p.EndMs]; p.EndMs <= untilMs {
			total.add(p)
			sums[p.EndMs] = total
		}
	}
	return slices.SortedFunc(maps.Values(sums), func(a, b Point) int { return cmp.Compare(a.EndMs, b.EndMs) })
}
