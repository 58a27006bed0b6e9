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

	"github.com/quoinkv/quoin/internal/api/fair"
)

// loanKey is the metadata by which an in-process call names its Loan.
const loanKey = "quoin-loan"

// A Loan keeps the replies of a call on Conn within the budget until its caller has passed them on. Without one,
// a reply leaves the budget as it enters the pipe.
type Loan struct {
	server     *Server
	id, remote string
	// endStream is nil for a unary call.
	endStream func()

	mu       sync.Mutex
	charge   *charge
	gate     *fair.Gate // that the reply in hand counts against
	returned bool
	// While the reply is being written, abort ends that, and movedAt is when the last piece was begun.
	abort   func()
	movedAt time.Time
}

// Lend returns a context for one unary call on behalf of a remote client, and its Loan, which must be returned.
func (s *Server) Lend(ctx context.Context, remote string) (context.Context, *Loan) {
	return s.newLoan(ctx, remote, nil)
}

// LendStream is Lend for a stream. If its next replies lie unread while others wait for their memory, end is called,
// and must cancel it.
func (s *Server) LendStream(ctx context.Context, remote string, end func()) (context.Context, *Loan) {
	return s.newLoan(ctx, remote, sync.OnceFunc(func() {
		s.noteStalled(remote, "unread reply")
		end()
	}))
}

func (s *Server) newLoan(ctx context.Context, remote string, endStream func()) (context.Context, *Loan) {
	// Random, because the gateway passes on its clients' metadata.
	l := &Loan{server: s, id: strconv.FormatUint(rand.Uint64(), 36), remote: remote, endStream: endStream}
	s.budget.loans.Store(l.id, l)
	return metadata.AppendToOutgoingContext(ctx, loanKey, l.id), l
}

// lend ties a charge to the call's loan, if it has one.
func (c *call) lend(ch *charge) {
	for _, id := range metadata.ValueFromIncomingContext(c.Context, loanKey) {
		if l, ok := c.server.budget.loans.Load(id); ok {
			l.(*Loan).take(ch)
		}
	}
}

func (l *Loan) take(ch *charge) {
	if l.endStream != nil {
		ch.relayed = l
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.returned {
		return
	}
	ch.refs.Add(1)
	if l.charge != nil {
		l.charge.unref()
	}
	l.charge, l.gate = ch, ch.gate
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
	defer w.loan.move(nil, 0)
	for piece := range slices.Chunk(p, chunkBytes) {
		w.loan.move(w.abort, 0)
		n, err := w.to.Write(piece)
		if written += n; err != nil {
			return written, err
		}
	}
	return written, nil
}

// Line counts one reply of a stream while write passes it on. As for Writer, abort may be called meanwhile.
func (l *Loan) Line(size int, write func() error, abort func()) error {
	if size <= smallReplyBytes {
		return write()
	}
	gate := l.server.budget.watchReplies
	grant := gate.Force(hostOf(l.remote), size)
	defer grant.Release()
	l.mu.Lock()
	l.gate = gate
	l.mu.Unlock()
	// A line is one write, whose progress cannot be seen, so it gets a second more for each MiB.
	l.move(abort, time.Duration(size>>20)*time.Second)
	defer l.move(nil, 0)
	return write()
}

func (l *Loan) move(abort func(), allowance time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.abort, l.movedAt = abort, time.Now().Add(allowance)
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
	if l.abort == nil || l.gate == nil || now.Sub(l.movedAt) < stalledAfter {
		return false
	}
	if _, waiting := l.gate.Usage(); waiting == 0 {
		return false
	}
	l.abort()
	l.abort = nil
	return true
}

func (s *Server) abortStalledLoans(now time.Time) {
	for _, value := range s.budget.loans.Range {
		if l := value.(*Loan); l.abortIfBlocking(now) {
			if l.endStream != nil {
				l.endStream() // which counts it, once
			} else {
				s.noteStalled(l.remote, "unread reply")
			}
		}
	}
}
