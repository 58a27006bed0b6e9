package api

import (
	"context"
	"io"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"time"

	"google.golang.org/grpc/metadata"
)

// loanKey is the metadata by which an in-process call names its Loan.
const loanKey = "quoin-loan"

// A Loan keeps the reply to a unary call on Conn within the budget until its caller has passed it on. Without one,
// a reply leaves the budget as it enters the pipe.
type Loan struct {
	server     *Server
	id, remote string

	mu       sync.Mutex
	charge   *charge
	returned bool
	// While the reply is being written, abort ends that, and movedAt is when the last piece was begun.
	abort   func()
	movedAt time.Time
}

// Lend returns a context for one call on behalf of a remote client, and its Loan, which must be returned.
func (s *Server) Lend(ctx context.Context, remote string) (context.Context, *Loan) {
	// Random, because the gateway passes on its clients' metadata.
	l := &Loan{server: s, id: strconv.FormatUint(rand.Uint64(), 36), remote: remote}
	s.budget.loans.Store(l.id, l)
	return metadata.AppendToOutgoingContext(ctx, loanKey, l.id), l
}

// lend adds a reference to the charge for the call's loan, if it has one.
func (c *call) lend(ch *charge) {
	for _, id := range metadata.ValueFromIncomingContext(c.Context, loanKey) {
		if l, ok := c.server.budget.loans.Load(id); ok {
			l.(*Loan).take(ch)
		}
	}
}

func (l *Loan) take(ch *charge) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.returned {
		return
	}
	ch.refs.Add(1)
	if l.charge != nil {
		l.charge.unref()
	}
	l.charge = ch
}

// Writer returns w, for passing the reply on. If a write lies unread while others wait for the reply's memory, abort
// is called, and must make it fail.
func (l *Loan) Writer(w io.Writer, abort func()) io.Writer { return loanWriter{l, w, abort} }

type loanWriter struct {
	loan  *Loan
	to    io.Writer
	abort func()
}

func (w loanWriter) Write(p []byte) (written int, err error) {
	defer w.loan.move(nil)
	for piece := range slices.Chunk(p, chunkBytes) {
		w.loan.move(w.abort)
		n, err := w.to.Write(piece)
		if written += n; err != nil {
			return written, err
		}
	}
	return written, nil
}

func (l *Loan) move(abort func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.abort, l.movedAt = abort, time.Now()
}

// Return gives the memory back.
func (l *Loan) Return() {
	l.server.budget.loans.Delete(l.id)
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.charge != nil {
		l.charge.unref()
	}
	l.charge, l.returned = nil, true
}

func (l *Loan) abortIfBlocking(now time.Time) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.abort == nil || l.charge == nil || now.Sub(l.movedAt) < stalledAfter {
		return false
	}
	if _, waiting := l.charge.gate.Usage(); waiting == 0 {
		return false
	}
	l.abort()
	l.abort = nil
	return true
}

func (s *Server) abortStalledLoans(now time.Time) {
	for _, value := range s.budget.loans.Range {
		if l := value.(*Loan); l.abortIfBlocking(now) {
			s.noteStalled(l.remote, "unread reply")
		}
	}
}
