"""An audit's results in words."""

from collections import Counter

from torchparity.core.result import Report, Result

VERDICTS = ("pass", "exempt", "waived", "fail", "skip")
_MOST_SHOWN = 4


class Audit(Report):
    """A report with many subjects, which prints its findings rather than every result."""

    def counts(self) -> dict[str, Counter[str]]:
        """For each contract, how many classes got each of `VERDICTS`."""
        counts: dict[str, Counter[str]] = {}
        for result in self.results:
            word = result.reason.partition(":")[0]
            special = result.status == "pass" and word in VERDICTS
            counts.setdefault(result.target, Counter())[word if special else result.status] += 1
        return counts

    def paragraphs(self) -> list[list[str]]:
        """Each finding, and then what could not be checked. A first line is a heading."""
        found = [_finding(result) for result in self.results if result.status == "fail"]
        skipped: dict[tuple[str, str], list[str]] = {}
        for result in self.results:
            if result.status == "skip":
                skipped.setdefault((result.subject, result.reason), []).append(result.target)
        lines = [
            f"  {subject}{'' if len(contracts) > 1 else f' ({contracts[0]})'}: {reason}"
            for (subject, reason), contracts in skipped.items()
        ]
        return [*found, ["Not checked", *lines]] if lines else found

    def __str__(self) -> str:
        rows = [
            f"{contract}: " + ", ".join(f"{count[word]} {word}" for word in VERDICTS if count[word])
            for contract, count in self.counts().items()
        ]
        return "\n\n".join("\n".join(lines) for lines in [rows, *self.paragraphs()])


def _finding(result: Result) -> list[str]:
    lines = [f"{result.subject}: {result.target}"]
    culprits = [culprit for culprit in (result.culprit, *result.other_culprits) if culprit]
    for difference, culprit in list(zip(result.differences, culprits, strict=True))[:_MOST_SHOWN]:
        lines.append(f"  {difference} ({difference.probe})")
        if culprit.file:
            lines.append(f"    {culprit.file}:{culprit.line}   {culprit.source or ''}".rstrip())
    if rest := result.differences[_MOST_SHOWN:]:
        lines.append(f"  and {len(rest)} more, which the JSON report lists")
    return lines
