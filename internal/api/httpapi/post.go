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

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
)

// serveHTTP runs a call whose requests are the body, one JSON value after another.
func (g *gateway) serveHTTP(ctx context.Context, w http.ResponseWriter, r *http.Request, rt route) {
	out := newHTTPReplies(w, rt.shape.ServerStreams)
	// A lock or a watch may wait for ever, so each reply has a deadline of its own.
	_ = out.control.SetWriteDeadline(time.Time{})

	in := &bodyRequests{body: r.Body, limits: g.limits}
	if rt.shape.ClientStreams && r.ContentLength < 0 {
		// The caller may go on sending while it reads. The end of the call then cuts
		// a read short, which leaves an HTTP/1 connection unfit for another request.
		in.control = out.control
		if _ = out.control.EnableFullDuplex(); r.ProtoMajor == 1 {
			w.Header().Set("Connection", "close")
		}
	} else {
		// Only once the body is read to its end does net/http notice a caller leaving.
		body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, g.limits.bytes))
		if err != nil {
			_ = out.fail(status.Convert(in.explain(err)))
			return
		}
		in.body = bytes.NewReader(body)
	}
	in.decoder = json.NewDecoder(in)
	g.call(ctx, rt, in, out)
}

type bodyRequests struct {
	body    io.Reader
	decoder *json.Decoder
	limits  jsonLimits
	left    int64 // of the limit, for the request being decoded
	// control is set if the body is still arriving.
	control *http.ResponseController
	started bool
}

func (b *bodyRequests) Read(p []byte) (int, error) {
	if b.left <= 0 {
		return 0, &http.MaxBytesError{Limit: b.limits.bytes}
	}
	n, err := b.body.Read(p[:min(int64(len(p)), b.left)])
	b.left -= int64(n)
	return n, err
}

func (b *bodyRequests) next(into proto.Message) error {
	b.left = b.limits.bytes
	var raw json.RawMessage
	if err := b.decoder.Decode(&raw); errors.Is(err, io.EOF) {
		return io.EOF
	} else if err != nil {
		return b.explain(err)
	}
	if b.control != nil && !b.started {
		// The first request came within the listener's deadline; the others may take any time.
		b.started = true
		_ = b.control.SetReadDeadline(time.Time{})
	}
	return b.limits.decode(raw, into)
}

func (b *bodyRequests) explain(err error) error {
	if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return errTooLarge(b.limits.bytes)
	}
	return status.Error(codes.InvalidArgument, err.Error())
}

func (b *bodyRequests) abort() {
	if b.control != nil {
		_ = b.control.SetReadDeadline(time.Unix(1, 0))
	}
}

type httpReplies struct {
	w        http.ResponseWriter
	control  *http.ResponseController
	streamed bool
	started  bool
}

func newHTTPReplies(w http.ResponseWriter, streamed bool) *httpReplies {
	return &httpReplies{w: w, control: http.NewResponseController(w), streamed: streamed}
}

func (h *httpReplies) send(reply proto.Message) error {
	body, err := encodeReply(reply, h.streamed)
	if err != nil {
		return err
	}
	return h.write(body, http.StatusOK)
}

func (h *httpReplies) fail(s *status.Status) error { return h.write(encodeFailure(s, h.streamed)) }

func (h *httpReplies) write(body []byte, httpCode int) error {
	if !h.started {
		h.started = true
		h.w.Header().Set("Content-Type", "application/json")
		h.w.Header().Set("X-Content-Type-Options", "nosniff")
		if !h.streamed {
			h.w.Header().Set("Content-Length", strconv.Itoa(len(body)))
		}
		h.w.WriteHeader(httpCode)
	}
	_ = h.control.SetWriteDeadline(time.Now().Add(lineTimeout))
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
