package dispatch

import (
	"slices"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"github.com/quoinkv/quoin/internal/api/access"
	"github.com/quoinkv/quoin/internal/api/consolepb"
	"github.com/quoinkv/quoin/internal/api/flow"
	"github.com/quoinkv/quoin/internal/api/lockpb"
	"github.com/quoinkv/quoin/internal/api/quoinpb"
	"github.com/quoinkv/quoin/internal/api/rpc"
	"github.com/quoinkv/quoin/internal/api/wire"
	"github.com/quoinkv/quoin/internal/inspect/inspectpb"
	"github.com/quoinkv/quoin/internal/member"
	"github.com/quoinkv/quoin/internal/net/poll"
	"github.com/quoinkv/quoin/internal/transfer/timeline/timelinepb"
)

// disputeInterval spares a busy member a look at the alarms after every apply. It delays only the end of idle streams.
const disputeInterval = 50 * time.Millisecond

var errNotReady = status.Error(codes.Unavailable, "quoin: this member has not reached a quorum and caught up since it started; see `quoin doctor`")

// readingMethods tell what the state holds, and are not needed to diagnose or repair it. KV's reads are not listed:
// flow.AdmitRead checks the view that it takes anyway. Keep-alives go on, so that leases outlive the alarm.
var readingMethods = []string{
	pb.Watch_Watch_FullMethodName, pb.Maintenance_Snapshot_FullMethodName,
	pb.Lease_LeaseTimeToLive_FullMethodName, pb.Lease_LeaseLeases_FullMethodName,
	pb.Auth_UserGet_FullMethodName, pb.Auth_UserList_FullMethodName, pb.Auth_RoleGet_FullMethodName, pb.Auth_RoleList_FullMethodName,
	inspectpb.Inspect_Top_FullMethodName, consolepb.Console_Undo_FullMethodName, consolepb.Console_Import_FullMethodName,
	consolepb.Console_Export_FullMethodName, consolepb.Console_Describe_FullMethodName, consolepb.Console_Access_FullMethodName,
	quoinpb.Quota_List_FullMethodName,
}

// diagnosingMethods are served by a member that is fenced, halted or short of room, and by a learner. None returns a stored value.
var diagnosingMethods = []string{
	pb.Maintenance_Status_FullMethodName, inspectpb.Inspect_Status_FullMethodName, inspectpb.Inspect_Top_FullMethodName,
	quoinpb.Upgrade_Status_FullMethodName, quoinpb.Upgrade_Finalize_FullMethodName, quoinpb.Session_Logout_FullMethodName,
	quoinpb.Keyring_List_FullMethodName, quoinpb.Keyring_Rotate_FullMethodName, quoinpb.Keyring_Remove_FullMethodName,
	consolepb.Console_Charts_FullMethodName, consolepb.Console_Limits_FullMethodName, consolepb.Console_Backups_FullMethodName,
	quoinpb.Debug_Bundle_FullMethodName, quoinpb.Debug_GetLogLevel_FullMethodName, quoinpb.Debug_SetLogLevel_FullMethodName,
}

// method is what is known of an RPC before it is called, so that a call looks nothing up.
type method struct {
	name    string // as in "/etcdserverpb.KV/Put"
	rule    access.Rule
	metrics methodMetrics
	// recipe is true of Lock and Election, whose errors have no code.
	recipe bool
	// lasts is true of the services whose unary calls wait by design. Those are treated as streams, and are never slow.
	lasts bool
	// readsState is true of the methods, outside KV, that are refused while the state is disputed.
	readsState bool
	// diagnoses is true of the methods through which an operator learns what is wrong with a member.
	diagnoses bool
	// onLearner is true of the methods that a learner always serves.
	onLearner bool
	// withoutQuorum is true of the only methods that a member serves before it is ready.
	withoutQuorum bool
}

