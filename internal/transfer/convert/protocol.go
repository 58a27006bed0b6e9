package convert

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"time"

	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/encoding/protodelim"

	"github.com/quoinkv/quoin/internal/logging/audit"
	"github.com/quoinkv/quoin/internal/net/peerhttp"
	"github.com/quoinkv/quoin/internal/net/poll"
	"github.com/quoinkv/quoin/internal/transfer/etcdfile"
)

// Path is where a Converter serves on the peer port.
const Path = "/quoin/convert/"

const (
	pathStatus  = Path + "status"
	pathEntries = Path + "entries"

	askTimeout     = 3 * time.Second
	fetchTimeout   = 10 * time.Minute
	maxStatusBytes = 1 << 20
	maxEntryBytes  = 1 << 30
)

// status is what a member tells the others. Once posted it does not change.
type status struct {
	Cluster   uint64 `json:"cluster"`
	ID        uint64 `json:"id"`
	Converted bool   `json:"converted,omitempty"`
	// Baseline and Started come with Converted. Started lists the members that have run with the converted data.
	Baseline *baseline `json:"baseline,omitempty"`
	Started  []uint64  `json:"started,omitempty"`

	Last    etcdfile.Position `json:"last"`
	DBIndex uint64            `json:"dbIndex"`
	Members []etcdfile.Member `json:"members,omitempty"`
	// Keep is the operator's choice, if this member was given one.
	Keep string `json:"keep,omitempty"`
	// Backs is the member that this one takes for the source, or zero.
	Backs uint64 `json:"backs,omitempty"`
	// Check is nil until this member has replayed that source's log.
	Check *comparison `json:"check,omitempty"`
}

// comparison is what one member's database became with the source's log replayed on it.
type comparison struct {
	Source uint64            `json:"source"`
	Last   etcdfile.Position `json:"last"`
	// Skipped is why the copy cannot be compared, or empty.
	Skipped string      `json:"skipped,omitempty"`
	Result  fingerprint `json:"result"`
}

func (c *Converter) post(s *status, data *etcdfile.DataDir) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.status, c.data = s, data
}

// runningHeader tells a member of this cluster that runs, and was not converted, from a server that has no data.
const runningHeader = "Quoin-Member-Running"

// ServeHTTP answers only those who name this cluster, and gives out entries only to a member, while it converts.
func (c *Converter) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	c.mu.Lock()
	s, data, member, clusterID := c.status, c.data, c.member, c.clusterID
	c.mu.Unlock()
	switch {
	case r.Method != http.MethodGet:
		w.WriteHeader(http.StatusMethodNotAllowed)
	case s == nil:
		if member != nil && r.FormValue("cluster") == strconv.FormatUint(clusterID, 16) {
			w.Header().Set(runningHeader, "true")
		}
		w.WriteHeader(http.StatusServiceUnavailable)
	case r.FormValue("cluster") != strconv.FormatUint(s.Cluster, 16):
		w.WriteHeader(http.StatusConflict)
	case r.URL.Path == pathStatus:
		w.Header().Set("Content-Type", "application/json")
		told := *s
		if told.Check != nil {
			if _, err := c.verify(r, s); err != nil {
				told.Check = nil // guesses at the data could be checked against its hashes
			}
		}
		if member != nil {
			told.Started = started(member)
		}
		_ = json.NewEncoder(w).Encode(told) // the asker sees that it is incomplete
	case r.URL.Path == pathEntries && data != nil:
		asker, err := c.verify(r, s)
		event := audit.HandOver("log-sent", s.ID, asker, err)
		event.Remote = audit.Text(r.RemoteAddr)
		if c.opts.Audit.Record(event); err != nil {
			http.Error(w, err.Error(), http.StatusUnauthorized)
			return
		}
		serveEntries(w, r, data)
	default:
		w.WriteHeader(http.StatusNotFound)
	}
}

// verify returns the member that a request names, and nil if it is from that one.
func (c *Converter) verify(r *http.Request, s *status) (asker uint64, err error) {
	asker, _ = strconv.ParseUint(r.FormValue("member"), 16, 64) // no member has the ID zero
	var urls []string
	if i := slices.IndexFunc(s.Members, func(m etcdfile.Member) bool { return m.ID == asker }); i >= 0 {
		urls = s.Members[i].PeerURLs
	}
	return asker, c.opts.Prover.Verify(r, asker, s.ID, urls)
}

func started(member Member) (ids []uint64) {
	view := member.View()
	defer view.Release()
	for _, m := range view.Cluster().Members() {
		if m.Incarnation != 0 {
			ids = append(ids, m.ID)
		}
	}
	return ids
}

