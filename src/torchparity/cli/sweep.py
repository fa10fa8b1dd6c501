"""`torchparity sweep`."""

from dataclasses import fields
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from torchparity.cli import options
from torchparity.cli.options import option
from torchparity.core.limits import SWEEP_TIMEOUT
from torchparity.verdict.request import Request

_OF_A_CHECK = {field.name for field in fields(Request)}


def sweep(
    on: options.On,
    suite: Annotated[
        str | None,
        Argument(metavar="[SUITE]", help="file.py:name. The default is the torch.nn catalogue."),
    ] = None,
    only: Annotated[
        list[str] | None, option("GLOB", "Only these cases or groups, such as 'Conv*'. Repeatable.")
    ] = None,
    table: Annotated[Path | None, option("FILE", "The parity table to agree with.")] = None,
    update: Annotated[bool, Option("--update", help="Write the results into the table.")] = False,
    workers: Annotated[
        int | None, option("N", "Worker processes; one per core by default.")
    ] = None,
    cluster: Annotated[str | None, option("ADDRESS", "A dask.distributed scheduler.")] = None,
    fresh: Annotated[bool, Option("--fresh", help="Do not resume an interrupted run.")] = False,
    no_grad: options.NoGrad = False,
    stress: options.Stress = False,
    provider: options.Provider = None,
    rtol: options.Rtol = None,
    atol: options.Atol = None,
    ignore: options.Ignore = None,
    seed: options.Seed = None,
    timeout: Annotated[
        float | None,
        option("SECONDS", f"The time for each case on each target; {SWEEP_TIMEOUT} by default."),
    ] = None,
    search_time: options.SearchTime = None,
    json: options.Json = None,
    junit: options.Junit = None,
    html: options.Html = None,
    repro: options.Repro = None,
    verbose: options.Verbose = False,
) -> None:
    """Check a whole suite of models, and group the failures by the op at fault.

    With --table, exits 0 if the results agree with it and 1 if they do not.
    """
    # Only these outrank a suite's own options.
    given = ((name, value) for name, value in locals().items() if name in _OF_A_CHECK)
    chosen = {name: value for name, value in given if value is not None and value is not False}
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    from torchparity.cli import output
    from torchparity.report.sweep import show
    from torchparity.suites.sweep import sweep

    output.prepare(json, junit, html)
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    console = Console(stderr=True)
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task("sweeping", total=None)
        report = sweep(
            suite,
            on=on,
            only=only or (),
            table=table,
            update=update,
            workers=workers,
            cluster=cluster,
            fresh=fresh,
            progress=lambda done, total: bar.update(task, completed=done, total=total),
            **chosen,
        )
    output.finish(report, json, junit, html, show)
