"""Where a tensor came from that is on the CPU although the model is on a device."""

import inspect
import re
from typing import Any

import torch
from torch import nn

from torchparity._torch.modules import MODULE_FIELDS
from torchparity.core import nest
from torchparity.core.copying import is_plain
from torchparity.locate.follow import Place

STRAY = "stayed on the CPU"


class Origins:
    def __init__(self) -> None:
        self._known: dict[int, tuple[torch.Tensor, str]] = {}  # kept, so addresses stay unique
        self._makers: dict[int, Place] = {}

    def note(self, root: nn.Module, place: Place, arguments: Any, result: Any) -> None:
        """Remember the CPU tensors that an op made. Each inherits from its CPU arguments."""
        made = [t for t in nest.tensors(result).values() if t.is_cpu and t.layout == torch.strided]
        if not made:
            return
        given = [t for t in nest.tensors(arguments).values() if t.is_cpu]
        origin = next(filter(None, (self._origin(root, tensor) for tensor in given)), None)
        if origin is None:
            where = f" at {place.site.file}:{place.site.line}" if place.site else ""
            origin = f"was made by {place.op}{where}; give it the device of the other tensors"
        maker = self.maker(arguments) or place
        for tensor in made:
            self._makers.setdefault(_address(tensor), maker)
            self._known.setdefault(_address(tensor), (tensor, origin))

    def maker(self, arguments: Any) -> Place | None:
        """The first op on the way to a CPU tensor among these arguments."""
        strays = (
            t for t in nest.tensors(arguments).values() if t.is_cpu and is_plain(t) and t.dim()
        )
        return next(filter(None, (self._makers.get(_address(t)) for t in strays)), None)

    def explain(self, root: nn.Module, arguments: Any) -> str | None:
        """A sentence about the CPU tensor among these arguments, if they mix devices."""
        tensors = nest.tensors(arguments).values()
        strays = sorted((t for t in tensors if t.is_cpu), key=torch.Tensor.dim, reverse=True)
        if not strays or len(strays) == len(tensors):
            return None
        origin = self._origin(root, strays[0]) or "comes from outside the model, as a global does"
        return f"a tensor of shape {list(strays[0].shape)} {STRAY}: it {origin}"

    def _origin(self, root: nn.Module, tensor: torch.Tensor) -> str | None:
        if tensor.layout != torch.strided:
            return None
        for path, module in root.named_modules():
            plain = {k: v for k, v in vars(module).items() if k not in MODULE_FIELDS}
            for name, value in plain.items():
                held = nest.tensors(value, name)
                if isinstance(value, list | tuple | dict):  # of modules that were never registered
                    inner = (m for _, m in nest.leaves(value) if isinstance(m, nn.Module))
                    held |= {f"{name}[...].{n}": p for m in inner for n, p in m.named_parameters()}
                for key, other in held.items():
                    if other.is_cpu and other.numel() and _address(other) == _address(tensor):
                        return (
                            f"comes from the plain attribute {'.'.join(filter(None, [path, key]))}"
                            f"{_assignment(module, name)}, which .to() does not move; register it"
                        )
        return self._known[_address(tensor)][1] if _address(tensor) in self._known else None


def _address(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _assignment(module: nn.Module, name: str) -> str:
    try:
        lines, start = inspect.getsourcelines(type(module).__init__)
    except (OSError, TypeError):
        return ""
    assigns = re.compile(rf"self\.{re.escape(name)}\s*(:.*)?=[^=]")
    line = next((number for number, text in enumerate(lines, start) if assigns.search(text)), None)
    return f", set at {inspect.getsourcefile(type(module).__init__)}:{line}" if line else ""
