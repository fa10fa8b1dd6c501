from contextlib import contextmanager

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from torchparity import Runner
from torchparity.core.attempt import Rules, attempt
from torchparity.core.target import Target
from torchparity.core.trial import Example
from torchparity.targets.eager import Eager
from torchparity.verdict.plan import plan


def outcome(bias, shift, gradient=1.0):
    """The target adds `shift` to a ReLU input that is `bias` in eager."""
    model = nn.Sequential(nn.Linear(6, 16), nn.ReLU(), nn.Linear(16, 4))
    model[0].weight.data[3], model[0].bias.data[3] = 0, bias

    class Shifted(Eager):
        @contextmanager
        def capture(self, module, examples):
            def hook(_, args, output):
                if output.requires_grad:
                    output.register_hook(lambda g: g * gradient)
                return output + F.one_hot(torch.tensor(3), 16) * shift

            module[0].register_forward_hook(hook)
            yield Runner(module, module)

    reference = plan(model, [Example("given", (torch.randn(2, 6),))], None, True, 0).reference
    return attempt(reference, Target("", Shifted(), torch.device("cpu")), Rules())


@pytest.mark.parametrize("bias", [-1e-8, 1e-8])
def test_a_flip_is_settled_end_to_end(bias):
    found = outcome(bias, -2 * bias)
    assert not (found.wrong or found.unclear) and not found.identical


def test_a_fault_beside_a_flip_is_not():
    assert outcome(-1e-8, 2e-8, gradient=1.001).wrong


def test_another_gradient_at_an_exact_zero_is_no_flip():
    assert outcome(0, 1e-8).wrong
