"""ATen ops that run outside every recorded call, from constructors and from code in C++."""

from typing import Any

from torchparity._torch.dispatch import AtenMode, op_name
from torchparity.core import nest
from torchparity.meta import MetaTensor
from torchparity.trace.bindings import address
from torchparity.trace.tape import AS_LEAF
from torchparity.trace.tracer import Tracer


class Strays(AtenMode):
    """With `real` it also notes all new memory, by which a tensor is told from a constant."""

    def __init__(self, tracer: Tracer, real: bool) -> None:
        super().__init__()
        self._tracer, self._real = tracer, real

    def run(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not self._tracer.busy:
            return self._tracer.quietly(self._stray, op, args, kwargs)
        result = op(*args, **kwargs)
        if self._real:
            found = map(address, nest.tensors(result).values())
            self._tracer.values.made_unseen.update(filter(None, found))
        return result

    def _stray(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        tape, values, name = self._tracer.tape, self._tracer.values, op_name(op)
        if name == "lift_fresh" and not isinstance(args[0], MetaTensor):
            # As in `torch.from_numpy` and `torch.Tensor([1])`. Each call starts from a new copy.
            source = values.constant(values.snapshot(args[0]), "constant")
            made = op(*args)
            values.bind(made, tape.add("call_method", "clone", (source,)))
            return made
        if nest.tensors((args, kwargs)) and name not in ("detach", "alias"):
            tape.refuse(f"{name} is called from code that is not Python", AS_LEAF)
        return self._tracer.record("call_function", op, args, kwargs, op, args)
