"""The commands that ask a running daemon, such as status, get, explain and history."""

import json
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import fields
from typing import Any

import click
from click.core import ParameterSource

from discoverd.cli import fleet, tables
from discoverd.cli.options import DURATION, credentials, setting, together
from discoverd.errors import Error, Unavailable
from discoverd.util.backoff import Backoff
from discoverd.util.http_client import DEFAULT_URL, Api, Parameters, service_path

_daemon = together(
    setting(
        "--url", "The daemon's HTTP URL, or unix:PATH.", default=DEFAULT_URL, show_default=True
    ),
    credentials,
)
_output = together(_daemon, click.option("--json", "as_json", is_flag=True, help="Print JSON."))


def _complete(context: click.Context, _parameter: click.Parameter, start: str) -> list[str]:
    with suppress(Error):
        api = Api(context.params.get("url") or DEFAULT_URL, context.params.get("token_file"))
        return [
            name for name in api.get("/status", timeout=1)["services"] if name.startswith(start)
        ]
    return []


_name = click.argument("name", shell_complete=_complete)
_selection = together(
    _name,
    click.option("--min-version", metavar="V", help="The lowest version."),
    click.option("--version", metavar="RANGE", help="A range such as '>=2.5.0 <2.7.0'."),
    click.option("--label", multiple=True, metavar="K=V", help="A label to match. Repeatable."),
)


def _filters(options: dict[str, Any]) -> Parameters:
    """Take the filters out of a command's options, which leaves the fields of `Api`."""
    labels = [("label", label) for label in options.pop("label")]
    return [(name, options.pop(name)) for name in ("min_version", "version")] + labels


def _show(value: Any, as_json: bool, table: Callable[[Any], None]) -> None:
    if as_json:
        click.echo(json.dumps(value))
    else:
        table(value)


@click.command()
@_output
def status(as_json: bool, **daemon: Any) -> None:
    """Show the etcd link, the services and their consumers."""
    _show(Api(**daemon).get("/status"), as_json, tables.status)


@click.command()
@click.option("--or-after", help="Also exit 0 once it has run for this long.", **DURATION)
@_daemon
def ready(or_after: float | None, **daemon: Any) -> None:
    """Exit 0 if the daemon is ready. For health checks."""
    try:
        Api(**daemon).get("/readyz")
    except Unavailable:
        if or_after is None or Api(**daemon).get("/status")["uptime_seconds"] < or_after:
            raise
        click.echo("running, and not ready")
    else:
        click.echo("ready")


@click.command()
@_selection
@_output
def get(name: str, as_json: bool, **options: Any) -> None:
    """Show a service's address set."""
    filters = _filters(options)
    _show(Api(**options).get(service_path(name), filters), as_json, tables.address_set)


@click.command()
@_selection
@_output
def watch(name: str, as_json: bool, **options: Any) -> None:
    """Show a service's address set, and again at each change."""
    filters = _filters(options)
    api, reached, connected = Api(**options), False, False
    backoff = Backoff(0.1, 1.0)
    with suppress(KeyboardInterrupt):
        while True:
            try:
                for address_set in api.events(service_path(name, "/events"), filters):
                    reached = connected = True
                    _show(address_set, as_json, tables.address_set)
            except Unavailable as error:
                if not reached:
                    raise
                if connected:
                    click.echo(f"discoverd: {error}; trying again", err=True)
                connected = False
                time.sleep(backoff.next())


@click.command()
@_selection
@click.option("--search", metavar="TEXT", help="Only the keys that have this text.")
@_output
def explain(name: str, search: str | None, as_json: bool, **options: Any) -> None:
    """Say why each key is in a service or out. With a filter, say what that would remove."""
    filters = [*_filters(options), ("search", search)]
    explanation = Api(**options).get(service_path(name, "/explain"), filters, timeout=60)
    _show(explanation, as_json, tables.explanation)


@click.command()
@click.argument("name", required=False, shell_complete=_complete)
@click.option("--since", default="24h", show_default=True, help="How far back.", metavar="DURATION")
@click.option("--address", metavar="HOST:PORT", help="Only this instance's events.")
@_output
def history(
    name: str | None, since: str, address: str | None, as_json: bool, **daemon: Any
) -> None:
    """Show which instances came and went, and why."""
    path = service_path(name, "/history") if name else "/v1/history"
    events = Api(**daemon).get(path, [("since", since), ("address", address)], timeout=60)
    _show(events, as_json, tables.history)


@click.command("wait-drained")
@_name
@click.argument("address")
@_daemon
@fleet.reach
def wait_drained(name: str, address: str, **options: Any) -> None:
    """Wait until every consumer has a set in which ADDRESS is not ready.

    It asks one daemon or, with --fleet or --config, all of a fleet.
    """
    daemon = {each.name: options.pop(each.name) for each in fields(Api)}
    # DISCOVERD_CONFIG may be there for `serve`, in a container whose daemon is in no fleet.
    typed = (
        click.get_current_context().get_parameter_source("config") is ParameterSource.COMMANDLINE
    )
    if options["fleet"] is not None or typed:
        return fleet.wait_drained(name, address, **options)
    Api(**daemon).wait_drained(name, address, options["timeout"])
    drained = f"{address} has drained from {name}"
    return click.echo(json.dumps({"drained": True}) if options["as_json"] else drained)


COMMANDS = status, ready, get, watch, explain, history, wait_drained
