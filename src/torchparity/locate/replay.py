"""The faster search for a device: repeat each ATen op on the CPU, from the device's own arguments.

One pass finds every faulty op, because no op inherits another's error. An op that raises is
replaced by the CPU's result, so the pass goes on and finds the others that are missing.
"""

import math
import re
from dataclasses import dataclass
from typing import Any

import torch

from torchparity._torch.dispatch import op_name
from torchparity.core import nest
from torchparity.core.errors import one_line
from torchparity.core.judge import Tolerance
from torchparity.core.result import Culprit, Difference
from torchparity.core.sites import Site
from torchparity.core.target import Target
from torchparity.core.trial import Trial, is_torchs
from torchparity.locate.follow import Follower, Place
from torchparity.locate.kernel import KernelCall, is_replayable, is_right_view
from torchparity.locate.strays import STRAY, Origins


@dataclass(frozen=True)
class Fault:
    culprit: Culprit
    raised: bool
    ratio: float


def replay(
    trial: Trial, target: Target, calls: list[int], tolerance: Tolerance | None
) -> list[Fault]:
    """The faulty ops in these calls of the trial, in the order in which they ran."""
    follower = _Replay(target, tolerance)
    follower.follow(trial, target, calls)
    faults: dict[tuple[Place, str], Fault] = {}
    told: set[tuple[Site | None, str]] = set()
    for place, call, finding in follower.suspects:
        key = place, op_name(call.op)
        if key in faults or (isinstance(finding, str) and (place.site, finding) in told):
            continue
        # Only now, since the judge runs autograd and modes of its own.
        found = finding or call.verdict(tolerance)
        if isinstance(found, Difference):
            detail = f"on the device's own arguments, its {call.label(found.name)}: {found.detail}"
            culprit = place.culprit(follower.module, detail, call.op)
            faults[key] = Fault(culprit, False, found.ratio or math.inf)
        elif found:
            told.add((place.site, found))  # the backward pass would tell it again
            faults[key] = Fault(place.culprit(follower.module, found, call.op), True, math.inf)
    return list(faults.values())


class _Replay(Follower):
    def __init__(self, target: Target, tolerance: Tolerance | None) -> None:
        super().__init__()
        self._device, self._tolerance = target.device, tolerance
        self._tf32 = bool(target.precision and target.precision.how == "tf32")
        self._origins = Origins()
        self._derailed = False
        """Whether a stand-in had to stay on the CPU, after which every op would look faulty."""
        self.suspects: list[tuple[Place, KernelCall, Difference | str | None]] = []
        """With a certain difference, the story of an error, or `None` if noise may explain it."""

    def handle(self, place: Place, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._derailed:
            return op(*args, **kwargs)
        if op.is_view and is_right_view(op, args, kwargs) and not args[0].is_cpu:
            return op(*args, **kwargs)
        devices = [t.device for t in nest.tensors((args, kwargs)).values()] + [kwargs.get("device")]
        call = None
        if any(device is not None and device.type == self._device.type for device in devices):
            call = KernelCall(op, args, kwargs, self._tf32)
        try:
            result = op(*args, **kwargs)
        except Exception as error:
            if call is None:
                raise
            story = self._story(error, op, (args, kwargs))
            maker = self._origins.maker((args, kwargs)) if STRAY in story else None
            if maker and maker.site and not self._is_within(place, maker.module):
                place, story = maker, f"{story}; {place.op} in {place.module or 'the model'} raises"
            self.suspects.append((place, call, story))
            return self._stand_in(call, args, kwargs)
        self._origins.note(self.module, place, (args, kwargs), result)
        if call and is_replayable(op, args, kwargs):
            difference = call.inspect(result, args, kwargs, self._tolerance)
            if difference or call.doubtful:
                self.suspects.append((place, call, difference))
        return result

    def _is_within(self, place: Place, path: str) -> bool:
        """Whether that module's own code makes the call, perhaps through one of torch's."""
        inner = f"{place.module}.".startswith(f"{path}.") or not path
        return place.module == path or (
            inner and is_torchs(self.module.get_submodule(place.module))
        )

    def _story(self, error: Exception, op: Any, arguments: Any) -> str:
        if isinstance(error, NotImplementedError) or "not implemented" in str(error).lower():
            return f"{self._device.type} does not implement {op}: {one_line(error)}"
        stray = self._origins.explain(self.module, arguments)
        return (
            stray
            if stray and re.search("(?i)device|cpu", str(error))
            else f"it raises {one_line(error)}"
        )

    def _stand_in(self, call: KernelCall, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        try:
            result, used = call.on_cpu()
        except Exception:  # raising from here during a backward pass can abort the process
            result, used = call.on_cpu(torch.float32)
            dtype = next(iter(call.tensors(args, kwargs).values())).dtype
            result = nest.replace(
                result,
                lambda _, t: (
                    t.to(dtype) if t.dtype == torch.float32 and dtype.is_floating_point else t
                ),
            )
        originals = dict(
            zip(map(id, used.values()), call.tensors(args, kwargs).values(), strict=True)
        )
        for name in call.written:
            originals[id(used[name])].copy_(used[name])

        def back(_: str, tensor: torch.Tensor) -> torch.Tensor:
            movable = tensor.layout == torch.strided and not tensor.is_quantized
            self._derailed |= not movable
            return originals.get(id(tensor), tensor.to(self._device) if movable else tensor)

        return nest.replace(result, back)
