"""One hook: reconciles what it last applied with the current set."""

import asyncio
import os
from contextlib import suppress
from enum import Enum, auto
from functools import partial
from pathlib import Path
from typing import NamedTuple

import structlog
from xxhash import xxh3_64_hexdigest

from discoverd.catalog.freshness import Source
from discoverd.catalog.view import View
from discoverd.config.schema import HookConfig
from discoverd.delivery.subscription import Delivery, Kind, Subscription
from discoverd.errors import Error, Unavailable
from discoverd.model import Instance
from discoverd.outputs.context import Context
from discoverd.outputs.hooks import stdin
from discoverd.outputs.hooks.command import Commands
from discoverd.outputs.hooks.ledger import Ledger, LedgerFile
from discoverd.outputs.hooks.reading import Reading, Set
from discoverd.util import files
from discoverd.util.backoff import Backoff
from discoverd.util.tasks import wait_for_event
from discoverd.v1.replies import HookStatus
lazy from discoverd.outputs.hooks.template import Template

HOOK = Kind("hook", routes=True, every_service=True, limited=False)
LOOK_INTERVAL = 1.0  # how soon a deleted file is noticed

log = structlog.get_logger()


class _Run(NamedTuple):
    content: bytes | None
    on_disk: bytes | None
    stdin: bytes
    unsure: dict[str, Instance]  # the ledger's, until the run succeeds
    outcome: Ledger


class _NoRun(Enum):
    IN_STEP = auto()
    WAITING_FOR_ETCD = auto()


