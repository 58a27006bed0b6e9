"""Drives etcd3gw, which speaks JSON to the gateway. Arguments: host and port."""

import os
import sys

from etcd3gw.client import Etcd3Client

client = Etcd3Client(sys.argv[1], int(sys.argv[2]), timeout=60, api_path="/v3/")

assert client.status()["version"] == "3.7.4"
assert [member["name"] for member in client.members()] == ["m1"]

assert client.create("k", "1") and not client.create("k", "1")
assert client.replace("k", "1", "2") and not client.replace("k", "1", "3")
assert client.get("k") == [b"2"]

lease = client.lease(600)
client.put("leased", "v", lease=lease)
assert lease.refresh() == 600
assert 0 < lease.ttl() <= 600 and lease.keys() == [b"leased"]
assert lease.revoke()
assert client.get("leased") == []

# The library parses each HTTP chunk as one JSON line.
events, cancel = client.watch_prefix("big/", start_revision=1)
large = b"x" * 100 * 1024
client.put("big/k", large)
assert next(events)["kv"]["value"] == large
assert client.delete("big/k")
assert next(events)["type"] == "DELETE"
cancel()

with client.lock("lock") as lock:
    assert lock.is_acquired()

print("done", flush=True)
os._exit(0)  # the library leaves its watch thread behind
