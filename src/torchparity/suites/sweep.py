"""`sweep`."""

import hashlib
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from torchparity.core import files, world
from torchparity.core.case import Case
from torchparity.core.errors import Uncheckable, UsageError
from torchparity.core.judge import Tolerance
from torchparity.core.pickling import dumps
from torchparity.core.result import Problem, Result, SweepReport
from torchparity.core.target import Way
from torchparity.suites import executors, markdown
from torchparity.suites.journal import journal, turn_at
from torchparity.suites.pool import ABSENT, Job, cores
from torchparity.suites.suite import Suite
from torchparity.suites.table import Table
from torchparity.targets import names, words
from torchparity.verdict.request import Request
from torchparity.verdict.supervise import BROKEN


def sweep(
    suite: Any = None,
    *,
    on: str | Iterable[str],
    only: str | Iterable[str] = (),
    table: str | os.PathLike[str] | None = None,
    update: bool = False,
    workers: int | None = None,
    cluster: str | None = None,
    fresh: bool = False,
    progress: Callable[[int, int], None] | None = None,
    **options: Any,
) -> SweepReport:
    """Check every case of a suite, by default the torch.nn catalogue, in worker processes.

    `suite` is a `Suite` or what one takes. Other keywords go to `check`, and outrank the suite's
    own; `timeout` is for each case on each target. See docs/sweep.md.

    >>> report = sweep(on="sim", only="Softplus", workers=1)
    >>> report.ok and len(report.results) > 1
    True
    """
    if update and table is None:
        raise UsageError("update needs a table to write")
    if workers is not None and (workers < 1 or cluster):
        raise UsageError("workers must be at least 1, and cannot be given with a cluster")
    chosen, targets = Suite(suite, only=only), words.split(on)
    with world.preserved():
        listing = chosen.listing()
        lacks = {target: lack for target in targets if (lack := names.lack(target)) and not cluster}
    request = listing.request(**options)
    Tolerance.given(request.rtol, request.atol)
    path = None if table is None else Path(table).expanduser()
    if path:
        _table(path, update).validate(targets)
        if update:
            files.require_writable(path)

    cases = list({case.id: case for case in listing.cases}.values())
    runnable = [target for target in targets if target not in lacks]
    ways = [] if cluster else _prepared(runnable, request)
    fresh = fresh or any(way.twin or way.fixed for way in ways)  # their files may have changed
    found, notes = _run(cases, runnable, request, chosen, workers, cluster, fresh, progress)
    results = [
        found.get((case.id, target)) or Result(case.id, target, "skip", ABSENT + lacks[target])
        for case in cases
        for target in targets
    ]
    incomplete = any(result.reason.startswith((ABSENT, BROKEN)) for result in results)
    report = SweepReport(results, listing.duplicates, False, incomplete, notes)
    return _against_table(report, path, update, listing.whole_groups) if path else report


def _against_table(report: SweepReport, path: Path, update: bool, whole: set[str]) -> SweepReport:
    # A target that cannot run here says nothing about the table.
    absent = [result for result in report.results if result.reason.startswith(ABSENT)]
    ran = [result for result in report.results if not result.reason.startswith(ABSENT)]
    notes = list(report.notes)
    if update:
        try:
            with turn_at(path):
                parity = _table(path, update)
                parity.update(ran, whole)
                parity.document.write(path)
        except UsageError as error:  # which must not cost the results
            return replace(report, incomplete=True, notes=[*notes, f"Not updated: {error}."])
        notes.append(f"Updated {path}.")
    else:
        parity = _table(path, update)  # read again: it may have been edited meanwhile
    problems = report.problems + parity.repeated_rows()
    problems += [Problem(r.subject, r.target, why) for r in ran if (why := parity.disagreement(r))]
    lacks = {result.target: result.reason.removeprefix(ABSENT) for result in absent}
    notes += [f"{target} was not checked: {lack}" for target, lack in lacks.items()]
    return SweepReport(report.results, problems, True, bool(absent), notes)


def _prepared(targets: list[str], request: Request) -> list[Way]:
    """What workers would each have to wait for is done once, here."""
    here = [target for target in targets if not words.mentions(target, "sim")]
    ways = []
    for target in here:
        with suppress(Uncheckable):  # each case will say so
            ways.append(names.parse(target, request.options).way)
            ways[-1].prepare()
    return ways


def _table(path: Path, update: bool) -> Table:
    return Table(markdown.Document() if update and not path.exists() else markdown.read(path))


def _run(
    cases: list[Case],
    targets: list[str],
    request: Request,
    suite: Suite,
    workers: int | None,
    cluster: str | None,
    fresh: bool,
    progress: Callable[[int, int], None] | None,
) -> tuple[dict[tuple[str, str], Result], list[str]]:
    named = suite.source is None or isinstance(suite.source, str)
    builds = hashlib.sha256()
    for case in () if named else cases:
        builds.update(dumps(Job.of(case, [], request).request.model))
    identity = named and suite.source, builds.hexdigest(), suite.only, targets, request, cluster
    with journal(identity, fresh) as kept:
        found = {(result.subject, result.target): result for result in kept.finished}
        notes = [f"Resumed: {len(found):,} results are from the interrupted run."] * bool(found)
        left = [case for case in cases if any((case.id, t) not in found for t in targets)]
        if not left:
            return found, notes
        size = min(workers or cores(), len(left))
        place = executors.cluster(cluster) if cluster else executors.local(size, request.verbose)
        with place as executor:
            for results in executor.results(Job.of(case, targets, request) for case in left):
                for result in results:
                    kept.add(result)
                    found[result.subject, result.target] = result
                if progress:
                    progress(len(found), len(cases) * len(targets))
    return found, notes
