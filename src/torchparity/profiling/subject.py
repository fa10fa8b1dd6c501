"""The data-free model and example that a call of `profile` names."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from torchparity.core.case import Case
from torchparity.core.errors import UsageError
from torchparity.core.trial import Example, as_module
from torchparity.load import hub
from torchparity.load.subject import Subject
from torchparity.meta import MetaTensor, MetaTensorMode, data_free


def load(
    model: Any,
    args: Any,
    kwargs: Mapping[str, Any] | None,
    inputs: Any,
    shape: str | Sequence[str],
    init: Any,
) -> tuple[nn.Module, Example]:
    """What has to be built is built without data. What is already built is not touched."""
    sources = list(inputs) if isinstance(inputs, list | tuple) else [inputs]
    if len(sources) + bool(args is not None or kwargs is not None or shape) > 1:
        raise UsageError("profile runs one example: give arguments, shapes or one source of inputs")
    imported = len(sys.modules)
    try:
        with MetaTensorMode():
            if isinstance(model, str) and model.startswith("hf:"):
                if not isinstance(init, Mapping | None):
                    raise UsageError("init must be an object of changes to the configuration")
                built, example = hub.build(model.removeprefix("hf:"), dict(init or {}))
                parts = (built, example.args, example.kwargs) if example else built
                model, init = Case(model, lambda: parts), None
            subject = Subject.load(model, args, kwargs, sources, shape, init, None, 0)
    finally:
        for name in list(sys.modules)[imported:]:  # a later import must get real tensors again
            held = list(getattr(sys.modules[name], "__dict__", {}).values())
            if any(issubclass(type(value), (MetaTensor, nn.Module)) for value in held):
                del sys.modules[name]
    return as_module(subject.model), subject.examples[-1]


def copies(
    model: nn.Module, example: Example, device: torch.device | None, dtype: torch.dtype | None
) -> tuple[nn.Module, Example]:
    """Of the floating inputs, only masks keep their values."""
    model = data_free(model, device, dtype=dtype)
    args, kwargs = data_free((example.args, example.kwargs), device, floats=False, dtype=dtype)
    for name, value in example.kwargs.items():
        if "mask" in name and isinstance(value, torch.Tensor):
            kwargs[name] = data_free(value, device, dtype=dtype)
    return model, replace(example, args=args, kwargs=kwargs)
