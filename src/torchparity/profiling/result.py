"""What `profile` found."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Any

FLOP_UNIT = "FLOPs: a multiply-add is 2, and an elementwise function is 1 per element"
COLUMNS = ("module", "output", "parameters", "forward FLOPs", "backward FLOPs", "saved")


@dataclass(frozen=True, slots=True)
class Memory:
    """The bytes that tensors hold at one moment. Activations include inputs and temporaries."""

    weights: int
    gradients: int
    optimizer_state: int
    activations: int

    @property
    def total(self) -> int:
        return self.weights + self.gradients + self.optimizer_state + self.activations

    def parts(self) -> dict[str, int]:
        return {
            "weights": self.weights,
            "gradients": self.gradients,
            "optimiser state": self.optimizer_state,
            "activations": self.activations,
        }


@dataclass(frozen=True, slots=True)
class Moment:
    """Just after an op has made its results. `phase` is forward, backward or optimizer."""

    step: int
    phase: str
    module: str
    op: str
    memory: Memory


@dataclass(frozen=True)
class ModuleProfile:
    """The figures include the module's children, also those below the depth limit."""

    name: str
    type: str
    depth: int
    calls: int
    output_shapes: list[tuple[int, ...]]
    """Of the tensors that its first call returned."""
    parameters: int
    forward_flops: int
    backward_flops: int
    saved_bytes: int
    """Saved for the backward pass. A storage counts once, and weights do not count."""


@dataclass(frozen=True, repr=False)
class Profile:
    """`print` shows it as a table, and `profile["encoder.0"]` is one module's row."""

    subject: str
    run: str
    """What was run, in words."""
    modules: list[ModuleProfile]
    """Parents come before their children. The first is the model itself."""
    peak: Moment
    timeline: list[Moment]
    """The highest moment of each stretch of the run. The peak is among them."""
    flops_by_op: dict[str, int]
    uncounted: list[str] = field(default_factory=list)
    """The ops that have no FLOP formula, and so count as zero."""

    @property
    def parameters(self) -> int:
        return self.modules[0].parameters

    @property
    def forward_flops(self) -> int:
        return self.modules[0].forward_flops

    @property
    def backward_flops(self) -> int:
        return self.modules[0].backward_flops

    @property
    def saved_bytes(self) -> int:
        return self.modules[0].saved_bytes

    @property
    def peak_bytes(self) -> int:
        return self.peak.memory.total

    def __getitem__(self, name: str) -> ModuleProfile:
        for module in self.modules:
            if module.name == name:
                return module
        raise KeyError(f"no module {name!r} within the depth limit")

    def to_dict(self) -> dict[str, Any]:
        totals = "parameters", "forward_flops", "backward_flops", "saved_bytes", "peak_bytes"
        head = {"schema": 1, "subject": self.subject, "run": self.run, "flop_unit": FLOP_UNIT}
        return head | {name: getattr(self, name) for name in totals} | asdict(self)

    def rows(self) -> Iterator[tuple[str, ...]]:
        """The cells under `COLUMNS`."""
        for module in self.modules:
            name = (
                f"{module.name.rpartition('.')[2]} ({module.type})" if module.name else module.type
            )
            shapes = ["x".join(map(str, shape)) or "scalar" for shape in module.output_shapes]
            yield (
                "  " * module.depth + name + f" x{module.calls}" * (module.calls > 1),
                ", ".join(shapes[:2]) + f", and {len(shapes) - 2} more" * (len(shapes) > 2),
                f"{module.parameters:,}",
                count(module.forward_flops),
                count(module.backward_flops),
                size(module.saved_bytes),
            )

    def notes(self) -> list[str]:
        peak = self.peak
        where = f"{peak.op}, {peak.phase}" + f", in {peak.module}" * bool(peak.module)
        return [
            f"peak memory {size(self.peak_bytes)}" + f", at {where}" * bool(peak.op),
            *(f"  {name:<17}{size(nbytes):>10}" for name, nbytes in peak.memory.parts().items()),
            FLOP_UNIT,
            *[f"no FLOPs are counted for: {', '.join(self.uncounted)}"] * bool(self.uncounted),
        ]

    def __repr__(self) -> str:
        rows = [COLUMNS, *self.rows()]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = [
            "  ".join(f"{c:{a}{w}}" for c, a, w in zip(row, "<<>>>>", widths, strict=True))
            for row in rows
        ]
        return "\n".join([f"{self.subject}: {self.run}", "", *lines, "", *self.notes()])


def count(number: float) -> str:
    """
    >>> count(999), count(8_178_000_000)
    ('999', '8.18 G')
    """
    return _scaled(number, 1000, ("", "k", "M", "G", "T", "P", "E"))


def size(nbytes: float) -> str:
    return _scaled(nbytes, 1024, ("B", "KiB", "MiB", "GiB", "TiB", "PiB"))


def _scaled(number: float, base: int, units: tuple[str, ...]) -> str:
    power = 0
    while number >= base and power < len(units) - 1:
        number, power = number / base, power + 1
    return f"{number:.{2 if power else 0}f} {units[power]}".rstrip()
