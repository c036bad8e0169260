"""What the HTTP, gRPC and DNS listeners share: bind errors, TLS material and the bearer token."""

import base64
import errno
import hmac
import os
import socket
import ssl
from collections.abc import Generator
from contextlib import contextmanager, suppress
from pathlib import Path
from time import monotonic

from discoverd.config.schema import ListenConfig
from discoverd.errors import Error, Invalid
from discoverd.util import files


@contextmanager
def binding(what: str, where: str) -> Generator[None]:
    """Word a failure to listen. Libraries would take over a live Unix socket; refuse that too."""
    try:
        if where.startswith("unix:"):
            with socket.socket(socket.AF_UNIX) as probe:
                if probe.connect_ex(where.removeprefix("unix:")) == 0:
                    raise OSError(errno.EADDRINUSE, "")
        yield
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else error
        raise Error(f"cannot listen for {what} on {where}: {reason}") from None


def tls_context(config: ListenConfig) -> ssl.SSLContext | None:
    if not config.cert_file:
        return None
    files.require(config.cert_file, config.key_file, config.client_ca_file)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(config.cert_file, config.key_file, password="")
        if config.client_ca_file:
            context.load_verify_locations(config.client_ca_file)
            context.verify_mode = ssl.CERT_REQUIRED
    except OSError as error:
        raise Invalid(
            f"listen: cert_file, key_file or client_ca_file is unusable: {error.strerror}"
        ) from None
    return context


class Token:
    """The file is read again at most once a second, so the token can rotate."""

    def __init__(self, path: Path) -> None:
        self._path, self._read_at = path, monotonic()
        self._secret = files.read_secret(path).encode()

    def accepts(self, authorization: str) -> bool:
        """Take it as a bearer token or, for browsers, as the password of any user."""
        if monotonic() > self._read_at + 1:
            self._read_at = monotonic()
            with suppress(Invalid):  # it may be in the middle of being replaced
                self._secret = files.read_secret(self._path).encode()
        scheme, _, value = authorization.strip().partition(" ")
        given = value.strip().encode(errors="replace") if scheme.lower() == "bearer" else b""
        if scheme.lower() == "basic":
            with suppress(ValueError):
                given = base64.b64decode(value).partition(b":")[2]
        return hmac.compare_digest(given, self._secret)
