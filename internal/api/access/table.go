package access

import (
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"
)

// need is what a method asks of its caller before its service runs. Rights to keys are checked later, against the
// state at the request's own place in the order; so is the root role, for whatever goes through the log.
type need uint8

const (
	needNothing need = iota + 1
	// needNoBadToken lets in a caller who shows nothing, but not one who shows a token that is no good.
	needNoBadToken
	needIdentity
	// needIdentityLater lets a stream open without one. Each watch on it is then refused by itself, as in etcd.
	needIdentityLater
	needRoot
	// needRootToChange asks for an identity to list alarms, and for root to change them.
	needRootToChange
)

// audited says which calls of a method get a line in the audit log. A refused call always does.
type audited uint8

const (
	auditRefusals audited = iota
	// auditWrites is for methods that can write, if the operator has asked for writes.
	auditWrites
	auditAll
)

// A Rule says who may call a method, and which of its calls are audited.
type Rule struct {
	need    need
	audited audited
}

// RuleFor returns the rule of a method, as in "/etcdserverpb.KV/Put".
func RuleFor(method string) Rule { return table[method] }

func (r Rule) needFor(request proto.Message) need {
	if r.need != needRootToChange {
		return r.need
	}
	if listsAlarms(request) {
		return needIdentity
	}
	return needRoot
}

func listsAlarms(request proto.Message) bool {
	alarm, ok := request.(*pb.AlarmRequest)
	return ok && alarm.Action == pb.AlarmRequest_GET
}

