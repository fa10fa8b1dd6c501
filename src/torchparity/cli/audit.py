"""`torchparity audit`."""

from typing import Annotated

from typer import Argument

from torchparity.cli.options import Html, Json, Junit, option, parse_json
from torchparity.core.errors import UsageError


def audit(
    subjects: Annotated[
        list[str],
        Argument(
            metavar="CLASS_OR_PACKAGE...", help="package, package.Class, file.py or file.py:Class"
        ),
    ],
    init: Annotated[str | None, option("JSON", "Constructor arguments.")] = None,
    entries: Annotated[
        str | None, option("file.py:name", "A dict of constructor arguments by class.")
    ] = None,
    device: Annotated[
        list[str] | None, option("DEVICE", "One to try besides cpu and meta. Repeatable.")
    ] = None,
    waive: Annotated[
        list[str] | None,
        option("CLASS[:CONTRACT[:TENSOR]]=REASON", "An intended exception. Repeatable."),
    ] = None,
    shape: Annotated[
        list[str] | None,
        option("[NAME=]2x3[:DTYPE]", "An argument for a lazy module's first call. Repeatable."),
    ] = None,
    json: Json = None,
    junit: Junit = None,
    html: Html = None,
) -> None:
    """Check that constructors honour device and dtype, refuse unknown keywords, and can be reset.

    Exits 0 if no contract is broken, 1 if one is, and 2 if no class could be checked.
    """
    from torchparity.cli import output
    from torchparity.contracts.audit import audit as run
    from torchparity.report.audit import show

    output.prepare(json, junit, html)
    report = run(
        subjects,
        init=parse_json(init),
        entries=entries,
        devices=[word for words in device or () for word in words.split(",")],
        waivers=dict(map(_waiver, waive or ())),
        shape=shape or (),
    )
    output.finish(report, json, junit, html, show)


def _waiver(text: str) -> tuple[str, str]:
    what, equals, reason = text.partition("=")
    if not equals:
        raise UsageError(f"the waiver {text!r} needs a reason: write '{text}=why it is intended'")
    return what.strip(), reason
