"""Wires the pipeline together, and handles signals and reloads."""

import asyncio
import signal
import socket
import sys
from contextlib import AsyncExitStack, aclosing, suppress
from urllib.parse import quote

import structlog
from msgspec.structs import replace

from discoverd import __version__
from discoverd.catalog.catalog import Catalog
from discoverd.catalog.roster import Remembered
from discoverd.config.load import Sources, warn_of_unread_variable
from discoverd.config.schema import Config
from discoverd.delivery.consumers import Consumers
from discoverd.delivery.receipts import Receipts
from discoverd.errors import Invalid
from discoverd.etcd.connection import check_files
from discoverd.etcd.mirror import Mirror
from discoverd.fleet.answers import Answers
from discoverd.fleet.member import Member
from discoverd.ingest.changes import Changes
from discoverd.ingest.dialer import Dialer
from discoverd.ingest.writer import Writer
from discoverd.outputs import dns, listeners
from discoverd.outputs.context import Context
from discoverd.outputs.descriptors import Descriptors
from discoverd.outputs.grpc import server as grpc
from discoverd.outputs.hooks import runner as hooks
from discoverd.outputs.http import server as http
from discoverd.outputs.xds import service as xds
from discoverd.routing.router import Router
from discoverd.state import folder, warm_start
from discoverd.state.history.recorder import Recorder
from discoverd.state.saver import Saver
from discoverd.state.store import Store
from discoverd.util import collector, tasks
from discoverd.util.clock import Clock
from discoverd.util.systemd import notify
from discoverd.v1.replies import ConfigStatus

# xDS comes before gRPC, whose port it shares, and HTTP last, since it reports on the others.
OUTPUTS = xds.serve, grpc.serve, dns.serve, hooks.serve, http.serve

LAST_SAVE = 3.0  # enough for a busy disk; a hung one must not hold up the exit
FAREWELL = 3.0  # a sidecar that cannot leave its fleet holds up receipts for a day

log = structlog.get_logger()


def check(sources: Sources) -> Config:
    """Load the settings, and try every file that they name."""
    config = sources.load()
    check_files(config.etcd)
    listeners.tls_context(config.listen)
    if config.listen.token_file:
        listeners.Token(config.listen.token_file)
    hooks.load_templates(config.hooks)
    return config


async def serve(sources: Sources) -> None:
    """Serve until SIGTERM or SIGINT."""
    sys.setswitchinterval(0.001)  # how long a thread that saves or renders may hold up the loop
    config = check(sources)
    warn_of_unread_variable(config.etcd.endpoints)
    first = config.state.dir / quote(config.listen.http, safe="")
    owner = f"{socket.gethostname()} {sources.config} {config.etcd.endpoints}"
    with folder.claimed(first, owner) as own:
        await _Daemon(sources, config, Store(own)).run()


