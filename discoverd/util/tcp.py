"""Dials and listens on `host:port` addresses."""

import asyncio
import socket

from discoverd.util import address


async def dial(where: str, timeout: float | None) -> None:
    """Connect and hang up. Any failure, a time-out included, is an `OSError`."""
    async with asyncio.timeout(timeout):
        loop = asyncio.get_running_loop()
        transport, _ = await loop.create_connection(asyncio.Protocol, *address.split(where))
    transport.close()


def listen(where: str) -> socket.socket:
    host, port = address.split(where)
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    return socket.create_server((host, port), family=family)
