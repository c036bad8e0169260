"""A daemon's part in its fleet: it joins, applies the rules, and answers questions."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress
from functools import partial
from itertools import islice

import structlog
from msgspec.structs import replace

from discoverd.catalog.catalog import Catalog
from discoverd.config.schema import Config
from discoverd.errors import Error, Invalid
from discoverd.fleet.answers import Answers
from discoverd.fleet.continuity import Continuity, Marks
from discoverd.fleet.gate import Gate
from discoverd.fleet.layout import MAX_ASKS, Answer, Ask, Layout, decode, put
from discoverd.fleet.orders import Orders, SavedRules
from discoverd.fleet.overview import Overview
from discoverd.fleet.presence import Presence
from discoverd.ingest.writer import Writer
from discoverd.model import FRESH_FOR, KeyRange, Lost, Record
from discoverd.state import warm_start
from discoverd.state.store import Store
from discoverd.util import tasks, turns
from discoverd.util.backoff import Backoff
from discoverd.v1.replies import FleetStatus

RUN_FILE, RULES_FILE, MARKS_FILE = "fleet-id", "fleet-rules", "fleet-marks"

log = structlog.get_logger()


class Member:
    def __init__(
        self, config: Config, catalog: Catalog, writer: Writer, answers: Answers, store: Store
    ) -> None:
        self._layout = layout = Layout(config.fleet.prefix or "")
        self._catalog, self._writer, self._store = catalog, writer, store
        self._clock = clock = catalog.clock
        self.name = config.fleet_name
        self.orders = Orders(layout, store.load(RULES_FILE, SavedRules), clock.unix())
        marks, save = store.load(MARKS_FILE, Marks), partial(self._save, MARKS_FILE)
        self._continuity = continuity = Continuity(layout.entry_key(self.name), marks, clock, save)
        self.gate = Gate(
            writer, layout.orders, self.orders, continuity, clock, self._explain_unknown
        )
        # Of the ranges that the catalog reads, those that may be listed and those that must wait.
        self._open, self._waiting = set[KeyRange](), set[KeyRange]()
        self._wanted, self._explained = asyncio.Event(), ""
        self._last_saved: dict[str, object] = {}
        # It outlasts a kill, so that the next run takes over from this one.
        self._run = store.load(RUN_FILE, str) or secrets.token_hex(8)
        self.presence = Presence(
            config.etcd, layout, self.name, self._run, continuity, self.gate.in_reach, clock
        )
        self.overview = Overview(self.presence.key, layout, clock)
        self._answers = answers
        self._logged: set[str] = set()
        catalog.rulebook.set(self.orders.in_force(clock.unix()))

    def key_ranges(self) -> set[KeyRange]:
        """Tell the roster what the catalog reads now, and return what the mirror may follow."""
        roster = self._catalog.roster
        self.presence.reads(roster.by_range, (each.root for each in roster.patterns.values()))
        self._open &= (wanted := self._catalog.key_ranges)
        self._waiting, self._explained = wanted - self._open, ""
        if self._waiting:
            self._wanted.set()
        return {self._layout.orders, *self._open}

    def status(self) -> FleetStatus:
        unix, key = self._clock.unix(), self.presence.key
        joined = key.written.is_set() and not key.failing
        problems = list(islice(self.orders.problems(unix), 100))
        if self.presence.twins:
            problems.append(f"another running daemon is named {self.name!r} too")
        if self.gate.error:
            problems.append(f"the rules cannot be followed: {self.gate.error}")
        if not joined:
            problems.append(f"it is not on the roster, or cannot renew its place: {key.error}")
        rules = list(map(str, self.orders.in_force(unix)))
        return FleetStatus(self._layout.prefix, self.name, joined, rules, problems)

    async def run(self, opened: Callable[[], None], save: Callable[[], Awaitable[None]]) -> None:
        """`save` stores the sets, so that a restart cannot undo what an answer has said."""
        await self._save(RUN_FILE, self._run)
        async with aclosing(tasks.Supervisor()) as answering:
            obeying = self._obey(answering, save)
            await tasks.race(
                self.presence.run(),
                self._keep_saved(),
                self._keep_opening(opened),
                obeying,
                answering.failure(),
            )

    async def _save(self, name: str, value: object) -> None:
        self._last_saved[name] = value
        with suppress(TimeoutError):  # a hung disk holds up receipts, but no rule
            await asyncio.wait_for(self._store.save(name, value), 1)

    async def _keep_saved(self) -> None:
        while True:
            await asyncio.sleep(tasks.until_beat(1))
            for name in filter(self._store.has_failed, list(self._last_saved)):
                await self._store.save(name, self._last_saved[name])

    async def _keep_opening(self, opened: Callable[[], None]) -> None:
        """A receipt must know that a sidecar reads some keys before that serves them from etcd."""
        key = self.presence.key
        while True:
            await self._wanted.wait()
            while not (self.gate.has_rules and (key.written.is_set() or key.out_of_space)):
                self._explain_unknown()
                await asyncio.sleep(0.02 if self.gate.listed and not key.failing else 0.1)
            self._wanted.clear()
            self._open |= self._waiting
            opened()

    def _explain_unknown(self) -> None:
        key = self.presence.key
        why = self.gate.error or (key.error if key.failing else "")
        if self._waiting and why and why != self._explained:
            self._explained = why
            self._writer.lose(Lost(list(self._waiting), f"not in the fleet yet: {why}"))

    async def _obey(
        self, supervisor: tasks.Supervisor, save: Callable[[], Awaitable[None]]
    ) -> None:
        running: dict[Record, asyncio.Task[None]] = {}
        saved: tuple[object, float] = None, 0.0
        while True:
            await tasks.wait_for_event(self.gate.changed, tasks.until_beat(1))  # rules run out
            asks, unix = list(self.orders.asks.values()), self._clock.unix()
            # First, since a rule that is kept is no news after a restart.
            await self._continuity.save()
            # Before the sets, so that a warm start never has records without their rules.
            rules = dict(self.orders.rules), set(self.orders.kept)
            if self.orders.known and (rules != saved[0] or unix > saved[1] + 600):
                await self._save(RULES_FILE, self.orders.save())
                saved = rules, unix
            await self.gate.apply_rules()
            self._log_problems()
            await tasks.cancel([running.pop(each) for each in running.keys() - set(asks)])
            busy = sum(not task.done() for task in running.values())
            for ask in islice((a for a in asks if a not in running), MAX_ASKS - busy):
                running[ask] = supervisor.spawn(self._answer(ask, save))

    def _log_problems(self) -> None:
        problems = set(islice(self.orders.problems(self._clock.unix()), 100))
        for problem in problems - self._logged:
            log.error("a fleet rule needs attention", problem=problem)
        self._logged = problems

    async def _answer(self, record: Record, save: Callable[[], Awaitable[None]]) -> None:
        try:
            ask = decode(record.value, Ask)
        except Invalid as error:
            log.warning("a fleet question cannot be read", reason=str(error))
            return
        while not self.presence.entry.serves(ask.keys):  # a reload may change that
            await asyncio.sleep(0.5)
        key = self._layout.answers_to(record.key)
        since, backoff = self._catalog.versions.last, Backoff(0.002, 0.2)
        told, tell_at = None, self._clock.awake() + 0.3  # most waits are over by then
        while True:
            if ask.kind in ("lookup", "preview"):  # these read whole sets
                await turns.warm(lambda: self._think(ask, record, since))
            joined = self.presence.key.revision
            try:
                answer = replace(self._think(ask, record, since), number=ask.number)
            except Invalid as error:
                answer = Answer(number=ask.number, wait=f"the question is bad: {error}")
            if not answer.wait and ask.kind in ("confirm", "drain"):
                await save()
                if self._store.error:  # an older state must not come back
                    await self._store.discard(warm_start.FILE)
            if not answer.wait or (answer != told and self._clock.awake() >= tell_at):
                with suppress(Error):
                    change = put(key + self.presence.id, answer, record.lease)
                    if await self.presence.put(change, joined):
                        if not answer.wait:
                            return
                        told, tell_at = answer, self._clock.awake() + 1
            await asyncio.sleep(backoff.next())

    def _think(self, ask: Ask, record: Record, since: int) -> Answer:
        answers = self._answers
        if ask.kind == "status":
            answer = answers.status()
            return replace(answer, notes=answer.notes + self.status().problems[:10])
        if ask.kind in ("lookup", "preview"):
            if not self._catalog.ready:
                return Answer(wait="it is starting")
            if ask.kind == "lookup":
                return answers.lookup(ask)
            return answers.preview(ask.keys, ask.rules)
        if why := self._continuity.why_wait():
            return Answer(wait=why)
        if self._clock.now() > self.gate.applied_at + FRESH_FOR:
            return Answer(wait=f"its rules are stale: {self.gate.error or 'etcd is slow'}")
        newcomer = self.presence.first_joined > record.created and self._continuity.unbroken
        if ask.kind == "drain":
            revision = min(ask.revision or record.created, record.created)
            return answers.drain(ask, revision, newcomer)
        for rule in ask.rules:
            if why := self.orders.why_not_in_force(rule, self._clock.unix()):
                return Answer(wait=why)
        return answers.confirm(ask, since, newcomer and not self._catalog.has_stood_in)
