import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st
from kit import Apply
from torch import nn

from torchparity import UsageError, check
from torchparity.load import examples
from torchparity.load.subject import Subject


@given(
    st.lists(st.integers(0, 99), min_size=1, max_size=4),
    st.sampled_from(["x", "X", ",", ", ", " x ", "*"]),
    st.sampled_from([("", torch.float32), (":long", torch.int64), (":BF16", torch.bfloat16)]),
    st.sampled_from([None, "x", "input_ids"]),
)
def test_shapes_as_people_type_them(sizes, separator, dtype, name):
    spec = (f"{name}=" if name else "") + separator.join(map(str, sizes)) + dtype[0]
    assert examples.parse_shape(spec) == (name, tuple(sizes), dtype[1])


@pytest.mark.parametrize(
    "spec", ["", "2xx3", "2x-3", "2.5", "2x3:flaot", "2x3:nn", "99999x99999x9"]
)
def test_wrong_shapes(spec):
    with pytest.raises(UsageError):
        examples.parse_shape(spec)


def test_generated_arguments_follow_the_seed():
    first, again, other = (examples.from_shapes(["2x3", "ids=4:int64"], s) for s in (1, 1, 2))
    assert first.args[0].equal(again.args[0]) and not first.args[0].equal(other.args[0])
    assert first.kwargs["ids"].dtype == torch.int64


SAVERS = {
    "a.pt": lambda path, x: torch.save(x, path),
    "b.pt": lambda path, x: torch.save(((x,), {}), path),
    "c.npy": lambda path, x: np.save(path, x.double().numpy()),
    "d.npz": lambda path, x: np.savez(path, x.numpy()),
    "e.npz": lambda path, x: np.savez(path, input=x.numpy().astype(">f4")),
    "f.safetensors": lambda path, x: safetensors.torch.save_file({"anything": x}, path),
}


@pytest.mark.parametrize("name", SAVERS)
def test_files(tmp_path, name):
    model, x = nn.Linear(3, 2), torch.randn(4, 3)
    SAVERS[name](tmp_path / name, x)
    example = examples.from_source(str(tmp_path / name), model)
    assert model(*example.args, **example.kwargs).equal(model(x))


def test_loading_runs_no_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "sprung"), "w")

    torch.save(Trap(), tmp_path / "trap.pt")
    np.save(tmp_path / "trap.npy", np.array([Trap()]))
    for name in ("trap.pt", "trap.npy"):
        with pytest.raises(UsageError, match=name):
            examples.from_source(tmp_path / name, torch.sin)
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize(
    "spec", ["(2, 3):F16", "[2 3]:half", "torch.Size([2, 3]):torch.float16", "2\u00d73 : fp16"]
)
def test_shapes_as_people_paste_them(spec):
    assert examples.parse_shape(spec) == (None, (2, 3), torch.float16)


def loaded(model, args=None, inputs=(), shapes=()):
    (example,) = Subject.load(model, args, None, inputs, shapes, None, None, 0).examples
    return example


def test_shapes_as_tuples():
    assert loaded(torch.sin, shapes=(2, 3)).args[0].shape == (2, 3)
    assert [x.shape for x in loaded(torch.add, shapes=[(2, 3), "3"]).args] == [(2, 3), (3,)]


def test_float64_takes_the_dtype_of_the_model(tmp_path):
    layer, x = nn.Linear(3, 2), np.random.default_rng(0).normal(size=(4, 3))[::-1]
    torch.save(torch.tensor(x.copy()), tmp_path / "x.pt")
    safetensors.torch.save_file({"x": torch.tensor(x.copy())}, tmp_path / "x.safetensors")
    np.save(tmp_path / "x.npy", np.asfortranarray(x))
    for model in (layer, lambda x: layer(x), lambda x: x @ torch.ones(3, 2)):
        for source in (x, *tmp_path.iterdir()):
            (tensor,) = loaded(model, inputs=[source]).tensors().values()
            assert tensor.dtype == torch.float32 and tensor.equal(torch.tensor(x.copy()).float())
    assert check(layer, (x,), inputs=[{"input": x}], on="bf16").ok
    assert loaded(layer.double(), x).args[0].dtype == torch.float64


def test_a_model_that_wants_float64_or_arrays_gets_them(tmp_path):
    torch.save(torch.tensor([1e9 + 1], dtype=torch.float64), tmp_path / "times.pt")
    model = Apply(lambda m, times: m.fc((times % 7).float()), fc=nn.Linear(1, 1))
    assert loaded(model, inputs=[tmp_path / "times.pt"]).args[0].item() == 1e9 + 1
    assert isinstance(loaded(torch.from_numpy, np.ones(2)).args[0], np.ndarray)
