package httpapi

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quoinkv/quoin/internal/api/flow"
	"github.com/quoinkv/quoin/internal/inspect"
	"github.com/quoinkv/quoin/internal/member"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/command"
)

// quorumTimeout is how long a leader has to confirm a read, as for any other request.
const quorumTimeout = 5 * time.Second

// health answers /health, /livez and /readyz. No check writes anything.
type health struct {
	member          *member.Member
	electionTimeout time.Duration

	passed, failed prometheus.Counter
	last           *prometheus.GaugeVec
	total          *prometheus.CounterVec
}

type check struct {
	name string
	run  func(context.Context) error
}

func newHealth(m *member.Member, electionTimeout time.Duration, metrics prometheus.Registerer) *health {
	f := promauto.With(metrics)
	return &health{
		member: m, electionTimeout: electionTimeout,
		passed: f.NewCounter(prometheus.CounterOpts{Name: "etcd_server_health_success", Help: "Requests for /health that passed."}),
		failed: f.NewCounter(prometheus.CounterOpts{Name: "etcd_server_health_failures", Help: "Requests for /health that failed."}),
		last: f.NewGaugeVec(prometheus.GaugeOpts{Name: "etcd_server_healthcheck", Help: "Whether a check of /livez or /readyz last passed."},
			[]string{"type", "name"}),
		total: f.NewCounterVec(prometheus.CounterOpts{Name: "etcd_server_healthchecks_total", Help: "Checks of /livez and /readyz, by result."},
			[]string{"type", "name", "status"}),
	}
}

func (h *health) register(mux *http.ServeMux) {
	mux.HandleFunc("/health", onlyGet(h.serveHealth))
	// A fenced or halted member is alive: a restart would not fix it.
	read := check{"serializable_read", h.serializableRead}
	for kind, checks := range map[string][]check{
		"livez":  {read},
		"readyz": {{"data_corruption", h.uncorrupted}, read, {"linearizable_read", h.linearizableRead}, {"non_learner", h.nonLearner}},
	} {
		mux.HandleFunc("/"+kind, onlyGet(h.serveChecks(kind, checks)))
		for _, c := range checks {
			mux.HandleFunc("/"+kind+"/"+c.name, onlyGet(h.serveChecks(kind, []check{c})))
		}
	}
}

func (h *health) serveChecks(kind string, checks []check) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		query := r.URL.Query()
		var report strings.Builder
		passed := true
		for _, c := range checks {
			if r.URL.Path == "/"+kind && slices.Contains(query["exclude"], c.name) {
				continue
			}
			result, gauge := "success", 1.0
			if err := c.run(r.Context()); err != nil {
				result, gauge, passed = "error", 0, false
				fmt.Fprintf(&report, "[-]%s failed: %v\n", c.name, err)
			} else {
				fmt.Fprintf(&report, "[+]%s ok\n", c.name)
			}
			h.last.WithLabelValues(kind, c.name).Set(gauge)
			h.total.WithLabelValues(kind, c.name, result).Inc()
		}
		if !passed {
			http.Error(w, report.String(), http.StatusServiceUnavailable)
			return
		}
		if !query.Has("verbose") {
			report.Reset()
		}
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		_, _ = io.WriteString(w, report.String()+"ok\n")
	}
}

func (h *health) serveHealth(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	reason := h.unhealthy(r.Context(), query["exclude"], query.Get("serializable") == "true")
	body, _ := json.Marshal(map[string]string{"health": fmt.Sprint(reason == ""), "reason": reason}) // strings cannot fail
	if reason != "" {
		h.failed.Inc()
		http.Error(w, string(body), http.StatusServiceUnavailable)
		return
	}
	h.passed.Inc()
	_, _ = w.Write(body)
}

// unhealthy returns /health's reason, which is empty if all is well.
func (h *health) unhealthy(ctx context.Context, excluded []string, serializable bool) string {
	for _, alarm := range []pb.AlarmType{pb.AlarmType_CORRUPT, pb.AlarmType_NOSPACE} {
		if h.hasAlarm(alarm) && !slices.Contains(excluded, alarm.String()) {
			return "ALARM " + alarm.String()
		}
	}
	err := h.inService()
	if err == nil && !serializable {
		if h.member.Status().Leader == 0 {
			return "RAFT NO LEADER"
		}
		err = h.linearizableRead(ctx)
	}
	if err = cmp.Or(err, h.serializableRead(ctx)); err != nil {
		return "RANGE ERROR:" + err.Error()
	}
	return ""
}

func (h *health) hasAlarm(alarm pb.AlarmType) bool {
	return flow.Peek(h.member, (*state.View).Cluster).HasAlarm(alarm)
}

func (h *health) inService() error {
	if status := h.member.Status(); !status.Serves() {
		return errors.New(cmp.Or(inspect.RedactFence(status.Fenced), status.Halted, status.Short))
	}
	return nil
}

func (h *health) uncorrupted(context.Context) error {
	if why := h.member.Status().Fenced; why != "" {
		return errors.New(inspect.RedactFence(why))
	}
	if h.hasAlarm(pb.AlarmType_CORRUPT) {
		return errors.New("alarm activated: CORRUPT")
	}
	return nil
}

func (h *health) serializableRead(context.Context) error {
	view := h.member.View()
	defer view.Release()
	_, err := view.Range(command.Internal(), &pb.RangeRequest{Key: []byte("health"), CountOnly: true})
	return err
}

func (h *health) linearizableRead(ctx context.Context) error {
	if err := h.inService(); err != nil {
		return err
	}
	select {
	case <-h.member.Ready():
	default:
		return errors.New("the member has not yet reached a quorum and caught up")
	}
	// A probe rides through an election, and is not kept waiting by an outage.
	timeout := 2 * h.electionTimeout
	if status := h.member.Status(); status.Leaderless {
		return errors.New("the cluster has no leader")
	} else if status.Leader != 0 {
		timeout += quorumTimeout
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return h.member.Linearize(ctx)
}

func (h *health) nonLearner(context.Context) error {
	if h.member.Status().Learner {
		return errors.New("not supported for learner")
	}
	return nil
}
