"""How a module of `torch.nn` was constructed, so that either language can construct it again."""

import inspect
import typing
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import torch
from torch import nn
from torch.nn import functional as F

from torchparity._torch.modules import submodules
from torchparity.catalog.families.containers import Chain
from torchparity.catalog.families.recurrent import LENGTHS, Packed
from torchparity.core.errors import Uncheckable

REQUIRED: Any = inspect.Parameter.empty
_NOT_OPTIONS = {"device", "dtype", "size_average", "reduce", "min_value", "max_value"}
"""C++ moves a module after constructing it, and never had the deprecated ones."""
_ACTIVATIONS = {F.relu: "relu", F.gelu: "gelu"}

Reader = Callable[[Any], Any]


def _has_bias(module: Any) -> bool:
    # A norm without weights has no bias either, whatever the option was.
    return module.bias is not None or module.weight is None


def _distance(loss: Any) -> Any:
    is_default = vars(loss.distance_function) == vars(nn.PairwiseDistance())
    return None if is_default else loss.distance_function


def _of_first_layer(read: Reader) -> Reader:
    return lambda transformer: read(transformer.encoder.layers[0])


_LAYER: dict[str, Reader] = {
    "d_model": lambda m: m.linear1.in_features,
    "nhead": lambda m: m.self_attn.num_heads,
    "dim_feedforward": lambda m: m.linear1.out_features,
    "dropout": lambda m: m.dropout.p,
    "activation": lambda m: _ACTIVATIONS.get(m.activation, m.activation),
    "layer_norm_eps": lambda m: m.norm1.eps,
    "batch_first": lambda m: m.self_attn.batch_first,
    "norm_first": lambda m: m.norm_first,
    "bias": lambda m: m.linear1.bias is not None,
}
_READERS: dict[type, dict[str, Reader]] = {
    nn.Module: {"bias": _has_bias, "_weight": lambda _: None, "_freeze": lambda _: False},
    nn.PairwiseDistance: {"p": lambda m: m.norm},
    nn.RNNBase: {"bias": lambda m: m.bias},
    nn.RNNCellBase: {"bias": lambda m: m.bias},
    nn.MultiheadAttention: {
        "bias": lambda m: m.in_proj_bias is not None,
        "add_bias_kv": lambda m: m.bias_k is not None,
    },
    nn.AdaptiveLogSoftmaxWithLoss: {"cutoffs": lambda m: m.cutoffs[:-1]},
    nn.TripletMarginWithDistanceLoss: {"distance_function": _distance},
    nn.TransformerEncoderLayer: _LAYER,
    nn.TransformerDecoderLayer: _LAYER,
    nn.TransformerEncoder: {"encoder_layer": lambda m: m.layers[0]},
    nn.TransformerDecoder: {"decoder_layer": lambda m: m.layers[0]},
    nn.Transformer: {
        **{name: _of_first_layer(read) for name, read in _LAYER.items()},
        "num_encoder_layers": lambda m: m.encoder.num_layers,
        "num_decoder_layers": lambda m: m.decoder.num_layers,
        "custom_encoder": lambda _: None,
        "custom_decoder": lambda _: None,
    },
}
"""The options that a module does not keep under their own name."""


def _sequential(members: dict[str, nn.Module]) -> nn.Module:
    sequence = nn.Sequential()
    for name, member in members.items():
        sequence.add_module(name, member)
    return sequence


def _members(container: Any) -> dict[str, Any]:
    if isinstance(container, nn.ParameterDict):
        return {"members": dict(container.items())}
    if isinstance(container, nn.ParameterList):
        return {"members": {str(index): item for index, item in enumerate(container)}}
    return {"members": submodules(container)}


CONTAINERS: dict[type, tuple[Reader, Callable[..., nn.Module]]] = {
    nn.Sequential: (_members, _sequential),
    nn.ModuleList: (_members, lambda members: nn.ModuleList(members.values())),
    nn.ModuleDict: (_members, lambda members: nn.ModuleDict(members.items())),
    nn.ParameterList: (_members, lambda members: nn.ParameterList(members.values())),
    nn.ParameterDict: (_members, lambda members: nn.ParameterDict(members.items())),
    Chain: (lambda m: {"held": m.held}, Chain),
    Packed: (
        lambda m: {"layer": m.layer, "lengths": LENGTHS},
        lambda layer, lengths: Packed(layer),
    ),
}
"""How to take each apart and put it together. containers.cpp has their twins."""


def is_stock(cls: type) -> bool:
    return getattr(nn, cls.__name__, None) is cls


def parameters(cls: type) -> Mapping[str, inspect.Parameter]:
    """The options of a class's constructor, whoever wrote it."""
    return _parameters(cls)


@lru_cache(maxsize=256)
def _parameters(cls: type) -> Mapping[str, inspect.Parameter]:
    constructor = inspect.getattr_static(cls, "__init__")
    if issubclass(cls, nn.RNNBase) and is_stock(cls):  # they take *args
        constructor = next(iter(typing.get_overloads(constructor)), constructor)
    return {
        name: parameter
        for name, parameter in list(inspect.signature(constructor).parameters.items())[1:]
        if not (name in _NOT_OPTIONS and is_stock(cls))
        and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    }


def default(cls: type, name: str) -> Any:
    value = parameters(cls)[name].default
    return _ACTIVATIONS.get(value, value) if callable(value) else value


def options(module: nn.Module) -> dict[str, Any]:
    """The value of each option of a stock module."""
    cls = type(module)
    if cls in CONTAINERS:
        return CONTAINERS[cls][0](module)
    readers = {k: v for base in cls.__mro__[::-1] for k, v in _READERS.get(base, {}).items()}
    return {
        name: readers[name](module) if name in readers else getattr(module, name)
        for name in parameters(cls)
    }


@dataclass(frozen=True, eq=False)
class Recipe:
    """An option's value may be a recipe. A container repeats a member by giving its name."""

    cls: type
    options: dict[str, Any]

    @staticmethod
    def of(module: nn.Module) -> "Recipe":
        cls = type(module)
        if not is_stock(cls) and cls not in CONTAINERS:
            raise Uncheckable(
                f"{cls.__name__} is not a class of torch.nn, so libtorch has no twin for it; "
                "name your own port as cpp=FILE:CLASS"
            )
        try:
            found = options(module)
        except (AttributeError, IndexError, TypeError) as error:
            raise Uncheckable(f"cannot tell how this {cls.__name__} was constructed") from error
        return Recipe(cls, {name: _as_recipe(value) for name, value in found.items()})

    def construct(self) -> nn.Module:
        """Draws from torch's generator, in the order that the runner does."""
        make = CONTAINERS[self.cls][1] if self.cls in CONTAINERS else self.cls
        return make(**{name: _constructed(value) for name, value in self.options.items()})


def _as_recipe(value: Any) -> Any:
    if isinstance(value, dict):
        first = {id(member): name for name, member in reversed(value.items())}
        return {
            name: first[id(member)]
            if isinstance(member, nn.Module) and first[id(member)] != name
            else _as_recipe(member)
            for name, member in value.items()
        }
    return Recipe.of(value) if isinstance(value, nn.Module) else value


def _constructed(value: Any) -> Any:
    if isinstance(value, dict):
        built: dict[str, Any] = {}
        for name, member in value.items():
            built[name] = built[member] if isinstance(member, str) else _constructed(member)
        return built
    if isinstance(value, torch.Tensor):
        return value.detach().clone()
    return value.construct() if isinstance(value, Recipe) else value
