"""Calls a daemon's HTTP API for discoverd's own commands. The standard library starts fastest."""

import http.client
import json
import socket
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

from discoverd import __version__
from discoverd.errors import Error, Invalid, NotFound, Unavailable, quoted
from discoverd.util import files, tls
from discoverd.util.address import parse as parse_address
from discoverd.v1.methods import OWN_AGENT

DEFAULT_URL = "http://127.0.0.1:7380"
TIMEOUT = 10.0
POLL = 0.05

Parameters = Sequence[tuple[str, str | None]]


def service_path(name: str, suffix: str = "") -> str:
    return f"/v1/services/{quote(name, safe='')}{suffix}"


@dataclass(frozen=True)
class Api:
    url: str = DEFAULT_URL
    token_file: Path | None = None
    ca_file: Path | None = None
    cert_file: Path | None = None
    key_file: Path | None = None

    def __post_init__(self) -> None:
        if not self.url.startswith("unix:"):
            self._parts()

    def get(self, path: str, parameters: Parameters = (), timeout: float = TIMEOUT) -> Any:
        with self._open(path, parameters, timeout) as response:
            return json.load(response)

    def events(self, path: str, parameters: Parameters) -> Iterator[Any]:
        # The daemon writes at least every 15 s, so a longer silence means that it is gone.
        with self._open(path, parameters, 40) as response:
            for line in response:
                if line.startswith(b"data: "):
                    yield json.loads(line[6:])
        raise Unavailable("the daemon ended the stream")

    def receipt(
        self, service: str, address: str, key: str | None = None, timeout: float = TIMEOUT
    ) -> Any:
        parameters = [("address", address), ("key", key)]
        return self.get(service_path(service, "/drained"), parameters, timeout)

    def wait_drained(
        self, service: str, address: str, timeout: float, key: str | None = None
    ) -> None:
        """Return once the daemon gives the receipt; else raise with what it was waiting for."""
        deadline, reason = time.monotonic() + timeout, ""
        while True:
            patience = min(TIMEOUT, max(deadline - time.monotonic(), 1))
            try:
                receipt = self.receipt(service, address, key, patience)
                if receipt["drained"]:
                    return
                reason = ": ".join(
                    filter(None, [receipt["reason"], "; ".join(receipt["laggards"])])
                )
            except Unavailable as error:  # it may be restarting
                reason = str(error)
            if time.monotonic() >= deadline:
                raise Error(f"not drained after {timeout:g} s: {reason}")
            time.sleep(POLL)

    @contextmanager
    def _open(
        self, path: str, parameters: Parameters, timeout: float
    ) -> Generator[http.client.HTTPResponse]:
        headers = {"User-Agent": OWN_AGENT + __version__}
        if self.token_file:
            headers["Authorization"] = f"Bearer {files.read_secret(self.token_file)}"
        query = urlencode([(name, value) for name, value in parameters if value is not None])
        try:
            with closing(self._connect(timeout)) as connection:
                connection.request("GET", f"{path}?{query}".rstrip("?"), headers=headers)
                response = connection.getresponse()
                if response.status != 200:
                    kinds = {400: Invalid, 404: NotFound, 503: Unavailable}
                    raise kinds.get(response.status, Error)(json.load(response)["error"])
                yield response
        except (OSError, http.client.HTTPException) as error:
            # An HTTP error's text is whatever bytes came back, such as gRPC's.
            reason = (error.strerror or error) if isinstance(error, OSError) else "no HTTP answer"
            raise Unavailable(f"cannot reach the daemon at {quoted(self.url)}: {reason}") from None
        except json.JSONDecodeError, UnicodeError, KeyError:
            raise Error(f"what answers at {quoted(self.url)} is not discoverd") from None

    def _parts(self) -> tuple[str, str, int]:
        scheme, _, rest = self.url.strip().rpartition("://")
        if "," in self.url:
            raise Invalid(f"{quoted(self.url)} must be one URL; for several daemons, use a fleet")
        if scheme not in ("", "http", "https"):
            raise Invalid(f"{quoted(self.url)} must be an http://, https:// or unix: URL")
        return scheme, *parse_address(rest.rstrip("/"), 443 if scheme == "https" else 80)

    def _connect(self, timeout: float) -> http.client.HTTPConnection:
        if self.url.startswith("unix:"):
            connection = http.client.HTTPConnection("localhost")
            connection.sock = socket.socket(socket.AF_UNIX)
            connection.sock.settimeout(timeout)
            connection.sock.connect(self.url.removeprefix("unix:"))
            return connection
        scheme, host, port = self._parts()
        if scheme != "https":
            return http.client.HTTPConnection(host, port, timeout)
        context = tls.client_context(self.ca_file)
        if self.cert_file:
            context.load_cert_chain(self.cert_file, self.key_file)
        return http.client.HTTPSConnection(host, port, timeout=timeout, context=context)
