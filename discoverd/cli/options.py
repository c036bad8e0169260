"""Options that several commands share."""

import difflib
import os
from collections import Counter
from collections.abc import Callable
from functools import reduce
from pathlib import Path
from typing import Any

import click

from discoverd.errors import Invalid
from discoverd.util import durations

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

FILE = click.Path(dir_okay=False, path_type=Path)
DURATION: dict[str, Any] = {"type": durations.seconds, "metavar": "DURATION"}

_PREFIX = "DISCOVERD_"
_variables: set[str] = set()


class Group(click.Group):
    """click keeps the last value of a repeated flag, and would drop the others without a word."""

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        name, command, rest = super().resolve_command(ctx, args)
        if command and not ctx.resilient_parsing:
            trial = click.Context(command, resilient_parsing=True, **command.context_settings)
            _, _, given = command.make_parser(trial).parse_args(list(rest))
            for each, times in Counter(given).items():
                if times > 1 and isinstance(each, click.Option) and not each.multiple:
                    raise Invalid(f"{each.opts[0]} is given {times} times, and takes one value")
        return name, command, rest


def setting(flag: str, help: str, **attributes: Any) -> Decorator:
    """An option that a `DISCOVERD_*` variable can set too."""
    variable = _PREFIX + flag.removeprefix("--").replace("-", "_").upper()
    _variables.add(variable)
    return click.option(flag, envvar=variable, show_envvar=True, help=help, **attributes)


def together(*decorators: Decorator) -> Decorator:
    return lambda function: reduce(lambda f, decorate: decorate(f), reversed(decorators), function)


# How to get into a daemon that has a token or TLS. The names are the fields of `Api`.
credentials = together(
    setting("--token-file", "The daemon's bearer token.", type=FILE),
    setting("--ca-file", "The CA of the daemon's certificate.", type=FILE),
    setting("--cert-file", "A client certificate for the daemon.", type=FILE),
    setting("--key-file", "That certificate's key.", type=FILE),
)

# How to get into etcd. Without `etcd_`, the names are those of the [etcd] settings.
etcd_credentials = together(
    setting("--etcd-user", "The etcd user."),
    setting("--etcd-password-file", "That user's password.", type=FILE),
    setting("--etcd-ca-file", "The CA of etcd's certificate.", type=FILE),
    setting("--etcd-cert-file", "A client certificate for etcd.", type=FILE),
    setting("--etcd-key-file", "That certificate's key.", type=FILE),
)

fleet_options = together(
    setting("--fleet", "The fleet's etcd prefix.", metavar="PREFIX"),
    click.option("--ignore-silent", help="Skip sidecars that are silent for longer.", **DURATION),
)


def take_etcd_credentials(options: dict[str, Any]) -> dict[str, Any]:
    names = [name for name in options if name.startswith("etcd_")]
    return {name.removeprefix("etcd_"): options.pop(name) for name in names}


def refuse_misspelt_variables() -> None:
    """A typo in DISCOVERD_MIN_VERSION must not switch the filter off."""
    for name in os.environ.keys() - _variables:
        if name.upper().startswith(_PREFIX):
            rest = name.upper().removeprefix(_PREFIX)
            # Only near misses: Kubernetes sets DISCOVERD_PORT and the like by itself.
            known = (each.removeprefix(_PREFIX) for each in _variables)
            for meant in difflib.get_close_matches(rest, known, 1, 0.85):
                raise Invalid(f"unknown variable {name}; did you mean {_PREFIX}{meant}?")
