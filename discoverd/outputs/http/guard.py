"""Decides who may read the HTTP API."""

from aiohttp import web

from discoverd.config.schema import ListenConfig
from discoverd.errors import Invalid, quoted
from discoverd.outputs.http.responses import refusal
from discoverd.outputs.listeners import Token
from discoverd.util import address

_OPEN = ("/healthz", "/readyz")  # for orchestrators' probes, which carry no token


class Guard:
    def __init__(self, config: ListenConfig) -> None:
        self._token = Token(config.token_file) if config.token_file else None
        self._any_host = config.authenticated or config.http.startswith("unix:")
        self._allowed = {"localhost", *config.allowed_hosts}
        # Host headers that need no second look. It stays empty where there is a token to check.
        self.cleared: set[str | None] = set()

    def check(self, request: web.BaseRequest) -> web.Response | None:
        if self._token:
            given = request.headers.get("Authorization", "")
            if self._token.accepts(given) or request.path in _OPEN:
                return None
            challenge = 'Bearer realm="discoverd", Basic realm="discoverd"'
            if "text/html" in request.headers.get("Accept", ""):
                challenge = 'Basic realm="discoverd"'  # a browser reads only the first one
            return refusal(401, "a valid bearer token is needed", {"WWW-Authenticate": challenge})
        host = request.headers.get("Host")
        # Otherwise a web page could read the daemon by pointing its own name at it.
        if not (self._any_host or host is None or self._allows(host)):
            return refusal(403, f"Host {quoted(host)} is not in listen.allowed_hosts")
        if len(self.cleared) < 100:
            self.cleared.add(host)
        return None

    def _allows(self, header: str) -> bool:
        try:
            host = address.parse(header, 80)[0]
        except Invalid:
            return False
        return address.is_ip(host) or host.rstrip(".") in self._allowed
