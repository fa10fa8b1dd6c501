import threading

import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from torchparity.core.copying import clone


@given(st.permutations(range(3)), st.integers(1, 3), st.integers(0, 2))
def test_strides_and_overlaps_survive_a_conversion(order, step, start):
    base = torch.randn(4, 5, 6)
    view = base.permute(order)[start::step]
    new_base, new_view = clone((base, view), torch.Tensor.double)
    assert new_view.stride() == view.stride() and new_view.equal(view.double())
    new_base.zero_()
    assert not new_view.any() and view.any()


def test_ties_locks_and_lambdas_that_hold_the_model():
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    model[1].weight = model[0].weight
    model.lock = threading.Lock()
    model.shortcut = lambda: model[0]
    model.history = model[0].weight * 2
    twin = clone(model)
    assert twin[1].weight is twin[0].weight is not model[0].weight
    assert twin.shortcut() is twin[0] and model.shortcut() is model[0]
    assert twin.lock is model.lock and twin.history.equal(model.history)


def test_a_row_of_a_large_tensor_does_not_bring_the_rest():
    assert clone(torch.zeros(1000, 1000)[5]).untyped_storage().nbytes() == 4000
