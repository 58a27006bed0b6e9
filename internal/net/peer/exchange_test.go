package peer

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/quoinkv/quoin/internal/core/admission"
	"github.com/quoinkv/quoin/internal/net/peerhttp"
)

func snapshotMessage(from, to uint64) *raftpb.Message {
	return &raftpb.Message{
		Type: raftpb.MsgSnap.Enum(), From: &from, To: &to,
		Snapshot: &raftpb.Snapshot{Metadata: &raftpb.SnapshotMetadata{Index: new(uint64(9)), ConfState: &raftpb.ConfState{Voters: []uint64{1, 2}}}},
	}
}

func randomBytes(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b)
	return b
}

type writerTo func(io.Writer) error

func (f writerTo) WriteTo(w io.Writer) (int64, error) { return 0, f(w) }

func endless(w io.Writer) error {
	for piece := make([]byte, 64<<10); ; {
		if _, err := w.Write(piece); err != nil {
			return err
		}
	}
}

func onSnapshot(fn func(*raftpb.Message, io.Reader) error) tweak {
	return func(n *node, _ *Options) { n.onSnapshot = fn }
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got the error %v, want one with %q", err, text)
	}
}

func TestASnapshotArrivesWholeAndHoldsUpNothing(t *testing.T) {
	state, started, release := randomBytes(8<<20+5), make(chan struct{}), make(chan struct{})
	a, b := startPair(t, onSnapshot(func(m *raftpb.Message, body io.Reader) error {
		close(started)
		<-release
		got, err := io.ReadAll(body)
		if err == nil && (!bytes.Equal(got, state) || m.GetSnapshot().GetMetadata().GetIndex() != 9) {
			err = errors.New("the snapshot has changed on the way")
		}
		return err
	}))
	sent := make(chan error)
	go func() { sent <- a.SendSnapshot(t.Context(), snapshotMessage(1, 2), bytes.NewReader(state)) }()
	<-started
	a.SendControl(2, []byte("heartbeat"))
	b.awaitControl(t, "heartbeat")
	close(release)
	if err := <-sent; err != nil {
		t.Fatal(err)
	}
	if sent, received := a.metric(t, "snapshot_send_success"), b.metric(t, "snapshot_receive_success"); sent != 1 || received != 1 {
		t.Errorf("counted %v sent and %v received, want 1 and 1", sent, received)
	}
}

func TestASnapshotThatFails(t *testing.T) {
	read := make(chan error, 1)
	drain := onSnapshot(func(_ *raftpb.Message, body io.Reader) error {
		_, err := io.Copy(io.Discard, body)
		read <- err
		return err
	})
	t.Run("at the receiver", func(t *testing.T) {
		a, b := startPair(t, onSnapshot(func(*raftpb.Message, io.Reader) error { return errors.New("the disk is full") }))
		wantError(t, a.SendSnapshot(t.Context(), snapshotMessage(1, 2), writerTo(endless)), "the disk is full")
		if b.metric(t, "snapshot_receive_failures") != 1 || b.metric(t, "snapshot_receive_success") != 0 {
			t.Error("the failure was not counted as one")
		}
	})
	t.Run("at the sender", func(t *testing.T) {
		a, _ := startPair(t, drain)
		wantError(t, a.SendSnapshot(t.Context(), snapshotMessage(1, 2), writerTo(func(io.Writer) error { return errors.New("bad block") })), "bad block")
		wantError(t, <-read, "bad block")
	})
	t.Run("on the way", func(t *testing.T) {
		quick := withTimeout(500 * time.Millisecond)
		a := startNode(t, 1, quick)
		var reading, whole, broken atomic.Bool
		b, p := startProxiedNode(t, 2, quick, onSnapshot(func(_ *raftpb.Message, body io.Reader) error {
			reading.Store(true)
			_, err := io.Copy(io.Discard, body)
			whole.CompareAndSwap(false, err == nil)
			broken.CompareAndSwap(false, err != nil)
			return err
		}))
		connect(t, a, b)
		var err error
		// On a busy machine the short timeout can end a try before the receiver has begun to read.
		eventually(t, "the receiver reads", func() bool {
			err = a.SendSnapshot(t.Context(), snapshotMessage(1, 2), writerTo(func(io.Writer) error {
				for deadline := time.Now().Add(time.Second); !reading.Load() && time.Now().Before(deadline); {
					time.Sleep(time.Millisecond)
				}
				if !reading.Load() {
					return errors.New("not yet")
				}
				p.muteIn.Store(true)
				return nil
			}))
			return p.muteIn.Load()
		})
		eventually(t, "the receiver fails", broken.Load)
		if b.stop(); err == nil || whole.Load() {
			t.Errorf("the sender got %v; the receiver took it for whole: %t", err, whole.Load())
		}
	})
	t.Run("because its sender stalls", func(t *testing.T) {
		a, b := startNode(t, 1), startNode(t, 2, drain)
		b.stallTimeout = 20 * time.Millisecond
		connect(t, a, b)
		err := a.SendSnapshot(t.Context(), snapshotMessage(1, 2), writerTo(func(io.Writer) error {
			eventually(t, "the receiver gives up", func() bool { return len(read) > 0 })
			return nil
		}))
		if readErr := <-read; err == nil || !errors.Is(readErr, peerhttp.ErrStalled) {
			t.Errorf("the sender got %v, and the receiver %v", err, readErr)
		}
	})
	t.Run("in another member's name", func(t *testing.T) {
		a, _ := startPair(t)
		wantError(t, a.SendSnapshot(t.Context(), snapshotMessage(3, 2), new(bytes.Buffer)), "not a snapshot from member 1")
	})
}

