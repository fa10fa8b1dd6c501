"""Recurrent layers and cells."""

from typing import Any

from torch import nn
from torch.nn.utils import rnn

from torchparity.catalog.entry import FLAG, LAYOUT, ON, PHASE, SHAPES, Axes, Entry, Variant
from torchparity.catalog.pairs import Rule
from torchparity.catalog.tensors import normal

CELL: Axes = {"input_size": (3,), "hidden_size": (5,), "bias": ON}
LAYERS: Axes = {**CELL, "num_layers": (1, 2), "batch_first": FLAG, "bidirectional": FLAG}
STATE: Axes = {"initial_state": FLAG}
STATEFUL: Axes = {**STATE, **LAYOUT}
_NONLINEARITY: Axes = {"nonlinearity": ("tanh", "relu")}
_STACK: Axes = {**LAYERS, "dropout": (0.0, 0.3)}
_CALL: Axes = {**STATE, **PHASE, "batch": ("batched", "unbatched", "packed"), **LAYOUT}
_RULES: list[Rule] = [lambda dropout, num_layers: not dropout or num_layers > 1]
_STEPS = 4
LENGTHS = [2, _STEPS]


class Packed(nn.Module):
    """Packs and unpacks sequences of unequal length around a recurrent layer."""

    def __init__(self, layer: nn.RNNBase) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, sequences: Any, state: Any = None) -> tuple[Any, Any]:
        first = self.layer.batch_first
        packed = rnn.pack_padded_sequence(sequences, LENGTHS, first, enforce_sorted=False)
        output, state = self.layer(packed, state)
        return rnn.pad_packed_sequence(output, first)[0], state


def _packing(layer: nn.RNNBase, v: Variant) -> nn.Module:
    return Packed(layer) if v["batch"] == "packed" else layer


def _state(v: Variant, *lead: int) -> tuple[Any, ...]:
    if not v.get("initial_state"):
        return ()
    hidden = normal(*lead, v.get("proj_size") or 5)
    return ((hidden, normal(*lead, 5)),) if "LSTM" in v.entry.name else (hidden,)


def step(v: Variant) -> tuple[Any, ...]:
    return normal(*v.lead, 3), *_state(v, *v.lead)


def sequence(v: Variant) -> tuple[Any, ...]:
    shape = (*v.lead, _STEPS) if v.get("batch_first") else (_STEPS, *v.lead)
    layers = v.get("num_layers", 1) * (1 + v.get("bidirectional", False))
    return normal(*shape, 3), *_state(v, layers, *v.lead)


def _layer(name: str, options: Axes) -> Entry:
    alone = [{"batch": batch} for batch in _CALL["batch"]]
    return Entry(name, {**_STACK, **options}, sequence, _CALL, _RULES, also=alone, finish=_packing)


ENTRIES = [
    _layer("RNN", _NONLINEARITY),
    _layer("GRU", {}),
    _layer("LSTM", {"proj_size": (0, 2)}),
    Entry("RNNCell", {**CELL, **_NONLINEARITY}, step, {**STATE, **SHAPES}),
    Entry("GRUCell", CELL, step, {**STATE, **SHAPES}),
    Entry("LSTMCell", CELL, step, {**STATE, **SHAPES}),
    Entry(
        "RNNBase",
        {"mode": ("RNN_TANH", "LSTM"), **CELL},
        uncallable="an abstract base with no forward",
    ),
    Entry(
        "RNNCellBase", {**CELL, "num_chunks": (1,)}, uncallable="an abstract base with no forward"
    ),
]
