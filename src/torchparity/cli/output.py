"""How every command ends."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import typer
from rich.console import Console

from torchparity.core import files
from torchparity.core.result import Report
from torchparity.report.json import render as render_json
from torchparity.report.junit import render as render_junit


def prepare(*paths: Path | None) -> None:
    for path in filter(None, paths):
        files.require_writable(path)


def finish(
    report: Report,
    json: Path | None,
    junit: Path | None,
    html: Path | None,
    show: Callable[[Any, Console], None],
) -> NoReturn:
    try:
        for path, render in ((json, render_json), (junit, render_junit), (html, Report.to_html)):
            if path:
                files.write(path, render(report))
    finally:
        show(report, Console())
    raise typer.Exit(report.exit_code)
