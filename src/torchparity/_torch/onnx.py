"""Building the ONNX exporter's table of translations once, instead of at each export."""

import copy
from functools import cache
from typing import Any


@cache
def reuse_translations() -> None:
    """It is most of the time of a small export. This lasts, so it is for our own processes only."""
    from torch.onnx._internal.exporter._registration import ONNXRegistry  # brings in onnxscript

    build = cache(ONNXRegistry.from_torchlib)

    def from_torchlib(*args: Any, **kwargs: Any) -> ONNXRegistry:
        registry = copy.copy(build(*args, **kwargs))  # an export may add translations to it
        registry.functions = {op: list(found) for op, found in registry.functions.items()}
        return registry

    ONNXRegistry.from_torchlib = staticmethod(from_torchlib)  # type: ignore[method-assign]
