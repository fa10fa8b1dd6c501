import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from torchparity.core.trial import Example
from torchparity.verdict.probes.second import second_call


def derived(*args):
    return second_call(Example("given", args), 0).args


@given(st.integers(3, 200), st.sampled_from([-50, 0, 0.1, 7]), st.sampled_from([1e-3, 1, 100]))
def test_floats_change_but_keep_their_bounds(size, low, width):
    x = low + width * torch.rand(size, 2).double().t()
    (other,) = derived(x)
    assert other.stride() == x.stride() and other.mean() != x.mean()
    assert x.min() <= other.min() and other.max() <= x.max()


def test_ids_and_masks_stay_valid():
    ids = torch.randint(5, 1000, (3, 7))
    padding = (torch.arange(7) < torch.tensor([[7], [4], [2]])).long()
    causal, offsets = torch.full((7, 7), -torch.inf).triu(1), torch.tensor([0, 2, 5])
    new_ids, new_padding, new_causal, new_offsets = derived(ids, padding, causal, offsets)
    assert not new_ids.equal(ids) and set(new_ids.flatten().tolist()) <= set(ids.flatten().tolist())
    assert not new_padding.equal(padding) and sorted(new_padding.tolist()) == sorted(
        padding.tolist()
    )
    assert new_causal.equal(causal) and new_offsets.equal(offsets)


def test_padding_stays_under_its_mask():
    mask = torch.arange(7) < torch.tensor([[7], [4], [2]])
    ids, new_mask = derived(torch.randint(5, 1000, (3, 7)) * mask, mask)
    assert (ids != 0).equal(new_mask)


@pytest.mark.parametrize(
    "x", [torch.zeros(2, 3), torch.ones(4), torch.tensor(2.5), torch.tensor([1.5, torch.nan, 3])]
)
def test_placeholders_get_finite_other_values(x):
    (other,) = derived(x)
    assert other.isfinite().all() and not other.equal(x)
