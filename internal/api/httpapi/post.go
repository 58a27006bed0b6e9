package httpapi

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strconv"
	"time"

	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/api/wire"
)

// serveHTTP runs a call whose requests are the body, one JSON value after another.
func (g *gateway) serveHTTP(ctx context.Context, w http.ResponseWriter, r *http.Request, rt route) {
	out := newHTTPReplies(w, rt.manyReplies)
	// A lock or a watch may wait for ever, so each reply has a deadline of its own.
	_ = out.control.SetWriteDeadline(time.Time{})

	reading, stopReading := context.WithCancel(ctx)
	defer stopReading()
	m := &meter{
		gateway: g, ctx: reading, client: remoteHost(r), from: r.Body, length: g.limits.bytes,
		deadline: func(t time.Time) { _ = out.control.SetReadDeadline(t) },
	}
	defer m.release()
	if rt.manyRequests && r.ContentLength < 0 {
		// The caller may go on sending while it reads. The end of the call then cuts
		// a read short, which leaves an HTTP/1 connection unfit for another request.
		if _ = out.control.EnableFullDuplex(); r.ProtoMajor == 1 {
			w.Header().Set("Connection", "close")
		}
		g.call(ctx, rt, m.client, &arrivingBody{meter: m, stop: stopReading}, out)
		return
	}
	if r.ContentLength >= 0 {
		m.length = min(m.length, r.ContentLength)
	}
	// Only once the body is read to its end does net/http notice a caller leaving.
	m.from = http.MaxBytesReader(w, r.Body, g.limits.bytes)
	body, err := m.readAll()
	if err != nil {
		_ = out.fail(status.Convert(err))
		return
	}
	g.call(ctx, rt, m.client, &wholeBody{m, body}, out)
}

func (m *meter) nextValue(decoder *json.Decoder) (raw json.RawMessage, err error) {
	if err = decoder.Decode(&raw); err != nil && !errors.Is(err, io.EOF) {
		err = m.explain(err)
	}
	return raw, err
}

// A wholeBody has been read, and holds its memory until the call ends or asks for more than it has.
type wholeBody struct {
	*meter
	rest []byte
}

func (b *wholeBody) next(into proto.Message) (err error) {
	raw := b.rest
	if json.Valid(raw) { // the usual case, which saves the decoder's two copies
		b.rest = nil
		return b.limits.decode(raw, into)
	}
	decoder := json.NewDecoder(bytes.NewReader(b.rest))
	if raw, err = b.nextValue(decoder); err != nil {
		if errors.Is(err, io.EOF) { // a watch may go on for ever
			b.rest = nil
			b.release()
		}
		return err
	}
	b.rest = b.rest[decoder.InputOffset():]
	return b.limits.decode(raw, into)
}

func (*wholeBody) abort() {}

// An arrivingBody holds memory for one request at a time.
type arrivingBody struct {
	*meter
	stop  context.CancelFunc
	ahead []byte // what was read beyond the last request
}

func (b *arrivingBody) next(into proto.Message) error {
	b.release()
	// A decoder for each, because one would keep a buffer as large as the largest request.
	ahead := bytes.NewReader(b.ahead)
	decoder := json.NewDecoder(io.MultiReader(ahead, b.meter))
	raw, err := b.nextValue(decoder)
	if err != nil {
		return err
	}
	b.ahead, _ = io.ReadAll(io.MultiReader(decoder.Buffered(), ahead)) // both are in memory
	b.shrink(raw)
	// The first request came within the listener's deadline; the others may begin at any time.
	b.deadline(time.Time{})
	return b.limits.decode(raw, into)
}

func (b *arrivingBody) abort() {
	b.stop()
	b.deadline(longAgo)
}

var longAgo = time.Unix(1, 0)

type httpReplies struct {
	w        http.ResponseWriter
	control  *http.ResponseController
	streamed bool
	started  bool
}

func newHTTPReplies(w http.ResponseWriter, streamed bool) *httpReplies {
	return &httpReplies{w: w, control: http.NewResponseController(w), streamed: streamed}
}

func (h *httpReplies) sendLine(body []byte) error { return h.write(body, http.StatusOK) }

func (h *httpReplies) sendOnly(reply proto.Message, call *wire.Local) error {
	w := call.Writer(h.w)
	if proto.Size(reply) > wholeReplyBytes {
		h.begin(-1, http.StatusOK)
		if writeInParts(w, reply) != nil {
			panic(http.ErrAbortHandler) // or the client could take a part for the whole
		}
		return nil
	}
	body, err := encodeReply(reply, false)
	if err == nil {
		h.begin(len(body), http.StatusOK)
		_, err = w.Write(body)
	}
	return err
}

func (h *httpReplies) sendLong(write func(io.Writer) error) error {
	err := write(wire.Chunker{Size: wire.ChunkBytes, Send: func(chunk []byte) error {
		h.begin(-1, http.StatusOK)
		_, err := h.w.Write(chunk)
		return err
	}})
	if err != nil {
		panic(http.ErrAbortHandler) // as in sendOnly
	}
	if h.streamed {
		return h.sendLine(nil) // ends the line
	}
	return nil
}

func (h *httpReplies) cut() { _ = h.control.SetWriteDeadline(longAgo) }

func (h *httpReplies) fail(s *status.Status) error { return h.write(encodeFailure(s, h.streamed)) }

func (h *httpReplies) begin(length, httpCode int) {
	if !h.started {
		h.started = true
		h.w.Header().Set("Content-Type", "application/json")
		h.w.Header().Set("X-Content-Type-Options", "nosniff")
		if !h.streamed && length >= 0 {
			h.w.Header().Set("Content-Length", strconv.Itoa(length))
		}
		h.w.WriteHeader(httpCode)
	}
	_ = h.control.SetWriteDeadline(time.Now().Add(lineTimeout))
}

func (h *httpReplies) write(body []byte, httpCode int) error {
	h.begin(len(body), httpCode)
	if !h.streamed {
		_, err := h.w.Write(body)
		return err
	}
	// One write into an empty buffer is one chunk, and some clients parse each chunk alone.
	if _, err := h.w.Write(append(body, '\n')); err != nil {
		return err
	}
	defer func() { _ = h.control.SetWriteDeadline(time.Time{}) }()
	return h.control.Flush()
}
