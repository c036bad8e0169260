"""The `scan` command."""

import sys
from typing import Any
lazy import asyncio

import click

from discoverd.cli.options import etcd_credentials, setting, take_etcd_credentials
lazy from discoverd.config.load import warn_of_unread_variable
lazy from discoverd.config.schema import EtcdConfig
lazy from discoverd.scan import report, run
lazy from discoverd.scan.pages import Span
lazy from discoverd.scan.plan import Plan
lazy from discoverd.util import logs


@click.command()
@setting("--etcd", "etcd's endpoints.", default="127.0.0.1:2379", metavar="HOST:PORT[,...]")
@click.option("--prefix", default="", help="Read only the keys that start with this.")
@etcd_credentials
def scan(etcd: str, prefix: str, **options: Any) -> None:
    """Print a config that serves the services which are registered in etcd."""

    config = EtcdConfig(endpoints=[etcd], **take_etcd_credentials(options))
    logs.configure()
    warn_of_unread_variable(config.endpoints)
    wanted = Span.under(prefix.encode())
    try:
        survey, spans = asyncio.run(run.survey(config, wanted, lambda n: _show(f"{n:,} keys")))
    finally:
        _show("")
    plan = Plan(survey, spans)
    click.echo(report.config(plan, config))
    if spans != [wanted]:
        click.echo(f"The etcd user {config.user!r} may read only some keys.", err=True)
    click.echo("\n".join(report.summary(plan, survey)), err=True)


def _show(progress: str) -> None:
    if sys.stderr.isatty():
        click.echo(f"\r\x1b[K{progress}", nl=False, err=True)


COMMANDS = (scan,)
