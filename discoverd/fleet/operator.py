"""What the `fleet` commands do: find the records meant, write a rule, and see it take effect."""

import getpass
import socket
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from discoverd.config.rules import Rule, Scope
from discoverd.errors import Error, Invalid, NotFound, quoted
from discoverd.fleet import roster
from discoverd.fleet.asker import Asker
from discoverd.fleet.layout import (
    FORGET_AFTER,
    MAX_RULE_BYTES,
    MAX_RULES,
    Answer,
    Ask,
    delete,
    put,
    unchanged,
    under,
)
from discoverd.fleet.tally import Round
from discoverd.model import KeyRange

QUICK = 2.0  # for questions that sidecars answer at once, so that a frozen one costs little
SLOW = 10.0  # the same, while none has answered
LATEST = 9_999_999_999.999  # an `until` that takes the most room
MAX_PRUNED = 50  # in one transaction, whose size etcd limits


class Stored(NamedTuple):
    rules: dict[bytes, Rule]
    unreadable: dict[bytes, str]
    revision: int


class Preview(NamedTuple):
    """What the sidecars make of some rules, beside those that etcd had at a revision."""

    answers: dict[str, Answer]
    revision: int


@dataclass
class Outcome:
    rules: list[Rule] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    round: Round | None = None  # None if nobody waited


