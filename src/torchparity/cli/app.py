"""Arguments in, report out."""

import json as jsonlib
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from torchparity.core.errors import UsageError

app = typer.Typer(
    help="Does my PyTorch model behave the same over there, and if not, which op on which line?",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _option(metavar: str, help: str) -> Any:
    return Option(metavar=metavar, help=help, show_default=False)


@app.command()
def check(
    model: Annotated[
        str, Argument(metavar="MODEL", help="file.py:name, package.module:name or hf:NAME")
    ],
    on: Annotated[list[str], _option("TARGETS", "Such as export,compile,onnx,cuda+bf16.")],
    init: Annotated[str | None, _option("JSON", "Constructor arguments.")] = None,
    weights: Annotated[Path | None, _option("FILE", "A state dict: .pt or .safetensors.")] = None,
    shape: Annotated[
        list[str] | None, _option("[NAME=]2x3[:DTYPE]", "A generated argument. Repeatable.")
    ] = None,
    inputs: Annotated[
        list[str] | None,
        _option("SOURCE", "One more example: file.py:function, .pt, .npy, .npz or .safetensors."),
    ] = None,
    train: Annotated[bool, Option("--train", help="Check in train mode.")] = False,
    eval: Annotated[bool, Option("--eval", help="Check in eval mode.")] = False,
    no_grad: Annotated[bool, Option("--no-grad", help="Leave out gradients.")] = False,
    rtol: Annotated[float | None, _option("X", "A fixed relative tolerance.")] = None,
    atol: Annotated[float | None, _option("X", "A fixed absolute tolerance.")] = None,
    ignore: Annotated[
        list[str] | None, _option("GLOB", "Accept a known difference by name, such as 'grad.*'.")
    ] = None,
    seed: Annotated[int, _option("N", "The seed of all generated values.")] = 0,
    timeout: Annotated[float | None, _option("SECONDS", "The time allowed to each target.")] = None,
    search_time: Annotated[
        float, Option(metavar="SECONDS", help="The time allowed to find each culprit.")
    ] = 300,
    json: Annotated[Path | None, _option("FILE", "Also write the report as JSON.")] = None,
    verbose: Annotated[bool, Option("--verbose", "-v", help="Show backends' logs.")] = False,
) -> None:
    """Compare a model on each target with eager on the CPU, and name the first wrong op.

    Exits 0 if all passed, 1 on a fail or an error, and 2 if something could not be checked.
    """
    from rich.console import Console
    from rich.text import Text

    from torchparity.core.result import Report
    from torchparity.report import files, terminal
    from torchparity.report.json import render
    from torchparity.targets.words import split
    from torchparity.verdict.request import Request
    from torchparity.verdict.supervise import Supervisor

    if json:
        files.require_writable(json)
    request = Request(
        model=model,
        args=None,
        kwargs=None,
        inputs=inputs or (),
        shape=shape or (),
        init=_parse_json(init),
        weights=weights,
        train=train or None,
        eval=eval,
        no_grad=no_grad,
        rtol=rtol,
        atol=atol,
        ignore=tuple(ignore or ()),
        seed=seed,
        timeout=timeout,
        search_time=search_time,
        verbose=verbose,
    )
    with Console(stderr=True, quiet=verbose).status("starting") as status:

        def show(target: str, stage: str, _: object) -> None:
            status.update(Text(f"{target}: {stage}" if target else stage))

        report = Report(Supervisor(request, show).run(split(on)))
    terminal.show(report, Console())
    if json:
        files.write(json, render(report))
    raise typer.Exit(report.exit_code)


@app.command()
def targets() -> None:
    """List what can run here, and how to get the rest."""
    from rich.console import Console

    from torchparity.report import terminal
    from torchparity.targets.names import listing

    terminal.show_targets(listing(), Console())


def _parse_json(text: str | None) -> Any:
    try:
        return None if text is None else jsonlib.loads(text)
    except ValueError as error:
        raise UsageError(f"--init must be JSON, such as '{{\"width\": 8}}': {error}") from error


def main() -> None:
    try:
        app(prog_name="torchparity")
    except UsageError as error:
        print(f"torchparity: {error}", file=sys.stderr)
        sys.exit(2)
