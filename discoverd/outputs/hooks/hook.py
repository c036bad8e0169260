"""One hook: reconciles what it last applied with the current set."""

import asyncio
from contextlib import suppress
from copy import copy
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import structlog
from xxhash import xxh3_64_hexdigest

from discoverd.catalog.view import View
from discoverd.config.schema import HookConfig
from discoverd.errors import Error, Unavailable
from discoverd.hub import sets
from discoverd.hub.context import Context
from discoverd.hub.watcher import Watcher
from discoverd.outputs.hooks import command
from discoverd.outputs.hooks.ledger import Ledger
from discoverd.state.store import Store
from discoverd.util import files
from discoverd.util.tasks import wait_for_event

if TYPE_CHECKING:
    from discoverd.outputs.hooks.template import Template

FIRST_RETRY = 1.0
LAST_RETRY = 30.0

log = structlog.get_logger()


class Hook:
    def __init__(
        self, name: str, config: HookConfig, context: Context, store: Store, folder: Path
    ) -> None:
        self.config = config
        self._name, self._context, self._store, self._folder = name, context, store, folder
        # One that feeds another service or file has been told nothing yet.
        self._file = f"hook-{name}-{xxh3_64_hexdigest(f'{config.service} {config.path}'.encode())}"
        self._ledger = Ledger()
        self._template: Template | None = None
        self._watcher = Watcher("hook", name, resolves=True)
        self._retry = asyncio.Event()
        self._error: str | None = None
        self._runs = self._failures = 0

    def refresh(self, template: "Template | None") -> None:
        """Take a newly loaded template, and reconcile or retry at once."""
        self._template = template
        self._retry.set()
        self._watcher.wake()

    def status(self) -> dict[str, Any]:
        view = self._context.hub.view(self.config.service)
        idle = "applied" if view.digest and self._watcher.has >= view.changed_at else "waiting"
        return {
            "service": self.config.service,
            "state": "failing" if self._error else "running" if self._ledger.owed else idle,
            "error": self._error,
            "runs": self._runs,
            "failures": self._failures,
        }

    async def run(self) -> None:
        hub, delay = self._context.hub, FIRST_RETRY
        self._ledger = self._store.load(self._file, Ledger) or Ledger()
        try:
            hub.watch(self._watcher, [view := hub.view(self.config.service)])
            while not (self._watcher.ended or view.closed):
                self._retry.clear()
                try:
                    with suppress(Unavailable):  # unknown: leave everything alone
                        await self._reconcile(view)
                except (Error, OSError) as error:
                    self._failures += 1
                    if str(error) != self._error:
                        log.error("hook failed", hook=self._name, reason=str(error))
                    self._error = str(error)
                    await wait_for_event(self._retry, delay)
                    delay = min(2 * delay, LAST_RETRY)
                else:
                    self._error, delay = None, FIRST_RETRY
                    await self._watcher.wait()
        finally:
            hub.unwatch(self._watcher)

    async def _reconcile(self, view: View) -> None:
        hub, ledger, path = self._context.hub, self._ledger, self.config.path
        if ledger.unchecked:  # the daemon was killed in the middle of a check
            await self._restore()
        endpoints = (
            list((await self._context.resolver.endpoints(view)).ready.values()) if path else []
        )
        hub.require(view)
        stamp, service, instances = hub.clock.last, view.service, view.members.sorted()
        head = sets.header(view) | sets.age(hub, view)
        on_disk = path.read_bytes() if path and path.exists() else None
        # Saved state may be older than what was applied, and fallback addresses are a guess.
        in_use = on_disk is not None if path else ledger.applied is not None
        if in_use and not service.listed and (service.fallback or not ledger.owed):
            return

        current = {instance.key: instance for instance in instances}
        content = None
        if self._template:
            content = await asyncio.to_thread(self._template.render, head, instances, endpoints)
        changed = content != on_disk if path else current != ledger.applied
        if changed or ledger.owed or ledger.applied is None:
            self._runs += 1
            differences = ledger.differences(current)
            stdin = msgspec.json.encode({"set": head | {"instances": instances}, **differences})
            ledger.owed = True
            ledger.unsure = ledger.unsure | {
                e.key: e for part in differences.values() for e in part
            }
            await self._apply(content, on_disk, stdin)
            self._ledger = Ledger(current)
            await self._save()
            log.info("hook applied", hook=self._name, instances=len(instances))
        self._watcher.has = stamp

    async def _apply(self, content: bytes | None, on_disk: bytes | None, stdin: bytes) -> None:
        config, ledger = self.config, self._ledger
        if content != on_disk and config.check:
            ledger.unchecked, ledger.previous = True, on_disk
        await self._save()
        try:
            if content != on_disk:
                await self._write(content)
            if config.check:
                await command.run(config.check, stdin, self._folder, config.timeout)
        except BaseException:  # cancellation too: a file that failed would block the next start
            if ledger.unchecked:
                await self._restore()
            raise
        if ledger.unchecked:
            ledger.unchecked, ledger.previous = False, None
            await self._save()
        if config.command:
            await command.run(config.command, stdin, self._folder, config.timeout)

    async def _restore(self) -> None:
        await self._write(self._ledger.previous)
        self._ledger.unchecked, self._ledger.previous = False, None
        await self._save()

    async def _write(self, content: bytes | None) -> None:
        assert self.config.path is not None
        path = self.config.path.resolve()  # through a link, not over it
        if content is None:
            await self._store.in_order(partial(path.unlink, missing_ok=True))
        else:
            mode = path.stat().st_mode & 0o777 if path.exists() else 0o644
            try:
                await self._store.in_order(partial(files.replace, path, content, mode=mode))
            except OSError as error:
                raise Error(f"cannot write {path}: {error.strerror}") from None

    async def _save(self) -> None:
        await self._store.save(self._file, copy(self._ledger))
