"""Tells systemd how far the daemon has come, as sd_notify(3) describes."""

import os
import socket
from contextlib import suppress


def notify(message: str) -> None:
    if path := os.environ.get("NOTIFY_SOCKET"):
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
            manager.sendto(message.encode(), "\0" + path[1:] if path[0] == "@" else path)
