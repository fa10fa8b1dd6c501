"""The JSON report."""

import json
from dataclasses import asdict

from torchparity.core.result import Report, SweepReport

SCHEMA = 1


def render(report: Report) -> str:
    document: dict[str, object] = {"schema": SCHEMA, "results": [*map(asdict, report.results)]}
    if isinstance(report, SweepReport):
        document["problems"] = [*map(asdict, report.problems)]
    return json.dumps(document, indent=2, allow_nan=False) + "\n"
