"""The `fleet` commands."""

import json
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any
lazy import asyncio

import click
lazy import msgspec

from discoverd.cli import tables
from discoverd.cli.options import (
    DURATION,
    FILE,
    Group,
    etcd_credentials,
    fleet_options,
    setting,
    take_etcd_credentials,
    together,
)
from discoverd.errors import Error, Invalid
from discoverd.util.address import dialable
lazy from discoverd.config.load import Sources, warn_of_unread_variable
lazy from discoverd.config.rules import Rule, Scope
lazy from discoverd.config.service import parse_percent
lazy from discoverd.fleet.asker import Asker
lazy from discoverd.fleet.operator import Operator
lazy from discoverd.fleet.tally import Round
lazy from discoverd.util import logs

reach = together(
    setting("--config", "A sidecar's config, for its [etcd] and [fleet].", type=FILE),
    fleet_options,
    setting("--etcd", "etcd's endpoints. [default: 127.0.0.1:2379]", metavar="HOST:PORT[,...]"),
    etcd_credentials,
    click.option(
        "--timeout", default="60s", show_default=True, help="When to give up.", **DURATION
    ),
    click.option("--json", "as_json", is_flag=True, help="Print JSON."),
)
_ordering = together(
    reach,
    click.option("--reason", default="", metavar="TEXT", help="Shown with the rule."),
    click.option("--prefix", help="The service's keys, if no sidecar can say."),
    click.option("--force", is_flag=True, help="Even if it is unknown, or leaves nothing ready."),
    click.option("--no-wait", is_flag=True, help="Return once etcd has the rule."),
)
_service = click.argument("service")
_clear = click.option("--clear", is_flag=True, help="Remove the rule.")


@click.group(cls=Group)
def fleet() -> None:
    """Set rules for all sidecars, and wait until they have taken effect."""


@fleet.command()
@reach
def status(as_json: bool, **options: Any) -> None:
    """Show the sidecars, how current each is, and the rules in force."""
    result, stored = _run(lambda operator: operator.status(), **options)
    sidecars = {
        name: {"state": "behind" if answer.notes else "current", "notes": answer.notes}
        for name, answer in result.answers.items()
    }
    sidecars |= {n: {"state": "unknown", "notes": [why]} for n, why in result.laggards.items()}
    sidecars |= {name: {"state": "ignored", "notes": []} for name in result.ignored}
    rules = [rule for rule in stored.rules.values() if rule.in_force(time.time())]
    unreadable = {key.decode(errors="replace"): why for key, why in stored.unreadable.items()}
    if as_json:
        listed = msgspec.to_builtins(rules)
        click.echo(json.dumps({"sidecars": sidecars, "rules": listed, "unreadable": unreadable}))
    else:
        tables.fleet(sidecars, [(rule.service, str(rule)) for rule in rules], unreadable)


@fleet.command()
@_service
@click.argument("address")
@click.option("--for", "duration", help="Enable it again after this long.", **DURATION)
@_ordering
def disable(address: str, duration: float | None, **options: Any) -> None:
    """Take an instance out of rotation."""
    if duration is not None and not 0 < duration < 1e9:
        raise Invalid("--for must be more than 0, and under 30 years")
    address = dialable(address)
    _order({"kind": "disable", "address": address, "published": address}, lasts=duration, **options)


@fleet.command()
@_service
@click.argument("address")
@_ordering
def enable(address: str, **options: Any) -> None:
    """Undo `disable`."""
    address = dialable(address)
    _order(
        {"kind": "disable", "address": address, "published": address, "cleared": True}, **options
    )


@fleet.command(context_settings={"ignore_unknown_options": True})  # -5 is a bad percent
@_service
@click.argument("range_", metavar="[RANGE]", required=False)
@click.argument("percent", required=False)
@_clear
@_ordering
def canary(range_: str | None, percent: str | None, clear: bool, **options: Any) -> None:
    """Give the versions in RANGE this PERCENT of the traffic."""
    if (range_ is not None) if clear else (percent is None):
        raise Invalid("give either RANGE and PERCENT, or --clear")

    share = parse_percent(percent or "0")
    _order(
        {"kind": "canary", "version": range_ or "", "percent": share, "cleared": clear}, **options
    )


@fleet.command()
@_service
@click.argument("version", required=False)
@_clear
@_ordering
def floor(version: str | None, clear: bool, **options: Any) -> None:
    """Serve no version below VERSION."""
    if clear == (version is not None):
        raise Invalid("give either VERSION or --clear")
    _order({"kind": "floor", "version": version or "", "cleared": clear}, **options)


@fleet.command()
@click.argument("sidecar")
@reach
def forget(sidecar: str, as_json: bool, **options: Any) -> None:
    """Stop waiting for a sidecar that is gone for good."""
    _run(lambda operator: operator.forget(sidecar), **options)
    click.echo(json.dumps({"forgotten": sidecar}) if as_json else f"{sidecar} is forgotten")


def wait_drained(service: str, address: str, as_json: bool, **options: Any) -> None:
    address = dialable(address)
    result = _run(lambda operator: operator.drained(service, address), **options)
    _report(result, {}, [f"{address} has drained from {service}"], as_json)


def _order(
    fields: dict[str, Any],
    service: str,
    reason: str,
    no_wait: bool,
    as_json: bool,
    lasts: float | None = None,
    **options: Any,
) -> None:
    draft = Rule(format=1, keys=Scope("?"), at=0, service=service, reason=reason, **fields)
    outcome = _run(lambda operator: operator.order(draft, not no_wait, lasts), **options)
    lines = [*map(str, outcome.rules), *(f"Note: {note}" for note in outcome.notes)]
    written = {"rules": msgspec.to_builtins(outcome.rules), "notes": outcome.notes}
    _report(outcome.round, written, lines, as_json)
    if outcome.round and not outcome.round.complete:
        raise Error(
            f"the rule stays, but has not taken effect everywhere: {outcome.round.why_not()}"
        )


def _report(result: Round | None, facts: dict[str, Any], lines: list[str], as_json: bool) -> None:
    if result:
        facts |= {"confirmed": list(result.answers), "laggards": result.laggards}
        facts |= {"ignored": result.ignored}
        lines += [f"Ignored, as it is silent: {name}" for name in result.ignored]
        lines += [f"Confirmed by {len(result.answers)} sidecar(s)."] if result.complete else []
    click.echo(json.dumps(facts) if as_json else "\n".join(map(tables.text, lines)))


def _run[T](
    work: Callable[[Operator], Awaitable[T]],
    config: Path | None,
    fleet: str | None,
    etcd: str | None,
    **options: Any,
) -> T:
    access = take_etcd_credentials(options)
    settings = Sources(config=config, fleet=fleet, etcd=etcd, etcd_credentials=access).read()
    logs.configure("warning")
    warn_of_unread_variable(settings.etcd.endpoints)
    logs.configure("error")  # retries are no news; a failure is told in one line
    if settings.fleet.prefix is None:
        raise Invalid("give --fleet PREFIX, or a --config that has [fleet] prefix")

    async def run(prefix: str) -> T:
        async with Asker(settings.etcd, prefix, options["ignore_silent"]) as asker:
            force, keys = options.get("force", False), options.get("prefix")
            return await work(Operator(asker, options["timeout"], force, keys))

    return asyncio.run(run(settings.fleet.prefix))


COMMANDS = (fleet,)
