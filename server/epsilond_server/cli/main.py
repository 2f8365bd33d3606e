"""The list of commands, and how their errors are shown."""

import io
import pkgutil
import sys
from typing import Any

import click

from epsilond.errors import EpsilondError, InvalidArgument
from epsilond_server.cli import output

# Each command's module is imported only when it is wanted.
_COMMANDS = {
    "serve": "serve",
    "aggregate": "aggregate",
    "noise": "noise",
    "threshold": "noise",
    "interval": "noise",
    "epsilon": "epsilon",
    "dpsgd": "dpsgd",
    "calibrate": "calibrate",
    "budget": "budget",
    "backends": "status",
    "health": "status",
    "check": "check",
    "audit": "audit",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = pkgutil.resolve_name(
            f"{__package__}.{_COMMANDS[cmd_name]}:{cmd_name}"
        )
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except EpsilondError as error:
            output.note(f"Error: {output.printable(error)}")
            ctx.exit(2 if isinstance(error, InvalidArgument) else 1)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="epsilond")
def main() -> None:
    """Differential privacy as a service: secure noise, privacy accounting and budgets.

    Commands talk to the server at --address, or start a private one for the occasion.
    """
    # An answer that has been paid for must not be lost to a terminal that lacks some letter.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
