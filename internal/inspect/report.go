package inspect

import (
	"context"
	"log/slog"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/quoinkv/quoin/internal/inspect/inspectpb"
	"github.com/quoinkv/quoin/internal/net/poll"
)

// samplesPerReport makes the leader look at its cluster once a minute.
const samplesPerReport = 2

func (s *Service) report(r *reporter) {
	for n := 1; poll.Pause(s.ctx, sampleInterval) == nil; n++ {
		s.past.remember(time.Now())
		if status := s.member.Status(); status.Leader != status.ID && !status.Leaderless && !s.member.RunsEtcd(status.Leader) {
			r.forget()
		} else if n%samplesPerReport == 0 {
			if c, err := s.Status(s.ctx, nil); err == nil {
				r.show(c.Findings)
			}
		}
	}
}

// A reporter logs each finding when it appears, changes its severity, and goes.
type reporter struct {
	log    *slog.Logger
	counts *prometheus.GaugeVec
	shown  map[subject]inspectpb.Finding_Severity
}

type subject struct{ code, member string }

func newReporter(log *slog.Logger, metrics prometheus.Registerer) *reporter {
	return &reporter{log: log, counts: promauto.With(metrics).NewGaugeVec(prometheus.GaugeOpts{
		Name: "quoin_findings", Help: "What quoin doctor would report now. Only the leader has it, or each member while etcd leads or nobody does.",
	}, []string{"code", "severity"})}
}

// forget leaves the reporting to the member that leads now.
func (r *reporter) forget() {
	r.counts.Reset()
	r.shown = nil
}

func (r *reporter) show(findings []*inspectpb.Finding) {
	before := r.shown
	r.forget()
	r.shown = make(map[subject]inspectpb.Finding_Severity)
	for _, f := range findings {
		r.counts.WithLabelValues(f.Code, strings.ToLower(f.Severity.String())).Inc()
		about := subject{f.Code, f.Member}
		r.shown[about] = f.Severity
		if severity, known := before[about]; !known || severity != f.Severity {
			level := map[inspectpb.Finding_Severity]slog.Level{
				inspectpb.Finding_ADVICE: slog.LevelInfo, inspectpb.Finding_WARNING: slog.LevelWarn, inspectpb.Finding_CRITICAL: slog.LevelError,
			}[f.Severity]
			r.log.Log(context.Background(), level, f.Summary, "finding", f.Code, "cause", f.Cause, "remedy", f.Remedy)
		}
	}
	for about := range before {
		if _, still := r.shown[about]; !still {
			r.log.Info("a finding has cleared", "finding", about.code, "member", about.member)
		}
	}
}
