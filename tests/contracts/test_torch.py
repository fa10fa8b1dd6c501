"""Each finding in torch's own classes can be seen with plain torch."""

import pkgutil

import pytest
import torch

from torchparity import catalog
from torchparity.contracts.audit import audit

pytestmark = pytest.mark.filterwarnings("ignore")


def tensors(module):
    return dict(module.named_parameters()) | dict(module.named_buffers())


def device(build, name):
    if tensors(build(device="cpu"))[name].requires_grad != tensors(build())[name].requires_grad:
        return True
    return not tensors(build(device="meta"))[name].is_meta


def dtype(build, name):
    wanted = torch.float64 if tensors(build())[name].is_floating_point() else torch.int64
    return tensors(build(dtype=torch.float64))[name].dtype != wanted


def reset(build, name):
    module = build().to_empty(device="cpu")
    tensors(module)[name].data.fill_(77)
    for part in module.modules():
        getattr(part, "reset_parameters", lambda: None)()
    return bool((tensors(module)[name] == 77).any())


def confirmed(cls, index, contract, difference):
    def build(**options):
        args, kwargs = catalog.constructor_arguments(cls)[index]
        return cls(*args, **kwargs | options)

    if contract == "unknown-kwarg":
        return build(misspelt=1) is not None
    if difference.kind == "missing":  # the constructor raises, or takes no such keyword
        with pytest.raises((TypeError, RuntimeError), match=r"device|dtype|meta"):
            build(**{"dtype": torch.float64} if contract == "dtype" else {"device": "meta"})
        return True
    check = {"device": device, "dtype": dtype, "reset": reset}[contract]
    return difference.name in tensors(build()) and check(build, difference.name)


def test_every_class_is_built_and_every_finding_is_real():
    report = audit("torch.nn", "torch.ao.nn")
    assert {result.status for result in report.results} == {"pass", "fail"}
    for result in report.results:
        cls = pkgutil.resolve_name(result.subject)
        for difference in result.differences:
            sets = range(len(catalog.constructor_arguments(cls)))
            assert any(confirmed(cls, i, result.target, difference) for i in sets), result
