"""The time from the start of a write to the last byte of a long poll's reply."""

import re
import select
import socket
import time
from functools import partial
from itertools import count
from statistics import median

from aetcd import rpc

from bench import peers
from bench.rig import cpu, fill, instance, ms, record
from tests.support.daemon import fetch

TURNS = 5
_salts = count(1)


def await_idle(pid):
    """Once a server has stopped working, every request sent to it is parked."""
    for _ in range(1000):
        before = cpu(pid)
        time.sleep(0.02)
        if cpu(pid) - before < 0.001:
            return


def fan_out(child, address, path, write, clients, rounds):
    """`path()` is the long poll's URL. `write(salt)` starts a write, and returns its end."""
    sockets = {}
    with select.epoll() as poller:
        for _ in range(clients):
            client = socket.create_connection(address.split(":"))
            sockets[client.fileno()] = client
            poller.register(client, select.EPOLLIN)
        times = []
        for _ in range(rounds):
            request = f"GET {path()} HTTP/1.1\r\nHost: {address}\r\n\r\n".encode()
            for client in sockets.values():
                client.sendall(request)
            await_idle(child.pid)
            salt, bodies, waiting = next(_salts), {fd: [] for fd in sockets}, clients
            started = time.perf_counter()
            finish = write(salt)
            while waiting:
                ready = poller.poll(30)
                assert ready, "no reply"
                for fd, _ in ready:
                    bodies[fd].append(chunk := sockets[fd].recv(1 << 18))
                    # The ends of discoverd's body and of Consul's last chunk.
                    waiting -= (bodies[fd][-2:][0][-5:] + chunk[-5:]).endswith(
                        (b"]}\n", b"0\r\n\r\n")
                    )
            times.append(time.perf_counter() - started)
            finish()
            port = re.compile(rb": ?%d\b" % instance(0, salt)["port"])
            assert all(port.search(b"".join(chunks)) for chunks in bodies.values())
    for client in sockets.values():
        client.close()
    return median(times)


def compare(*arguments):
    return _cells(*in_turns(*arguments))


def _cells(ours, theirs):
    return ms(ours), f"Consul {ms(theirs)}", f"{theirs / ours:.1f}x"


def in_turns(rig, etcd, size, clients, rounds, *others):
    """The times of discoverd, Consul and the others. They take turns, so drift hits all alike."""
    consul = peers.Consul(rig)
    name = f"s{size}"
    fill(etcd, {name: size}), consul.fill({name: size})
    daemon = rig.daemon(etcd.address, [name])
    health = f"/v1/health/service/{name}"

    def our_path():
        return f"/v1/services/{name}?after={daemon.set(name)['digest']}&wait=60s"

    def their_path():
        return f"{health}?index={fetch(consul.http, health).headers['X-Consul-Index']}&wait=60s"

    def our_write(salt):
        return etcd.kv.Put.future(put(name, salt)).result

    def their_write(salt):
        consul.start_write(name, salt)
        return consul.finish_write

    contenders = (
        partial(fan_out, daemon.child, daemon.http, our_path, our_write, clients, rounds),
        partial(fan_out, consul.child, consul.http, their_path, their_write, clients, rounds),
        *others,
    )
    turns = [[each() for each in contenders] for _ in range(TURNS)]
    daemon.stop()
    return [median(column) for column in zip(*turns, strict=True)]


def put(name, salt):
    return rpc.PutRequest(key=f"svc/{name}/0".encode(), value=record(0, salt).encode())


def direct_watch(etcd, rounds):
    create = rpc.WatchRequest(create_request={"key": b"svc/direct/0"})
    watch, times = rpc.WatchStub(etcd.channel).Watch(iter([create])), []
    next(watch)
    for salt in range(rounds):
        await_idle(etcd.child.pid)
        started = time.perf_counter()
        write = etcd.kv.Put.future(put("direct", salt))
        assert next(watch).events
        times.append(time.perf_counter() - started)
        write.result()
    watch.cancel()
    return median(times)


def one(rig):
    etcd = rig.etcd()
    yield "Write to long-poll reply, set of 1,000", *compare(rig, etcd, 1000, 1, 20), ""
    ours, theirs, direct = in_turns(rig, etcd, 10, 1, 20, partial(direct_watch, etcd, 20))
    limit = f"direct etcd watch {ms(direct)}, which makes {ours / direct:.2f} times as long"
    yield "Write to long-poll reply, set of 10", *_cells(ours, theirs), limit


def many(rig):
    work = "Write to the last of 1,000 long polls, set of 100"
    yield work, *compare(rig, rig.etcd(), 100, 1000, 2), ""
