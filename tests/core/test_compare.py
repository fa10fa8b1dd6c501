import math
import tracemalloc
from unittest import mock

import comparing
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from torchparity import UsageError, compare
from torchparity.core import blocks

sizes = st.integers(1, 3000)
scales = st.sampled_from([1e-20, 1e-6, 1.0, 1e4, 1e25])
seeds = st.integers(0, 2**31)


def randn(size, seed, scale=1.0):
    generator = torch.Generator().manual_seed(seed)
    return torch.randn(size, generator=generator, dtype=torch.float64) * scale


@given(sizes, seeds, scales, st.sampled_from([torch.float32, torch.bfloat16]))
def test_correct_rounding_is_never_a_difference(size, seed, scale, dtype):
    exact = randn(size, seed, scale)
    assert compare(exact.to(dtype), exact) is None
    assert compare(exact, exact.to(dtype)) is None


@given(sizes, seeds, scales)
def test_a_scale_error_is_found_at_any_size_and_magnitude(size, seed, scale):
    expected = randn(size, seed, scale).float()
    assert compare(expected * 1.0001, expected).kind == "value"


@given(sizes, seeds, st.sampled_from([0.0, math.inf, -math.inf, math.nan]))
def test_there_is_no_quota_of_outliers(size, seed, spoilt):
    expected = randn(size, seed).float()
    actual, place = expected.clone(), int(expected.abs().argmax())
    actual[place] = spoilt
    assert f"at [{place}]" in compare(actual, expected).detail


@given(st.integers(200, 3000), seeds, st.floats(0.05, 0.95))
def test_mask_values_do_not_hide_errors_in_the_rest(size, seed, share):
    expected = randn(size, seed).float()
    expected[: int(size * share)] = -1e9
    actual = expected.clone()
    actual[-1] += 0.01
    assert compare(actual, expected)


def test_an_error_in_the_last_chunk_of_a_large_tensor():
    expected = torch.randn(1_000_003)
    actual = expected.clone()
    actual[-1] += 1e-3
    assert "1 of 1,000,003 values differ; worst at [1000002]" in compare(actual, expected).detail


def test_exact_widens_the_limit_to_the_measured_noise_only():
    exact = randn(1000, 0)
    expected, actual = ((exact + randn(1000, seed, 1e-5)).float() for seed in (1, 2))
    assert compare(actual, expected)
    assert compare(actual, expected, exact=exact) is None
    assert compare(actual + 2e-4, expected, exact=exact)


def test_implausible_noise_never_widens_the_limit_but_being_exact_passes():
    exact = randn(1000, 0)
    expected = (exact + randn(1000, 1, 0.1)).float()
    assert compare(expected * 1.001, expected, exact=exact)
    assert compare(exact.float(), expected, exact=exact) is None


def test_being_finite_is_not_enough_where_eager_overflows():
    exact, expected = torch.tensor([1.0, 5.0]).double(), torch.tensor([1.0, math.inf])
    assert compare(torch.tensor([1.0, 5.0]), expected, exact=exact) is None
    assert compare(torch.tensor([1.0, 7.0]), expected, exact=exact)


@pytest.mark.parametrize(
    ("actual", "expected", "kind"),
    [
        (torch.ones(2, 1), torch.ones(2), "shape"),
        (torch.ones(2).long(), torch.ones(2), "dtype"),
        (torch.tensor([2**60]), torch.tensor([2**60 + 1]), "value"),
        (torch.tensor([True]), torch.tensor([False]), "value"),
        (torch.tensor([math.inf]), torch.tensor([-math.inf]), "nonfinite"),
        (torch.tensor([3e38]), torch.tensor([-3e38]), "value"),
        (torch.tensor([9e-4]), torch.zeros(1), "value"),
        (torch.tensor([1 + 1j]), torch.tensor([1 - 1j]), "value"),
        (torch.tensor([math.nan, 1.0]), torch.tensor([math.nan, 2.0]), "value"),
        ({"a": torch.ones(1)}, {"b": torch.ones(1)}, "missing"),
        ([torch.ones(1), 3], [torch.ones(1), 4], "value"),
        (1e300, 2e300, "value"),
    ],
)
def test_kinds(actual, expected, kind):
    assert compare(actual, expected).kind == kind
    assert compare(expected, expected) is None


