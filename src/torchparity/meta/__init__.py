"""Tensors with the exact layout of a real CPU run, and no data."""

from torchparity.meta.errors import DataDependentError, NoRuleError
from torchparity.meta.meter import Meter
from torchparity.meta.mode import MetaTensorMode
from torchparity.meta.rules import register_rule
from torchparity.meta.tensor import MetaTensor
from torchparity.meta.twins import data_free, twin
from torchparity.meta.values import concrete

__all__ = [
    "DataDependentError",
    "MetaTensor",
    "MetaTensorMode",
    "Meter",
    "NoRuleError",
    "concrete",
    "data_free",
    "register_rule",
    "twin",
]
