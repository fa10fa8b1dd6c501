"""An audit for a terminal: the counts, each finding, and what could not be checked."""

import os

from rich.console import Console
from rich.table import Table
from rich.text import Text

from torchparity.contracts.summary import VERDICTS, Audit
from torchparity.core.result import Report

_STYLES = {"pass": "green", "fail": "bold red", "skip": "bold yellow"}


def show(report: Report, console: Console) -> None:
    audit = Audit(report.results)
    table = Table("contract", box=None)
    for word in VERDICTS:
        table.add_column(word, justify="right")
    for contract, count in audit.counts().items():
        cells = [Text(str(count[w]), _STYLES.get(w, "") if count[w] else "dim") for w in VERDICTS]
        table.add_row(Text(contract, "bold"), *cells)
    console.print(table)
    for lines in audit.paragraphs():
        heading, *rest = (line.replace(f" {os.getcwd()}{os.sep}", " ") for line in lines)
        console.print()
        console.print(Text(heading, "bold"), *map(Text, rest), sep="\n", soft_wrap=True)
