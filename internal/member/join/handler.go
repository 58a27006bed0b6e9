package join

import (
	"cmp"
	"encoding/json"
	"io"
	"maps"
	"net"
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/quoinkv/quoin/internal/config"
)

// Path is where a Service expects to be mounted on the peer port.
const Path = "/quoin/join/"

const (
	// pathCluster gives the memberList to anyone who reaches the peer port: members with fixed flags have no token.
	pathCluster   = Path + "cluster"
	pathChallenge = Path + "challenge"
	pathMeet      = Path + "meet"

	headerChallenge = "Quoin-Challenge"
	headerNonce     = "Quoin-Nonce"
	headerProof     = "Quoin-Proof"

	maxMessageBytes = 1 << 20
)

func (s *Service) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	switch r.Method + " " + r.URL.Path {
	case "GET " + pathCluster:
		s.serveCluster(w)
	case "GET " + pathChallenge:
		s.serveChallenge(w, r)
	case "POST " + pathMeet:
		s.serveMeet(w, r)
	default:
		http.NotFound(w, r)
	}
}

func (s *Service) serveCluster(w http.ResponseWriter) {
	_, m := s.roles()
	if m == nil && s.hasData.Load() {
		s.writeReply(w, "", reply{Exists: true, Declined: "it is starting"})
		return
	}
	if m == nil {
		http.Error(w, "it is not a member yet", http.StatusServiceUnavailable)
		return
	}
	s.writeReply(w, "", reply{Exists: true, Cluster: memberListOf(m)})
}

func (s *Service) serveChallenge(w http.ResponseWriter, r *http.Request) {
	if s.token == nil {
		s.refuse(w, r)
		return
	}
	_, _ = io.WriteString(w, s.token.challenge(time.Now()))
}

func (s *Service) serveMeet(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxMessageBytes))
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	proof := s.provenBy(r, body)
	if certified := s.checksCertificates() && r.TLS != nil && len(r.TLS.PeerCertificates) > 0; proof == "" && !certified {
		s.refuse(w, r)
		return
	}
	var req request
	if err = json.Unmarshal(body, &req); err == nil {
		err = req.validate()
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	switch c, m := s.roles(); {
	case m != nil && proof == "" && req.Step == stepEnter && s.mayBeClient(r, m, req.From):
		http.Error(w, "it refuses the join: one authority signs both its peers' and its clients' certificates, and auth is on; "+
			"use --join-token-file or --peer-cert-allowed-cn, or put this server's peer URL in the members' --join", http.StatusForbidden)
	case m != nil:
		s.writeReply(w, proof, s.answerAsMember(r.Context(), m, req))
	case c != nil:
		s.writeReply(w, proof, c.answer(req))
	default: // it may have data, which it has yet to open
		s.writeReply(w, proof, reply{Exists: true, Declined: "it is starting"})
	}
}

// mayBeClient reports whether a certificate could be that of a client, which would get all that auth keeps from it by
// joining. A server at the URLs of a member, or at those that this one was told to join, is wanted all the same.
func (s *Service) mayBeClient(r *http.Request, m Member, joiner server) bool {
	view := m.View()
	defer view.Release()
	if s.opts.Certifies == nil || s.opts.Certifies(r.TLS) || !view.Auth().Enabled() {
		return false
	}
	wanted := slices.Concat(slices.Collect(maps.Values(m.PeerURLs()))...)
	for _, c := range s.knownContacts(r.Context()) {
		wanted = append(wanted, c.url)
		if u, err := url.Parse(c.url); err == nil && c.ip != "" {
			u.Host = net.JoinHostPort(c.ip, u.Port())
			wanted = append(wanted, u.String())
		}
	}
	return slices.ContainsFunc(joiner.PeerURLs, func(u string) bool { return !config.ShareURL(wanted, []string{u}) })
}

// provenBy returns the request's proof of the token if that is good, and otherwise "".
func (s *Service) provenBy(r *http.Request, body []byte) string {
	challenge, proof := r.Header.Get(headerChallenge), r.Header.Get(headerProof)
	if s.token == nil || !s.token.issued(challenge, time.Now()) ||
		!same(proof, s.token.requestProof(challenge, r.Header.Get(headerNonce), body)) {
		return ""
	}
	return proof
}

func (s *Service) refuse(w http.ResponseWriter, r *http.Request) {
	why := "it refuses joins, having neither --join-token-file nor --peer-trusted-ca-file"
	switch {
	case s.token != nil:
		why = "it refuses the join: the join token is missing, or is not the one in its --join-token-file"
	case s.checksCertificates():
		why = "it refuses the join: it has no --join-token-file, and was shown no peer certificate"
	}
	host, _, _ := net.SplitHostPort(r.RemoteAddr) // a unix socket has none
	s.noteRefusal("A server at %s asks to join, and is told: %s", cmp.Or(host, "a local socket"), why)
	s.refusalLog.Do(func() {
		s.log.Warn("refused a join with no valid join token or peer certificate", "address", r.RemoteAddr)
	})
	http.Error(w, why, http.StatusForbidden)
}

// writeReply signs the reply if the request came with a proof.
func (s *Service) writeReply(w http.ResponseWriter, requestProof string, r reply) {
	body, err := json.Marshal(r)
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	if requestProof != "" {
		w.Header().Set(headerProof, s.token.replyProof(requestProof, body))
	}
	_, _ = w.Write(body)
}
