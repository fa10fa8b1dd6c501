"""What a contract is given, and what it gives back."""

import inspect
from dataclasses import dataclass, field
from typing import Any

import torch

from torchparity.contracts.building import Held, Recipe
from torchparity.contracts.watch import raised_at
from torchparity.core.errors import one_line
from torchparity.core.result import Culprit, Difference, Kind
from torchparity.core.sites import Site
from torchparity.core.trial import Example, dtype_name

DTYPES = (torch.float32, torch.float64, torch.float16)


@dataclass(frozen=True)
class Scope:
    devices: tuple[torch.device, ...]
    """The CPU, meta, and those that the user named."""
    example: Example | None = None
    """For the first call of a lazy module."""


@dataclass(frozen=True)
class Finding:
    difference: Difference
    culprit: Culprit
    owner: type
    """The class of the submodule that holds the tensor."""


@dataclass
class Outcome:
    """One contract on one recipe. It passes only if something is `checked` or it is `exempt`."""

    checked: list[str] = field(default_factory=list)
    unchecked: dict[str, str] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    exempt: str | None = None


def probe_name(options: dict[str, Any]) -> str:
    """`device=meta, dtype=float16`."""
    shown = {k: dtype_name(v) if isinstance(v, torch.dtype) else v for k, v in options.items()}
    return ", ".join(f"{key}={value}" for key, value in shown.items())


def about(held: Held, kind: Kind, detail: str, probe: str) -> Finding:
    owner, path = type(held.owner), held.name.rpartition(".")[0]
    culprit = _culprit(owner, path, held.origin.op, held.origin.site)
    return Finding(Difference(held.name, kind, detail, probe), culprit, owner)


def about_class(
    recipe: Recipe, name: str, detail: str, probe: str, site: Site | None = None
) -> Finding:
    culprit = _culprit(recipe.cls, "", "__init__", site)
    return Finding(Difference(name, "missing", detail, probe), culprit, recipe.cls)


def about_error(recipe: Recipe, step: str, error: BaseException, probe: str) -> Finding:
    culprit = _culprit(recipe.cls, "", step, raised_at(error))
    difference = Difference(step, "missing", f"raised {one_line(error)}", probe)
    return Finding(difference, culprit, recipe.cls)


def _culprit(owner: type, path: str, op: str | None, site: Site | None) -> Culprit:
    site = site or _constructor_site(owner)
    file, line, source = (site.file, site.line, site.source) if site else (None, None, None)
    return Culprit(path, op, "forward", file, line, owner.__name__, source)


def _constructor_site(cls: type) -> Site | None:
    code = getattr(inspect.unwrap(cls.__init__), "__code__", None)  # type: ignore[misc]
    return code and Site(code.co_filename, code.co_firstlineno)
