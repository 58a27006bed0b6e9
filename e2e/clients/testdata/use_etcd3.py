"""Drives python-etcd3, which speaks gRPC. Arguments: host, port, CA, certificate and key."""

import sys

import etcd3

host, port = sys.argv[1], int(sys.argv[2])
options = dict(zip(["ca_cert", "cert_cert", "cert_key"], sys.argv[3:]), timeout=60)
client = etcd3.client(host, port, **options)
txn = client.transactions

client.put("k", "1")
for expected, succeeds in ("1", True), ("1", False):
    succeeded, _ = client.transaction([txn.value("k") == expected], [txn.put("k", "2")], [txn.get("k")])
    assert succeeded == succeeds
assert client.get("k")[0] == b"2"

lease = client.lease(600)
client.put("leased", "v", lease=lease)
assert [reply.TTL for reply in lease.refresh()] == [600]
assert 0 < lease.remaining_ttl <= 600 and list(lease.keys) == [b"leased"]
lease.revoke()
assert client.get("leased") == (None, None)

events, cancel = client.watch_prefix("big/")
large = b"x" * 100 * 1024
client.put("big/k", large)
client.delete("big/k")
assert next(events).value == large
assert isinstance(next(events), etcd3.events.DeleteEvent)
cancel()

with client.lock("lock") as lock:
    assert lock.is_acquired()
assert client.status().leader.name == "m1"

# This client logs in once, and keeps the token for good.
auth = etcd3.etcdrpc.AuthStub(client.channel)
auth.UserAdd(etcd3.etcdrpc.AuthUserAddRequest(name="root", password="pw"))
auth.UserGrantRole(etcd3.etcdrpc.AuthUserGrantRoleRequest(user="root", role="root"))
auth.AuthEnable(etcd3.etcdrpc.AuthEnableRequest())
assert etcd3.client(host, port, user="root", password="pw", **options).get("k")[0] == b"2"

print("done")
