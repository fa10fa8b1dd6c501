"""`torchparity profile`."""

from typing import Annotated

from typer import Argument, Option

from torchparity.cli import options
from torchparity.cli.options import option


def profile(
    model: Annotated[
        str, Argument(metavar="MODEL", help="file.py:name, package.module:name or hf:NAME")
    ],
    init: Annotated[str | None, option("JSON", "Constructor arguments.")] = None,
    shape: Annotated[
        list[str] | None, option("[NAME=]2x3[:DTYPE]", "A generated argument. Repeatable.")
    ] = None,
    inputs: Annotated[
        list[str] | None,
        option("SOURCE", "The example: file.py:function, .pt, .npy, .npz or .safetensors."),
    ] = None,
    train: Annotated[bool, Option("--train", help="Forward and backward in train mode.")] = False,
    eval: Annotated[bool, Option("--eval", help="Inference in eval mode.")] = False,
    no_grad: options.NoGrad = False,
    depth: Annotated[int, Option(metavar="N", help="The levels of submodules to show.")] = 3,
    optimizer: Annotated[
        str | None,
        Option(
            "--optimizer",
            "--optimiser",
            metavar="NAME",
            help="Add its step: sgd, momentum, adam, adamw, ...",
            show_default=False,
        ),
    ] = None,
    dtype: Annotated[str | None, option("TYPE", "Convert weights and inputs, as to bf16.")] = None,
    autocast: Annotated[str | None, option("TYPE", "Run under autocast: fp16 or bf16.")] = None,
    device: Annotated[str | None, option("NAME", "The device to stand for, such as cuda.")] = None,
    json: options.Json = None,
    html: options.Html = None,
) -> None:
    """Show each module's output shapes, FLOPs and memory, without data or weights."""
    from torchparity.cli import output
    from torchparity.core import files, world
    from torchparity.core.errors import UsageError
    from torchparity.load.objects import users_code
    from torchparity.meta import DataDependentError, NoRuleError
    from torchparity.profiling.profile import profile as run
    from torchparity.report import profile as report

    reports = [(p, r) for p, r in ((json, report.render_json), (html, report.render_html)) if p]
    output.prepare(json, html)
    with world.silenced(), users_code(f"running {model}"):
        try:
            found = run(
                model,
                init=options.parse_json(init),
                shape=shape or (),
                inputs=inputs or (),
                train=train or None,
                eval=eval,
                no_grad=no_grad,
                depth=depth,
                optimizer=optimizer,
                dtype=dtype,
                autocast=autocast,
                device=device,
            )
        except (DataDependentError, NoRuleError) as error:
            raise UsageError(str(error)) from error  # in full, for the way out is in its last line
    print(found)
    for path, render in reports:
        files.write(path, render(found))
