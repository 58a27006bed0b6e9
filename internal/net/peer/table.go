package peer

import (
	"slices"

	"golang.org/x/time/rate"

	"github.com/quoinkv/quoin/internal/core/admission"
)

// This file holds the table of links, which Transport.mu guards.

// ensureLink needs t.mu.
func (t *Transport) ensureLink(id uint64) *link {
	l := t.links[id]
	if l == nil {
		l = &link{
			id:      id,
			urgent:  outbox{maxPayload: t.maxFrameBytes, filled: make(chan struct{}, 1)},
			bulk:    outbox{maxPayload: t.maxFrameBytes, filled: make(chan struct{}, 1)},
			metrics: t.metrics.forPeer(id),
			changed: make(chan struct{}, 1),
			dropLog: rate.Sometimes{Interval: complaintInterval},
		}
		t.links[id] = l
		t.linkTasks.Go(func() { t.run(l) })
	}
	return l
}

func (t *Transport) linkTo(id uint64) (*link, error) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	switch l := t.links[id]; {
	case t.isClosing():
		return nil, errClosed
	case l == nil:
		return nil, errUnknownPeer
	default:
		return l, nil
	}
}

// byteCounters count for a peer with a link, and for no other: only a link's end removes the series.
func (t *Transport) byteCounters(id uint64) (sent, received func(bytes float64)) {
	l, err := t.linkTo(id)
	if err != nil {
		return func(float64) {}, func(float64) {}
	}
	return l.metrics.sentBytes.Add, l.metrics.receivedBytes.Add
}

// beginHandshake numbers a member's stream before it is answered. From then on the dialler may send.
func (t *Transport) beginHandshake(id uint64) (serial uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.handshakes[id]++
	t.answered++
	return t.answered
}

func (t *Transport) endHandshake(id uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.handshakes[id]--; t.handshakes[id] == 0 {
		delete(t.handshakes, id)
	}
}

// drained reports whether nothing more will be delivered of what a peer has sent.
func (t *Transport) drained(l *link) bool {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return l.inbound == nil && t.handshakes[l.id] == 0
}

// attach makes in the stream from a peer, and returns the one that it replaces. It returns no link if the
// transport has no room for it, or if a later stream has overtaken its handshake.
func (t *Transport) attach(from admission.Hello, in *inbound) (l *link, previous *inbound) {
	t.mu.Lock()
	defer t.mu.Unlock()
	unlisted := 0
	for _, l := range t.links {
		if !l.listed {
			unlisted++
		}
	}
	if t.isClosing() || t.links[from.MemberID] == nil && unlisted >= maxUnlisted {
		return nil, nil
	}
	l = t.ensureLink(from.MemberID)
	if in.serial < l.lastSerial {
		return nil, nil
	}
	previous, l.inbound, l.lastSerial, l.provedURLs = l.inbound, in, in.serial, from.PeerURLs
	l.unproved.Store(nil)
	signal(l.changed)
	return l, previous
}

func (t *Transport) detach(l *link, in *inbound) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if l.inbound == in {
		l.inbound, l.provedURLs = nil, nil
		signal(l.changed)
	}
}

// ListedURLs returns what SetPeers last gave for a member.
func (t *Transport) ListedURLs(id uint64) []string {
	t.mu.RLock()
	defer t.mu.RUnlock()
	if l := t.links[id]; l != nil && l.listed {
		return l.listedURLs
	}
	return nil
}

func (t *Transport) hearsFrom(l *link) bool {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return l.inbound != nil
}

func (t *Transport) wants(l *link) bool {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return !t.isClosing() && (l.listed || l.inbound != nil)
}

// retire drops l if it is no longer wanted. Only l's own goroutine does, so a peer never has two, whose reports
// could cross.
func (t *Transport) retire(l *link) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.isClosing() && (l.listed || l.inbound != nil) {
		return false
	}
	delete(t.links, l.id)
	t.metrics.forget(l.id)
	return true
}

// urlsOf returns the URLs to try: the one that last worked, those in the member list, and those at which the
// peer has proved itself. The last save a member that slept through the leader's change of address.
func (t *Transport) urlsOf(l *link) []string {
	t.mu.RLock()
	defer t.mu.RUnlock()
	var urls []string
	for _, u := range slices.Concat(l.listedURLs, l.provedURLs) {
		if !slices.Contains(urls, u) {
			urls = append(urls, u)
		}
	}
	if last := l.lastGood.Load(); last != nil {
		if i := slices.Index(urls, *last); i > 0 {
			urls[0], urls[i] = urls[i], urls[0]
		}
	}
	return urls
}
