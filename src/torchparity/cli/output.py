"""How every command ends."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import typer
from rich.console import Console

from torchparity.core import files
from torchparity.core.errors import UsageError
from torchparity.core.result import Report
from torchparity.report.json import render as render_json
from torchparity.report.junit import render as render_junit


def prepare(*paths: Path | None) -> None:
    named = list(filter(None, paths))
    for number, path in enumerate(named):
        files.require_writable(path)
        if path.resolve() in map(Path.resolve, named[:number]) and not path.is_char_device():
            raise UsageError(f"two reports would be written to {path}: give each its own file")


def finish(
    report: Report,
    json: Path | None,
    junit: Path | None,
    html: Path | None,
    show: Callable[[Any, Console], None],
) -> NoReturn:
    """A report that cannot be written costs neither the others nor the verdict."""
    troubles = []
    try:
        for path, render in ((json, render_json), (junit, render_junit), (html, Report.to_html)):
            try:
                if path:
                    files.write(path, render(report))
            except UsageError as trouble:
                troubles.append(trouble)
    finally:
        show(report, Console())
    for error in troubles:
        complain(error)
    raise typer.Exit(report.exit_code or 2 * bool(troubles))


def complain(error: UsageError) -> None:
    print(f"torchparity: {error}", file=sys.stderr)
