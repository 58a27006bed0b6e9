package peer

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/quoinkv/quoin/internal/config"
	"github.com/quoinkv/quoin/internal/core/admission"
	"github.com/quoinkv/quoin/internal/net/peerhttp"
	"github.com/quoinkv/quoin/internal/net/poll"
)

// caller is a dialler that has been let in. Its PeerURLs are only those that are proved.
type caller struct {
	admission.Hello
	tunnel bool
	// slot is set if this is the second connection of a stream, and bulkName if it is the first.
	slot     *bulkSlot
	bulkName string
}

// authenticate is the listener's check of a handshake. If it returns false, it has answered.
func (t *Transport) authenticate(rw http.ResponseWriter, req *http.Request) (caller, bool) {
	tunnel := offersProtocol(req.Header.Values(headerTunnel))
	if !tunnel && !offersProtocol(req.Header.Values("Upgrade")) {
		rw.Header().Set("Upgrade", protocol)
		http.Error(rw, "this path is for Quoin's members, which speak "+protocol, http.StatusUpgradeRequired)
		return caller{}, false
	}
	hello, err := ReadHello(req.Header)
	if err != nil {
		http.Error(rw, err.Error(), http.StatusBadRequest)
		return caller{}, false
	}
	hello.Proved = t.prover.certified(req)
	misdirected := req.Header.Get(headerTo) != hex(t.self.MemberID) || hello.MemberID == t.self.MemberID
	if hello.ClusterID != t.self.ClusterID || misdirected {
		t.handler.Misdirected(hello)
	}
	if hello.ClusterID == t.self.ClusterID && misdirected {
		http.Error(rw, fmt.Sprintf("this is member %x", t.self.MemberID), http.StatusMisdirectedRequest)
		return caller{}, false
	}
	complain := func(reason string) {
		t.refusalLog.Do(func() {
			t.log.Warn("refused a peer", "peer", hex(hello.MemberID), "address", req.RemoteAddr, "reason", reason)
		})
	}
	// This comes before the proof, which a member that has been removed cannot give.
	if refusal := t.admit(hello); refusal != nil {
		complain(refusal.Message)
		writeHello(rw.Header(), t.hello(hello.MemberID))
		rw.Header().Set(headerRefusal, strconv.Itoa(int(refusal.Reason)))
		http.Error(rw, refusal.Message, http.StatusForbidden)
		return caller{}, false
	}
	if name := req.Header.Get(headerBulk); name != "" {
		slot := t.takeBulkSlot(name)
		if slot == nil {
			http.Error(rw, "no stream waits for this connection", http.StatusGone)
			return caller{}, false
		}
		return caller{Hello: slot.from, tunnel: tunnel, slot: slot}, true
	}
	claimed, began := hello.PeerURLs, time.Now()
	if hello.PeerURLs, err = t.prove(req, hello); err != nil {
		t.noteUnproved(hello.MemberID, claimed, time.Since(began))
		reason := fmt.Sprintf("member %x cannot call member %x back at the peer URL that the cluster lists for it: %s",
			t.self.MemberID, hello.MemberID, peerhttp.Printable([]byte(err.Error())))
		if listed := t.ListedURLs(hello.MemberID); listed != nil && !config.ShareURL(listed, claimed) {
			reason += fmt.Sprintf(". If it has moved, run `quoin member update %x --peer-urls=NEW-URL`; "+
				"if that finds no quorum, first restart each member with the new URLs in --initial-cluster", hello.MemberID)
		}
		complain(reason)
		http.Error(rw, reason, http.StatusUnauthorized)
		return caller{}, false
	}
	hello.Proved = hello.Proved || req.Header.Get(headerTicket) != ""
	return caller{Hello: hello, tunnel: tunnel}, true
}

