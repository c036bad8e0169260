"""Datagrams whose replies come from the address that was asked, or clients would drop them."""

import socket
from collections.abc import Callable
from ipaddress import ip_address
from typing import Any

Receive = Callable[[int], tuple[bytes, Any]]
Send = Callable[[bytes, Any], object]

_ANCILLARY = socket.CMSG_SPACE(20)


def receiver_and_sender(udp: socket.socket) -> tuple[Receive, Send]:
    """What the first gives beside a packet, the second takes beside its reply.

    It starts with the client's IP address, and can be hashed.
    """
    if not ip_address(udp.getsockname()[0]).is_unspecified:
        return udp.recvfrom, udp.sendto
    if udp.family == socket.AF_INET6:
        udp.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_RECVPKTINFO, 1)
    else:
        udp.setsockopt(socket.IPPROTO_IP, socket.IP_PKTINFO, 1)

    def receive(size: int) -> tuple[bytes, Any]:
        packet, destination, _, peer = udp.recvmsg(size, _ANCILLARY)
        return packet, (peer[0], peer, tuple(destination))

    def send(reply: bytes, origin: Any) -> int:
        return udp.sendmsg([reply], origin[2], 0, origin[1])

    return receive, send
