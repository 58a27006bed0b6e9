// Package repair gives a stopped member a fresh state from a healthy one.
//
// It works outside Raft, which would ignore a snapshot at or below the member's commit index. The member keeps its
// identity, its vote and its log, so a repair takes nothing away from any quorum that counted it.
package repair

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"strconv"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quoinkv/quoin/internal/core/datadir"
	"github.com/quoinkv/quoin/internal/logging/audit"
	"github.com/quoinkv/quoin/internal/member"
	"github.com/quoinkv/quoin/internal/net/peer"
	"github.com/quoinkv/quoin/internal/net/peerhttp"
	"github.com/quoinkv/quoin/internal/state/cluster"
)

// Path is where a Source is mounted on the peer port.
const Path = "/quoin/repair/"

const (
	offerPath = Path + "offer"
	statePath = Path + "state"

	identityHeader = "Quoin-Identity"
	catchUpTimeout = 2 * time.Second
)

// Offer describes the state that a member would send.
type Offer struct {
	// ID is zero from the first release.
	ID       uint64 `json:"id,string,omitempty"`
	Name     string `json:"name"`
	Index    uint64 `json:"index"`
	Revision int64  `json:"revision"`
	Bytes    int64  `json:"bytes"`
	// Disputed is true under the CORRUPT alarm, when no majority vouches for this state.
	Disputed bool `json:"disputed"`
}

func formatIdentity(id datadir.Identity) string {
	return fmt.Sprintf("%x-%x-%x", id.ClusterID, id.MemberID, id.Incarnation)
}

// Source sends a running member's state to another member of its cluster.
type Source struct {
	member *member.Member
	prover *peer.Prover
	audit  *audit.Log
	log    *slog.Logger
}

// NewSource returns the handler for Path.
func NewSource(m *member.Member, prover *peer.Prover, auditLog *audit.Log, log *slog.Logger) *Source {
	return &Source{m, prover, auditLog, log}
}

func (s *Source) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	asker, listed := s.identify(r.Header.Get(identityHeader))
	status := s.member.Status()
	switch {
	case !listed:
		http.Error(w, "it does not know this data directory as one of its cluster's", http.StatusForbidden)
	case status.Short != "":
		http.Error(w, "it is short of room, and behind; give it room, and try again", http.StatusConflict)
	case !status.Serves():
		http.Error(w, "it is fenced or halted itself", http.StatusConflict)
	case r.URL.Path == offerPath:
		_ = json.NewEncoder(w).Encode(s.offer()) // a failure shows at the other end
	case r.URL.Path == statePath:
		err := s.prover.Verify(r, asker.ID, status.ID, asker.PeerURLs)
		event := audit.HandOver("repair-sent", status.ID, asker.ID, err)
		event.Remote = audit.Text(r.RemoteAddr)
		if s.audit.Record(event); err != nil {
			http.Error(w, fmt.Sprintf("it cannot call this repair back (%v): run this version of `quoin repair` on the member's own machine, "+
				"with its --listen-peer-urls", err), http.StatusUnauthorized)
			return
		}
		s.send(w, r, asker.ID)
	default:
		http.NotFound(w, r)
	}
}

// identify finds the member with this identity. That guards against mistakes, and proves nothing.
func (s *Source) identify(identity string) (_ cluster.Member, listed bool) {
	view := s.member.View()
	defer view.Release()
	for _, m := range view.Cluster().Members() {
		known := datadir.Identity{ClusterID: s.member.Status().ClusterID, MemberID: m.ID, Incarnation: m.Incarnation}
		if m.Incarnation != 0 && identity == formatIdentity(known) {
			return m, true
		}
	}
	return cluster.Member{}, false
}

func (s *Source) offer() Offer {
	view := s.member.View()
	defer view.Release()
	self, _ := view.Cluster().Member(s.member.Status().ID)
	return Offer{
		ID:       self.ID,
		Name:     self.Name,
		Index:    view.Index(),
		Revision: view.Revision(),
		Bytes:    view.Size(),
		Disputed: view.Cluster().HasAlarm(pb.AlarmType_CORRUPT),
	}
}

func (s *Source) send(w http.ResponseWriter, r *http.Request, to uint64) {
	// With the asker stopped there may be no quorum. The asker refuses a state that is too old for its log.
	ctx, cancel := context.WithTimeout(r.Context(), catchUpTimeout)
	_ = s.member.Linearize(ctx)
	cancel()

	snapshot, err := s.member.Dir().OpenSnapshot()
	if err != nil {
		http.Error(w, err.Error(), http.StatusConflict)
		return
	}
	defer snapshot.Close()
	log := s.log.With("to", strconv.FormatUint(to, 16), "index", snapshot.Metadata().GetIndex())
	log.Info("sending this member's state for a repair")
	if _, err := snapshot.WriteTo(deadlineWriter{w}); err != nil {
		log.Warn("could not send the state for a repair", "error", err)
	}
}

// deadlineWriter gives each write its own deadline, so that a large state may take as long as it needs.
type deadlineWriter struct{ http.ResponseWriter }

func (w deadlineWriter) Write(p []byte) (int, error) {
	if err := http.NewResponseController(w.ResponseWriter).SetWriteDeadline(time.Now().Add(peerhttp.StallTimeout)); err != nil {
		return 0, err
	}
	return w.ResponseWriter.Write(p)
}
