"""Real etcd members on loopback, and a small blocking client for them."""

import json
import os
import re
import shutil
import signal
from contextlib import suppress

import grpc
from aetcd import rpc

from discoverd.model import KeyRange, slices
from tests.support.daemon import fetch
from tests.support.proxy import Proxy
from tests.support.system import Child, free_address, program, run, until

_OPTIONS = [
    ("grpc.max_receive_message_length", -1),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 100),
    ("grpc.enable_http_proxy", 0),
]


def session(address, version="1.0.0", **fields):
    return json.dumps({"ServerID": 1, "Address": address, "Version": version, **fields})


def _bytes(value):
    return value.encode() if isinstance(value, str) else value


class Etcd:
    def __init__(self, folder, name="solo", flags=(), credentials=None):
        self.name, self.flags, self.data = name, list(flags), folder / f"etcd-{name}"
        self.address, self.peer = free_address(), free_address()
        self.advertised_peer = self.peer
        self.cluster = None
        self.child = None
        self.scheme = "https" if credentials else "http"
        self.metadata = ()
        if credentials:
            self.channel = grpc.secure_channel(self.address, credentials, _OPTIONS)
        else:
            self.channel = grpc.insecure_channel(self.address, _OPTIONS)
        self.kv, self.leases = rpc.KVStub(self.channel), rpc.LeaseStub(self.channel)

    def start(self, wait=True):
        # Members of a cluster keep etcd's own timing, which the failover tests depend on.
        quick = [] if self.cluster else ["--heartbeat-interval=20", "--election-timeout=200"]
        argv = [
            program("etcd"),
            f"--name={self.name}",
            f"--data-dir={self.data}",
            f"--listen-client-urls={self.scheme}://{self.address}",
            f"--advertise-client-urls={self.scheme}://{self.address}",
            f"--listen-peer-urls=http://{self.peer}",
            *self._membership,
            "--max-txn-ops=10000",
            *quick,
            *self.flags,
        ]
        env = os.environ | {"ETCD_UNSUPPORTED_ARCH": "arm64"}
        self.child = Child(argv, self.data.with_suffix(".log"), env=env)
        if wait:
            until(self.answers)
        return self

    def answers(self):
        try:
            self.kv.Range(rpc.RangeRequest(key=b"-"), timeout=1)
        except grpc.RpcError as error:
            return "user name is empty" in error.details() or "denied" in error.details()
        return True

    def watched(self):
        return "mvcc_watcher_total 0\n" not in fetch(self.address, "/metrics").text

    def logins(self):
        counter = r'grpc_server_started_total{grpc_method="Authenticate".*} (\d+)'
        return int(re.search(counter, fetch(self.address, "/metrics").text)[1])

    def kill(self):
        if self.child:
            self.child.kill()

    def freeze(self):
        self.child.send(signal.SIGSTOP)

    def thaw(self):
        self.child.send(signal.SIGCONT)

    def wipe(self, wait=True):
        self.kill()
        shutil.rmtree(self.data)
        self.start(wait)

    def snapshot(self):
        path = self.data.with_suffix(".snapshot")
        self.ctl("snapshot", "save", path)
        return path

    def restore(self, snapshot, wait=True):
        self.kill()
        shutil.rmtree(self.data)
        self.ctl(
            *("snapshot", "restore", snapshot, f"--data-dir={self.data}", f"--name={self.name}"),
            *self._membership,
        )
        self.start(wait)

    @property
    def _membership(self):
        return (
            f"--initial-advertise-peer-urls=http://{self.advertised_peer}",
            f"--initial-cluster={self.cluster or f'{self.name}=http://{self.peer}'}",
        )

    def ctl(self, *arguments):
        result = run(program("etcdctl"), f"--endpoints={self.address}", *arguments)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def call(self, method, request, timeout=30):
        return method(request, timeout=timeout, metadata=self.metadata)

    def put(self, key, value, lease=0, timeout=30):
        request = rpc.PutRequest(key=_bytes(key), value=_bytes(value), lease=lease)
        return self.call(self.kv.Put, request, timeout).header.revision

    def put_at_once(self, records):
        """Each at a revision of its own."""
        requests = [rpc.PutRequest(key=_bytes(k), value=_bytes(v)) for k, v in records.items()]
        for call in [self.kv.Put.future(request, timeout=30) for request in requests]:
            call.result()

    def delete(self, key, timeout=30):
        request = rpc.DeleteRangeRequest(key=_bytes(key))
        return self.call(self.kv.DeleteRange, request, timeout).header.revision

    def transact(self, changes, lease=0, timeout=30):
        """Put the values, and delete the keys that map to None, at one revision."""
        operations = [
            {"request_delete_range": {"key": _bytes(key)}}
            if value is None
            else {"request_put": {"key": _bytes(key), "value": _bytes(value), "lease": lease}}
            for key, value in changes.items()
        ]
        return self.call(self.kv.Txn, rpc.TxnRequest(success=operations), timeout).header.revision

    def load(self, records, lease=0, batch=500):
        for part in slices(list(records.items()), batch):
            self.transact(dict(part), lease)

    def read(self, prefix, revision=0, timeout=30):
        key_range = KeyRange(_bytes(prefix))
        request = rpc.RangeRequest(key=key_range.start, range_end=key_range.end, revision=revision)
        kvs = self.call(self.kv.Range, request, timeout).kvs
        return {kv.key.decode(): kv.value for kv in kvs}

    def compact(self, revision):
        self.call(self.kv.Compact, rpc.CompactionRequest(revision=revision, physical=True))

    def lease(self, ttl):
        return self.call(self.leases.LeaseGrant, rpc.LeaseGrantRequest(TTL=ttl)).ID

    def revoke(self, lease):
        self.call(self.leases.LeaseRevoke, rpc.LeaseRevokeRequest(ID=lease))

    def revoke_all(self):
        for lease in self.call(self.leases.LeaseLeases, rpc.LeaseLeasesRequest()).leases:
            with suppress(grpc.RpcError):  # it may have just expired
                self.revoke(lease.ID)

    def revision(self, timeout=30):
        return self.call(self.kv.Range, rpc.RangeRequest(key=b"-"), timeout).header.revision

    def enable_auth(self, user, password, *prefixes):
        """Leave `user` able to use only the prefixes, and this client logged in as root."""
        for name, secret in (("root", "root"), (user, password)):
            self.ctl("user", "add", f"{name}:{secret}")
            self.ctl("role", "add", name)
            self.ctl("user", "grant-role", name, name)
        for prefix in prefixes:
            self.ctl("role", "grant-permission", user, "readwrite", prefix, "--prefix")
        self.ctl("auth", "enable")
        self.login()

    def login(self):
        request = rpc.AuthenticateRequest(name="root", password="root")
        self.metadata = (("token", rpc.AuthStub(self.channel).Authenticate(request).token),)

    def close(self):
        self.kill()
        self.channel.close()
        shutil.rmtree(self.data, ignore_errors=True)