class _Daemon:
    def __init__(self, sources: Sources, config: Config, store: Store) -> None:
        self._sources, self._config = sources, config
        self._certificates = _certificates(config)
        self._reload_error: str | None = None
        clock, supervisor = Clock(), tasks.Supervisor()
        state, self._remembered = warm_start.load(store, config, clock)
        started_at = clock.now()
        catalog, router = Catalog(clock, state.last_version), Router(supervisor)
        consumers = Consumers(catalog, router, config)
        self._writer = Writer(catalog)
        receipts, self._member = Receipts(consumers, clock), None
        if config.fleet.prefix:
            answers = Answers(catalog, router, receipts)
            self._member = Member(config, catalog, self._writer, answers, store)
            if not self._member.orders.known:  # records without their rules could be wrong
                self._remembered = Remembered(found=self._remembered.found)
        sink = self._member.gate if self._member else self._writer
        self._mirror = mirror = Mirror(config.etcd, sink, clock, state.cluster)
        self._saver = Saver(store, config, catalog, lambda: mirror.settled_cluster)
        history = Recorder(catalog, store.folder, mirror.ended_leases)
        self._context = Context(
            config=config,
            folder=sources.folder,
            catalog=catalog,
            router=router,
            consumers=consumers,
            receipts=receipts,
            store=store,
            history=history,
            supervisor=supervisor,
            descriptors=Descriptors(),
            fleet=self._member.overview.get if self._member else None,
            reports={
                "uptime_seconds": lambda: round(clock.now() - started_at, 1),
                "etcd": mirror.status,
                "state": lambda: replace(store.status(), history_error=history.error),
                "config": lambda: ConfigStatus(self._reload_error),
                "changes": Changes(catalog).status,
                **({"fleet": self._member.status} if self._member else {}),
            },
        )

    async def run(self) -> None:
        stop, reload, loop = asyncio.Event(), asyncio.Event(), asyncio.get_running_loop()
        for number, event in (signal.SIGTERM, stop), (signal.SIGINT, stop), (signal.SIGHUP, reload):
            loop.add_signal_handler(number, event.set)
        context, listen = self._context, self._config.listen
        await self._configure(self._config)
        async with AsyncExitStack() as stack:
            supervisor = await stack.enter_async_context(aclosing(context.supervisor))
            for output in OUTPUTS:
                await stack.enter_async_context(output(context))
            stack.callback(context.consumers.end)
            log.info(
                "listening", version=__version__, http=listen.http, grpc=listen.grpc, dns=listen.dns
            )
            collector.keep_pauses_short()
            notify("READY=1")
            # If any of these ends, so does the daemon: better down than silently frozen.
            await tasks.race(
                stop.wait(),
                supervisor.failure(),
                self._mirror.run(),
                self._writer.run(),
                Dialer(context.catalog, context.router, self._writer.unreachable).run(),
                context.router.run(),
                context.consumers.run(),
                context.descriptors.run(),
                self._saver.run(),
                context.history.run(),
                self._reload_on(reload),
                *([self._member.run(self._follow, self._saver.save)] if self._member else []),
            )
            notify("STOPPING=1")
            with suppress(TimeoutError):
                saving = self._saver.save(ages=True), context.history.stop()
                await asyncio.wait_for(asyncio.gather(*saving), LAST_SAVE)
            with suppress(TimeoutError):
                if self._member:
                    leaving = self._member.presence.leave(context.consumers.window)
                    await asyncio.wait_for(leaving, FAREWELL)
        log.info("stopped")

    async def _configure(self, config: Config) -> None:
        remembered, self._remembered, self._config = self._remembered, Remembered(), config
        self._context.consumers.configure(config)
        await self._writer.configure(config, remembered)
        self._follow()

    def _follow(self) -> None:
        catalog = self._context.catalog
        wanted = self._member.key_ranges() if self._member else catalog.key_ranges
        self._mirror.follow(wanted, relist=catalog.unlisted)

    async def _reload_on(self, asked: asyncio.Event) -> None:
        while True:
            await tasks.wait_for_event(asked, None)
            with self._context.receipts.withheld():
                await self._reload()
            if self._reload_error:
                log.error("reload refused; the old config stays", reason=self._reload_error)
                continue
            log.info("reloaded", services=len(self._config.services))
            if _certificates(self._config) != self._certificates:
                log.warning("the listeners keep their old certificates until a restart")

    async def _reload(self) -> None:
        async with AsyncExitStack() as stack:

            async def prepare(config: Config) -> None:
                for reloading in self._context.reloads:
                    await stack.enter_async_context(reloading(config))

            try:
                config = await asyncio.to_thread(check, self._sources)
                for section in ("etcd", "listen", "state", "fleet"):
                    if getattr(config, section) != getattr(self._config, section):
                        raise Invalid(f"a change to [{section}] needs a restart")
                await prepare(config)
            except Exception as error:  # nothing in a new config may end the daemon
                self._reload_error = str(error)
                await prepare(self._config)
            else:
                self._reload_error = None
                await self._configure(config)


def _certificates(config: Config) -> list[float]:
    paths = config.listen.cert_file, config.listen.client_ca_file
    return [path.stat().st_mtime for path in paths if path and path.exists()]
