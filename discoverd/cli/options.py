"""Options that several commands share."""

from collections.abc import Callable
from functools import reduce
from pathlib import Path
from typing import Any

import click

from discoverd import durations

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

FILE = click.Path(dir_okay=False, path_type=Path)
DURATION: dict[str, Any] = {"type": durations.seconds, "metavar": "DURATION"}


def setting(flag: str, help: str, **attributes: Any) -> Decorator:
    """An option that a `DISCOVERD_*` variable can set too."""
    variable = "DISCOVERD_" + flag.removeprefix("--").replace("-", "_").upper()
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
