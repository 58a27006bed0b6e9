package httpapi

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/quoinkv/quoin/internal/api/flow"
	"github.com/quoinkv/quoin/internal/api/rpc"
	"github.com/quoinkv/quoin/internal/net/listen"
)

const (
	// freeBytes of a request are read without the budget, so small ones never wait behind large ones.
	freeBytes = 16 << 10
	// On its way to the API a request is held about this many times, and each of its objects becomes a message.
	requestCopies = 4
	objectBytes   = 128
)

// A meter reads one request. Past freeBytes it waits for all the memory that the request may need: requests that
// took it bit by bit could each hold a part, and none finish.
type meter struct {
	*gateway
	ctx    context.Context
	client string
	from   io.Reader
	// length is the most that the request can take.
	length int64
	// deadline sets the time by which a read fails. Zero means never.
	deadline func(time.Time)

	read  int64
	large bool
	grant flow.Grant
}

func (m *meter) Read(p []byte) (int, error) {
	if !m.large && m.read >= freeBytes {
		if err := m.reserve(); err != nil {
			return 0, err
		}
	}
	n, err := m.from.Read(p[:min(len(p), freeBytes)])
	if m.read += int64(n); m.read > m.limits.bytes {
		return 0, errTooLarge(m.limits.bytes)
	}
	return n, err
}

func requestMemory(length, objects int64) int { return int(requestCopies*length + objectBytes*objects) }

func (m *meter) reserve() (err error) {
	m.deadline(time.Time{}) // the wait is not the client's doing
	most := requestMemory(m.length, min(m.length/int64(len("{},")), m.limits.objects))
	m.grant, err = m.api.JSONRequests().Acquire(m.ctx, flow.Claim{Client: m.client, Amount: most, Bytes: 4 * freeBytes})
	m.deadline(time.Now().Add(listen.BodyTimeout))
	if errors.Is(err, flow.ErrOverloaded) {
		return rpc.ErrTooManyRequests
	}
	m.large = true
	// Checked last, since the new deadline may have undone an abort.
	return status.FromContextError(m.ctx.Err()).Err()
}

// shrink gives back what a request that has been read turns out not to need.
func (m *meter) shrink(raw []byte) {
	if m.large {
		m.deadline(time.Time{})
		m.grant.Resize(requestMemory(int64(len(raw)), min(countObjects(raw), m.limits.objects)))
	}
}

// readAll reads a request that ends where its reader does.
func (m *meter) readAll() ([]byte, error) {
	raw, err := io.ReadAll(io.LimitReader(m, freeBytes))
	if err == nil && len(raw) == freeBytes {
		err = m.reserve()
	}
	if err == nil && m.large {
		all := bytes.NewBuffer(raw)
		if m.length < m.limits.bytes { // it is known
			all.Grow(int(m.length-m.read) + bytes.MinRead)
		}
		_, err = all.ReadFrom(m)
		raw = all.Bytes()
	}
	if err != nil {
		return nil, m.explain(err)
	}
	m.shrink(raw)
	return raw, nil
}

// release gives the memory back, and readies the meter for the next request.
func (m *meter) release() {
	m.grant.Release()
	m.read, m.large = 0, false
}

func (m *meter) explain(err error) error {
	if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return errTooLarge(m.limits.bytes)
	}
	if _, ok := status.FromError(err); ok {
		return err
	}
	return status.Error(codes.InvalidArgument, err.Error())
}
