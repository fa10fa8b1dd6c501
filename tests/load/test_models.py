import os

import pytest
import safetensors.torch
import torch
from torch import nn

from torchparity import UsageError
from torchparity.load import models
from torchparity.load.weights import load_weights

SOURCE = """
import torch
from sibling_of_forms import WIDTH

class Wide(torch.nn.Linear):
    def __init__(self, outputs):
        super().__init__(WIDTH, outputs)

instance = Wide(2)
def bare(outputs=2): return Wide(outputs)
def with_args(): return Wide(2), (torch.ones(WIDTH),)
def with_kwargs(): return Wide(2), (), {"input": torch.ones(WIDTH)}
def function(x): return x[:2]
def broken(): raise KeyError("no such size")
def wrong(): return 3
"""


@pytest.fixture
def file(tmp_path):
    folder = tmp_path / "mes modèles"
    folder.mkdir()
    (folder / "sibling_of_forms.py").write_text("WIDTH = 3")
    (folder / "forms.py").write_text(SOURCE)
    return folder / "forms.py"


@pytest.mark.parametrize(
    ("name", "init", "has_example"),
    [
        ("instance", None, False),
        ("Wide", {"outputs": 2}, False),
        ("Wide", [2], False),
        ("bare", None, False),
        ("with_args", None, True),
        ("with_kwargs", None, True),
        ("function", None, False),
    ],
)
def test_forms(file, name, init, has_example):
    model, example = models.build(f"{file}:{name}", init)
    assert model(torch.ones(3)).shape == (2,) and bool(example) == has_example


def test_a_package():
    assert isinstance(models.build("torch.nn:Linear", [2, 3])[0], nn.Linear)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("{}", "file.py:name"),
        ("{}x.py:bare", "there is no file"),
        ("{}:bear", "did you mean 'bare'"),
        ("{}:Wide", "--init"),
        ("{}:broken", r"(?s)no such size.*forms.py:14"),
        ("{}:wrong", "must return module"),
        ("no_such_package:x", "No module named"),
    ],
)
def test_wrong_names(file, spec, message):
    with pytest.raises(UsageError, match=message):
        models.build(spec.format(file), None)


def tied():
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    model[1].weight = model[0].weight
    return model


@pytest.mark.parametrize("name", ["plain.pt", "wrapped.pt", "tied.safetensors"])
def test_weights(tmp_path, name):
    trained, fresh = tied(), tied()
    torch.save(trained.state_dict(), tmp_path / "plain.pt")
    parallel = {f"module._orig_mod.{k}": v for k, v in trained.state_dict().items()}
    torch.save({"epoch": 3, "state_dict": parallel}, tmp_path / "wrapped.pt")
    safetensors.torch.save_model(trained, tmp_path / "tied.safetensors")
    load_weights(fresh, tmp_path / name)
    assert fresh(torch.ones(2)).equal(trained(torch.ones(2)))


def test_weights_that_do_not_fit_or_are_cut_short(tmp_path):
    path = tmp_path / "w.pt"
    torch.save(nn.Linear(2, 5).state_dict(), path)
    with pytest.raises(UsageError, match="size mismatch for weight"):
        load_weights(nn.Linear(2, 2), path)
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(UsageError, match="cannot read"):
        load_weights(nn.Linear(2, 5), path)


@pytest.mark.parametrize("statement", ["from layers import", "from .layers import"])
def test_each_file_gets_its_own_siblings(tmp_path, statement):
    places = {width: tmp_path / f"modèle {len(statement)} {width}" for width in (2, 3)}
    for width, folder in places.items():
        folder.mkdir()
        (folder / "layers.py").write_text(f"WIDTH = {width}")
        (folder / "net v1.2.py").write_text(
            f"{statement} WIDTH\ndef width(x):\n    {statement} WIDTH as LATE\n"
            "    return WIDTH, LATE"
        )
    for width in (2, 3, 2):
        assert models.build(f"{places[width]}/net v1.2.py:width", None)[0](0) == (width, width)


def test_a_file_that_was_edited_is_read_again(tmp_path):
    for number in (1, 2):
        (path := tmp_path / "edited.py").write_text(f"def model(x): return {number}")
        os.utime(path, ns=(number, number))
        assert models.build(f"{path}:model", None)[0](0) == number
