"""Each variant of eager must compute the same function, or its "noise" would mean nothing."""

import pytest
import torch
import zoo
from kit import Apply

from torchparity.core.measure import Ruler
from torchparity.core.noise.jitter import Jitter
from torchparity.core.trial import Example
from torchparity.verdict.plan import plan

VARIANTS = {
    "exact": (lambda r, i: r.exact(i), 1e-9, 1e-6),
    "shaken": (lambda r, i: r.shaken(None, Jitter(1, 2), i), 1e-8, 1e-5),
    "rounded": (lambda r, i: r.rounded(torch.float16, i), 1e-5, 3e-3),
    "rounded and shaken": (lambda r, i: r.shaken(torch.float16, Jitter(1, 1), i), 1e-5, 1e-2),
}


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("model", [zoo.encoder, zoo.lstm, zoo.gru])
def test_variants_are_near_eager_but_not_equal(model, variant):
    run, low, high = VARIANTS[variant]
    module, args = model()
    reference = plan(module, [Example("given", args)], True, True, 0).reference
    seen, expected = run(reference, 3), reference.expected[3]
    for name in (next(iter(expected)), "grad.head.bias", next(n for n in expected if "grad" in n)):
        if name != "grad.head.bias" or "rounded" in variant:
            assert low < Ruler(expected[name]).gap(seen[name]).overall < high, name


def test_exact_overrules_casts_constants_and_plain_attributes():
    model = Apply(lambda m, x: (x.float() + torch.ones(3) * 1e-10 + m.plain).half() - x)
    model.plain = torch.full((3,), 1e-10)
    reference = plan(model, [Example("given", (torch.ones(3),))], None, False, 0).reference
    assert reference.exact(0)["output"].tolist() == pytest.approx([2e-10] * 3, rel=1e-4)
