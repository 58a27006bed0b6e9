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
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/semaphore"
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

// ErrReleased means that the member at a URL runs the first release, which makes no claim that could be proved.
var ErrReleased = errors.New("it runs a release that cannot prove who it is")

// Prover shows that a request is from the member that it names. Reaching the port shows nothing, nor does an address.
//
// The sender puts a random ticket in the request. The receiver calls that member at a URL which it trusts, and asks
// whether the ticket is its own. A ticket is good for one receiver, and only while its request waits.
type Prover struct {
	opts ProverOptions

	mu      sync.Mutex
	tickets map[ticket]bool
	// callbacks has a bound for each member, so that requests in the name of a silent one hold up no other.
	callbacks map[uint64]*semaphore.Weighted
}

// ProverOptions name the secrets that prove membership at any URL. Either may be nil.
type ProverOptions struct {
	Dialer *Dialer
	// Key is derived from the join token.
	Key []byte
	// Certifies reports whether a connection has a certificate that only members have.
	Certifies func(*tls.ConnectionState) bool
}

type ticket struct{ random, from, to string }

// NewProver returns a Prover that has made no claim.
func NewProver(opts ProverOptions) *Prover {
	opts.Dialer = cmp.Or(opts.Dialer, NewDialer(nil))
	return &Prover{opts: opts, callbacks: map[uint64]*semaphore.Weighted{}, tickets: map[ticket]bool{}}
}

// Claim marks a request as one member's to another. The claim holds until done is called.
func (p *Prover) Claim(header http.Header, from, to uint64) (done func()) {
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
	mac := hmac.New(sha256.New, key)
	fmt.Fprintf(mac, "proof %q %q %s %s", nonce, t.random, t.from, t.to)
	return fmt.Sprintf("%x", mac.Sum(nil))
}

// signature covers the URLs in a request's hello.
func (t ticket) signature(key []byte, header http.Header) string {
	mac := hmac.New(sha256.New, key)
	fmt.Fprintf(mac, "claim %q %q %s %s", header.Values(headerPeerURL), t.random, t.from, t.to)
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

// Certified reports whether a request's certificate is proof enough.
func (p *Prover) Certified(r *http.Request) bool {
	return p.opts.Certifies != nil && p.opts.Certifies(r.TLS)
}

// Verify returns nil if a request is from the member at one of its listed URLs, or has a member's certificate.
func (p *Prover) Verify(r *http.Request, from, to uint64, listed []string) error {
	if p.Certified(r) {
		return nil
	}
	return p.callBack(r, from, to, listed, nil)
}

// verifyToken returns nil if a request is from a server with the join token, at one of the URLs that it gives itself.
func (p *Prover) verifyToken(r *http.Request, from, to uint64, claimed []string) error {
	want := ticket{r.Header.Get(headerTicket), hex(from), hex(to)}.signature(p.opts.Key, r.Header)
	if p.opts.Key == nil || !hmac.Equal([]byte(r.Header.Get(headerSigned)), []byte(want)) {
		return errors.New("it does not have this member's join token")
	}
	return p.callBack(r, from, to, claimed, p.opts.Key)
}

func (p *Prover) callBack(r *http.Request, from, to uint64, urls []string, key []byte) error {
	if len(urls) == 0 {
		return errors.New("it lists no such member, nor does any that it can reach; if that member is new, add it to this one's --initial-cluster or --join")
	}
	ctx, cancel := context.WithTimeout(r.Context(), connectTimeout)
	defer cancel()
	p.mu.Lock()
	turns := cmp.Or(p.callbacks[from], semaphore.NewWeighted(maxCallbacks))
	p.callbacks[from] = turns
	p.mu.Unlock()
	if err := turns.Acquire(ctx, 1); err != nil {
		return err
	}
	defer turns.Release(1)
	failures := make([]error, len(urls))
	var calling sync.WaitGroup
	for i, u := range urls {
		calling.Go(func() {
			err := p.ask(ctx, u, ticket{r.Header.Get(headerTicket), hex(from), hex(to)}, key)
			if err != nil {
				failures[i] = fmt.Errorf("%s: %w", u, err)
			}
			if err == nil || errors.Is(err, ErrReleased) {
				cancel() // the member has answered, and its other URLs may never
			}
		})
	}
	if calling.Wait(); slices.Contains(failures, nil) {
		return nil
	}
	return errors.Join(failures...)
}

func (p *Prover) ask(ctx context.Context, peerURL string, t ticket, key []byte) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, peerURL+ProofPath, nil)
	if err != nil {
		return err
	}
	nonce := rand.Text()
	t.writeTo(req.Header)
	req.Header.Set(headerNonce, nonce)
	resp, err := p.opts.Dialer.HTTPClient().Do(req)
	if wrapper, ok := errors.AsType[*url.Error](err); ok {
		err = wrapper.Err // the caller names the URL
	}
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	body, _ := io.ReadAll(io.LimitReader(resp.Body, maxTextBytes)) // one that is cut short confirms nothing
	switch {
	case slices.Contains(strings.Fields(string(body)), t.confirmation(key, nonce)):
		return nil
	case resp.StatusCode == http.StatusUpgradeRequired && strings.Contains(string(body), protocol):
		return ErrReleased
	}
	// The answer is not passed on, since a stranger may get this error.
	return errors.New("it does not confirm the request")
}
