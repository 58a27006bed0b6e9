package etcdpeer

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/quoinkv/quoin/internal/net/peerhttp"
)

// maxSnapshots bounds those that a member receives at once: an old leader's, and a new one's.
const maxSnapshots = 2

// Routes returns the handler of all that etcd serves to its peers.
func (t *Transport) Routes(answers Answerer) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET "+pathMessages+"{id}", t.fromMember(t.serveStream))
	mux.HandleFunc("GET "+pathAppends+"{id}", t.fromMember(t.serveStream))
	mux.HandleFunc("POST "+pathPost, t.fromMember(t.servePost))
	mux.HandleFunc("POST "+pathSnapshot, t.fromMember(t.serveSnapshot))
	t.routeCalls(mux, answers)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !t.enter() {
			http.Error(w, "this member is stopping, or has left level 0", http.StatusServiceUnavailable)
			return
		}
		defer t.running.Done()
		ctx, cancel := context.WithCancel(r.Context())
		defer cancel()
		control := http.NewResponseController(w)
		defer context.AfterFunc(t.ctx, func() {
			cancel()
			_ = control.SetReadDeadline(time.Now()) // it fails only on a closed connection
		})()
		t.introduce(w.Header())
		if id := r.Header.Get(headerCluster); id != "" && id != hex(t.opts.ClusterID) {
			http.Error(w, "cluster ID mismatch", http.StatusPreconditionFailed)
			return
		}
		mux.ServeHTTP(w, r.WithContext(ctx))
	})
}

func (t *Transport) enter() bool {
	t.mu.RLock()
	defer t.mu.RUnlock()
	if t.ctx.Err() != nil {
		return false
	}
	t.running.Add(1)
	return true
}

// fromMember lets through the requests of this cluster's etcd members.
func (t *Transport) fromMember(serve func(http.ResponseWriter, *http.Request, *link)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		from, err := strconv.ParseUint(r.Header.Get(headerFrom), 16, 64)
		switch to := r.Header.Get(headerTo); {
		case err != nil || from == 0 || from == t.opts.MemberID || r.Header.Get(headerCluster) == "" || to != "" && to != hex(t.opts.MemberID):
			http.Error(w, "the request is not from another member to this one", http.StatusPreconditionFailed)
		case r.Header.Get(headerQuoin) != "":
			http.Error(w, "this member runs Quoin too", http.StatusConflict)
		case t.opts.Handler.Removed(from) && r.Method == http.MethodGet:
			http.Error(w, "removed member", http.StatusGone)
		case t.opts.Handler.Removed(from):
			http.Error(w, "removed member", http.StatusForbidden)
		default:
			if l := t.admit(from); l != nil {
				l.called(r.Header)
				serve(w, r, l)
			} else {
				http.Error(w, "too many unknown members are calling", http.StatusTooManyRequests)
			}
		}
	}
}

