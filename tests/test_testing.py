import sys
import types

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from kit import on_its_own

from torchparity import UsageError, testing
from torchparity.testing import compare, tensor_pair


@on_its_own
def test_an_op_test_in_two_lines():
    on_cpu, on_device = tensor_pair([np.float16, 1, (2, 3, 4, 5)], -1, 1)
    assert compare(on_device.softmax(1), on_cpu.float().softmax(1)) is None
    assert compare(on_device.softmax(2), on_cpu.float().softmax(1))
    assert on_device.device.type == "sim" and on_device.stride() == on_cpu.stride() == (
        60,
        1,
        15,
        3,
    )


@given(
    st.sampled_from([-1, 0, 1, 2, 27, 30, "nhwc", "NDHWC"]),
    st.lists(st.integers(2, 4), max_size=5),
    st.sampled_from([np.float16, np.float32, torch.bfloat16, np.int32, "float64"]),
    st.sampled_from([(0, 1), (-3, 7), (0.1, 2.3), (1000, 1010)]),
)
def test_layouts_and_bounds(format_id, shape, dtype, bounds):
    a, b = tensor_pair([dtype, format_id, shape], *bounds, device="cpu")
    last = (format_id, len(shape)) in [(1, 4), ("nhwc", 4), (27, 5), ("NDHWC", 5)]
    assert a.stride(1) == 1 if last else a.is_contiguous()
    assert a.equal(b) and a.stride() == b.stride() and a.data_ptr() != b.data_ptr()
    assert bounds[0] <= a.min().item() and a.max().item() < bounds[1]


def test_values_follow_the_seed_alone():
    state = torch.get_rng_state()
    first, again, other = (
        tensor_pair([torch.float32, 2, 9], 0, 1, "cpu", seed=s)[0] for s in (0, 0, 1)
    )
    assert first.equal(again) and not first.equal(other) and state.equal(torch.get_rng_state())


@pytest.mark.parametrize(
    ("spec", "device", "message"),
    [
        ([np.float16, 29, (16, 16)], "sim", "FRACTAL_NZ .29. is a blocked format"),
        ([np.float16, "NC1HWC0", (1,)], "cpu", "NC1HWC0 .3. is a blocked"),
        ([np.float16, 99, (1,)], "cpu", "unknown format"),
        (["text", 0, (1,)], "cpu", "dtype"),
        ([np.float16, 0, (1,)], "nowhere", "no such device"),
    ],
)
def test_refusals(spec, device, message):
    with pytest.raises(UsageError, match=message):
        tensor_pair(spec, 0, 1, device)


def test_on_npu_the_format_is_cast(monkeypatch):
    """torch_npu needs its hardware even to import, so only the call is checked."""
    backend = types.SimpleNamespace(npu_format_cast=lambda tensor, number: (tensor, number))
    monkeypatch.setitem(sys.modules, "torch_npu", backend)
    monkeypatch.setattr(testing.devices, "lack", lambda word: None)
    move = torch.Tensor.to
    monkeypatch.setattr(torch.Tensor, "to", lambda t, to: t if to == "npu" else move(t, to))
    on_cpu, (moved, number) = tensor_pair([np.float16, "FRACTAL_NZ", (2, 2)], 0, 1, "npu")
    assert number == 29 and moved.equal(on_cpu)
