"""The `discoverd` command. Its subcommands import lazily, so the small ones start fast."""

from typing import Any

import click

from discoverd import __version__
from discoverd.cli import fleet, inspect, register, scan, serve
from discoverd.cli.options import Group
from discoverd.errors import Error, Invalid, quoted
from discoverd.util import process


class _Group(Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except UnicodeEncodeError as error:  # Python takes in any bytes, and fails on the way out
            click.echo(f"discoverd: {quoted(error.object)} is not valid {error.encoding}", err=True)
            ctx.exit(2)
        except Error as error:
            click.echo(f"discoverd: {error}".replace("\n", " "), err=True)
            ctx.exit(2 if isinstance(error, Invalid) else 1)


@click.group(cls=_Group, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def main() -> None:
    """Turn etcd session records into address sets for load balancers and clients."""
    process.tame_grpc()
    process.hide_rich()


for command in (
    *serve.COMMANDS,
    *scan.COMMANDS,
    *inspect.COMMANDS,
    *register.COMMANDS,
    *fleet.COMMANDS,
):
    main.add_command(command)