// admit returns the link to a caller, who may be a leader that this member has yet to hear of.
func (t *Transport) admit(id uint64) *link {
	if l := t.link(id); l != nil {
		return l
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	unlisted := 0
	maps.DeleteFunc(t.links, func(_ uint64, l *link) bool {
		l.mu.Lock()
		defer l.mu.Unlock()
		idle := l.urls == nil && l.messages == nil && l.appends == nil && time.Since(l.calledAt) > silence
		if l.urls == nil && !idle {
			unlisted++
		}
		return idle
	})
	if unlisted >= maxUnlisted {
		return nil
	}
	return t.ensureLink(id)
}

func (t *Transport) serveStream(w http.ResponseWriter, r *http.Request, l *link) {
	slot, beat := &l.appends, []byte{frameBeat}
	if strings.HasPrefix(r.URL.Path, pathMessages) {
		slot = &l.messages
		beat, _ = appendMessage(nil, &raftpb.Message{Type: raftpb.MsgHeartbeat.Enum()})
	}
	out := newOutbox()
	l.update(func() { (*slot).close(); *slot = out })
	defer l.update(func() {
		if *slot == out {
			*slot = nil
		}
	})
	ticker := time.NewTicker(silence / 3)
	defer ticker.Stop()
	for frames := [][]byte{beat}; writeFrames(w, frames) == nil && !out.isClosed() && r.Context().Err() == nil; {
		if frames = out.take(r.Context(), ticker.C); frames == nil {
			frames = [][]byte{beat}
			l.update(func() {}) // its last call may be too long ago by now
		}
	}
}

// writeFrames gives each piece its own deadline, so that a slow link does not pass for a silent one.
func writeFrames(w http.ResponseWriter, frames [][]byte) error {
	control := http.NewResponseController(w)
	for _, frame := range frames {
		for piece := range slices.Chunk(frame, 64<<10) {
			_ = control.SetWriteDeadline(time.Now().Add(silence)) // it fails only on a closed connection, as the write will
			if _, err := w.Write(piece); err != nil {
				return err
			}
		}
	}
	return control.Flush()
}

func (t *Transport) servePost(w http.ResponseWriter, r *http.Request, l *link) {
	size := t.opts.MaxMessageBytes
	if r.ContentLength >= 0 {
		size = min(size, r.ContentLength)
	}
	if !t.posted.TryAcquire(size) {
		http.Error(w, "this member is receiving other large messages", http.StatusTooManyRequests)
		return
	}
	defer t.posted.Release(size)
	data, err := io.ReadAll(http.MaxBytesReader(w, r.Body, size))
	var m *raftpb.Message
	if err == nil {
		m, err = parseMessage(data)
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	if deliverable(m, l.id, t.opts.MemberID) {
		t.opts.Handler.Raft([]*raftpb.Message{m})
	}
	w.WriteHeader(http.StatusNoContent)
}

func (t *Transport) serveSnapshot(w http.ResponseWriter, r *http.Request, l *link) {
	if !t.snapshots.TryAcquire(1) {
		http.Error(w, "this member is receiving other snapshots", http.StatusTooManyRequests)
		return
	}
	defer t.snapshots.Release(1)
	d := &decoder{in: bufio.NewReader(r.Body), maxBytes: t.opts.MaxMessageBytes}
	m, err := d.message()
	if err == nil && (m.GetType() != raftpb.MsgSnap || m.GetFrom() != l.id || m.GetTo() != t.opts.MemberID || m.GetSnapshot().GetMetadata().GetIndex() == 0) {
		err = errors.New("the message is not a snapshot from that member to this one")
	}
	if err == nil {
		err = t.opts.Handler.Snapshot(m, d.in)
	}
	if err != nil {
		t.opts.Logger.Warn("could not receive a snapshot", "peer", hex(l.id), "error", err)
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.WriteHeader(http.StatusNoContent)
}

// SendSnapshot sends a MsgSnap, and the database that write makes. It returns nil once etcd has both.
func (t *Transport) SendSnapshot(ctx context.Context, m *raftpb.Message, write func(io.Writer) error) error {
	head, err := appendMessage(nil, m)
	if err != nil {
		return err
	}
	return t.atURLs(m.GetTo(), func(peerURL string) error {
		ctx, cancel := context.WithCancelCause(ctx)
		defer cancel(nil)
		// It is reset by each write. After the last, etcd syncs the file.
		stall := time.AfterFunc(peerhttp.StallTimeout, func() { cancel(peerhttp.ErrStalled) })
		defer stall.Stop()
		database, out := io.Pipe()
		var writing sync.WaitGroup
		defer writing.Wait()
		defer database.Close()
		writing.Go(func() { out.CloseWithError(write(progress{out, stall})) })
		_, _, err := t.opts.Dialer.Fetch(ctx, peerhttp.Request{
			Method: http.MethodPost, PeerURL: peerURL, Path: pathSnapshot, Header: t.header(m.GetTo()), Stream: io.MultiReader(bytes.NewReader(head), database),
		}, 0)
		if taken(err) {
			return nil
		}
		return cmp.Or(context.Cause(ctx), err, errors.New("the answer is not etcd's"))
	})
}

type progress struct {
	io.Writer
	stall *time.Timer
}

func (p progress) Write(b []byte) (int, error) {
	p.stall.Reset(peerhttp.StallTimeout)
	return p.Writer.Write(b)
}

// atURLs tries a member's peer URLs in turn, until one can be reached.
func (t *Transport) atURLs(id uint64, try func(peerURL string) error) error {
	var urls []string
	if l := t.link(id); l != nil {
		l.mu.Lock()
		urls = l.urls
		l.mu.Unlock()
	}
	err := fmt.Errorf("member %x is not listed", id)
	for _, u := range urls {
		if err = try(u); !unreachable(err) {
			break
		}
	}
	return err
}

func unreachable(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && op.Op == "dial"
}
