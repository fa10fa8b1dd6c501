"""The HTML report: one page that needs no other file, or a fragment for a notebook."""

from collections import Counter
from typing import Any

from torchparity.contracts.summary import Audit
from torchparity.core.result import Report, Result, SweepReport
from torchparity.report import html_figures, page

_WORDS = ("fail", "error", "skip", "waived", "exempt", "pass")
"""The verdicts, with the one that most needs attention first."""
_MOST_IN_A_NOTEBOOK = 20
_PART = "<!--part-->"
"""Where the template lets an account be cut. No text can hold it, since `<` is escaped."""


def render(report: Report) -> str:
    context = _context(report)
    if context["kind"] == "check":
        return page.render("check.html", **context)
    return page.render("matrix.html", matrix=_matrix(report, context), **context)


def fragment(report: Report) -> str:
    """It has no script, and its styles reach nothing outside it."""
    notable = [result for result in report.results if result.status != "pass"]
    notable.sort(key=lambda result: _WORDS.index(result.status))
    shown = notable[:_MOST_IN_A_NOTEBOOK]
    more = len(notable) - len(shown)
    return page.render("fragment.html", shown=shown, more=more, **_context(report))


def _context(report: Report) -> dict[str, Any]:
    subjects = list(dict.fromkeys(result.subject for result in report.results))
    sweep = report if isinstance(report, SweepReport) else SweepReport(report.results)
    if isinstance(report, Audit):
        kind, counts = "audit", report.counts()
    else:
        kind, counts = "sweep" if sweep is report or len(subjects) > 1 else "check", {}
        for result in report.results:
            counts.setdefault(result.target, Counter())[result.status] += 1
    total = sum(counts.values(), Counter[str]())
    return {
        "kind": kind,
        "report": report,
        "sweep": sweep,
        "subjects": subjects,
        "counts": counts,
        "total": {word: total[word] for word in _WORDS if total[word]},
        "figures": html_figures,
    }


def _matrix(report: Report, context: dict[str, Any]) -> dict[str, Any]:
    """The data from which the page's script draws as many rows as are in sight.

    A cell is `[word, summary, whether the table disputes it, parts of its account]`. Texts are
    indices into `texts`, since thousands of results share a few culprits and reasons.
    """
    texts: dict[str, int] = {}

    def index(text: str) -> int:
        return texts.setdefault(text, len(texts))

    targets = {target: column for column, target in enumerate(context["counts"])}
    disputed = {(p.subject, p.target): p.text for p in context["sweep"].problems}
    accounts = page.render("accounts.html", **context).split("<!--result-->")[1:]
    rows: dict[tuple[str, int], list[Any]] = {}
    repeats = Counter[tuple[str, str]]()
    for result, account in zip(report.results, accounts, strict=True):
        key = result.subject, result.target
        problem = disputed.get(key)
        summary = "; ".join(filter(None, [problem, _summary(result, context["kind"])]))
        parts = [index(part) for part in map(str.strip, account.split(_PART)) if part]
        # A subject that was listed twice gets two rows, so that neither result hides the other.
        row = rows.setdefault((result.subject, repeats[key]), [None] * len(targets))
        word = _WORDS.index(_word(result, context["kind"]))
        row[targets[result.target]] = [word, index(summary), int(key in disputed), parts]
        repeats[key] += 1

    def urgency(item: tuple[Any, list[Any]]) -> tuple[int, int]:
        return min((-cell[2], cell[0]) for cell in item[1] if cell)

    ranked = [[subject, cells] for (subject, _), cells in sorted(rows.items(), key=urgency)]
    return {"words": _WORDS, "targets": list(targets), "rows": ranked, "texts": list(texts)}


def _word(result: Result, kind: str) -> str:
    if kind != "audit":
        return result.status
    (word,) = Audit([result]).counts()[result.target]
    return word


def _summary(result: Result, kind: str) -> str:
    """One line, which the filter searches too."""
    if result.status == "pass":
        return ""
    if kind != "audit" and (culprit := result.culprit) and culprit.op:
        return f"{culprit.kernel or culprit.op}, {culprit.phase}: {result.reason}"
    return result.reason
