"""A `torch.Generator` that `forward` makes or seeds must start from that state on every call.

No mode sees `manual_seed`. So each generator is given a seed of ours when it is used: if it has
another the next time, the model has seeded it.
"""

import torch

from torchparity._torch.fx import no_modes
from torchparity.trace.bindings import Bindings
from torchparity.trace.tape import Op

_MARK = 0x5EED_0F_7ACE


class Generators:
    def __init__(self, values: Bindings) -> None:
        self._values = values
        self._states: dict[torch.Generator, torch.Tensor] = {}
        self.doubtful: dict[bytes, Op] = {}
        """Seedings at a first use. Only a second call shows whether the model made them."""
        self.repeating = False

    def use(self, generator: torch.Generator) -> None:
        if generator.initial_seed() == _MARK:
            return
        with no_modes():
            state = generator.get_state()
            key = state.numpy().tobytes()
        generator.manual_seed(_MARK)
        values = self._values
        args = values.constant(generator), values.constant(_State(key), "seeded")
        op = values.tape.call(restart, *args)
        if self.repeating:
            op.kept = key not in self.doubtful
            self.doubtful.get(key, op).kept = True
        elif generator not in self._states:
            op.kept = False
            self.doubtful[key] = op
        self._states.setdefault(generator, state)

    def restore(self) -> None:
        with no_modes():
            for generator, state in self._states.items():
                generator.set_state(state)


class _State(bytes):
    """Not a literal, which would fill the generated code."""


def restart(generator: torch.Generator, state: bytes) -> None:
    generator.set_state(torch.frombuffer(bytearray(state), dtype=torch.uint8))
