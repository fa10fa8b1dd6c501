"""The copy of the model that is traced, so that the caller's is never run."""

from typing import Any

import torch
from torch import nn

from torchparity._torch.fx import no_modes
from torchparity.core.copying import Copier
from torchparity.meta import MetaTensor, twin


def holds_data(tensor: torch.Tensor) -> bool:
    return not (isinstance(tensor, MetaTensor) or nn.parameter.is_lazy(tensor) or tensor.is_meta)


class StandIns(Copier):
    """Data-free unless `real`. An example on the meta device stands for one on `device`."""

    def __init__(self, real: bool, device: torch.device | None) -> None:
        super().__init__()
        self.real, self._device = real, device
        self._sources: dict[int, Any] = {}

    def original(self, value: Any) -> Any:
        """What `value` is a copy of, or None."""
        return self._sources.get(id(value))

    def _copy(self, value: Any) -> Any:
        made = super()._copy(value)
        if isinstance(value, torch.jit.ScriptModule) and made is value:
            raise TypeError(f"cannot copy the TorchScript module {value.original_name}")
        self._sources[id(made)] = value
        return made

    def tensor(self, tensor: torch.Tensor) -> torch.Tensor:
        if self.real or nn.parameter.is_lazy(tensor):
            with no_modes() if type(tensor) is torch.Tensor else torch.no_grad():
                return super().tensor(tensor)
        made = twin(tensor, device=self._device if tensor.is_meta else None)
        if not isinstance(tensor, MetaTensor):
            vars(made).update(vars(tensor))
        return made

    def argument(self, tensor: torch.Tensor) -> torch.Tensor:
        """A new stand-in each time, since one example may be given for two arguments."""
        made = self.tensor(tensor)
        if tensor.is_leaf:
            return made
        with torch.enable_grad():
            return made.clone()  # which the model may write in place