func TestCalls(t *testing.T) {
	a, b := startPair(t)
	left := make(chan struct{})
	b.Handle("echo", func(_ context.Context, from uint64, req []byte, reply io.Writer) error {
		_, err := fmt.Fprintf(reply, "%d%s", from, req)
		return err
	})
	b.Handle("fail", func(_ context.Context, _ uint64, req []byte, reply io.Writer) error {
		_, err := reply.Write(req)
		return errors.Join(err, errors.New("no luck"))
	})
	b.Handle("hang", func(ctx context.Context, _ uint64, _ []byte, _ io.Writer) error {
		left <- struct{}{}
		<-ctx.Done()
		left <- struct{}{}
		return nil
	})
	call := func(ctx context.Context, to uint64, method string, req []byte) ([]byte, error) {
		reply, err := a.Call(ctx, to, method, req)
		if err != nil {
			return nil, err
		}
		defer reply.Close()
		return io.ReadAll(reply)
	}

	for _, size := range []int{0, 1, bodyFrameBytes - 1, bodyFrameBytes, 3*bodyFrameBytes + 1} {
		req := randomBytes(size)
		if got, err := call(t.Context(), 2, "echo", req); err != nil || string(got) != "1"+string(req) {
			t.Errorf("an echo of %d bytes gave %d, and %v", size, len(got), err)
		}
		_, err := call(t.Context(), 2, "fail", req)
		wantError(t, err, "no luck")
	}
	_, err := call(t.Context(), 2, "other", nil)
	wantError(t, err, `no method "other"`)
	if _, err := call(t.Context(), 3, "echo", nil); !errors.Is(err, errUnknownPeer) {
		t.Errorf("a call to a stranger gave %v", err)
	}

	ctx, cancel := context.WithCancel(t.Context())
	go func() { <-left; cancel() }()
	if _, err := call(ctx, 2, "hang", nil); !errors.Is(err, context.Canceled) {
		t.Errorf("a call that its caller left gave %v", err)
	}
	<-left
	go func() { <-left; a.Close() }()
	if _, err := call(t.Context(), 2, "hang", nil); !errors.Is(err, errClosed) {
		t.Errorf("a call that Close interrupted gave %v", err)
	}
	<-left
}

func TestCloseWaitsForTheHandlerInACallsHandshake(t *testing.T) {
	var armed atomic.Bool
	judging, closed := make(chan struct{}), make(chan struct{})
	a, b := startPair(t, func(n *node, o *Options) {
		if o.Self.MemberID != 1 {
			return
		}
		n.onAdmit = func(admission.Hello) *admission.Refusal {
			if armed.CompareAndSwap(true, false) {
				close(judging)
				<-n.ctx.Done() // after which Close has only the handler to wait for
				select {
				case <-closed:
					t.Error("Close returned while the handler ran")
				case <-time.After(100 * time.Millisecond):
				}
			}
			return nil
		}
	})
	b.Handle("hang", func(ctx context.Context, _ uint64, _ []byte, _ io.Writer) error {
		<-ctx.Done()
		return nil
	})
	armed.Store(true)
	go func() { <-judging; a.Close(); close(closed) }()
	if _, err := a.Call(t.Context(), 2, "hang", nil); err == nil {
		t.Error("a call outlived Close")
	}
	<-closed
}
