package command

// part lists the fields of one message, or the values of one enum, that a level brought.
type part struct {
	level   Level
	name    string
	members string // separated by white space
}

// schema gives a level to everything that an Entry can hold. A line never changes once its level is released: a new
// field, also one that arrives with a newer etcd API module, gets a line of its own at a new level.
var schema = []part{
	{1, "quoin.command.Entry", "level term member origin serial time_ms quota_bytes commands"},
	{1, "quoin.command.Command", `caller put delete_range txn compact lease_grant lease_revoke lease_expire
		lease_checkpoint alarm auth member_change member_update member_publish set_level`},
	{1, "quoin.command.Caller", "proof user credential_id auth_revision"},
	{1, "quoin.command.Caller.Proof", "NONE INTERNAL CREDENTIAL CERTIFICATE FOREIGN_JWT"},

	{1, "etcdserverpb.PutRequest", "key value lease prev_kv ignore_value ignore_lease"},
	{1, "etcdserverpb.DeleteRangeRequest", "key range_end prev_kv"},
	{1, "etcdserverpb.RangeRequest", `key range_end limit revision sort_order sort_target serializable keys_only
		count_only min_mod_revision max_mod_revision min_create_revision max_create_revision`},
	{1, "etcdserverpb.RangeRequest.SortOrder", "NONE ASCEND DESCEND"},
	{1, "etcdserverpb.RangeRequest.SortTarget", "KEY VERSION CREATE MOD VALUE"},
	{1, "etcdserverpb.TxnRequest", "compare success failure"},
	{1, "etcdserverpb.RequestOp", "request_range request_put request_delete_range request_txn"},
	{1, "etcdserverpb.Compare", "result target key version create_revision mod_revision value lease range_end"},
	{1, "etcdserverpb.Compare.CompareResult", "EQUAL GREATER LESS NOT_EQUAL"},
	{1, "etcdserverpb.Compare.CompareTarget", "VERSION CREATE MOD VALUE LEASE"},
	{1, "etcdserverpb.CompactionRequest", "revision physical"},

	{1, "etcdserverpb.LeaseGrantRequest", "TTL ID"},
	{1, "etcdserverpb.LeaseRevokeRequest", "ID"},
	{1, "quoin.command.LeaseExpire", "leases"},
	{1, "quoin.command.LeaseRef", "id grant_index"},
	{1, "quoin.command.LeaseCheckpoint", "marks"},
	{1, "quoin.command.LeaseCheckpoint.Mark", "lease remaining_ms"},

	{1, "quoin.command.AlarmChange", "member type active cause"},
	{1, "quoin.command.AlarmChange.Cause", "OPERATOR QUOTA DISK DISAGREEMENT MEMORY"},
	{1, "etcdserverpb.AlarmType", "NONE NOSPACE CORRUPT"},

	{1, "quoin.command.AuthChange", `enable disable user_add user_change_password user_delete user_grant_role
		user_revoke_role role_add role_delete role_grant_permission role_revoke_permission supply_signing_key`},
	{1, "quoin.command.AuthChange.Enable", "signing_key"},
	{1, "quoin.command.AuthChange.Credential", "user password_hash no_password id"},
	{1, "etcdserverpb.AuthUserDeleteRequest", "name"},
	{1, "etcdserverpb.AuthUserGrantRoleRequest", "user role"},
	{1, "etcdserverpb.AuthUserRevokeRoleRequest", "name role"},
	{1, "etcdserverpb.AuthRoleAddRequest", "name"},
	{1, "etcdserverpb.AuthRoleDeleteRequest", "role"},
	{1, "etcdserverpb.AuthRoleGrantPermissionRequest", "name perm"},
	{1, "etcdserverpb.AuthRoleRevokePermissionRequest", "role key range_end"},
	{1, "authpb.Permission", "permType key range_end"},
	{1, "authpb.Permission.Type", "READ WRITE READWRITE"},

	{1, "quoin.command.MemberChange", "kind id peer_urls auto_promote max_learners checked_level"},
	{1, "quoin.command.MemberChange.Kind", "UNSPECIFIED ADD_VOTER ADD_LEARNER PROMOTE REMOVE"},
	{1, "quoin.command.MemberUpdate", "id peer_urls"},
	{1, "quoin.command.MemberPublish", "id name client_urls incarnation"},
	{1, "quoin.command.SetLevel", "level confirmed_by"},

	{2, "quoin.command.Command", "encrypted keyring"},
	{2, "quoin.command.Encrypted", "key salt box"},
	{2, "quoin.command.KeyringChange", "declare add rewrap reencrypt purged remove"},
	{2, "quoin.command.KeyringChange.Declare", "member fingerprints"},
	{2, "quoin.command.KeyringChange.Key", "id wrapped"},
	{2, "quoin.command.KeyringChange.Add", "key confirmed_by"},
	{2, "quoin.command.KeyringChange.Rewrap", "keys confirmed_by"},
	{2, "quoin.command.KeyringChange.Reencrypt", "bytes compacted"},
	{2, "quoin.command.KeyringChange.Purged", "member round"},
	{2, "quoin.command.KeyringChange.Remove", "id"},

	{3, "quoin.command.Command", "begin_history"},
	{3, "quoin.command.History", "id cause start root time_ms parent raises raised_to"},
	{3, "quoin.command.History.Cause", "UNKNOWN FOUNDED RESTORED FORCED CONVERTED FORKED"},
	{3, "quoin.command.History.Parent", "id start lineage index revision"},
	{3, "quoin.command.Caller", "login_index login_id"},
	{3, "quoin.command.AuthChange", "logout"},
	{3, "quoin.command.SetLevel", "rows"},
	{3, "quoin.command.Row", "table key value"},
	{3, "quoin.command.Command", "etcd_only"},
	{3, "quoin.command.EtcdOnly", "kind user secret"},
	{3, "quoin.command.EtcdOnly.Kind", "LOGIN USER_ADD USER_CHANGE_PASSWORD"},
	{3, "quoin.command.Command", "quota"},
	{3, "quoin.command.QuotaChange", "prefix bytes keys count"},
	{3, "quoin.command.QuotaChange.Count", "revision store_bytes bytes revisions"},
}
