"""Logs the chronicle's entries, has a thread save them, and answers questions about them."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import chain
from pathlib import Path

import msgspec
import structlog
from msgspec import UNSET

from discoverd.catalog.catalog import Catalog
from discoverd.errors import TooMany, Unavailable
from discoverd.model import slices
from discoverd.state.history.archive import Archive
from discoverd.state.history.book import MAX_ROWS, LevelRow, Question
from discoverd.state.history.chronicle import Chronicle
from discoverd.state.history.entry import EVERY, Entry
from discoverd.state.history.reasons import DELETED, GONE, LEASE_ENDED
from discoverd.state.history.timeline import timeline
from discoverd.util import tasks, turns
from discoverd.util.pieces import with_commas
from discoverd.v1.incidents import History, Timeline

GATHER = 0.05  # so that consumers are served first, and a transaction's entries stay together
SAVE_EVERY, HEARTBEAT = 1.0, 50.0
ASK_ETCD, ASK_DISK = 2.0, 10.0  # time-outs
MAX_READS = 10  # they share one thread with the saves
MAX_VERSIONS, OTHERS = 20, "other versions"  # of one level

log = structlog.get_logger()


class Recorder:
    def __init__(
        self,
        catalog: Catalog,
        folder: Path,
        ended_leases: Callable[[set[int]], Awaitable[set[int]]],
    ) -> None:
        self._catalog, self._clock, self._ended_leases = catalog, catalog.clock, ended_leases
        self._noted, self._due = asyncio.Event(), asyncio.Event()
        self._chronicle = Chronicle(catalog, self._noted.set)
        self._archive, self._thread = Archive(folder, self._clock.unix), ThreadPoolExecutor(1)
        self._gathering = asyncio.Lock()
        self._entries: list[Entry] = []  # logged, and not yet handed to the thread
        self._levels: list[LevelRow] = []
        self._stopped, self._reading = False, 0

    @property
    def error(self) -> str | None:
        return self._archive.error

    async def run(self) -> None:
        await tasks.race(self._keep_gathering(), self._keep_saving())

    async def stop(self) -> None:
        """Call after `run`."""
        await self._gather()
        await self._count()
        self._stopped = True
        self._entries.append(Entry(self._clock.unix(), EVERY, 0, "stale", "the daemon stopped"))
        await self._save()

    async def history(
        self, name: str | None, since: float, address: str | None, limit: int | None
    ) -> list[bytes]:
        """A `History` of one service or of all, as parts of its JSON. `since` is in seconds."""
        scopes = self._chronicle.scopes(name) if name else []
        limit = MAX_ROWS if limit is None else limit
        question = Question(self._clock.unix() - since, scopes, address, limit)
        await self._require(name)
        floods = [e for e in self._chronicle.quota.summaries() if not name or e.service in scopes]
        return await self._ask(lambda archive: _history(archive, question, name, floods))

    async def timeline(self, name: str, since: float) -> Timeline:
        await self._require(name)
        scopes, end = self._chronicle.scopes(name), self._clock.unix()

        def read(archive: Archive) -> Timeline:
            counts = chain(*archive.read(lambda book: book.levels(name, end - since)))
            flips = chain(*archive.read(lambda book: book.flips(scopes)))
            return timeline(counts, flips, end - since, end)

        return await self._ask(read)

    async def _require(self, name: str | None) -> None:
        """Bring the archive up to date. A service that is gone still has its history."""
        if name and name not in self._catalog.services:
            known = await self._ask(lambda archive: archive.read(lambda book: book.knows(name)))
            if not any(known) and not any(each.service == name for each in self._entries):
                self._catalog.service(name)
        await self._gather()
        await self._count()
        if self._entries or self._levels:
            self._save()

    async def _ask[T](self, read: Callable[[Archive], T]) -> T:
        if self._reading >= MAX_READS:
            raise TooMany(f"{MAX_READS} reads of the history are waiting already")
        self._reading += 1
        try:
            return await asyncio.wait_for(self._in_thread(read, self._archive), ASK_DISK)
        except TimeoutError:
            raise Unavailable("the history's disk does not answer") from None
        finally:
            self._reading -= 1

    async def _keep_gathering(self) -> None:
        while True:
            await tasks.wait_for_event(self._noted, None)
            # A lease may end soon after its key was deleted, so etcd is asked at once.
            await asyncio.sleep(0 if self._chronicle.unexplained else GATHER)
            await self._gather()
            self._due.set()

    async def _keep_saving(self) -> None:
        while True:
            await self._count()
            await self._save()
            await asyncio.sleep(SAVE_EVERY)
            flooded = self._chronicle.quota.summaries()
            await tasks.wait_for_event(self._due, SAVE_EVERY if flooded else HEARTBEAT)
            if not self._catalog.ready:  # it would only slow down the first list
                await asyncio.sleep(SAVE_EVERY)

    async def _gather(self) -> None:
        async with self._gathering:
            chronicle, count = self._chronicle, len(self._chronicle.entries)
            await self._explain(unexplained := chronicle.unexplained[:])
            del chronicle.unexplained[: len(unexplained)]
            await turns.finish(self._take_entries(count))
            await turns.finish(chronicle.count_barred())

    async def _count(self) -> None:
        await turns.warm(lambda: [each.table.counts for each in self._chronicle.changed])
        await turns.finish(self._take_levels())

    async def _explain(self, unexplained: list[tuple[Entry, int]]) -> None:
        if not unexplained:
            return
        with suppress(Exception):  # whatever the fault, the cause stays unknown
            asking = tasks.apart(self._ended_leases({lease for _, lease in unexplained}))
            ended = await asyncio.wait_for(asking, ASK_ETCD)
            for entry, lease in unexplained:
                why = LEASE_ENDED if lease in ended else DELETED
                entry.reason = entry.reason.replace(GONE, why, 1)

    def _take_entries(self, count: int) -> Iterator[None]:
        entries = self._chronicle.entries
        while count > 0:
            self._keep(entries[: (size := min(count, 100))])
            del entries[:size]
            count -= size
            yield

    def _take_levels(self) -> Iterator[None]:
        changed = self._chronicle.changed
        for service in list(changed):
            changed.pop(service, None)
            ready = _level(service.table.counts.ready) if service.freshness.known else None
            at = service.whole.changed_at / 1e6 if ready else self._clock.unix()
            self._levels.append((min(at, self._clock.unix()), service.name, ready))
            yield
        del self._levels[:-MAX_ROWS]  # while the disk hangs

    def _keep(self, entries: list[Entry]) -> None:
        for entry in entries:
            log.info(**msgspec.to_builtins(entry.shown()))
        self._entries += entries
        del self._entries[:-MAX_ROWS]

    def _save(self) -> asyncio.Future[None]:
        self._keep(self._chronicle.quota.take(self._clock.now(), self._stopped))
        entries, levels, self._entries, self._levels = self._entries, self._levels, [], []
        return asyncio.shield(
            self._in_thread(self._archive.write, entries, levels, not self._stopped)
        )

    def _in_thread[T](self, work: Callable[..., T], *arguments: object) -> asyncio.Future[T]:
        return asyncio.wrap_future(self._thread.submit(work, *arguments))


def _level(ready: dict[str, int]) -> str:
    if len(ready) > MAX_VERSIONS:
        ranked = sorted(ready.items(), key=lambda each: (-each[1], each[0]))
        others = sum(count for _, count in ranked[MAX_VERSIONS:])
        ready = dict([*ranked[:MAX_VERSIONS], (OTHERS, others)])
    return msgspec.json.encode(ready, order="sorted").decode()


def _history(
    archive: Archive, question: Question, name: str | None, floods: list[Entry]
) -> list[bytes]:
    answers = [*archive.read(lambda book: book.events(question)), (floods, len(floods))]
    entries = [*found for found, _ in answers]
    entries = sorted(entries[max(0, len(entries) - question.limit) :], key=lambda each: each.time)
    earlier = sum(count for _, count in answers) - len(entries)
    head = History(events=[], earlier=earlier, warning=archive.warning or UNSET)
    before, _, after = msgspec.json.encode(head).partition(b"]")
    # In slices, since one long call would keep the event loop's thread waiting.
    parts = [msgspec.json.encode([e.shown(name) for e in part])[1:-1] for part in slices(entries)]
    return [before, *with_commas(parts), b"]", after, b"\n"]
