package peer

import (
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/semaphore"

	"github.com/quoinkv/quoin/internal/net/peerhttp"
	"github.com/quoinkv/quoin/internal/net/poll"
)

// ProofPath is where a Prover expects to be mounted on the peer port.
const ProofPath = Path + "proof"

const (
	headerTicket = "Quoin-Ticket"
	headerNonce  = "Quoin-Nonce"
	// headerSigned shows that the sender has the join token, before it is called at URLs of its own choice.
	headerSigned = "Quoin-Signed"

	// maxCallbacks bounds the requests in one member's name that are being verified at once.
	maxCallbacks = 16
)

// errReleased means that the member at a URL runs the first release, which makes no claim that could be proved.
var errReleased = errors.New("it runs a release that cannot prove who it is")

// Prover shows that a request is from the member that it names. Reaching the port shows nothing, nor does an address.
//
// The sender puts a random ticket in the request. The receiver calls that member at a URL which it trusts, and asks
// whether the ticket is its own. A ticket is good for one receiver, and only while its request waits.
type Prover struct {
	opts ProverOptions

	mu      sync.Mutex
	tickets map[ticket]bool
	// callbacks has a bound for each member, so that requests in the name of a silent one hold up no other.
	callbacks map[string]*semaphore.Weighted
}

// ProverOptions name the secrets that prove membership at any URL. Either may be nil.
type ProverOptions struct {
	Dialer *peerhttp.Dialer
	// Key is derived from the join token.
	Key []byte
	// Certifies reports whether a connection has a certificate that only members have.
	Certifies func(*tls.ConnectionState) bool
}

type ticket struct{ random, from, to string }

// ticketOf returns the ticket that a request must hold to be from one member to another.
func ticketOf(r *http.Request, from, to uint64) ticket {
	return ticket{r.Header.Get(headerTicket), hex(from), hex(to)}
}

// NewProver returns a Prover that has made no claim.
func NewProver(opts ProverOptions) *Prover {
	opts.Dialer = cmp.Or(opts.Dialer, peerhttp.NewDialer(nil))
	return &Prover{opts: opts, callbacks: map[string]*semaphore.Weighted{}, tickets: map[ticket]bool{}}
}

// Do is peerhttp.Dialer.Do for a request from one member to another, which can Verify it until the answer begins.
func (p *Prover) Do(ctx context.Context, from, to uint64, r peerhttp.Request) (*http.Response, error) {
	if r.Header == nil {
		r.Header = http.Header{}
	}
	defer p.claim(r.Header, from, to)()
	return p.opts.Dialer.Do(ctx, r)
}

// claim marks a request as one member's to another. The claim holds until done is called.
func (p *Prover) claim(header http.Header, from, to uint64) (done func()) {
	t := ticket{rand.Text(), hex(from), hex(to)}
	if t.writeTo(header); p.opts.Key != nil {
		header.Set(headerSigned, t.signature(p.opts.Key, header))
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.tickets[t] = true
	return func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.tickets, t)
	}
}

func (t ticket) writeTo(header http.Header) {
	header.Set(headerTicket, t.random)
	header.Set(headerMember, t.from)
	header.Set(headerTo, t.to)
}

// confirmation cannot come from a server that answers every request alike, or echoes it.
func (t ticket) confirmation(key []byte, nonce string) string {
	return t.mac(key, fmt.Sprintf("proof %q", nonce))
}

// signature covers the URLs in a request's hello.
func (t ticket) signature(key []byte, header http.Header) string {
	return t.mac(key, fmt.Sprintf("claim %q", header.Values(headerPeerURL)))
}

func (t ticket) mac(key []byte, statement string) string {
	mac := hmac.New(sha256.New, key)
	fmt.Fprintf(mac, "%s %q %s %s", statement, t.random, t.from, t.to)
	return fmt.Sprintf("%x", mac.Sum(nil))
}

// ServeHTTP confirms this process's own tickets.
func (p *Prover) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	t, nonce := ticket{r.Header.Get(headerTicket), r.Header.Get(headerMember), r.Header.Get(headerTo)}, r.Header.Get(headerNonce)
	p.mu.Lock()
	own := p.tickets[t]
	p.mu.Unlock()
	if !own {
		http.Error(w, "the member there did not send it", http.StatusForbidden)
		return
	}
	fmt.Fprintln(w, t.confirmation(nil, nonce), t.confirmation(p.opts.Key, nonce))
}

// certified reports whether a request's certificate is proof enough.
func (p *Prover) certified(r *http.Request) bool {
	return p.opts.Certifies != nil && p.opts.Certifies(r.TLS)
}

// Verify returns nil if a request is from the member at one of its listed URLs, or has a member's certificate.
func (p *Prover) Verify(r *http.Request, from, to uint64, listed []string) error {
	if p.certified(r) {
		return nil
	}
	return p.callBack(r.Context(), ticketOf(r, from, to), listed, nil)
}

// verifyToken returns nil if a handshake is from a server with the join token, at one of the URLs that it gives itself.
func (p *Prover) verifyToken(ctx context.Context, t ticket, hello http.Header) error {
	if p.opts.Key == nil || !hmac.Equal([]byte(hello.Get(headerSigned)), []byte(t.signature(p.opts.Key, hello))) {
		return errors.New("it does not have this member's join token")
	}
	return p.callBack(ctx, t, hello.Values(headerPeerURL), p.opts.Key)
}

func (p *Prover) callbacksOf(member string) *semaphore.Weighted {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.callbacks[member] == nil {
		p.callbacks[member] = semaphore.NewWeighted(maxCallbacks)
	}
	return p.callbacks[member]
}

// callBack returns nil if the server at one of the URLs confirms a ticket.
func (p *Prover) callBack(ctx context.Context, t ticket, urls []string, key []byte) error {
	if len(urls) == 0 {
		return errors.New("it lists no such member, nor does any that it can reach; if that member is new, add it to this one's --initial-cluster or --join")
	}
	ctx, cancel := context.WithTimeout(ctx, peerhttp.ConnectTimeout)
	defer cancel()
	turns := p.callbacksOf(t.from)
	if err := turns.Acquire(ctx, 1); err != nil {
		return err
	}
	defer turns.Release(1)
	failures := poll.All(ctx, peerhttp.ConnectTimeout, urls, func(ctx context.Context, peerURL string) error {
		err := p.ask(ctx, peerURL, t, key)
		if err == nil || errors.Is(err, errReleased) {
			cancel() // the member has answered, and its other URLs may never
		}
		if err != nil {
			return fmt.Errorf("%s: %w", peerURL, err)
		}
		return nil
	})
	if slices.Contains(failures, nil) {
		return nil
	}
	return errors.Join(failures...)
}

func (p *Prover) ask(ctx context.Context, peerURL string, t ticket, key []byte) error {
	nonce := rand.Text()
	request := peerhttp.Request{Method: http.MethodPost, PeerURL: peerURL, Path: ProofPath, Header: http.Header{headerNonce: {nonce}}}
	t.writeTo(request.Header)
	body, _, err := p.opts.Dialer.Fetch(ctx, request, peerhttp.MaxTextBytes)
	switch status, answered := errors.AsType[*peerhttp.StatusError](err); {
	case slices.Contains(strings.Fields(string(body)), t.confirmation(key, nonce)):
		return nil
	case answered && status.Code == http.StatusUpgradeRequired && strings.Contains(status.Text, protocol):
		return errReleased
	case err != nil && !answered:
		return err
	}
	// The answer is not passed on, since a stranger may get this error.
	return errors.New("it does not confirm the request")
}
