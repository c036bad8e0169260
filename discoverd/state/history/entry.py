"""One line of the history."""

from msgspec import UNSET, Struct

from discoverd.config.rules import Time
from discoverd.util.clock import stamp
from discoverd.v1.incidents import Event, EventKind

# The service of an entry about the daemon itself. With a pattern's name after it, of that pattern.
EVERY = "*"
MAX_TEXT = 1000  # of a key, a version or a reason, so that the file's size is bounded too


class Entry(Struct, gc=False, array_like=True):
    """The fields are the columns of the file's `events` table."""

    time: Time
    service: str
    revision: int
    event: EventKind
    reason: str
    key: str | None = None
    address: str | None = None
    version: str | None = None
    count: int = 0  # in a flood: the events that it stands for

    def __post_init__(self) -> None:
        self.reason = self.reason[:MAX_TEXT]
        self.key = self.key and self.key[:MAX_TEXT]
        self.version = self.version and self.version[:MAX_TEXT]

    def shown(self, service: str | None = None) -> Event:
        """As an event of this service, or among those of all."""
        is_shared, reason = self.service.startswith(EVERY), self.reason
        if is_shared and self.service != EVERY and not service:
            reason = f"pattern {self.service[1:]!r}: {reason}"
        return Event(
            time=stamp(self.time),
            service=service or (EVERY if is_shared else self.service),
            revision=self.revision,
            event=self.event,
            key=UNSET if self.key is None else self.key,
            address=UNSET if self.address is None else self.address,
            version=UNSET if self.version is None else self.version,
            reason=reason,
            count=self.count,
        )
