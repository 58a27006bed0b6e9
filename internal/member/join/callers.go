package join

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/quoinkv/quoin/internal/config"
	"github.com/quoinkv/quoin/internal/core/admission"
	"github.com/quoinkv/quoin/internal/net/etcdpeer"
	"github.com/quoinkv/quoin/internal/net/peer"
)

// maxCallers bounds the dials that wait to be looked at. Each member dials again within a quarter of a second.
const maxCallers = 16

// ServeStarting answers the members that dial this server before it runs as one. Afterwards it gets only the requests
// for paths that nothing serves.
func (s *Service) ServeStarting(w http.ResponseWriter, r *http.Request) {
	if _, m := s.roles(); m != nil {
		http.NotFound(w, r)
		return
	}
	hello, err := peer.ReadHello(r.Header)
	if err != nil {
		hello = admission.Hello{PeerURLs: etcdpeer.CallerURLs(r.Header)}
	}
	if err == nil || len(hello.PeerURLs) > 0 {
		select {
		case s.callers <- hello:
		default:
		}
	}
	http.Error(w, "this member is starting", http.StatusServiceUnavailable)
}

// awaitCaller returns a member that is trying to reach this server, and has it on its list. A founder's settings need not
// name the members that were added later, so after a lost disk their dials are the only sign of the cluster.
func (s *Service) awaitCaller(ctx context.Context, self server) (*answer, error) {
	cfg := s.opts.Config
	if s.JoinsOnly() || cfg.FounderWait <= 0 {
		return nil, nil
	}
	over := time.After(cfg.FounderWait)
	for {
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-over:
			return nil, nil
		case hello := <-s.callers:
			if caller, err := s.callerOf(ctx, self, hello); caller != nil || err != nil {
				return caller, err
			}
		}
	}
}

// isMeant reports whether a dial is for this server. A new --initial-cluster-token says that it is not, but members
// that are added later are seldom given the token at all. They do have the cluster ID that a list and its token led to.
func (s *Service) isMeant(ctx context.Context, hello admission.Hello) bool {
	cfg := s.opts.Config
	if hello.Slot == admission.Slot(cfg.Name, cfg.InitialClusterToken) {
		return true
	}
	if cfg.BootstrapExpect > 0 { // its cluster ID is random
		return hello.Slot == admission.Slot(cfg.Name, config.Default().InitialClusterToken)
	}
	l, err := s.readInitialCluster(ctx)
	return err == nil && clusterIDOf(l.members) == hello.ClusterID
}

func (s *Service) callerOf(ctx context.Context, self server, hello admission.Hello) (*answer, error) {
	meant := s.isMeant(ctx, hello)
	if hello.Slot != 0 && !meant {
		return nil, nil // the address has passed from one cluster to another
	}
	answers, failures := askAll(ctx, contactsAt(hello.PeerURLs), s.askCluster)
	a, found := freshest(answers, anyCluster)
	if !found {
		if meant && hello.Expects != 0 && len(s.opts.Config.Join) == 0 {
			return nil, fmt.Errorf("this server has no data, but member %x of a cluster that it has run in is dialling it, and cannot be called back (%s)",
				hello.MemberID, strings.Join(failures, "; "))
		}
		return nil, nil
	}
	// A founder that has neither a leader nor a record of this server says nothing of an earlier life.
	m, listed := a.Cluster.byURL(self.PeerURLs)
	if listed && (m.Name == self.Name || m.Name == "") && (m.Started || a.Cluster.Leader != 0 || admission.Chosen(a.Cluster.History.History)) {
		return &a, nil
	}
	return nil, nil
}
