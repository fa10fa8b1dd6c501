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
    stress: options.Stress = False,
    dynamic: Annotated[
        list[str] | None,
        option("[NAME:]DIMS", "Dimensions that a graph must let vary, such as 0 or ids:0,1."),
    ] = None,
    rtol: options.Rtol = None,
    atol: options.Atol = None,
    ignore: options.Ignore = None,
    seed: options.Seed = 0,
    timeout: Annotated[float | None, option("SECONDS", "The time allowed to each target.")] = None,
    search_time: options.SearchTime = 300,
    reference: Annotated[
        str, option("DEVICE", "Where eager runs, for a model that is too slow on the CPU.")
    ] = "cpu",
    provider: options.Provider = None,
    cpp_args: Annotated[str | None, option("JSON", "A C++ port's constructor arguments.")] = None,
    cpp_source: Annotated[list[str] | None, option("FILE", "One more C++ source.")] = None,
    cpp_include: Annotated[list[str] | None, option("DIR", "One more include folder.")] = None,
    cpp_flag: Annotated[list[str] | None, option("FLAG", "One more compiler flag.")] = None,
    rename: Annotated[
        list[str] | None, option("PYTHON=OTHER", "A name that a port spells otherwise.")
    ] = None,
    strict_init: Annotated[
        bool, Option("--strict-init", help="A port must also be constructed as Python's model is.")
    ] = False,
    json: options.Json = None,
    junit: options.Junit = None,
    html: options.Html = None,
    repro: options.Repro = None,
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

    output.prepare(json, junit, html)
    parsed = {
        "init": options.parse_json(init),
        "train": train or None,
        "layers": html is not None,
        "cpp_args": options.parse_json(cpp_args, "--cpp-args"),
        "cpp_sources": cpp_source,
        "cpp_includes": cpp_include,
        "cpp_flags": cpp_flag,
        "rename": options.parse_renames(rename),
    }
    request = Request.among(locals() | parsed)
    with Console(stderr=True, quiet=verbose).status("starting") as status:

        def show(target: str, stage: str, _: object) -> None:
            status.update(Text(f"{target}: {stage}" if target else stage))

        report = Report(Supervisor(request, show).run(split(on)))
    output.finish(report, json, junit, html, terminal.show)
