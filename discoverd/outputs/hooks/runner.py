"""Starts, refreshes and stops the configured hooks."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager
from pathlib import Path

from discoverd.config.schema import EVERY_SERVICE, Config, HookConfig
from discoverd.errors import Invalid, quoted
from discoverd.outputs.context import Context
from discoverd.outputs.hooks.command import is_program
from discoverd.outputs.hooks.hook import Hook
from discoverd.util import tasks
from discoverd.v1.replies import HookStatus
lazy from discoverd.outputs.hooks.template import Template  # Jinja2 costs 2 MB


def load_templates(configs: dict[str, HookConfig]) -> dict[str, Template]:
    templates = {}
    for name, config in configs.items():
        if config.template:
            try:
                templates[name] = Template(config.template, config.service == EVERY_SERVICE)
            except Invalid as error:
                raise Invalid(f"hooks.{name}: {error}") from None
    return templates


def check_surroundings(configs: dict[str, HookConfig], folder: Path) -> None:
    """For `check` only. A running daemon tries again, since these may yet appear."""
    for name, config in configs.items():
        if config.path and not config.path.parent.is_dir():
            raise Invalid(f"hooks.{name}.path: there is no folder {config.path.parent}")
        for setting, argv in (("check", config.check), ("command", config.command)):
            if argv and not is_program(argv[0], folder):
                raise Invalid(f"hooks.{name}.{setting}: there is no program {quoted(argv[0])}")


@asynccontextmanager
async def serve(context: Context) -> AsyncGenerator[None]:
    runner = _Runner(context)
    context.reports["hooks"] = runner.status
    context.reloads.append(runner.reloading)
    runner.start()
    try:
        yield
    finally:
        await runner.retain({})


class _Runner:
    def __init__(self, context: Context) -> None:
        self._context, self._config = context, context.config
        self._templates = load_templates(context.config.hooks)
        self._running: dict[str, tuple[Hook, asyncio.Task[None]]] = {}

    @asynccontextmanager
    async def reloading(self, config: Config) -> AsyncGenerator[None]:
        """After a refused reload the config is the old one, and failed hooks are only retried."""
        if config is not self._config:
            self._templates = await asyncio.to_thread(load_templates, config.hooks)
            self._config = config
        await self.retain(config.hooks)
        yield
        self.start()
        await asyncio.sleep(0)  # in which the new hooks subscribe

    async def retain(self, configs: dict[str, HookConfig]) -> None:
        """Stop the hooks that these settings remove or change."""
        ended = [n for n, (hook, _) in self._running.items() if configs.get(n) != hook.config]
        await tasks.cancel([self._running.pop(name)[1] for name in ended])

    def start(self) -> None:
        for name, config in self._config.hooks.items():
            if name not in self._running:
                hook = Hook(name, config, self._context)
                self._running[name] = hook, self._context.supervisor.spawn(hook.run())
            self._running[name][0].refresh(self._templates.get(name))
        # A hook that comes back, or back to a service, cannot go by what it applied back then.
        in_use = {hook.file.name for hook, _ in self._running.values()}
        self._context.supervisor.spawn(self._context.store.discard_others("hook-*", in_use))

    def status(self) -> dict[str, HookStatus]:
        return {name: hook.status() for name, (hook, _) in self._running.items()}
