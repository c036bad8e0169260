"""The `discoverd` command, in a world that tests control.

Names that end in `.invalid` do not exist, and no server is asked about them. SIGUSR1 stands for an
hour in which the host was suspended: the wall clock moves on, and the monotonic one does not.
"""

import signal
import socket
import time

from discoverd.cli import main

_system_lookup, _system_time = socket.getaddrinfo, time.time
_suspensions = []


def _lookup(host, *arguments, **options):
    if str(host).endswith(".invalid"):
        raise socket.gaierror(socket.EAI_NONAME, "no such name")
    return _system_lookup(host, *arguments, **options)


socket.getaddrinfo = _lookup
time.time = lambda: _system_time() + sum(_suspensions)
signal.signal(signal.SIGUSR1, lambda *_: _suspensions.append(3600))
main()
