"""What a check found. These fields are the JSON schema."""

import shlex
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any, Literal

_MOST_SHOWN = 4

Status = Literal["pass", "fail", "error", "skip"]
Kind = Literal["value", "nonfinite", "shape", "dtype", "missing", "device", "strides", "option"]


@dataclass(frozen=True)
class Map:
    """Where the wrong values lie, with the tensor seen as [leading dimensions, last dimension]."""

    shape: list[int]
    rows: list[str]
    """A digit for each cell: 0 if no value in it is wrong, or else the share that is, up to 9."""


@dataclass(frozen=True)
class Difference:
    """One value that is not the same on the target."""

    name: str
    kind: Kind
    detail: str
    probe: str = "given"
    ratio: float | None = None
    """The error in units of rounding noise, where it is a matter of degree."""
    limit: list[float] | None = None
    """An `rtol` and an `atol` that this error exceeds and rounding does not."""
    map: Map | None = field(default=None, repr=False)

    def __str__(self) -> str:
        return f"{self.name}: {self.detail}"


@dataclass(frozen=True)
class Culprit:
    """The first wrong op. `module` is empty for the model's own `forward`."""

    module: str
    op: str | None
    phase: Literal["forward", "backward"]
    file: str | None = None
    line: int | None = None
    module_type: str | None = None
    source: str | None = None
    stage: str | None = None
    """The part of a compiler that introduces the fault."""
    kernel: str | None = None
    """The ATen op within `op`, on a device."""
    span: list[str] = field(default_factory=list)
    """The ops that fail only together, when no single one does."""
    detail: str | None = None
    """How the op or span goes wrong alone, or why the search ended here."""
    probe: str | None = None
    """The most ordinary example that shows it."""
    repro: str | None = None
    """The path of a script that shows it without torchparity."""

    def is_like(self, other: "Culprit") -> bool:
        """Whether it is the same fault, perhaps in another layer of the same class."""
        return all(getattr(self, n) == getattr(other, n) for n in ("module_type", "op", "line"))


@dataclass(frozen=True)
class Layer:
    """One submodule call on the target, fed eager's inputs."""

    module: str
    module_type: str | None
    ratio: float | None
    """Its error in units of rounding noise, if it could be checked alone."""
    wrong: bool = False


@dataclass(frozen=True)
class Result:
    """The verdict on one subject and one target."""

    subject: str
    target: str
    status: Status
    reason: str = ""
    checked: list[str] = field(default_factory=list)
    unchecked: dict[str, str] = field(default_factory=dict)
    differences: list[Difference] = field(default_factory=list)
    culprit: Culprit | None = None
    other_culprits: list[Culprit] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    seconds: float = 0.0
    probes: list[str] = field(default_factory=list)
    """The awkward examples that were judged as well."""
    layers: list[Layer] = field(default_factory=list)

    @staticmethod
    def from_fields(fields: dict[str, Any]) -> "Result":
        """The reverse of `dataclasses.asdict`."""
        nested: dict[str, Any] = {
            "differences": [
                Difference(**found | {"map": found.get("map") and Map(**found["map"])})
                for found in fields["differences"]
            ],
            "layers": [Layer(**found) for found in fields.get("layers", ())],
            "culprit": fields["culprit"] and Culprit(**fields["culprit"]),
            "other_culprits": [Culprit(**found) for found in fields["other_culprits"]],
        }
        return Result(**fields | nested)

    def explanation(self) -> list[str]:
        """Lines that say what went wrong and where. The first is a heading."""
        lines = []
        if self.status != "pass":
            lines.append(f"{self.target}: {self.reason}")
        for index, culprit in enumerate([self.culprit, *self.other_culprits[:_MOST_SHOWN]]):
            if culprit:
                lines += _describe(culprit, "also wrong:" if index else "first wrong op is")
        if rest := self.other_culprits[_MOST_SHOWN:]:
            ops = ", ".join(dict.fromkeys(str(c.kernel or c.op) for c in rest))
            lines.append(
                f"  and {len(rest)} more wrong calls of {ops}, which the JSON report lists"
            )
        firsts: dict[str, Difference] = {}
        for difference in self.differences:
            firsts.setdefault(difference.probe, difference)
        shown = [*firsts.values()] if len(firsts) > 1 else self.differences
        lines += [f"  {d} (probe: {d.probe})" for d in shown[:3]]
        if len(firsts) > 3:
            lines.append(f"  also wrong on the probes {', '.join(d.probe for d in shown[3:])}")
        elif len(self.differences) > len(shown[:3]):
            lines.append(f"  and {len(self.differences) - len(shown[:3])} more values")
        if self.notes and not lines:
            lines.append(f"{self.target}:")
        return lines + [f"  note: {note}" for note in self.notes]

    def coverage(self) -> str:
        """What was checked, in a few words."""
        probes = f"; {len(self.probes)} probe{'s' * (len(self.probes) > 1)}" * bool(self.probes)
        return ", ".join(self.checked) + probes

    def omissions(self) -> list[str]:
        """What was not checked, with the names that share a reason on one line."""
        names: dict[str, list[str]] = {}
        for name, reason in self.unchecked.items():
            names.setdefault(reason, []).append(name)
        return [f"{_some(group)} ({reason})" for reason, group in names.items()]


