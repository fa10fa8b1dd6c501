"""Torch's own tensors without data."""

from typing import Any

from torch._subclasses.fake_tensor import FakeTensorMode

NEW_MODE = "torch._subclasses.FakeTensorMode(allow_non_fake_inputs=True)"


def fake_mode() -> Any:
    """Its `from_tensor` keeps strides, and tensors that the model holds may stay real."""
    return FakeTensorMode(allow_non_fake_inputs=True)
