"""`python -m bench.flood ETCD SECONDS WRITERS` writes single puts as fast as etcd takes them.

A Python gRPC client is slower than etcd, so this speaks just enough HTTP/2 itself.
"""

import socket
import struct
import sys
import time

from aetcd import rpc

from bench.rig import record

KEYS = 1000
DATA, HEADERS, SETTINGS, PING, WINDOW_UPDATE = 0, 1, 4, 6, 8
END_STREAM = ACK = 1
END_HEADERS = 4


def frame(kind, flags, stream, payload=b""):
    return len(payload).to_bytes(3) + struct.pack("!BBI", kind, flags, stream) + payload


def flood(address, seconds, writers):
    assert writers <= 160  # that many requests fit HTTP/2's first flow-control window
    fields = {":method": "POST", ":scheme": "http", ":path": "/etcdserverpb.KV/Put"}
    fields |= {":authority": "etcd", "content-type": "application/grpc", "te": "trailers"}
    headers = b"".join(
        bytes([0, len(k), *k.encode(), len(v), *v.encode()]) for k, v in fields.items()
    )
    puts = [
        rpc.PutRequest(key=b"svc/s/%d" % n, value=record(n, salt).encode()).SerializeToString()
        for salt in range(1, 8)
        for n in range(KEYS)
    ]
    link = socket.create_connection(address.split(":"))
    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    link.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + frame(SETTINGS, 0, 0))
    link.sendall(frame(WINDOW_UPDATE, 0, 0, (1 << 30).to_bytes(4)))
    print("started", flush=True)
    sent, done, unread, deadline = 0, 0, b"", time.monotonic() + seconds
    while time.monotonic() < deadline and sent < 1_000_000:
        out = []
        while sent - done < writers:
            put, stream = puts[sent % len(puts)], 2 * sent + 1
            out.append(frame(HEADERS, END_HEADERS, stream, headers))
            out.append(frame(DATA, END_STREAM, stream, b"\0" + len(put).to_bytes(4) + put))
            sent += 1
        link.sendall(b"".join(out))
        unread += link.recv(1 << 16)
        while len(unread) >= (end := 9 + int.from_bytes(unread[:3])):
            kind, flags, payload, unread = unread[3], unread[4], unread[9:end], unread[end:]
            done += kind == HEADERS and flags & END_STREAM
            if kind in (SETTINGS, PING) and not flags & ACK:
                link.sendall(frame(kind, ACK, 0, payload if kind == PING else b""))


if __name__ == "__main__":
    flood(sys.argv[1], float(sys.argv[2]), int(sys.argv[3]))