class Operator:
    def __init__(self, asker: Asker, timeout: float, force: bool, prefix: str | None) -> None:
        """`prefix` gives the service's keys, in place of asking the sidecars."""
        self._asker, self._layout = asker, asker.layout
        self._timeout, self._force = timeout, force
        self._keys = Scope.of(KeyRange(prefix.encode())) if prefix else None

    async def status(self) -> tuple[Round, Stored]:
        return await self._quick(Ask(format=1, kind="status")), await self._stored()

    async def forget(self, name: str) -> None:
        await self._quick(Ask(format=1, kind="status"))
        reply = await self._asker.transact(success=[under(self._layout.roster)])
        sidecars = roster.read(self._layout, reply.responses[0].response_range.kvs)
        if name not in sidecars:
            raise NotFound(f"the fleet has no sidecar {quoted(name)}; `fleet status` lists them")
        key, sidecar = self._layout.entry_key(name), sidecars[name]
        still = [] if sidecar.runs else [unchanged(key, sidecar.modified)]
        reply = still and await self._asker.transact(compare=still, success=[delete(key)])
        if not (reply and reply.succeeded):
            raise Error(f"sidecar {quoted(name)} still holds its lease: stop it, or wait 10 s")

    async def drained(self, service: str, address: str) -> Round:
        ask = Ask(format=1, kind="lookup", service=service, addresses=[address], every_scheme=True)
        keys, recorded = await self._meant(service, await self._quick(ask))
        result = await self._asker.drained(keys, recorded or [address], 0, self._timeout)
        if not any(each.knows for each in result.answers.values()):
            raise NotFound(f"no sidecar has seen {address} in {service}; is it a typo?")
        return result

    async def order(self, draft: Rule, wait: bool, lasts: float | None) -> Outcome:
        """Write the draft for the records that its `service` and `published` mean."""
        _check_size([draft])
        published, planned = list(filter(None, [draft.published])), [] if draft.cleared else [draft]
        ask = Ask(
            format=1, kind="lookup", service=draft.service, addresses=published, rules=planned
        )
        found = await self._quick(ask)
        keys, recorded = await self._meant(draft.service, found, draft.cleared)
        if draft.kind == "disable" and draft.cleared:  # the instance may be gone by now
            stored = (await self._stored()).rules.values()
            same = (
                r for r in stored if r.keys == keys and draft.published in (r.address, r.published)
            )
            recorded = sorted({*recorded, *(rule.address for rule in same)})
        if draft.kind == "disable" and not (recorded or self._force):
            raise NotFound(f"no sidecar has {draft.published} in {draft.service}; --force goes on")
        # Each sidecar has previewed the draft on what it found. That will do, if all agree.
        answers = found.about(keys)
        findings = {(each.knows, each.keys, *each.addresses) for each in answers.values()}
        agreed = findings == {(True, keys, *recorded)}
        preview = Preview(answers, self._asker.began_at) if agreed else None
        outcome = await self._write(draft.made_for(keys, recorded), lasts, preview)
        if wait:
            ask = Ask(format=1, kind="confirm", keys=keys, rules=outcome.rules)
            outcome.round = await self._asker.ask(ask, self._timeout)
        if outcome.round and outcome.round.complete:
            stored_now = (await self._stored()).rules
            for rule in outcome.rules:
                if (now := stored_now.get(self._layout.rule_key(rule))) != rule:
                    raise Error(f"meanwhile the rule has become: {now or 'lost by etcd'}")
        return outcome

    async def _meant(
        self, service: str, result: Round, clearing: bool = False
    ) -> tuple[Scope, list[str]]:
        """From a lookup: the service's keys, and its records' addresses for the published one."""
        answers = [each for each in result.answers.values() if each.keys]
        recorded = sorted({*each.addresses for each in answers})
        if self._keys:
            return self._keys, recorded
        scopes = {each.keys for each in answers if each.keys and (each.knows or self._force)}
        if not scopes and (clearing or self._force):
            scopes = {r.keys for r in (await self._stored()).rules.values() if r.service == service}
        if not (scopes or result.answers or result.laggards):
            raise NotFound(f"no sidecar has joined the fleet {quoted(self._layout.prefix)}")
        if not scopes:
            silent = f" ({result.why_not()})" if result.laggards else ""
            way = "--force goes on" if answers else "--prefix names its keys"
            raise NotFound(f"no sidecar knows a service {quoted(service)}{silent}; {way}")
        for scope in scopes:
            if all(map(scope.covers, scopes)):
                return scope, recorded
        choices = " and ".join(quoted(each.prefix) for each in sorted(scopes)[:5])
        raise Error(f"sidecars call both {choices} {quoted(service)}; choose with --prefix")

    async def _write(
        self, drafts: list[Rule], lasts: float | None, preview: Preview | None
    ) -> Outcome:
        """If another operator writes in between, look again: the two together may leave nothing."""
        rules_range = KeyRange(self._layout.rules)
        while True:
            stored, unix = await self._stored(), time.time()
            rules = {self._layout.rule_key(each): each for each in drafts}
            for key, rule in rules.items():  # clocks differ, and the later rule must look later
                earlier = stored.rules[key].at + 0.001 if key in stored.rules else 0
                rules[key] = replace(rule, at=round(max(unix, earlier), 3), by=_who())
            self._check(list(rules.values()), stored, unix)
            asker, lease, notes, seen = self._asker, 0, list[str](), stored.revision
            if drafts[0].cleared:
                lease = await asker.in_time(asker.key.grant(FORGET_AFTER))
            else:
                preview = preview or Preview(await self._preview(drafts), stored.revision)
                notes, seen = self._notes(preview), min(seen, preview.revision)
            over = [k for k, r in stored.rules.items() if (r.until or unix) + FORGET_AFTER < unix]
            if lasts:  # from now: the questions may have taken seconds
                until = round(time.time() + lasts, 3)
                rules = {key: replace(rule, until=until) for key, rule in rules.items()}
            changes = [put(key, rule, lease) for key, rule in rules.items()]
            changes += [delete(key) for key in over[:MAX_PRUNED] if key not in rules]
            no_newer: dict[str, Any] = {"key": rules_range.start, "range_end": rules_range.end}
            no_newer |= {"target": "MOD", "result": "LESS", "mod_revision": seen + 1}
            if (await self._asker.transact(compare=[no_newer], success=changes)).succeeded:
                return Outcome(list(rules.values()), notes)
            preview = None

    def _check(self, rules: list[Rule], stored: Stored, unix: float) -> None:
        _check_size(rules)
        for other in stored.rules.values():
            if other.in_force(unix) and any(_stands_against(other, rule) for rule in rules):
                way = f"clear it with --prefix {quoted(other.keys.prefix)}"
                if not self._force:
                    raise Error(f"this rule would stay in force: {other}; {way}, or use --force")
        in_force = {key for key, rule in stored.rules.items() if rule.in_force(unix)}
        in_force |= set(map(self._layout.rule_key, rules))
        if len(in_force) > MAX_RULES and not rules[0].cleared:
            raise Error(f"the fleet has {MAX_RULES} rules already; clear some")

    async def _preview(self, rules: list[Rule]) -> dict[str, Answer]:
        result = await self._quick(Ask(format=1, kind="preview", keys=rules[0].keys, rules=rules))
        if not (result.answers or self._force):
            raise Error(f"nothing was written: {result.why_not()}; --force goes on")
        return result.answers

    def _notes(self, preview: Preview) -> list[str]:
        """Raises if a sidecar objects."""
        for name, answer in preview.answers.items():
            if answer.objection and not self._force:
                raise Error(f"on sidecar {name}, {answer.objection}; --force goes on")
        return list(dict.fromkeys([*each.notes for each in preview.answers.values()]))

    async def _quick(self, ask: Ask) -> Round:
        soon = time.monotonic() + QUICK

        def enough(so_far: Round) -> bool:
            found = any(a.knows or ask.kind != "lookup" for a in so_far.answers.values())
            nobody_left = not so_far.expected
            return (found or nobody_left) if time.monotonic() > soon else (found and nobody_left)

        return await self._asker.ask(ask, SLOW, enough)

    async def _stored(self) -> Stored:
        reply = await self._asker.transact(success=[under(self._layout.rules)])
        stored = {kv.key: kv.value for kv in reply.responses[0].response_range.kvs}
        return Stored(*self._layout.read_rules(stored), reply.header.revision)


def _check_size(rules: list[Rule]) -> None:
    longest = (replace(rule, until=LATEST) for rule in rules)
    if any(len(msgspec.json.encode(rule)) > MAX_RULE_BYTES for rule in longest):
        raise Invalid(f"a rule may have {MAX_RULE_BYTES} bytes at most; shorten the reason")


def _stands_against(other: Rule, new: Rule) -> bool:
    """Whether a rule for other keys would keep the new one from doing what it seems to."""
    if other.kind != new.kind or other.keys == new.keys or not other.keys.overlaps(new.keys):
        return False
    if new.kind == "disable":
        return new.cleared and (other.address == new.address or other.published == new.published)
    return new.cleared or (new.kind == "canary" and new.keys.covers(other.keys))


def _who() -> str:
    with suppress(KeyError, OSError):  # a container's user may have no name
        return f"{getpass.getuser()}@{socket.gethostname()}"
    return socket.gethostname()
