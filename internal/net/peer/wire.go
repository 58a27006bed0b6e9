package peer

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/quoinkv/quoin/internal/net/poll"
)

// beatsPerTimeout is how many beats in a row must be missed before a connection counts as silent.
const beatsPerTimeout = 4

var errSilent = errors.New("the connection has gone silent")

// wire is an upgraded connection. Both ends send beats on it, and close it when they hear nothing.
// One goroutine may read it; any may write.
type wire struct {
	conn   net.Conn
	source io.Reader // conn, after what the handshake read ahead
	frames frameReader
	opened time.Time
	// dialled is how the connection came about, at the dialler's end.
	dialled dial
	// released says that the other end runs the first release, as the dialler has found.
	released bool
	// bulkName is what the listener of a stream has named its second connection, if it takes one.
	bulkName string

	// ctx ends when the wire is closed, and its cause says why.
	ctx    context.Context
	cancel context.CancelCauseFunc
	tasks  sync.WaitGroup

	// waits goes up before and after each read of conn, and each echo, so it is odd while the reader waits for the other end.
	waits   atomic.Uint64
	writeMu sync.Mutex
}

func (t *Transport) newWire(ctx context.Context, conn net.Conn, source io.Reader) *wire {
	w := &wire{conn: conn, source: source, opened: time.Now()}
	w.frames = frameReader{source: w, maxPayload: t.maxFrameBytes}
	w.ctx, w.cancel = context.WithCancelCause(ctx)
	w.tasks.Go(func() { w.watch(t.timeout / beatsPerTimeout) })
	w.tasks.Go(func() { w.beat(t.timeout / beatsPerTimeout) })
	return w
}

// watch counts ticks, where a deadline would measure time: a process that was itself paused, or that is slow to
// take what it has read, must not blame the other end.
func (w *wire) watch(interval time.Duration) {
	defer abort(w.conn)
	var last uint64
	for missed := 0; missed < beatsPerTimeout; {
		if poll.Pause(w.ctx, interval) != nil {
			return
		}
		if now := w.waits.Load(); now == last && now%2 == 1 {
			missed++
		} else {
			last, missed = now, 0
		}
	}
	w.cancel(errSilent)
}

func (w *wire) beat(interval time.Duration) {
	for poll.Pause(w.ctx, interval) == nil {
		if w.send(frameBeat, binary.BigEndian.AppendUint64(nil, uint64(time.Since(w.opened)))) != nil {
			return
		}
	}
}

// Read feeds w.frames.
func (w *wire) Read(p []byte) (int, error) {
	w.waits.Add(1)
	n, err := w.source.Read(p)
	w.waits.Add(1)
	return n, w.explain(err)
}

// echo answers a beat, on the reader's goroutine. A failure is left for the reads to find, after what came before it.
func (w *wire) echo(beat []byte) {
	w.waits.Add(1)
	_ = w.send(frameEcho, beat)
	w.waits.Add(1)
}

// next returns the next frame that is not a beat.
func (w *wire) next() (frameKind, []byte, error) {
	for {
		if kind, payload, err := w.frames.next(); err != nil || kind != frameBeat {
			return kind, payload, err
		}
	}
}

// write sends whole frames in one call.
func (w *wire) write(frames []byte) error {
	w.writeMu.Lock()
	defer w.writeMu.Unlock()
	_, err := w.conn.Write(frames)
	return w.explain(err)
}

func (w *wire) send(kind frameKind, payload []byte) error {
	return w.write(appendFrame(nil, kind, payload))
}

// explain replaces "use of closed connection" by the reason why it was closed.
func (w *wire) explain(err error) error {
	if err != nil && w.ctx.Err() != nil {
		return context.Cause(w.ctx)
	}
	return err
}

// awaitHangUp reads until the other end closes. To close first, with its beats unread, would reset the
// connection, and that can destroy what was sent last.
func (w *wire) awaitHangUp() {
	for {
		if _, _, err := w.frames.next(); err != nil {
			return
		}
	}
}

func (w *wire) close() {
	w.cancel(net.ErrClosed)
	w.tasks.Wait()
}

// abort closes conn at once. A TLS connection would first wait for room to say goodbye.
func abort(conn net.Conn) {
	_ = conn.SetDeadline(time.Unix(1, 0))
	if wrapper, ok := conn.(interface{ NetConn() net.Conn }); ok {
		wrapper.NetConn().Close()
	}
	conn.Close()
}