// prove returns the URLs at which a dialler may be reached, or why it may not be the member that it names.
func (t *Transport) prove(req *http.Request, h admission.Hello) ([]string, error) {
	if h.Proved {
		return h.PeerURLs, nil
	}
	listed := t.ListedURLs(h.MemberID)
	mayBeReleased := req.Header.Get(headerTicket) == "" && t.handler.AdmitsReleased()
	// That release waits too briefly for a callback that needs a slow name server.
	if l, err := t.linkTo(h.MemberID); mayBeReleased && err == nil && l.released.Load() {
		return listed, nil
	}
	type proof struct {
		urls []string
		err  error
	}
	claim := ticketOf(req, h.MemberID, t.self.MemberID)
	callBack := func(ctx context.Context, urls []string) proof {
		err := t.prover.callBack(ctx, claim, urls, nil)
		if errors.Is(err, errReleased) && mayBeReleased {
			err = nil
		}
		return proof{urls, err}
	}
	ways := []func(context.Context) proof{func(ctx context.Context) proof { return callBack(ctx, listed) }}
	// A member that has moved says so, and its old address may never answer.
	if moved := len(h.PeerURLs) > 0 && !config.ShareURL(h.PeerURLs, listed); moved || len(listed) == 0 {
		ways = append(ways,
			func(ctx context.Context) proof { return callBack(ctx, t.handler.Locate(ctx, h.MemberID)) },
			func(ctx context.Context) proof {
				return proof{h.PeerURLs, t.prover.verifyToken(ctx, claim, req.Header)}
			})
	}
	ctx, cancel := context.WithCancel(req.Context())
	defer cancel()
	defer context.AfterFunc(t.ctx, cancel)()
	proofs := poll.All(ctx, peerhttp.ConnectTimeout, ways, func(ctx context.Context, way func(context.Context) proof) proof {
		p := way(ctx)
		if p.err == nil {
			cancel()
		}
		return p
	})
	// If none holds, the failure at the listed URLs is the one to act on.
	p := proofs[max(slices.IndexFunc(proofs, func(p proof) bool { return p.err == nil }), 0)]
	return p.urls, p.err
}

// offersProtocol lets a later release list newer protocols beside this one. The answer names the one that is spoken.
func offersProtocol(offers []string) bool {
	for offer := range strings.SplitSeq(strings.Join(offers, ","), ",") {
		if strings.TrimSpace(offer) == protocol {
			return true
		}
	}
	return false
}

// accept is the listener's half of the upgrade, up to the dialler's verdict on this member.
func (t *Transport) accept(rw http.ResponseWriter, from caller) (*wire, error) {
	conn, buffered, err := http.NewResponseController(rw).Hijack()
	if err != nil {
		http.Error(rw, "members speak HTTP/1.1 to each other", http.StatusHTTPVersionNotSupported)
		return nil, err
	}
	status, header := "101 Switching Protocols", http.Header{"Connection": {"Upgrade"}, "Upgrade": {protocol}}
	carrier, source := conn, afterBuffered(buffered.Reader, conn)
	if from.tunnel {
		defer conn.Close()
		var name string
		name, carrier = t.openTunnel()
		status, header, source = "201 Created", http.Header{"Connection": {"close"}, "Content-Length": {"0"}, headerTunnel: {name}}, carrier
	}
	if writeHello(header, t.hello(from.MemberID)); from.bulkName != "" {
		header.Set(headerBulk, from.bulkName)
	}
	head := bytes.NewBufferString("HTTP/1.1 " + status + "\r\n")
	_ = header.Write(head)
	head.WriteString("\r\n")
	_ = conn.SetDeadline(time.Now().Add(t.handshakeTimeout()))
	if _, err := conn.Write(head.Bytes()); err != nil {
		abort(carrier)
		return nil, err
	}
	_ = conn.SetDeadline(time.Time{})
	w := t.newWire(t.ctx, carrier, source)
	if err := t.awaitVerdict(w, from.Hello); err != nil {
		w.close()
		return nil, err
	}
	return w, nil
}

func (t *Transport) awaitVerdict(w *wire, from admission.Hello) error {
	kind, payload, err := w.next()
	switch {
	case err != nil || kind == frameAdmit:
		return err
	case kind != frameRefusal || len(payload) == 0:
		return errors.New("the handshake does not end in a verdict")
	}
	refusal := &admission.Refusal{Reason: admission.Reason(payload[0]), Message: peerhttp.Printable(payload[1:]), By: from}
	t.handler.Refused(refusal)
	return refusal
}
