"""A member of a Patroni cluster, and the leader key that confirms its role."""

import re
from contextlib import suppress

from discoverd.config.service import ServiceConfig
from discoverd.errors import Invalid, quoted
from discoverd.model import DEFAULT_WEIGHT, Changes, Kind, Skip
from discoverd.records.document import (
    BOOKKEEPING,
    Document,
    Parsed,
    labels,
    load,
    required,
    text,
    url_address,
)
from discoverd.util import address

MARKS = {"conn_url"}

_LEADING = ("primary", "standby_leader")
_member_key = re.compile(r"(/.+/members/)[^/]+").fullmatch


def read(value: bytes, _config: ServiceConfig) -> Parsed:
    get = load(value).get
    found = _address(required(get("conn_url"), "conn_url"))
    state, role = required(get("state"), "state").lower(), required(get("role"), "role").lower()
    role = "primary" if role == "master" else role
    tags = labels(get("tags"), "tags")
    why_draining = ""
    if state != "running":
        why_draining = f"its state is {quoted(state)}, not 'running'"
    elif role not in _LEADING and _is_unbalanced(get("tags")):
        why_draining = "it is tagged noloadbalance"
    version = text(get("version"), "version")
    return found, "", version, why_draining, _with_role(tags, role), DEFAULT_WEIGHT, 0


def wrote(key: str, record: Document) -> bool:
    is_postgres = str(record["conn_url"]).startswith("postgres")
    return is_postgres and record.keys() >= {"state", "role"} and bool(_member_key(key))


class Scope:
    """The keys of one cluster. It remembers which member the leader key names."""

    def __init__(self, prefix: bytes) -> None:
        self._members, self._leader_key = prefix + b"members/", prefix + b"leader"
        self._leader = b""  # that member's key

    def follow(self, changes: Changes) -> tuple[bytes, ...]:
        """Call before reading the changes. Return the keys that may read differently now."""
        if self._leader_key not in changes:
            return ()
        before, record = self._leader, changes[self._leader_key]
        self._leader = self._members + record.value.strip() if record else b""
        return before, self._leader

    def passed_over(self, key: bytes) -> Skip | None:
        """Judge by the key alone, since the config's value may hold secrets."""
        if key.startswith(self._members) and b"/" not in key[len(self._members) :]:
            return None
        if other := _member_key(key.decode(errors="replace")):
            reason = f"a member of another cluster; the prefix {other[1]!r} would include it"
            return Skip(Kind.IGNORED, reason)
        return BOOKKEEPING

    def confirm(self, key: bytes, parsed: Parsed) -> Parsed:
        """Two members can claim to lead. The role is taken from all but the leader key's holder."""
        found, id_, version, _, tags, weight, priority = parsed
        if tags["role"] not in _LEADING or key == self._leader:
            return parsed
        why = f"it claims to be {tags['role']}, but does not hold the leader key"
        return found, id_, version, why, _with_role(tags, "unconfirmed"), weight, priority


def _address(url: str) -> str:
    with suppress(Invalid):  # its reason would quote the URL, whose query may hold a password
        return address.dialable(url_address(url), 5432)
    raise Invalid("conn_url has no host and port that can be dialled")


def _is_unbalanced(tags: object) -> bool:
    """As in Patroni, any text counts as true, even "false"."""
    return isinstance(tags, dict) and bool(tags.get("noloadbalance"))


def _with_role(tags: dict[str, str], role: str) -> dict[str, str]:
    return labels(tags | {"role": role}, "tags")
