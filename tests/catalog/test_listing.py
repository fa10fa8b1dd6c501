import pickle
import re

import pytest
import torch
from torch import nn

from torchparity import catalog
from torchparity.catalog import Entry
from torchparity.catalog.entry import FLAG
from torchparity.core import nest

CASES = {case.id: case for case in catalog.cases()}
CLASSES = [*catalog.public_classes("torch.nn"), *catalog.public_classes("torch.ao.nn")]

pytestmark = pytest.mark.filterwarnings("ignore")


def run(case):
    torch.manual_seed(0)
    model, args, kwargs = case.build()
    return list(nest.tensors(model(*args, **kwargs), "output").values())


def test_every_public_class_has_an_entry():
    assert len(CLASSES) > 250
    assert set(CLASSES) - {entry.subject for entry in catalog.entries()} == set()


def test_an_entry_has_cases_or_says_why_not():
    groups = {case.group for case in CASES.values()}
    for entry in catalog.entries():
        assert (entry.name in groups) != bool(entry.uncallable), entry.name


def test_ids_are_unique_and_safe_in_tables_and_globs():
    assert len(CASES) == len(catalog.cases()) >= 2000
    assert [name for name in CASES if not re.fullmatch(r"[\w.]+/[\w.-]+", name)] == []


@pytest.mark.parametrize(
    "name",
    [
        "Conv2d/same-reflect-k3x5",
        "Conv3d/same-circular-k1x3x5",
        "TransformerEncoderLayer/bool_mask",
        "TransformerDecoderLayer/bool_mask",
        "EmbeddingBag/padding_idx1",
        "LSTM/unbatched",
        "MultiheadAttention/unbatched",
    ],
)
def test_known_faults_of_libtorch_have_a_case_to_themselves(name):
    assert name in CASES


@pytest.fixture
def nan_in_uninitialised_memory():
    torch.use_deterministic_algorithms(True, warn_only=True)
    yield
    torch.use_deterministic_algorithms(False)


def test_every_case_runs_and_gives_finite_values(nan_in_uninitialised_memory):
    broken = {}
    for case in CASES.values():
        try:
            outputs = run(case)
        except Exception as error:
            broken[case.id] = repr(error)
            continue
        if not (all(x.isfinite().all() for x in outputs) and any(x.any() for x in outputs)):
            broken[case.id] = "not finite, or zero throughout"
    assert broken == {}


def test_the_seed_decides_a_case_even_after_pickling():
    for case in {case.group: case for case in CASES.values()}.values():
        twin = pickle.loads(pickle.dumps(case))
        assert all(map(torch.equal, run(case), run(twin))), case.id


def test_ids_tell_the_truth_about_mode_and_layout():
    for name, case in CASES.items():
        if case.group in ("BatchNorm2d", "Dropout", "GRU"):
            module, args, _ = case.build()
            words = re.split("[/-]", name)
            assert module.training == ("train" in words)
            assert args[0].is_contiguous() != bool({"noncontiguous", "channels_last"} & {*words})


def test_norms_hold_no_trivial_values():
    norm = CASES["BatchNorm1d/default"].build()[0]
    assert all(x.std() > 0 for x in (norm.weight, norm.bias, norm.running_mean, norm.running_var))


def test_optimizers_step_a_copy_with_the_strides_asked_for():
    for case in CASES.values():
        if case.group.startswith("optim."):
            module, args, _ = case.build()
            for before, after in zip(module.weights, module(*args), strict=True):
                assert after.is_contiguous() != ("noncontiguous_weights" in case.id)
                assert (before != after).all()


def test_constructor_arguments_construct_and_name_no_factory_argument():
    for cls in CLASSES:
        found = catalog.constructor_arguments(cls)
        assert found, cls
        for args, kwargs in found:
            assert not {"device", "dtype"} & set(kwargs)
            cls(*args, **kwargs)


def test_constructor_arguments_are_fresh_and_for_exactly_that_class():
    first, second = (catalog.constructor_arguments(nn.ModuleList)[0][1] for _ in range(2))
    assert first["modules"][0] is not second["modules"][0]
    assert catalog.constructor_arguments(type("Mine", (nn.Linear,), {})) == []


def test_what_an_older_torch_lacks_is_left_out():
    assert Entry("NotYetInvented").subject is None
    entry = Entry("ReLU", {"inplace": FLAG, "novel": FLAG}, call={}, recent=["novel"])
    assert [variant.id for variant in entry.variants] == ["ReLU/default", "ReLU/inplace"]


def test_an_unknown_package_is_refused():
    with pytest.raises(ValueError, match="torchvision"):
        catalog.public_classes("torchvision")
