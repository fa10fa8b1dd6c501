"""The `torchparity` command."""

import io
import signal
import sys

import typer

from torchparity.cli.audit import audit
from torchparity.cli.check import check
from torchparity.cli.cpp import cpp
from torchparity.cli.profile import profile
from torchparity.cli.sweep import sweep
from torchparity.core.errors import UsageError


def targets() -> None:
    """List what can run here, and how to get the rest."""
    from rich.console import Console

    from torchparity.report import terminal
    from torchparity.targets.names import listing

    terminal.show_targets(listing(), Console())


def main() -> None:
    app = typer.Typer(
        help="Does my PyTorch model behave the same over there, and if not, which op is wrong?",
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    for command in (check, profile, sweep, audit, targets, cpp):
        app.command()(command)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a path may hold what the terminal cannot show
        sys.stdout.reconfigure(errors="backslashreplace")
    # As on Ctrl-C, workers are ended and drafts of files are removed.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app(prog_name="torchparity")
    except UsageError as error:
        from torchparity.cli.output import complain

        complain(error)
        sys.exit(2)