def test_numpy_empty_and_sparse():
    assert compare({"x": np.arange(6.0)[::-1]}, {"x": torch.arange(6.0).flip(0)}) is None
    assert compare(torch.ones(0, 3).half(), torch.ones(0, 3)) is None
    assert compare(torch.eye(3).to_sparse(), torch.eye(3)) is None


def test_fixed_tolerance():
    expected = torch.tensor([0.0, 100.0])
    assert compare(expected + 0.05, expected, atol=0.1) is None
    assert "at [0]" in compare(expected + 0.05, expected, rtol=0.1).detail


@pytest.mark.parametrize(
    "call",
    [
        lambda: compare(None, None),
        lambda: compare(torch.ones(2, device="meta"), torch.ones(2)),
        lambda: compare(1.0, 1.0, atol=math.nan),
        lambda: compare(torch.ones(2), torch.ones(2), exact=torch.ones(3)),
    ],
)
def test_wrong_calls(call):
    with pytest.raises(UsageError):
        call()


LAYOUTS = [(), (300,), (7, 90), (200, 2), (3, 5, 4, 6)]


@given(
    st.sampled_from(LAYOUTS),
    seeds,
    st.sampled_from([torch.float32, torch.bfloat16, torch.int64, torch.complex64]),
    st.sampled_from([0.0, 3.0, math.nan, math.inf]),
    st.sampled_from(["alone", "exact", "tolerance"]),
)
def test_blocks_and_strides_change_no_word_of_a_difference(shape, seed, dtype, spoilt, how):
    exact = randn(shape, seed, 30).to(torch.complex128 if dtype.is_complex else torch.float64)
    expected, actual = exact.to(dtype), exact.masked_fill(randn(shape, seed + 1) > 0.5, spoilt)
    actual, flip = actual.to(dtype), list(reversed(range(len(shape))))
    options = {"exact": {"exact": exact}, "tolerance": {"rtol": 0.1}}.get(how, {})
    whole = compare(actual, expected, **options)
    with mock.patch.object(blocks, "BLOCK", 32):
        for other in (expected, expected.permute(flip).contiguous().permute(flip)):
            found = compare(actual, other, **options)
            assert (found and (found.detail, found.map)) == (whole and (whole.detail, whole.map))


def test_the_map_shows_where_a_large_tensor_is_wrong():
    expected = torch.randn(240, 4800)
    actual = expected.clone()
    actual[10:20, 100:200] += 1
    actual[-1, -1] += 1
    blank = "0" * 48
    rows = [blank, "09" + blank[2:], *[blank] * 21, blank[1:] + "1"]
    assert compare(actual, expected).map.rows == rows


@pytest.mark.parametrize("case", comparing.CASES)
def test_large_values_are_judged_in_little_memory(case):
    actual, expected, options = comparing.CASES[case](torch.randn(1000, 3000))
    with torch.profiler.profile(profile_memory=True) as profiler:
        tracemalloc.start()  # which sees numpy's memory, and the profiler torch's
        found = compare(actual, expected, **options)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert (found is not None) == any(word in case for word in ("wrong", "out of place"))
    assert max(event.self_cpu_memory_usage for event in profiler.events()) < 2e6
    assert peak < 10e6


def test_the_values_are_left_as_found():
    actual, expected = torch.ones(3, requires_grad=True), torch.zeros(3)
    assert compare(actual, expected).kind == "value"
    assert expected.resize_(100)[:3].tolist() == [0, 0, 0]
