"""A sweep for a terminal: the counts, and the failures by the op at fault."""

from collections import Counter

from rich.console import Console
from rich.table import Table
from rich.text import Text

from torchparity.core.result import Result, SweepReport

_STATUSES = ("pass", "fail", "error", "skip")
_MOST_LINES = 40


def show(report: SweepReport, console: Console) -> None:
    def say(text: str, style: str = "") -> None:
        console.print(Text(text, style), soft_wrap=True)

    counts = Counter[tuple[str, str]]((result.target, result.status) for result in report.results)
    table = Table("target", *_STATUSES, box=None)
    for target in dict.fromkeys(result.target for result in report.results):
        table.add_row(Text(target, "bold"), *(f"{counts[target, s]:,}" for s in _STATUSES))
    console.print(table)

    # Against a table, what it already knows is no news.
    disputed = {(problem.subject, problem.target) for problem in report.problems}
    groups: dict[tuple[str, str], list[Result]] = {}
    for result in report.results:
        if result.status != "pass" and (
            not report.tabled or (result.subject, result.target) in disputed
        ):
            groups.setdefault((result.target, _cause(result)), []).append(result)
    ranked = sorted(groups.items(), key=lambda item: (item[1][0].status == "skip", -len(item[1])))
    for (target, cause), results in ranked[:_MOST_LINES]:
        first, names = results[0], list(dict.fromkeys(r.subject.partition("/")[0] for r in results))
        more = f" and {len(names) - 4} more" * (len(names) > 4)
        cases = f"{len(results):,} case{'s' * (len(results) > 1)}"
        say(f"\n{target}: {cause}: {cases} of {', '.join(names[:4])}{more}", "bold")
        if first.status != "skip":
            say(f"  {first.subject}: {first.differences[0] if first.differences else first.reason}")
    if len(ranked) > _MOST_LINES:
        say(f"\nand {len(ranked) - _MOST_LINES} more causes, which --json lists")

    if report.problems:
        say(f"\n{len(report.problems):,} to resolve:", "bold red")
    for problem in report.problems[:_MOST_LINES]:
        say(f"  {problem}")
    if report.tabled and not report.problems:
        say("\nThe results agree with the table.", "green")
    for note in report.notes:
        say(note)


def _cause(result: Result) -> str:
    if result.status == "skip":
        return f"skipped, {result.reason}"
    if not (culprit := result.culprit) or not culprit.op:
        return f"{result.status} in an unknown op"
    return f"{result.status} in {culprit.kernel or culprit.op}, {culprit.phase}"