class Hook:
    def __init__(self, name: str, config: HookConfig, context: Context) -> None:
        self.config = config
        self._name, self._context = name, context
        self._store, self._time = context.store, context.catalog.clock.awake
        self._commands = Commands(
            context.folder, config.timeout, self._store.folder / f"pid-{name}"
        )
        self._next_run_at = 0.0
        self._due = True  # it must look at the set again, even if that is the same
        self._like: os.stat_result | None = None  # the file as last seen, for its owner and mode
        # One that feeds another service or file has been told nothing yet.
        purpose = xxh3_64_hexdigest(f"{config.service} {config.path}".encode())
        self.file = LedgerFile(self._store, f"hook-{name}-{purpose}")
        self._ledger = Ledger()
        self._command = xxh3_64_hexdigest(repr(config.command).encode())
        self._template: Template | None = None
        self._reading = Reading(context, config.service)
        self._subscription: Subscription | None = None
        self._retry = asyncio.Event()
        self._error: str | None = None
        self._runs = self._failures = 0

    def refresh(self, template: Template | None) -> None:
        """Take a newly loaded template, and reconcile or retry at once."""
        self._template = template
        self._retry.set()
        self._due = True
        if self._subscription:
            self._subscription.wake()

    def status(self) -> HookStatus:
        status = HookStatus(self.config.service, "waiting", self._error, self._runs, self._failures)
        if self._error or self._ledger.owed:
            status.state = "failing" if self._error else "running"
        elif self._subscription and self._subscription.is_current:
            status.state = "applied"
        return status

    async def run(self) -> None:
        backoff = Backoff(1, 30)
        with self._context.consumers.subscribe(HOOK, self._name) as subscription:
            self._subscription = subscription
            subscription.follow(self._reading.views([]))
            self._ledger = await self.file.load()
            if self._ledger.applied is not None and self._ledger.command is None:
                await self.file.adopt(self._ledger, self._command)
            await self._commands.await_orphan()
            while delivery := await self._next(subscription):
                self._retry.clear()
                try:
                    with suppress(Unavailable):  # unknown: leave everything alone
                        if await self._reconcile(subscription.views):
                            subscription.acknowledge(delivery)
                except Exception as error:  # whatever is wrong with one hook, the daemon goes on
                    self._failures += 1
                    if str(error) != self._error:
                        log.error("hook failed", hook=self._name, reason=str(error))
                    self._error = str(error)
                else:
                    self._error = None
                    backoff.reset()
                if self._error is not None:  # out here, or the traceback would keep the run alive
                    await wait_for_event(self._retry, backoff.next())
                    self._due = True

    async def _next(self, subscription: Subscription) -> Delivery | None:
        """Wait until there may be something to do."""
        await asyncio.sleep(self._next_run_at - self._time())
        path = self.config.path
        timeout = LOOK_INTERVAL if path else None
        while delivery := await subscription.next(0 if self._due else timeout):
            had = subscription.views
            if delivery.services_changed and (views := self._reading.views(had)) != had:
                subscription.follow(views)
                self._due = True
                await asyncio.sleep(0)  # with many services, that was a turn's work
            elif (
                delivery.views
                or self._due
                or (delivery.services_changed and not subscription.is_current)
                or (path and not os.access(path, os.F_OK))
            ):
                break
        self._due = False
        return delivery

    async def _reconcile(self, views: list[View]) -> bool:
        """Return whether the file and the command are now in step with the views."""
        ledger, path = self._ledger, self.config.path
        if path and ledger.unchecked:  # the daemon was killed in the middle of a check
            await asyncio.to_thread(self._read, path)
            await self._restore()
        sets = await self._reading.sets(views, resolved=bool(path))
        run = await asyncio.to_thread(self._plan, sets)
        if isinstance(run, _NoRun):
            return run is _NoRun.IN_STEP
        self._runs += 1
        self._next_run_at = self._time() + self.config.min_interval
        ledger.owed, ledger.unsure = True, run.unsure
        await self._apply(run)
        self._ledger = run.outcome
        await self._save()
        log.info("hook applied", hook=self._name, instances=len(run.outcome.applied or ()))
        return True

    def _plan(self, sets: dict[str, Set]) -> _Run | _NoRun:
        """For a thread."""
        ledger, path, template = self._ledger, self.config.path, self._template
        on_disk = self._read(path) if path else None
        in_use = on_disk is not None if path else ledger.applied is not None or self.file.was_lost
        if in_use and self._is_guess(sets):
            return _NoRun.WAITING_FOR_ETCD

        content = template.render(sets) if template else None
        is_new = ledger.applied is None or ledger.command != self._command
        due = ledger.owed or is_new or content != on_disk
        current, canaries = self._reading.by_key(sets), self._reading.canaries(sets)
        differences = ledger.differences(current)
        differs = any(differences.values()) or canaries != ledger.canaries
        if not due and (path or not differs):
            self.file.share(ledger, current)
            return _NoRun.IN_STEP
        unsure = {
            k: each for told in (ledger.unsure, *differences.values()) for k, each in told.items()
        }
        encode = stdin.of_all if self._reading.of_all else stdin.of_one
        text = encode(sets, differences) if self.config.check or self.config.command else b""
        outcome = Ledger(current, canaries=canaries, command=self._command)
        return _Run(content, on_disk, text, unsure, outcome)

    def _is_guess(self, sets: dict[str, Set]) -> bool:
        """Saved state may be older than what was applied, and fallback addresses are a guess."""
        sources = {each.source for each in sets.values()}
        if Source.ETCD in sources:  # a prefix that etcd refuses must not hold up the others
            sources = {each.source for each in sets.values() if not each.refused}
        return Source.FALLBACK in sources or (Source.SAVED in sources and not self._ledger.owed)

    async def _apply(self, run: _Run) -> None:
        config, ledger, content, on_disk = self.config, self._ledger, run.content, run.on_disk
        if content != on_disk and config.check:
            ledger.unchecked, ledger.previous = True, on_disk
        await self._save()
        try:
            if content != on_disk:
                await self._write(content)
            if config.check:
                await self._commands.run(config.check, run.stdin)
        except BaseException:  # cancellation too: a file that failed would block the next start
            if ledger.unchecked:
                await self._restore()
            raise
        if ledger.unchecked:
            ledger.unchecked, ledger.previous = False, None
            await self._save()
        if config.command:
            await self._commands.run(config.command, run.stdin)

    async def _restore(self) -> None:
        await self._write(self._ledger.previous)
        self._ledger.unchecked, self._ledger.previous = False, None
        await self._save()

    def _read(self, path: Path) -> bytes | None:
        try:
            self._like = path.stat()
            return path.read_bytes()
        except FileNotFoundError:
            return None
        except OSError as error:
            raise Error(f"cannot read {path}: {error.strerror}") from None

    async def _write(self, content: bytes | None) -> None:
        assert self.config.path is not None
        path = Path(os.path.realpath(self.config.path))  # through a link, not over it
        if content is None:
            await self._store.in_order(partial(path.unlink, missing_ok=True))
        else:
            like = self._like
            mode = like.st_mode & 0o777 if like else 0o644
            owner = (like.st_uid, like.st_gid) if like else (-1, -1)
            try:
                await self._store.in_order(
                    partial(files.replace, path, content, mode=mode, owner=owner)
                )
            except OSError as error:
                raise Error(f"cannot write {path}: {error.strerror}") from None

    async def _save(self) -> None:
        await self.file.save(self._ledger)
