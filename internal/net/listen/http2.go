package listen

import (
	"bytes"
	"errors"
	"io"
	"net"
	"os"
	"strings"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
)

const (
	frameHeaderBytes = 9
	// maxPeekBytes bounds what is held of a connection before it has a server.
	maxPeekBytes = maxHeaderBytes + 16<<10
	// hpackTableBytes is the size with which every HTTP/2 connection begins.
	hpackTableBytes = 4096
)

var errIdle = errors.New("no request came")

// peekFrame waits for the whole frame that begins at offset, and returns where it ends.
func (s *stream) peekFrame(offset int) (header http2.FrameHeader, end int, err error) {
	b, err := s.peek(offset + frameHeaderBytes)
	if err != nil {
		return header, 0, err
	}
	if header, err = http2.ReadFrameHeader(bytes.NewReader(b[offset:])); err != nil {
		return header, 0, err
	}
	if end = offset + frameHeaderBytes + int(header.Length); end > maxPeekBytes {
		return header, 0, errors.New("too much came before the end of the first HTTP/2 request header")
	}
	_, err = s.peek(end)
	return header, end, err
}

// firstRequestIsGRPC tells gRPC from other HTTP/2 by the content type of the
// first request. This lets gRPC run on its own transport, which takes far less
// CPU than running it as an http.Handler.
func (s *stream) firstRequestIsGRPC() (bool, error) {
	// gRPC clients ask nothing until they have seen the server's settings.
	if err := http2.NewFramer(s.Conn, nil).WriteSettings(); err != nil {
		return false, err
	}
	start, end := -1, len(http2.ClientPreface)
	for complete := false; !complete; {
		header, next, err := s.peekFrame(end)
		if errors.Is(err, os.ErrDeadlineExceeded) && start < 0 {
			return false, errIdle
		} else if err != nil {
			return false, err
		}
		if header.Type == http2.FrameHeaders && start < 0 {
			start = end
		}
		end, complete = next, start >= 0 && header.Flags.Has(http2.FlagHeadersEndHeaders)
	}

	framer := http2.NewFramer(io.Discard, bytes.NewReader(s.peeked[start:end]))
	framer.ReadMetaHeaders, framer.MaxHeaderListSize = hpack.NewDecoder(hpackTableBytes, nil), maxPeekBytes
	frame, err := framer.ReadFrame()
	if err != nil {
		return false, err
	}
	for _, field := range frame.(*http2.MetaHeadersFrame).Fields {
		if field.Name == "content-type" && strings.HasPrefix(field.Value, "application/grpc") {
			return true, nil
		}
	}
	*s = stream{Conn: &ackRemover{Conn: new(*s), pass: len(http2.ClientPreface)}, tls: s.tls}
	return false, nil
}

// An ackRemover hides the client's acknowledgement of the settings that
// firstRequestIsGRPC sent. gRPC ignores it; net/http would hang up.
type ackRemover struct {
	net.Conn
	header  []byte // of the current frame, not yet passed on
	pass    int    // bytes left in the current frame
	removed bool
}

func (r *ackRemover) Read(b []byte) (int, error) {
	if !r.removed && len(r.header) == 0 && r.pass == 0 {
		var raw bytes.Buffer
		h, err := http2.ReadFrameHeader(io.TeeReader(r.Conn, &raw))
		if err != nil {
			return 0, err
		}
		if r.removed = h.Type == http2.FrameSettings && h.Flags.Has(http2.FlagSettingsAck) && h.Length == 0; !r.removed {
			r.header, r.pass = raw.Bytes(), int(h.Length)
		}
	}
	switch {
	case r.removed:
		return r.Conn.Read(b)
	case len(r.header) > 0:
		n := copy(b, r.header)
		r.header = r.header[n:]
		return n, nil
	}
	n, err := r.Conn.Read(b[:min(len(b), r.pass)])
	r.pass -= n
	return n, err
}
