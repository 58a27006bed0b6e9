package peer

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/quoinkv/quoin/internal/core/admission"
	"github.com/quoinkv/quoin/internal/core/roster"
)

// behindHTTPProxy starts a node whose URL is that of a proxy, which holds each request and answer until it is whole.
func behindHTTPProxy(t *testing.T, id uint64, refusesUpgrade bool) *node {
	back := listen(t, "tcp", "127.0.0.1:0")
	transport := &http.Transport{}
	t.Cleanup(transport.CloseIdleConnections)
	front := serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if refusesUpgrade && r.Header.Get("Upgrade") != "" {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, 1<<20))
		out, _ := http.NewRequestWithContext(r.Context(), r.Method, "http://"+back.Addr().String()+r.URL.Path, bytes.NewReader(body))
		out.Header = r.Header.Clone()
		out.Header.Del("Upgrade")
		out.Header.Del("Connection")
		var resp *http.Response
		if err == nil {
			resp, err = transport.RoundTrip(out)
		}
		if err == nil {
			defer resp.Body.Close()
			body, err = io.ReadAll(resp.Body)
		}
		if err != nil {
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		maps.Copy(w.Header(), resp.Header)
		w.WriteHeader(resp.StatusCode)
		_, _ = w.Write(body)
	}))
	return startNodeOn(t, id, back, front, withTimeout(5*time.Second)) // a tunnel whose dialler dies between requests ends by silence
}

func TestMembersTalkThroughProxiesThatPassNoUpgrade(t *testing.T) {
	a, b := behindHTTPProxy(t, 1, false), behindHTTPProxy(t, 2, true)
	connect(t, a, b)
	var want []string
	for i := range 200 {
		want = append(want, fmt.Sprint(i))
		a.SendControl(2, []byte(want[i]))
	}
	if b.awaitControl(t, "199"); !slices.Equal(eventsOf[string](b), want) {
		t.Errorf("got %v", eventsOf[string](b))
	}

	large := make([]byte, 3<<20)
	rand.Read(large)
	a.Send([]*raftpb.Message{appendOf(1, 2, 1, large)})
	b.awaitMessages(t, 1)
	a.Handle("echo", func(_ context.Context, _ uint64, req []byte, reply io.Writer) error {
		_, err := reply.Write(req)
		return err
	})
	reply, err := b.Call(t.Context(), 1, "echo", large)
	if err != nil {
		t.Fatal(err)
	}
	defer reply.Close()
	if got, err := io.ReadAll(reply); err != nil || !bytes.Equal(got, large) {
		t.Errorf("%d bytes came back, and %v", len(got), err)
	}

	b.kill()
	eventually(t, "the tunnels are gone", func() bool {
		a.Transport.mu.RLock()
		defer a.Transport.mu.RUnlock()
		return len(a.tunnels) == 0 && !slices.Equal(eventsOf[roster.LinkState](a), []roster.LinkState{roster.LinkUp})
	})
}

func TestARepeatedRequestEndsATunnel(t *testing.T) {
	a := startNode(t, 1)
	name, conn := a.openTunnel()
	defer conn.Close()
	received := make(chan []byte)
	go func() {
		all, _ := io.ReadAll(conn)
		received <- all
	}()
	for _, want := range []int{http.StatusOK, http.StatusGone} {
		req, answer := httptest.NewRequest(http.MethodPost, pathSend, strings.NewReader("once")), httptest.NewRecorder()
		req.Header = http.Header{headerTunnel: {name}, headerOffset: {"0"}}
		if a.ServeHTTP(answer, req); answer.Code != want {
			t.Errorf("got %d, want %d", answer.Code, want)
		}
	}
	if got := <-received; string(got) != "once" {
		t.Errorf("got %q", got)
	}
}

// hangingUp is a proxy that closes its connection as soon as it has the whole answer, while the handler still runs.
type hangingUp struct {
	*httptest.ResponseRecorder
	hangUp func()
}

func (h hangingUp) Write(p []byte) (int, error) {
	defer h.hangUp()
	return h.ResponseRecorder.Write(p)
}

func TestAProxyMayHangUpOnceItHasItsAnswer(t *testing.T) {
	const fetches = 100
	a := startNode(t, 1)
	name, conn := a.openTunnel()
	defer conn.Close()
	go func() {
		for range fetches {
			_, _ = conn.Write([]byte("x"))
		}
	}()
	for offset := range fetches {
		ctx, cancel := context.WithCancel(t.Context())
		req, answer := httptest.NewRequestWithContext(ctx, http.MethodPost, pathFetch, nil), hangingUp{httptest.NewRecorder(), cancel}
		req.Header = http.Header{headerTunnel: {name}, headerOffset: {fmt.Sprint(offset)}}
		if a.ServeHTTP(answer, req); answer.Code != http.StatusOK {
			t.Fatalf("fetch %d got %d", offset, answer.Code)
		}
	}
}

// receiveOn has n read a stream from member 2, with no handshake.
func (n *node) receiveOn(t *testing.T, conn net.Conn, source io.Reader) *wire {
	w := n.newWire(t.Context(), conn, source)
	t.Cleanup(w.close)
	w.tasks.Go(func() { _ = n.receive(&link{id: 2, metrics: n.Transport.metrics.forPeer(2)}, w, admission.Hello{}) })
	return w
}

// A tunnel has no buffer, so a write to it waits for a fetch, which never comes from a dialler that has died.
func TestAStreamEndsIfNobodyTakesItsEcho(t *testing.T) {
	a := startNode(t, 1, withTimeout(200*time.Millisecond))
	near, far := net.Pipe()
	defer far.Close()
	beat := bytes.NewReader(appendFrame(nil, frameBeat, make([]byte, 8)))
	w := a.receiveOn(t, near, io.MultiReader(beat, near))
	eventually(t, "the silence is noticed", func() bool { return errors.Is(context.Cause(w.ctx), errSilent) })
}

// A dialler fetches nothing while it opens its second connection.
func TestAStreamIsReadWhileItsEchoesWait(t *testing.T) {
	a := startNode(t, 1)
	near, far := net.Pipe()
	defer far.Close()
	a.receiveOn(t, near, near)
	var frames []byte
	for range 3 {
		frames = appendFrame(frames, frameBeat, make([]byte, 8))
	}
	if _, err := far.Write(appendFrame(frames, frameControl, []byte("after the beats"))); err != nil {
		t.Fatal(err)
	}
	a.awaitControl(t, "after the beats")
}
