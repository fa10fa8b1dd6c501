"""The options that several commands share."""

import json
import os
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from torchparity.core.errors import UsageError


def option(metavar: str, help: str) -> Any:
    return Option(metavar=metavar, help=help, show_default=False)


On = Annotated[list[str], option("TARGETS", "Such as export,compile,onnx,cuda+bf16.")]
NoGrad = Annotated[bool, Option("--no-grad", help="Leave out gradients.")]
Rtol = Annotated[float | None, option("X", "A fixed relative tolerance.")]
Atol = Annotated[float | None, option("X", "A fixed absolute tolerance.")]
Ignore = Annotated[
    list[str] | None, option("GLOB", "Accept a known difference by name, such as 'grad.*'.")
]
Seed = Annotated[int | None, option("N", "The seed of all generated values.")]
SearchTime = Annotated[
    float | None, Option(metavar="SECONDS", help="The time allowed to find each culprit.")
]
Json = Annotated[Path | None, option("FILE", "Also write the report as JSON.")]
Junit = Annotated[Path | None, option("FILE", "Also write the report as JUnit XML.")]
Html = Annotated[Path | None, option("FILE", "Also write the report as a web page.")]
Stress = Annotated[bool, Option("--stress", help="Also try awkward inputs.")]
Repro = Annotated[Path | None, option("DIR", "Write a stand-alone script for each culprit.")]
Provider = Annotated[str | None, option("NAME", "ONNX Runtime's execution provider.")]
Verbose = Annotated[bool, Option("--verbose", "-v", help="Show backends' logs.")]


def parse_json(text: str | None, flag: str = "--init") -> Any:
    try:
        return None if text is None else json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{flag} must be JSON, such as '{{\"width\": 8}}': {error}") from error


def parse_renames(pairs: list[str] | None) -> dict[str, str]:
    """From `OLD=NEW` pairs, a JSON object, or the name of a file that holds one."""
    renames: dict[str, str] = {}
    for text in pairs or ():
        text = Path(text).read_text(encoding="utf-8-sig") if os.path.isfile(text) else text
        if text.lstrip().startswith("{"):
            renames |= parse_json(text, "--rename")
            continue
        for pair in text.split(","):
            old, equals, new = pair.partition("=")
            if not equals:
                raise UsageError(f"cannot read --rename {pair!r}: write PYTHON_NAME=OTHER_NAME")
            renames[old.strip()] = new.strip()
    return renames
