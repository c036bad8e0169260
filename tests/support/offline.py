"""The `discoverd` command, with a resolver that answers for `.invalid` names by itself."""

import socket

from discoverd.cli import main

_system_lookup = socket.getaddrinfo


def _lookup(host, *arguments, **options):
    if str(host).endswith(".invalid"):
        raise socket.gaierror(socket.EAI_NONAME, "no such name")
    return _system_lookup(host, *arguments, **options)


socket.getaddrinfo = _lookup
main()
