"""Each test fails when a private part of torch's modules stops doing what we rely on."""

from torch import nn
from torch.ao.nn import quantizable, quantized

from torchparity._torch import modules


def test_submodules_keep_their_repeats():
    layer = nn.Tanh()
    assert modules.submodules(nn.Sequential(layer, layer)) == {"0": layer, "1": layer}


def test_attention_has_a_reset_of_either_name():
    attention = nn.MultiheadAttention(2, 1)
    assert modules.has_private_reset(attention) or hasattr(attention, "reset_parameters")
    assert not modules.has_private_reset(nn.Linear(1, 1))


def test_the_class_that_is_observed():
    assert modules.observed_class(quantized.LSTM) is quantizable.LSTM
    assert modules.observed_class(quantized.MultiheadAttention) is quantizable.MultiheadAttention
