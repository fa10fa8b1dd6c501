"""`torchparity check`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from torchparity.cli import options
from torchparity.cli.options import option


def check(
    model: Annotated[
        str, Argument(metavar="MODEL", help="file.py:name, package.module:name or hf:NAME")
    ],
    on: options.On,
    init: Annotated[str | None, option("JSON", "Constructor arguments.")] = None,
    weights: Annotated[Path | None, option("FILE", "A state dict: .pt or .safetensors.")] = None,
    shape: Annotated[
        list[str] | None, option("[NAME=]2x3[:DTYPE]", "A generated argument. Repeatable.")
    ] = None,
    inputs: Annotated[
        list[str] | None,
        option("SOURCE", "One more example: file.py:function, .pt, .npy, .npz or .safetensors."),
    ] = None,
    train: Annotated[bool, Option("--train", help="Check in train mode.")] = False,
    eval: Annotated[bool, Option("--eval", help="Check in eval mode.")] = False,
    no_grad: options.NoGrad = False,
    rtol: options.Rtol = None,
    atol: options.Atol = None,
    ignore: options.Ignore = None,
    seed: options.Seed = 0,
    timeout: Annotated[float | None, option("SECONDS", "The time allowed to each target.")] = None,
    search_time: options.SearchTime = 300,
    json: options.Json = None,
    junit: options.Junit = None,
    verbose: options.Verbose = False,
) -> None:
    """Compare a model on each target with eager on the CPU, and name the first wrong op.

    Exits 0 if all passed, 1 on a fail or an error, and 2 if something could not be checked.
    """
    from rich.console import Console
    from rich.text import Text

    from torchparity.cli import output
    from torchparity.core.result import Report
    from torchparity.report import terminal
    from torchparity.targets.words import split
    from torchparity.verdict.request import Request
    from torchparity.verdict.supervise import Supervisor

    output.prepare(json, junit)
    request = Request(
        model=model,
        inputs=inputs or (),
        shape=shape or (),
        init=options.parse_json(init),
        weights=weights,
        train=train or None,
        eval=eval,
        no_grad=no_grad,
        rtol=rtol,
        atol=atol,
        ignore=ignore or (),
        seed=seed,
        timeout=timeout,
        search_time=search_time,
        verbose=verbose,
    )
    with Console(stderr=True, quiet=verbose).status("starting") as status:

        def show(target: str, stage: str, _: object) -> None:
            status.update(Text(f"{target}: {stage}" if target else stage))

        report = Report(Supervisor(request, show).run(split(on)))
    output.finish(report, json, junit, terminal.show)
