"""The options that several commands share."""

import json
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
Seed = Annotated[int, option("N", "The seed of all generated values.")]
SearchTime = Annotated[
    float, Option(metavar="SECONDS", help="The time allowed to find each culprit.")
]
Json = Annotated[Path | None, option("FILE", "Also write the report as JSON.")]
Junit = Annotated[Path | None, option("FILE", "Also write the report as JUnit XML.")]
Verbose = Annotated[bool, Option("--verbose", "-v", help="Show backends' logs.")]


def parse_json(text: str | None) -> Any:
    try:
        return None if text is None else json.loads(text)
    except ValueError as error:
        raise UsageError(f"--init must be JSON, such as '{{\"width\": 8}}': {error}") from error
