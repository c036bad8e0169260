"""Starts, refreshes and stops the configured hooks."""

import asyncio
from pathlib import Path
from typing import TYPE_CHECKING, Any

from discoverd.config.schema import HookConfig
from discoverd.errors import Invalid
from discoverd.hub.context import Context
from discoverd.outputs.hooks.hook import Hook
from discoverd.state.store import Store
from discoverd.util import tasks

if TYPE_CHECKING:
    from discoverd.outputs.hooks.template import Template


def load_templates(configs: dict[str, HookConfig]) -> dict[str, "Template"]:
    templates = {}
    for name, config in configs.items():
        if config.template:
            # Jinja2 costs 2 MB, which a daemon with no templates need not carry.
            from discoverd.outputs.hooks.template import Template

            try:
                templates[name] = Template(config.template)
            except Invalid as error:
                raise Invalid(f"hooks.{name}: {error}") from None
    return templates


class Runner:
    def __init__(self, context: Context, store: Store, folder: Path) -> None:
        self._context, self._store, self._folder = context, store, folder
        self._running: dict[str, tuple[Hook, asyncio.Task[None]]] = {}
        self._ended: asyncio.Queue[asyncio.Task[None]] = asyncio.Queue()

    async def run(self) -> None:
        """Raise what a hook did not expect, and stop them all when cancelled."""
        try:
            while True:
                if not (task := await self._ended.get()).cancelled():
                    task.result()
        finally:
            await self.retain({})

    async def retain(self, configs: dict[str, HookConfig]) -> None:
        """Stop the hooks that these settings remove or change."""
        ended = [n for n, (hook, _) in self._running.items() if configs.get(n) != hook.config]
        await tasks.cancel([self._running.pop(name)[1] for name in ended])

    def start(self, configs: dict[str, HookConfig], templates: dict[str, "Template"]) -> None:
        for name, config in configs.items():
            if name not in self._running:
                hook = Hook(name, config, self._context, self._store, self._folder)
                self._running[name] = hook, asyncio.create_task(hook.run())
                self._running[name][1].add_done_callback(self._ended.put_nowait)
            self._running[name][0].refresh(templates.get(name))

    def status(self) -> dict[str, Any]:
        return {name: hook.status() for name, (hook, _) in self._running.items()}