@dataclass(frozen=True)
class Report:
    """The results of a check, sweep or audit. True if its exit code is 0."""

    results: list[Result]

    @property
    def exit_code(self) -> int:
        """1 for any `fail` or `error`; else 2 if some target could not be checked at all."""
        if any(result.status in ("fail", "error") for result in self.results):
            return 1
        passed = {result.target for result in self.results if result.status == "pass"}
        return 0 if passed and all(result.target in passed for result in self.results) else 2

    @property
    def ok(self) -> bool:
        return self.exit_code == 0

    def __bool__(self) -> bool:
        return self.ok

    def to_html(self) -> str:
        """One self-contained page."""
        return str(import_module("torchparity.report.html").render(self))

    def _repr_html_(self) -> str:
        return str(import_module("torchparity.report.html").fragment(self))

    def __str__(self) -> str:
        width = max(len(result.target) for result in self.results)
        lines = []
        for result in self.results:
            checked = result.coverage()
            lines.append(f"{result.target:{width}}  {result.status:5}  {checked}".rstrip())
            lines += [f"{'':{width + 9}}not checked: {text}" for text in result.omissions()]
        for result in self.results:
            if explanation := result.explanation():
                lines += ["", *explanation]
        return "\n".join(lines)


@dataclass(frozen=True)
class Problem:
    """A disagreement with the parity table, or a fault of the suite or the table itself."""

    subject: str
    target: str
    text: str

    def __str__(self) -> str:
        return f"{self.subject}{f' on {self.target}' if self.target else ''} {self.text}"


@dataclass(frozen=True)
class SweepReport(Report):
    problems: list[Problem] = field(default_factory=list)
    tabled: bool = False
    """Whether a parity table says which failures are known."""
    incomplete: bool = False
    """Whether a target could not run at all, or a case that no table excuses is broken."""
    notes: list[str] = field(default_factory=list)

    @property
    def exit_code(self) -> int:
        plain = 0 if self.tabled else super().exit_code
        return 1 if self.problems or plain == 1 else 2 if self.incomplete else plain

    def __str__(self) -> str:
        failures = [r for r in self.results if r.status != "pass" and not self.tabled]
        lines = [f"{sum(r.status == 'pass' for r in self.results)} of {len(self.results)} pass"]
        lines += [f"{r.subject} on {r.target}: {r.status}: {r.reason}" for r in failures]
        return "\n".join([*lines, *map(str, self.problems), *self.notes])


def about(ratio: float) -> str:
    """To two digits."""
    rounded = float(f"{ratio:.2g}")
    return f"{rounded:,.0f}" if 10 <= rounded < 1e12 else f"{rounded:g}"


def _some(names: list[str]) -> str:
    more = f" and {len(names) - 3} more" if len(names) > 3 else ""
    return ", ".join(names[:3]) + more


def _describe(culprit: Culprit, lead: str) -> list[str]:
    place = culprit.module or "the model itself"
    place += f" ({culprit.module_type})" if culprit.module_type else ""
    place += f", introduced by {culprit.stage}" if culprit.stage else ""
    what = f"{lead} {culprit.op}, {culprit.phase}," if culprit.op else "the fault lies"
    lines = [f"  {what} in {place}"]
    if culprit.file:
        lines.append(f"    {culprit.file}:{culprit.line}   {culprit.source or ''}".rstrip())
    if culprit.kernel:
        lines.append(f"    kernel {culprit.kernel}")
    if culprit.span:
        lines.append(f"    these ops fail only together: {', '.join(culprit.span)}")
    if culprit.detail:
        lines.append(f"    {culprit.detail}")
    if culprit.probe not in (None, "given"):
        lines.append(f"    probe: {culprit.probe}")
    if culprit.repro:
        lines.append(f"    to reproduce: python {shlex.quote(culprit.repro)}")
    return lines