func serveEntries(w http.ResponseWriter, r *http.Request, data *etcdfile.DataDir) {
	after, err := strconv.ParseUint(r.FormValue("after"), 10, 64)
	if err != nil {
		w.WriteHeader(http.StatusBadRequest)
		return
	}
	if !data.WAL.HoldsAfter(after) || data.WAL.Last() != data.Last() {
		w.WriteHeader(http.StatusGone)
		return
	}
	w.Header().Set("Content-Type", "application/octet-stream")
	// The asker knows the last index, and so sees a failure as a stream that ends early.
	_ = data.WAL.Entries(after, func(e *raftpb.Entry) error {
		_, err := protodelim.MarshalTo(w, e)
		return err
	})
}

var errTooFarBehind = errors.New("it is further behind than the most advanced log reaches")

var errNotQuoin = errors.New("if it still runs etcd, stop that and start Quoin")

// errEarlierData is a member of this cluster whose data is not from the conversion that is under way.
var errEarlierData = errors.New("it serves Quoin's data from before this member got these files: to restore, put the same " +
	"snapshot on it too and restart it; to rejoin it instead, remove this member, add it again, and empty its data directory")

// get calls fn with the first answer from one of a member's URLs.
func (s *selection) get(ctx context.Context, m etcdfile.Member, path, query string, fn func(io.Reader) error) error {
	query += fmt.Sprintf("cluster=%x&member=%x", s.self.Cluster, s.self.ID)
	failure := errors.New("it has no peer URL")
	for _, peerURL := range m.PeerURLs {
		resp, err := s.opts.Prover.Do(ctx, s.self.ID, m.ID, peerhttp.Request{PeerURL: peerURL, Path: path, Query: query})
		if err == nil {
			defer resp.Body.Close()
			return fn(resp.Body)
		}
		if status, ok := errors.AsType[*peerhttp.StatusError](err); ok {
			return explainStatus(status)
		}
		failure = fmt.Errorf("%s: %w", peerURL, err)
	}
	return failure
}

func explainStatus(status *peerhttp.StatusError) error {
	switch status.Code {
	case http.StatusGone:
		return errTooFarBehind
	case http.StatusUnauthorized:
		return errors.New("it cannot call this member back at the peer URL that etcd lists")
	case http.StatusConflict:
		return errors.New("it belongs to another cluster")
	case http.StatusServiceUnavailable:
		if status.Header.Get(runningHeader) != "" {
			return errEarlierData
		}
		return errors.New("it runs Quoin, but is not converting: if this is a restore, put the same snapshot on it too and restart it")
	}
	return fmt.Errorf("it answers with HTTP status %d: %w", status.Code, errNotQuoin)
}

// answer is a member's status, or why there is none.
type answer struct {
	member etcdfile.Member
	*status
	err error
}

func (s *selection) askAll(ctx context.Context) []answer {
	return poll.All(ctx, askTimeout, s.members, func(ctx context.Context, m etcdfile.Member) answer {
		if s.isSelf(m) {
			return answer{member: m, status: new(s.self)}
		}
		var theirs status
		err := s.get(ctx, m, pathStatus, "", func(body io.Reader) error {
			return json.NewDecoder(io.LimitReader(body, maxStatusBytes)).Decode(&theirs)
		})
		switch {
		case err != nil:
			return answer{member: m, err: err}
		case theirs.ID != m.ID:
			return answer{member: m, err: fmt.Errorf("member %x answers at its URL", theirs.ID)}
		case slices.Contains(theirs.Started, s.self.ID):
			return answer{member: m, err: errEarlierData}
		}
		return answer{member: m, status: &theirs}
	})
}

// errFetch marks a failure that is worth another try.
var errFetch = errors.New("fetch the most advanced log")

// entriesOf returns another member's log.
func (s *selection) entriesOf(ctx context.Context, source answer) entries {
	return func(after uint64, fn func(*raftpb.Entry) error) error {
		if after >= source.Last.Index {
			return nil
		}
		ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
		defer cancel()
		var failure error
		err := s.get(ctx, source.member, pathEntries, fmt.Sprintf("after=%d&", after), func(body io.Reader) error {
			in := bufio.NewReader(body)
			for ; after < source.Last.Index && failure == nil; after++ {
				e := &raftpb.Entry{}
				if err := (protodelim.UnmarshalOptions{MaxSize: maxEntryBytes}).UnmarshalFrom(in, e); err != nil {
					return err
				}
				if e.GetIndex() != after+1 {
					return fmt.Errorf("entry %d follows entry %d", e.GetIndex(), after)
				}
				failure = fn(e)
			}
			return nil
		})
		if err != nil {
			return fmt.Errorf("%w: %w", errFetch, err)
		}
		return failure
	}
}