func (d *Dispatcher) newMethod(service, short, kind string) *method {
	name := "/" + service + "/" + short
	recipe := service == lockpb.LockService || service == lockpb.ElectionService
	diagnoses := slices.Contains(diagnosingMethods, name)
	return &method{
		name: name, rule: access.RuleFor(name), metrics: d.metrics.forMethod(kind, service, short), recipe: recipe,
		lasts:      recipe || service == inspectpb.Inspect_ServiceDesc.ServiceName,
		readsState: recipe || service == timelinepb.Timeline_ServiceDesc.ServiceName || slices.Contains(readingMethods, name),
		diagnoses:  diagnoses || service == grpc_health_v1.Health_ServiceDesc.ServiceName,
		onLearner:  diagnoses || name == quoinpb.Backup_Save_FullMethodName || name == pb.Maintenance_Snapshot_FullMethodName,

		withoutQuorum: slices.Contains(access.WithoutQuorum, name),
	}
}

// checkCondition refuses what this member, as it stands, must not answer.
func (d *Dispatcher) checkCondition(c *call) error {
	if d.stopping.Err() != nil {
		return member.ErrStopped
	}
	status := d.opts.Member.Status()
	serves := status.Serves()
	if !serves && !c.method.diagnoses {
		return rpc.OutOfService(status.Health)
	}
	if !status.Ready && serves && !c.method.withoutQuorum {
		return errNotReady
	}
	if err := d.checkUndisputed(c); err != nil {
		return err
	}
	if status.Learner && !c.method.onLearner {
		if read, _ := c.request.(*pb.RangeRequest); !read.GetSerializable() && !d.logsInOnTrial(c) {
			return rpc.ErrLearner
		}
	}
	if status.Leader == 0 && c.requiresLeader() {
		return rpc.ErrNoLeader
	}
	return nil
}

func (d *Dispatcher) checkUndisputed(c *call) error {
	if !c.method.readsState {
		return nil
	}
	return flow.Peek(d.opts.Member, flow.Undisputed)
}

func (c *call) requiresLeader() bool {
	return wire.Metadata(c.Context, rpctypes.MetadataRequireLeaderKey) == rpctypes.MetadataHasLeader
}

// FollowStatus ends the open calls that the member can serve no longer, and all of them once it is stopping.
func (d *Dispatcher) FollowStatus(checks *health.Server) {
	for {
		changed := d.opts.Member.StatusChanged()
		status := d.opts.Member.Status()
		if status.Serves() {
			checks.SetServingStatus("", grpc_health_v1.HealthCheckResponse_SERVING)
		} else {
			checks.SetServingStatus("", grpc_health_v1.HealthCheckResponse_NOT_SERVING)
		}
		if !status.Serves() || status.Leaderless {
			d.open.end(func(c *call) error {
				if !status.Serves() && !c.method.diagnoses {
					return rpc.OutOfService(status.Health)
				}
				if status.Leaderless && c.requiresLeader() {
					return rpc.ErrNoLeader
				}
				return nil
			})
		}
		select {
		case <-changed:
		case <-d.stopping.Done():
			d.open.end(func(*call) error { return member.ErrStopped })
			return
		}
	}
}

// FollowDispute ends the open calls that read, when the state comes to be disputed. It returns once the member is stopping.
func (d *Dispatcher) FollowDispute() {
	_ = poll.Until(d.stopping, disputeInterval, func() bool {
		changed := d.opts.Member.Changed()
		if flow.Peek(d.opts.Member, flow.Undisputed) != nil {
			d.open.end(d.checkUndisputed) // again for each, which may have begun after a disarm
		}
		select {
		case <-changed:
		case <-d.stopping.Done():
		}
		return false
	})
}

// logsInOnTrial reports whether a call is a login at level 0, where a learner may be the only member that can tell of Quoin.
func (d *Dispatcher) logsInOnTrial(c *call) bool {
	if _, login := c.request.(*pb.AuthenticateRequest); !login {
		return false
	}
	view := d.opts.Member.View()
	defer view.Release()
	return view.Cluster().Mixed()
}