class Cluster:
    """Three members whose peer traffic runs through proxies, so that one can be isolated."""

    def __init__(self, folder, flags=()):
        self.members = [Etcd(folder, name, flags) for name in "abc"]
        self.peers = {member: Proxy(member.peer) for member in self.members}
        urls = ",".join(f"{m.name}=http://{proxy.address}" for m, proxy in self.peers.items())
        for member, proxy in self.peers.items():
            member.cluster, member.advertised_peer = urls, proxy.address
            member.start(wait=False)
        for member in self.members:
            until(member.answers)

    def at(self, url):
        return next(member for member in self.members if url.endswith(member.address))

    def isolate(self, member):
        """Clients still reach it. Its own requests name its peer URL in a header."""
        for other, proxy in self.peers.items():
            if other is member:
                proxy.cut()
            else:
                proxy.ban(f"X-Peerurls: http://{member.advertised_peer}".encode())

    def rejoin(self):
        for proxy in self.peers.values():
            proxy.heal()

    def put(self, key, value, avoid=None):
        """Write through whichever member has a quorum, and return the revision."""

        return self.ask(lambda member: member.put(key, value, timeout=0.5), avoid)

    def ask(self, question, avoid=None):
        def attempt():
            for member in self.members:
                with suppress(grpc.RpcError):
                    if member is not avoid:
                        return [question(member)]
            return None

        return until(attempt)[0]

    def close(self):
        for member, proxy in self.peers.items():
            member.close()
            proxy.close()


class GrpcProxy:
    """etcd's own proxy, in front of these members."""

    def __init__(self, folder, members, address=None):
        self.address = address or free_address()
        argv = [program("etcd"), "grpc-proxy", "start", f"--listen-addr={self.address}"]
        argv.append(f"--endpoints={','.join(member.address for member in members)}")
        self.child = Child(argv, folder / "grpc-proxy.log", cwd=folder)
        self._channel = grpc.insecure_channel(self.address, _OPTIONS)
        until(self.answers)

    def answers(self):
        with suppress(grpc.RpcError):
            return bool(rpc.KVStub(self._channel).Range(rpc.RangeRequest(key=b"-"), timeout=0.2))
        return False

    def close(self):
        self._channel.close()
        self.child.kill()
