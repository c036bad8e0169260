"""Keeps the handlers of recent URLs, so that a repeated poll parses nothing."""

from discoverd.outputs.http.responses import Handler

MAX_URLS, MAX_LENGTH = 2048, 1024  # together they keep it to a few MB
LIFE = 60.0  # each long poll's URL is new, so most are never asked for again


class Handlers(dict[str, Handler]):
    _until = 0.0

    def remember(self, url: str, handler: Handler, now: float) -> None:
        if len(self) >= MAX_URLS or now > self._until:
            self.clear()
            self._until = now + LIFE
        if len(url) <= MAX_LENGTH:
            self[url] = handler
