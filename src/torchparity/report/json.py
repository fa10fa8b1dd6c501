"""The JSON report."""

import json
from dataclasses import asdict

from torchparity.core.result import Report

SCHEMA = 1


def render(report: Report) -> str:
    results = [asdict(result) for result in report.results]
    return json.dumps({"schema": SCHEMA, "results": results}, indent=2, allow_nan=False) + "\n"
