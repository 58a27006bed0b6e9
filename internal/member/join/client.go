package join

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/quoinkv/quoin/internal/config"
	"github.com/quoinkv/quoin/internal/net/etcdpeer"
	"github.com/quoinkv/quoin/internal/net/peerhttp"
	"github.com/quoinkv/quoin/internal/net/poll"
	"github.com/quoinkv/quoin/internal/state/cluster"
)

// askTimeout bounds a question that the other server answers by itself.
const askTimeout = 3 * time.Second

// askAll asks every contact at once. It returns the replies in the contacts' order, and why each of the others was
// of no help.
func askAll(ctx context.Context, contacts []contact, ask func(context.Context, contact) (reply, error)) (answers []answer, failures []string) {
	type result struct {
		answer
		err error
	}
	results := poll.All(ctx, askTimeout, contacts, func(ctx context.Context, c contact) result {
		r, err := ask(ctx, c)
		return result{answer{c, r}, err}
	})
	for _, r := range results {
		if r.err != nil {
			r.Declined = r.err.Error()
		} else {
			answers = append(answers, r.answer)
		}
		if r.Declined != "" {
			failures = append(failures, fmt.Sprintf("%s: %s", r.from, r.Declined))
		}
	}
	return answers, failures
}

func (c contact) String() string {
	switch {
	case c.url == "":
		return "this server"
	case c.ip == "":
		return c.url
	}
	return c.url + " at " + c.ip
}

func contactsAt(urls []string) []contact {
	contacts := make([]contact, len(urls))
	for i, u := range urls {
		contacts[i] = contact{url: u}
	}
	return contacts
}

// askCluster asks a member for its memberList, with no proof either way.
func (s *Service) askCluster(ctx context.Context, c contact) (reply, error) {
	body, _, err := s.fetch(ctx, c, http.MethodGet, pathCluster, nil, nil)
	if errors.Is(err, errNotQuoin) {
		if r, isEtcd := s.askEtcd(ctx, c); isEtcd {
			return r, nil
		}
	}
	if err != nil {
		return reply{}, err
	}
	return decodeReply(body)
}

// meet sends a request to a server that must prove itself, as this one does: by certificate, or else by the token.
func (s *Service) meet(ctx context.Context, c contact, req request) (reply, error) {
	body, err := json.Marshal(req)
	if err != nil {
		return reply{}, err
	}
	var answer []byte
	err = errors.New("a join over a URL without TLS needs --join-token-file")
	if u, _ := config.ParseURL(c.url); u.TLS && s.checksCertificates() {
		answer, _, err = s.fetch(ctx, c, http.MethodPost, pathMeet, nil, body)
	}
	if err != nil && s.token != nil {
		answer, err = s.meetWithToken(ctx, c, body)
	}
	if err != nil {
		return reply{}, err
	}
	return decodeReply(answer)
}

func (s *Service) meetWithToken(ctx context.Context, c contact, body []byte) ([]byte, error) {
	challenge, _, err := s.fetch(ctx, c, http.MethodGet, pathChallenge, nil, nil)
	if err != nil {
		return nil, err
	}
	nonce := rand.Text()
	proof := s.token.requestProof(string(challenge), nonce, body)
	header := http.Header{headerChallenge: {string(challenge)}, headerNonce: {nonce}, headerProof: {proof}}
	answer, header, err := s.fetch(ctx, c, http.MethodPost, pathMeet, header, body)
	if err == nil && !same(header.Get(headerProof), s.token.replyProof(proof, answer)) {
		return nil, errors.New("its reply does not prove that it has the join token")
	}
	return answer, err
}

var errNotQuoin = errors.New("it is not the peer port of a Quoin server")

func (s *Service) fetch(ctx context.Context, c contact, method, path string, header http.Header, body []byte) ([]byte, http.Header, error) {
	request := peerhttp.Request{Method: method, PeerURL: c.url, IP: c.ip, Path: path, Header: header, Body: body}
	answer, header, err := s.opts.Dialer.Fetch(ctx, request, maxMessageBytes)
	if status, ok := errors.AsType[*peerhttp.StatusError](err); ok && status.Code == http.StatusNotFound {
		err = errNotQuoin
	} else if ok {
		err = fmt.Errorf("%.400q", status.Text)
	}
	return answer, header, err
}

func decodeReply(body []byte) (reply, error) {
	var r reply
	err := json.Unmarshal(body, &r)
	if err == nil {
		err = r.validate()
	}
	if err != nil {
		return reply{}, fmt.Errorf("its reply cannot be read: %w", err)
	}
	return r, nil
}

// freshest returns the answer whose memberList is furthest along, among those that use accepts. A member that has yet to
// get its first state has nothing to say.
func freshest(answers []answer, use func(*memberList) bool) (best answer, found bool) {
	for _, a := range answers {
		if r := a.Cluster; r != nil && len(r.Members) > 0 && use(r) && (!found || r.Index > best.Cluster.Index) {
			best, found = a, true
		}
	}
	return best, found
}

func anyCluster(*memberList) bool { return true }

// askEtcd is askCluster for a member that may run etcd.
func (s *Service) askEtcd(ctx context.Context, c contact) (_ reply, isEtcd bool) {
	client := etcdpeer.NewClient(s.opts.Dialer)
	defer client.Close()
	found, err := client.Cluster(ctx, []string{c.url})
	if err != nil {
		return reply{}, false
	}
	// A new cluster has yet to agree on its version.
	series, err := cluster.ParseSeries(found.Cluster)
	if err != nil || series < cluster.OldestSeries {
		series, err = cluster.ParseSeries(found.Server)
	}
	r := &memberList{ClusterID: found.ID, Series: series}
	for _, m := range found.Members {
		r.Members = append(r.Members, listing{ID: m.ID, Name: m.Name, PeerURLs: m.PeerURLs, Started: len(m.ClientURLs) > 0})
	}
	return reply{Exists: true, Cluster: r}, err == nil && series != 0
}
