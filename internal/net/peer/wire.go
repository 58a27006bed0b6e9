package peer

import (
	"bytes"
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

	// echoes has a beat that is yet to be answered.
	echoes chan []byte

	// reads goes up before and after each read of conn, so it is odd while one is waiting.
	reads   atomic.Uint64
	writeMu sync.Mutex
}

func (t *Transport) newWire(ctx context.Context, conn net.Conn, source io.Reader) *wire {
	w := &wire{conn: conn, source: source, opened: time.Now(), echoes: make(chan []byte, 1)}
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
		if now := w.reads.Load(); now == last && now%2 == 1 {
			missed++
		} else {
			last, missed = now, 0
		}
	}
	w.cancel(errSilent)
}

// beat sends beats and echoes. A failed write is left for the reads to find, after what the other end sent before it.
func (w *wire) beat(interval time.Duration) {
	ticks := time.NewTicker(interval)
	defer ticks.Stop()
	for err := error(nil); err == nil; {
		select {
		case <-ticks.C:
			err = w.send(frameBeat, binary.BigEndian.AppendUint64(nil, uint64(time.Since(w.opened))))
		case beat := <-w.echoes:
			err = w.send(frameEcho, beat)
		case <-w.ctx.Done():
			return
		}
	}
}

// Read feeds w.frames.
func (w *wire) Read(p []byte) (int, error) {
	w.reads.Add(1)
	n, err := w.source.Read(p)
	w.reads.Add(1)
	return n, w.explain(err)
}

// echo answers a beat, unless the last answer still waits. A reader that waited to write could not notice silence.
func (w *wire) echo(beat []byte) {
	select {
	case w.echoes <- bytes.Clone(beat):
	default:
	}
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
