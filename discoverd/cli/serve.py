"""The commands that run or validate a daemon: serve, check and demo."""

import os
import signal
from pathlib import Path
from typing import Any

import click
lazy import uvloop

from discoverd.cli.options import (
    FILE,
    etcd_credentials,
    refuse_misspelt_variables,
    setting,
    take_etcd_credentials,
    together,
)
from discoverd.util import process
lazy from discoverd import daemon
lazy from discoverd.config.load import Sources, warn_of_unread_variable
lazy from discoverd.config.schema import ListenConfig
lazy from discoverd.demo import show
lazy from discoverd.outputs.hooks.runner import check_surroundings
lazy from discoverd.util import logs

# What these import and the daemon never uses, such as aiohttp's client, would take 6 MB.
_MOSTLY_UNUSED = "aiohttp", "aiohttp.helpers", "aiohttp.web", "aetcd", "structlog", "semver"
_http = setting("--http", "HTTP address, or unix:PATH. [default: 127.0.0.1:7380]", metavar="ADDR")
_grpc = setting("--grpc", "gRPC and xDS address. [default: 127.0.0.1:7381]", metavar="ADDR")
_sources = together(
    setting("--config", "The TOML config file.", type=FILE),
    setting("--etcd", "etcd's endpoints. [default: 127.0.0.1:2379]", metavar="HOST:PORT[,...]"),
    etcd_credentials,
    setting("--service", "A service to publish. Repeatable.", multiple=True, metavar="NAME=PREFIX"),
    setting("--pattern", "Such as 'svc/{service}/'. Repeatable.", multiple=True, metavar="PREFIX"),
    setting("--min-version", "The lowest version for --service and --pattern.", metavar="V"),
    setting("--prefer", "A label that all services prefer.", multiple=True, metavar="NAME=VALUE"),
    _http,
    _grpc,
    setting("--dns", "DNS address. Off unless set.", metavar="ADDR"),
    setting("--allow-remote", "Listen beyond loopback with no token.", is_flag=True, default=None),
    setting("--allowed-hosts", "Host names to accept over HTTP.", metavar="NAME[,...]"),
    setting("--state-dir", "Where state is saved.", type=click.Path(path_type=Path)),
    setting("--fleet", "Join the fleet under this etcd prefix.", metavar="PREFIX"),
    setting("--fleet-name", "Its name there. [default: HOST@HTTP_ADDRESS]", metavar="NAME"),
)


def _sources_of(flags: dict[str, Any]) -> Sources:
    refuse_misspelt_variables()
    credentials = take_etcd_credentials(flags)
    return Sources(etcd_credentials=credentials, **flags)


@click.command()
@_sources
@setting(
    "--log-level",
    "The least level that is logged.",
    type=click.Choice(["info", "warning", "error"], case_sensitive=False),
    default="info",
)
def serve(log_level: str, **flags: Any) -> None:
    """Run the daemon. SIGHUP reloads its config."""
    # Until the daemon has its own handlers: it has nothing to save, and no config to reload.
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    signal.signal(signal.SIGHUP, lambda *_: None)

    process.share_one_heap()
    process.import_lazily(*_MOSTLY_UNUSED)

    async def run() -> None:
        await daemon.serve(_sources_of(flags))
        # Python's own exit would wait for threads stuck in a name lookup or on a hung disk.
        os._exit(0)

    logs.configure(log_level)
    uvloop.run(run())


@click.command()
@_sources
def check(**flags: Any) -> None:
    """Validate a config and the files it names, without starting."""
    process.import_lazily(*_MOSTLY_UNUSED)

    config = daemon.check(sources := _sources_of(flags))
    check_surroundings(config.hooks, sources.folder)
    logs.configure()
    warn_of_unread_variable(config.etcd.endpoints)
    patterns = f"{len(config.patterns)} pattern(s), " if config.patterns else ""
    click.echo(f"ok: {len(config.services)} service(s), {patterns}{len(config.hooks)} hook(s)")


@click.command()
@_http
@_grpc
def demo(http: str | None, grpc: str | None) -> None:
    """Run a private etcd, two sidecars, and sample services in a rollout."""
    default = ListenConfig()
    show.run(http or default.http, grpc or default.grpc)


COMMANDS = serve, check, demo
