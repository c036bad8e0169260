"""Wires the pipeline together, and handles signals and reloads."""

import asyncio
import gc
import resource
import signal
from contextlib import AsyncExitStack, suppress
from typing import TYPE_CHECKING
from urllib.parse import quote

import structlog

from discoverd import __version__
from discoverd.config.load import Sources
from discoverd.config.schema import Config
from discoverd.errors import Invalid
from discoverd.etcd.connection import check_files
from discoverd.etcd.mirror import Mirror
from discoverd.hub.context import Context
from discoverd.hub.feed import Feed
from discoverd.hub.hub import Hub
from discoverd.hub.receipts import Receipts
from discoverd.hub.resolver import Resolver
from discoverd.outputs import listeners
from discoverd.outputs.grpc import server as grpc_server
from discoverd.outputs.hooks.runner import Runner, load_templates
from discoverd.outputs.http import server as http_server
from discoverd.outputs.xds import service as xds
from discoverd.state.store import Store
from discoverd.state.warm_start import Saver
from discoverd.util import tasks
from discoverd.util.systemd import notify

if TYPE_CHECKING:
    from discoverd.outputs.hooks.template import Template

LAST_SAVE = 1.0  # a hung disk must not hold up the exit

log = structlog.get_logger()


def check(sources: Sources) -> tuple[Config, dict[str, "Template"]]:
    """Load the settings and every file that they name."""
    config = sources.load()
    check_files(config.etcd)
    listeners.tls_context(config.listen)
    if config.listen.token_file:
        listeners.Token(config.listen.token_file)
    return config, load_templates(config.hooks)


class Daemon:
    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        self._config, self._templates = check(sources)
        self._certificates = _certificates(self._config)
        self._reload_error: str | None = None
        self._hub = hub = Hub()
        self._context = Context(hub, Resolver(hub), Receipts(hub))
        self._feed = Feed(hub)
        self._mirror = Mirror(self._config.etcd, self._feed)

    async def run(self) -> None:
        """Serve until SIGTERM or SIGINT."""
        stop, reload, loop = asyncio.Event(), asyncio.Event(), asyncio.get_running_loop()
        for number, event in (signal.SIGTERM, stop), (signal.SIGINT, stop), (signal.SIGHUP, reload):
            loop.add_signal_handler(number, event.set)
        _raise_descriptor_limit()
        hub, config, context = self._hub, self._config, self._context
        await self._configure()
        ads = xds.Ads(context)
        store = Store(config.state.dir / quote(config.listen.http, safe=""))
        saver = Saver(store, config, hub, self._feed)
        hooks = Runner(context, store, self._sources.folder)
        hub.reports = {
            "etcd": self._mirror.status,
            "consumers": context.receipts.status,
            "hooks": hooks.status,
            "xds": ads.status,
            "state": lambda: {"folder": str(store.folder), "error": store.error},
            "config": lambda: {"error": self._reload_error},
        }
        saver.load()
        async with AsyncExitStack() as stack:
            listen, others = config.listen, {xds.NAME: ads.methods()}
            await stack.enter_async_context(http_server.serve(context, listen))
            await stack.enter_async_context(grpc_server.serve(context, listen, others))
            if listen.dns:
                from discoverd.outputs.dns import server as dns_server  # 3 MB that few need

                await stack.enter_async_context(dns_server.serve(context, listen.dns))
            stack.callback(hub.end)
            log.info(
                "listening", version=__version__, http=listen.http, grpc=listen.grpc, dns=listen.dns
            )
            hooks.start(config.hooks, self._templates)
            gc.freeze()  # the imports' objects would otherwise be walked by every full collection
            notify("READY=1")
            # If any of these ends, so does the daemon: better down than silently frozen.
            await tasks.race(
                stop.wait(),
                self._mirror.run(),
                self._feed.run(),
                context.resolver.run(),
                context.receipts.run(),
                saver.run(),
                hooks.run(),
                self._reload_on(reload, hooks),
            )
            notify("STOPPING=1")
            with suppress(TimeoutError):
                await tasks.within(LAST_SAVE, saver.save())
        log.info("stopped")

    async def _configure(self) -> None:
        config = self._config
        self._context.receipts.window = config.drain.window
        relist = await self._feed.configure(config)
        self._mirror.follow((service.key_range for service in config.services.values()), relist)

    async def _reload_on(self, asked: asyncio.Event, hooks: Runner) -> None:
        while True:
            await tasks.wait_for_event(asked, None)
            try:
                config, templates = await asyncio.to_thread(check, self._sources)
                for section in ("etcd", "listen", "state"):
                    if getattr(config, section) != getattr(self._config, section):
                        raise Invalid(f"a change to [{section}] needs a restart")
            except Exception as error:  # nothing in a new config may end the daemon
                self._reload_error = str(error)
                log.error("reload refused; the old config stays", reason=str(error))
                hooks.start(self._config.hooks, self._templates)
                continue
            self._config, self._templates, self._reload_error = config, templates, None
            self._context.receipts.reloading = True
            await hooks.retain(config.hooks)
            await self._configure()
            hooks.start(config.hooks, templates)
            await asyncio.sleep(0)  # in which the new hooks begin to watch
            self._context.receipts.reloading = False
            log.info("reloaded", services=len(config.services))
            if _certificates(config) != self._certificates:
                log.warning("the listeners keep their old certificates until a restart")


def _certificates(config: Config) -> list[float]:
    paths = config.listen.cert_file, config.listen.client_ca_file
    return [path.stat().st_mtime for path in paths if path and path.exists()]


def _raise_descriptor_limit() -> None:
    # The usual soft limit of 1,024 descriptors would be reached long before `limits.watchers`.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        wanted = 65536 if hard == resource.RLIM_INFINITY else min(hard, 65536)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
