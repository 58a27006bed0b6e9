package peer

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
)

const (
	// maxCalls bounds the calls that a member serves at once.
	maxCalls = 64
	// maxRequestBytes bounds a call's request. Its reply is a stream of any length.
	maxRequestBytes = 64 << 20
)

// A Method answers a call from another member. Its context ends when the caller goes away. Its error reaches the
// caller as text.
type Method = func(ctx context.Context, from uint64, req []byte, reply io.Writer) error

// Handle makes fn answer the calls of a method.
func (t *Transport) Handle(method string, fn Method) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.methods[method] = fn
}

// Call runs a method on another member, over a connection of its own. It returns when the reply begins, or with
// the method's error if that comes first; a later error comes from Read. The caller closes the reply, which lasts
// no longer than ctx.
func (t *Transport) Call(ctx context.Context, to uint64, method string, req []byte) (io.ReadCloser, error) {
	reply, err := t.call(ctx, to, method, req)
	if err != nil {
		return nil, fmt.Errorf("call %s on member %x: %w", method, to, err)
	}
	return reply, nil
}

func (t *Transport) call(ctx context.Context, to uint64, method string, req []byte) (*replyReader, error) {
	if len(req) > maxRequestBytes {
		return nil, fmt.Errorf("the request has %d bytes, and the limit is %d", len(req), maxRequestBytes)
	}
	l, err := t.linkTo(to)
	if err != nil {
		return nil, err
	}
	return t.exchange(ctx, l, pathCall+method, func(_ *wire, body io.Writer) error {
		_, err := body.Write(req)
		return err
	})
}

type replyReader struct {
	bodyReader
	release func()
}

func (r *replyReader) Close() error {
	r.release()
	return nil
}

// exchange opens a connection, sends the body that request writes, and waits for the reply to begin.
// When it returns, request has returned.
func (t *Transport) exchange(ctx context.Context, l *link, path string, request func(*wire, io.Writer) error) (*replyReader, error) {
	if !t.enter() { // the handshake calls the handler, so Close must wait for it
		return nil, errClosed
	}
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(t.ctx, func() { cancel(errClosed) })
	w, err := t.open(ctx, l, path)
	t.requests.Done()
	release := func() {
		stop()
		cancel(nil)
		if w != nil {
			w.close()
		}
	}
	if err != nil {
		release()
		return nil, err
	}
	// The reply is read meanwhile: that is what notices a silent peer, or one that has given up.
	sent := make(chan error, 1)
	go func() {
		body := newBodyWriter(w, l.metrics.sentBytes.Add)
		err := request(w, body)
		_ = body.finish(err) // the reader finds a broken connection too
		sent <- err
	}()
	reply := &replyReader{bodyReader{wire: w, received: l.metrics.receivedBytes.Add}, release}
	if err := reply.await(); err != nil && !errors.Is(err, io.EOF) {
		release()
		<-sent
		return nil, err
	}
	if err := <-sent; err != nil {
		release()
		return nil, err
	}
	return reply, nil
}

func (t *Transport) serveCall(rw http.ResponseWriter, from caller, method string) {
	t.mu.RLock()
	fn := t.methods[method]
	t.mu.RUnlock()
	if fn == nil {
		http.Error(rw, fmt.Sprintf("member %x has no method %q", t.self.MemberID, method), http.StatusNotImplemented)
		return
	}
	if !t.calls.TryAcquire(1) {
		http.Error(rw, fmt.Sprintf("member %x is serving %d calls already", t.self.MemberID, maxCalls), http.StatusTooManyRequests)
		return
	}
	defer t.calls.Release(1)
	w, err := t.accept(rw, from)
	if err != nil {
		return
	}
	defer w.close()
	sent, received := t.byteCounters(from.MemberID)
	req, err := io.ReadAll(io.LimitReader(&bodyReader{wire: w, received: received}, maxRequestBytes+1))
	if err == nil && len(req) > maxRequestBytes {
		err = fmt.Errorf("the request has more than %d bytes", maxRequestBytes)
	}
	w.tasks.Go(func() {
		w.awaitHangUp()
		w.cancel(nil)
	})
	reply := newBodyWriter(w, sent)
	if err == nil {
		err = fn(w.ctx, from.MemberID, req, reply)
	}
	if reply.finish(err) == nil {
		<-w.ctx.Done()
	}
}
