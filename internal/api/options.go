package api

import (
	"errors"
	"log/slog"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/quoinkv/quoin/internal/api/access/token"
	"github.com/quoinkv/quoin/internal/inspect/inspectpb"
	"github.com/quoinkv/quoin/internal/inspect/traffic"
	"github.com/quoinkv/quoin/internal/logging/audit"
	"github.com/quoinkv/quoin/internal/member"
	"github.com/quoinkv/quoin/internal/state/keyring"
)

// Options configure a Server. Those named as in config.Config mean the same.
type Options struct {
	Member  *member.Member
	Logger  *slog.Logger
	Metrics prometheus.Registerer

	// Inspect, if not nil, answers quoin status and quoin top.
	Inspect inspectpb.InspectServer
	// Traffic, if not nil, counts the calls that read or write keys.
	Traffic *traffic.Meter
	// KeyFile is nil unless encryption is on.
	KeyFile *keyring.KeyFile

	ElectionTimeout time.Duration
	MaxRequestBytes int
	MaxTxnOps       int
	MaxLearners     int
	QuotaBytes      int64
	MemoryBudget    int64
	PaceFloods      bool

	ProgressNotifyInterval time.Duration
	MaxConcurrentStreams   uint32
	KeepaliveMinTime       time.Duration
	KeepaliveInterval      time.Duration
	KeepaliveTimeout       time.Duration

	TokenMethod token.Method
	BcryptCost  int
	// ClientCertAuth makes a verified certificate's common name the user of a call that has no token.
	ClientCertAuth bool
	// Audit may be nil.
	Audit *audit.Log

	ExtensiveMetrics bool
	// SlowRequest is how long a call may take before it is logged. Zero logs none.
	SlowRequest time.Duration
}

func (o Options) validate() error {
	switch {
	case o.Member == nil || o.Logger == nil || o.Metrics == nil:
		return errors.New("api: a member, a logger and a metrics registerer are required")
	case o.ElectionTimeout <= 0 || o.MaxRequestBytes <= 0 || o.MaxTxnOps <= 0:
		return errors.New("api: the election timeout and the limits on a request must be positive")
	}
	return nil
}

// maxMessageBytes is gRPC's limit on a request, and the size at which a watch response is fragmented.
func (o Options) maxMessageBytes() int { return o.MaxRequestBytes + 512<<10 }

// requestTimeout bounds each wait on the member. It leaves room for an election.
func (o Options) requestTimeout() time.Duration { return 5*time.Second + 2*o.ElectionTimeout }
