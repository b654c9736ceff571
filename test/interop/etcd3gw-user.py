"""Uses etcd3gw against the port given, and prints what it saw as JSON."""

import json
import os
import sys

import etcd3gw

etcd = etcd3gw.Etcd3Client(host="127.0.0.1", port=int(sys.argv[1]), api_path="/v3/")
seen = {"version": etcd.status()["version"], "members": len(etcd.members())}

events, _cancel = etcd.watch_prefix("app/", start_revision=int(etcd.status()["header"]["revision"]) + 1)

lease = etcd.lease(ttl=600)
seen["created"] = [etcd.create("app/a", "one", lease), etcd.create("app/a", "again")]
etcd.put("app/b", "two")
seen["replaced"] = [etcd.replace("app/b", "wrong", "x"), etcd.replace("app/b", "two", "three")]
seen["values"] = [value for value, _ in etcd.get_prefix("app/", sort_order="descend", sort_target="key")]
seen["lease"] = {"alive": 0 < lease.ttl() <= 600, "refreshed": lease.refresh(), "keys": lease.keys()}
lease.revoke()
seen["revoked"] = {"ttl": lease.ttl(), "refreshed": lease.refresh(), "value": etcd.get("app/a")}
seen["deleted"] = [etcd.delete("app/b"), etcd.delete("app/b")]

first, second = etcd.lock("job", ttl=600), etcd.lock("job", ttl=600)
seen["lock"] = [first.acquire(), second.acquire(), first.is_acquired(), first.release(), second.acquire()]

seen["events"] = [[event.get("type", "PUT"), event["kv"]["key"]] for _, event in zip(range(5), events)]

print(json.dumps(seen, default=bytes.decode), flush=True)
# The watch's thread would keep the process alive.
os._exit(0)