// table has a rule for each method. One that has none is refused, with auth on or off.
var table = map[string]Rule{
	"/etcdserverpb.KV/Range":       {needIdentity, auditRefusals},
	"/etcdserverpb.KV/RangeStream": {needIdentity, auditRefusals},
	"/etcdserverpb.KV/Put":         {needIdentity, auditWrites},
	"/etcdserverpb.KV/DeleteRange": {needIdentity, auditWrites},
	"/etcdserverpb.KV/Txn":         {needIdentity, auditWrites},
	"/etcdserverpb.KV/Compact":     {needRoot, auditWrites},

	"/etcdserverpb.Watch/Watch": {needIdentityLater, auditRefusals},

	"/etcdserverpb.Lease/LeaseGrant":      {needIdentity, auditWrites},
	"/etcdserverpb.Lease/LeaseRevoke":     {needIdentity, auditWrites},
	"/etcdserverpb.Lease/LeaseKeepAlive":  {needIdentity, auditRefusals},
	"/etcdserverpb.Lease/LeaseTimeToLive": {needIdentity, auditRefusals},
	"/etcdserverpb.Lease/LeaseLeases":     {needIdentity, auditRefusals},

	"/etcdserverpb.Cluster/MemberList":    {needIdentity, auditRefusals},
	"/etcdserverpb.Cluster/MemberAdd":     {needRoot, auditAll},
	"/etcdserverpb.Cluster/MemberRemove":  {needRoot, auditAll},
	"/etcdserverpb.Cluster/MemberUpdate":  {needRoot, auditAll},
	"/etcdserverpb.Cluster/MemberPromote": {needRoot, auditAll},

	"/etcdserverpb.Maintenance/Status":     {needIdentity, auditRefusals},
	"/etcdserverpb.Maintenance/Alarm":      {needRootToChange, auditAll},
	"/etcdserverpb.Maintenance/Defragment": {needRoot, auditRefusals},
	"/etcdserverpb.Maintenance/Hash":       {needRoot, auditRefusals},
	"/etcdserverpb.Maintenance/HashKV":     {needRoot, auditRefusals},
	"/etcdserverpb.Maintenance/Snapshot":   {needRoot, auditAll},
	"/etcdserverpb.Maintenance/MoveLeader": {needRoot, auditAll},
	"/etcdserverpb.Maintenance/Downgrade":  {needRoot, auditRefusals},

	"/etcdserverpb.Auth/Authenticate":         {needNothing, auditAll},
	"/etcdserverpb.Auth/AuthStatus":           {needNoBadToken, auditRefusals},
	"/etcdserverpb.Auth/AuthEnable":           {needRoot, auditAll},
	"/etcdserverpb.Auth/AuthDisable":          {needRoot, auditAll},
	"/etcdserverpb.Auth/UserGet":              {needIdentity, auditRefusals}, // oneself, or root
	"/etcdserverpb.Auth/UserList":             {needRoot, auditRefusals},
	"/etcdserverpb.Auth/UserAdd":              {needRoot, auditAll},
	"/etcdserverpb.Auth/UserDelete":           {needRoot, auditAll},
	"/etcdserverpb.Auth/UserChangePassword":   {needRoot, auditAll},
	"/etcdserverpb.Auth/UserGrantRole":        {needRoot, auditAll},
	"/etcdserverpb.Auth/UserRevokeRole":       {needRoot, auditAll},
	"/etcdserverpb.Auth/RoleGet":              {needIdentity, auditRefusals}, // one's own, or root
	"/etcdserverpb.Auth/RoleList":             {needRoot, auditRefusals},
	"/etcdserverpb.Auth/RoleAdd":              {needRoot, auditAll},
	"/etcdserverpb.Auth/RoleDelete":           {needRoot, auditAll},
	"/etcdserverpb.Auth/RoleGrantPermission":  {needRoot, auditAll},
	"/etcdserverpb.Auth/RoleRevokePermission": {needRoot, auditAll},

	"/v3lockpb.Lock/Lock":             {needIdentity, auditWrites},
	"/v3lockpb.Lock/Unlock":           {needIdentity, auditWrites},
	"/v3electionpb.Election/Campaign": {needIdentity, auditWrites},
	"/v3electionpb.Election/Proclaim": {needIdentity, auditWrites},
	"/v3electionpb.Election/Resign":   {needIdentity, auditWrites},
	"/v3electionpb.Election/Leader":   {needIdentity, auditRefusals},
	"/v3electionpb.Election/Observe":  {needIdentity, auditRefusals},

	"/quoin.api.Session/Logout":   {needIdentity, auditAll},
	"/quoin.api.Upgrade/Status":   {needIdentity, auditRefusals},
	"/quoin.api.Upgrade/Finalize": {needRoot, auditAll},
	"/quoin.api.Backup/Save":      {needRoot, auditAll},
	"/quoin.api.Keyring/List":     {needRoot, auditRefusals},
	"/quoin.api.Keyring/Rotate":   {needRoot, auditAll},
	"/quoin.api.Keyring/Remove":   {needRoot, auditAll},
	"/quoin.api.Quota/List":       {needIdentity, auditRefusals},
	"/quoin.api.Quota/Set":        {needRoot, auditAll},
	"/quoin.api.Quota/Remove":     {needRoot, auditAll},

	"/quoin.inspect.Inspect/Status": {needIdentity, auditRefusals},
	"/quoin.inspect.Inspect/Top":    {needRoot, auditRefusals},

	"/quoin.timeline.Timeline/Locate":   {needIdentity, auditRefusals},
	"/quoin.timeline.Timeline/Stamps":   {needIdentity, auditRefusals},
	"/quoin.timeline.Timeline/Changes":  {needIdentity, auditRefusals},
	"/quoin.timeline.Timeline/Read":     {needIdentity, auditRefusals},
	"/quoin.timeline.Timeline/PlanUndo": {needIdentity, auditRefusals},

	"/quoin.console.Console/Undo":     {needIdentity, auditWrites},
	"/quoin.console.Console/Import":   {needIdentity, auditWrites},
	"/quoin.console.Console/Export":   {needIdentity, auditRefusals},
	"/quoin.console.Console/Describe": {needIdentity, auditRefusals},
	"/quoin.console.Console/Access":   {needRoot, auditRefusals},
	"/quoin.console.Console/Backups":  {needRoot, auditRefusals},
	"/quoin.console.Console/Charts":   {needIdentity, auditRefusals},
	"/quoin.console.Console/Limits":   {needIdentity, auditRefusals},
	"/quoin.api.Debug/Bundle":         {needRoot, auditAll},
	"/quoin.api.Debug/GetLogLevel":    {needRoot, auditRefusals},
	"/quoin.api.Debug/SetLogLevel":    {needRoot, auditAll},

	"/grpc.health.v1.Health/Check": {needNothing, auditRefusals},
	"/grpc.health.v1.Health/List":  {needNothing, auditRefusals},
	"/grpc.health.v1.Health/Watch": {needNothing, auditRefusals},
}
