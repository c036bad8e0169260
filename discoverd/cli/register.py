"""The `register` command."""

from typing import Any
lazy import asyncio

import click

from discoverd.cli.options import (
    DURATION,
    credentials,
    etcd_credentials,
    fleet_options,
    setting,
    take_etcd_credentials,
)
lazy from discoverd.config.filters import parse_label
lazy from discoverd.config.load import warn_of_unread_variable
lazy from discoverd.config.schema import EtcdConfig
lazy from discoverd.register import Registration
lazy from discoverd.register.supervisor import supervise
lazy from discoverd.util import logs
lazy from discoverd.util.http_client import Api


@click.command(context_settings={"allow_interspersed_args": False})
@setting("--etcd", "etcd's endpoints.", default="127.0.0.1:2379", metavar="HOST:PORT[,...]")
@click.option("--prefix", required=True, help="The prefix that the daemon's service reads.")
@click.option("--address", required=True, metavar="HOST:PORT", help="Where clients reach it.")
@click.option("--version", required=True, metavar="V", help="Its semantic version.")
@click.option("--label", multiple=True, metavar="K=V", help="A label. Repeatable.")
@click.option("--weight", type=int, metavar="N", help="Its share of the traffic. [default: 100]")
@click.option("--ttl", default="10s", show_default=True, help="The lease's life.", **DURATION)
@click.option("--drain", help="[default: 5s; with --url or --fleet, 60s at most]", **DURATION)
@click.option("--check", metavar="URL|/PATH|tcp|grpc|none", help="[default: tcp, with a command]")
@click.option("--check-command", metavar="CMD", help="A shell command that exits 0 if healthy.")
@click.option("--check-interval", default="1s", show_default=True, **DURATION)
@click.option("--check-timeout", default="1s", show_default=True, **DURATION)
@click.option("--proxied", is_flag=True, help="A proxy listens on the address for the command.")
@click.option("--url", help="A daemon to ask for the drain receipt.")
@click.option("--service", metavar="NAME", help="The service's name at that daemon.")
@fleet_options
@click.option(
    "--linger",
    default="5s",
    show_default=True,
    help="For requests in flight, after the receipt.",
    **DURATION,
)
@credentials
@etcd_credentials
@click.argument("command", nargs=-1, type=click.UNPROCESSED)
def register(
    etcd: str,
    label: tuple[str, ...],
    url: str | None,
    command: tuple[str, ...],
    proxied: bool,
    **options: Any,
) -> None:
    """Keep a service registered in etcd while it is healthy, and drain it on SIGTERM.

    With `-- COMMAND`, run the service too, and pass on its exit code.
    """

    if command and not (options["check"] or options["check_command"]):
        options["check"] = "tcp"
    access = take_etcd_credentials(options)
    daemon = {name: options.pop(name) for name in list(options) if name.endswith("_file")}
    registration = Registration(
        etcd=(config := EtcdConfig(endpoints=[etcd], **access)),
        labels=dict(map(parse_label, label)),
        url=Api(url, **daemon) if url else None,
        **options,
    )
    logs.configure()
    warn_of_unread_variable(config.endpoints)
    raise SystemExit(asyncio.run(supervise(registration, command, proxied)))


COMMANDS = (register,)
