import argparse
import collections
import datetime
import enum
import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn

from torchparity import UsageError, check
from torchparity.load.weights import load_weights


def net():
    return nn.Sequential(nn.Linear(2, 3), nn.Sequential(nn.BatchNorm1d(3), nn.Linear(3, 2)))


def under(prefix, state):
    return {prefix + name: value for name, value in state.items()}


def assert_loads(path, trained, fresh=None):
    load_weights(fresh := fresh or net(), path)
    assert all(map(torch.equal, fresh.state_dict().values(), trained.state_dict().values()))


class Stage(enum.Enum):
    FIT = "fit"


class Settings(dict):
    pass


def optimiser_state():
    model = net()
    optimiser = torch.optim.Adam(model.parameters())
    model(torch.randn(4, 2)).sum().backward()
    optimiser.step()
    return optimiser.state_dict()


def lightning(state, other):
    return {
        "pytorch-lightning_version": "2.5",
        "state_dict": under("ema.", other)
        | under("classifier.", state)
        | {"loss.w": torch.ones(2)},
        "optimizer_states": [optimiser_state()],
        "hyper_parameters": Settings(args=argparse.Namespace(lr=0.1, data=Path("a b"))),
        "callbacks": {"best": np.float64(0.5), "seen": np.arange(3), "stage": Stage.FIT},
        "loops": [datetime.timedelta(1), collections.defaultdict(list, a=[1]), range(3), {1}],
    }


LAYOUTS = {
    "nested": lambda state, _: {"model": {"state_dict": under("_orig_mod.module.", state)}},
    "inner prefixes": lambda state, _: {
        name.replace("1.", "1._orig_mod.", 1) if name[0] == "1" else name: value
        for name, value in state.items()
    },
    "another key": lambda state, _: {"loss": torch.ones(()), "generator": state},
    "averaged first": lambda state, other: {"model_ema": other, "net_g": state},
    "averaged only": lambda state, _: under("module.", state) | {"n_averaged": torch.ones(())},
    "optimiser": lambda state, _: {"optimizer": optimiser_state(), "model_state_dict": state},
    "a list": lambda state, _: [state, optimiser_state(), 3],
    "namespace": lambda state, _: {"args": argparse.Namespace(lr=1), "model": state},
    "lightning": lightning,
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_checkpoints_as_trainers_save_them(tmp_path, layout):
    trained, path = net(), tmp_path / "dernière époque.CKPT"
    torch.save(LAYOUTS[layout](trained.state_dict(), net().state_dict()), path)
    allowed = set(torch.serialization.get_safe_globals())
    assert_loads(path, trained)
    assert set(torch.serialization.get_safe_globals()) == allowed


def test_a_model_that_has_the_prefix_itself(tmp_path):
    def two():
        return nn.ModuleDict({"0": nn.Linear(2, 2), "module": nn.Sequential(nn.Linear(2, 2))})

    torch.save((trained := net()).state_dict(), tmp_path / "plain.pt")
    assert_loads(tmp_path / "plain.pt", trained, nn.ModuleDict({"module": net()}))
    torch.save(under("module.", (trained := two()).state_dict()), tmp_path / "parallel.pt")
    assert_loads(tmp_path / "parallel.pt", trained, two())


@pytest.mark.parametrize(
    "spoil",
    [
        lambda state: under("decoder.", state),
        lambda state: state | {"extra.weight": torch.ones(1)},
        lambda state: {"model": under("module.", dict(list(state.items())[1:]))},
    ],
)
def test_weights_of_another_model_are_refused(tmp_path, spoil):
    torch.save(spoil(net().state_dict()), tmp_path / "w.pt")
    with pytest.raises(UsageError, match="does not fit"):
        load_weights(net(), tmp_path / "w.pt")


@pytest.fixture
def sharded(tmp_path):
    trained, places = net(), {}
    for number in range(3):
        shard = dict(list(trained.state_dict().items())[number::3])
        name = f"model-{number + 1:05}-of-00003.safetensors"
        safetensors.torch.save_file(shard, tmp_path / name)
        places |= dict.fromkeys(shard, name)
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    (tmp_path / "config.json").write_text("{}")
    return trained


@pytest.mark.parametrize(
    "name", ["", "model.safetensors.index.json", "model-00002-of-00003.safetensors"]
)
def test_shards(tmp_path, sharded, name):
    assert_loads(tmp_path / name, sharded)
    (tmp_path / "model-00003-of-00003.safetensors").unlink()
    with pytest.raises(UsageError, match=r"no file .*model-00003"):
        load_weights(net(), tmp_path / name)


def test_a_folder_without_an_index_or_with_two_models(tmp_path, sharded):
    with pytest.raises(UsageError, match="weight_map"):
        load_weights(net(), tmp_path / "config.json")
    (tmp_path / "model.safetensors.index.json").unlink()
    assert_loads(tmp_path, sharded)
    safetensors.torch.save_model(net(), tmp_path / "other.safetensors")
    with pytest.raises(UsageError, match="name one"):
        load_weights(net(), tmp_path)


SAVERS = {
    "w.pt": torch.save,
    "old.pt": lambda state, path: torch.save(state, path, _use_new_zipfile_serialization=False),
    "w.safetensors": safetensors.torch.save_file,
    "w.npz": lambda state, path: np.savez(path, **state),
}


@pytest.mark.parametrize("name", SAVERS)
def test_a_file_cut_anywhere_is_refused(tmp_path, name):
    SAVERS[name]((trained := net()).state_dict(), path := tmp_path / name)
    assert_loads(path, trained)
    whole = path.read_bytes()
    for length in [*range(0, len(whole), 97), len(whole) - 1]:
        path.write_bytes(whole[:length])
        with pytest.raises(UsageError, match=f"cannot read .*{name}"):
            load_weights(net(), path)


def spring(path):
    Path(path).touch()


class Trap:
    def __init__(self, *call):
        self.call = call

    def __reduce__(self):
        return self.call


class Restores:
    def __init__(self, path):
        self.path = path

    def __setstate__(self, state):
        spring(state["path"])


@pytest.mark.parametrize("saver", ["w.pt", "old.pt"])
def test_a_checkpoint_that_would_run_code_is_refused(tmp_path, saver):
    mark, path = str(tmp_path / "sprung"), tmp_path / saver
    for call in (
        (spring, (mark,)),
        (os.mkdir, (mark,)),
        (open, (mark, "w")),
        (exec, (f"open({mark!r}, 'w')",)),
        (subprocess.Popen, (["touch", mark],)),
    ):
        SAVERS[saver]({"model": net().state_dict(), "note": Trap(*call)}, path)
        with pytest.raises(UsageError, match="could run code"):
            check(net(), (torch.ones(3, 2),), weights=path, on="bf16")
    assert not os.path.exists(mark)


def test_objects_are_left_out_and_never_restored(tmp_path):
    trained, path = net(), tmp_path / "w.pt"
    torch.save({"model": trained.state_dict(), "note": Restores(str(tmp_path / "sprung"))}, path)
    assert_loads(path, trained)
    assert not (tmp_path / "sprung").exists()
    torch.save(trained, path)
    with pytest.raises(UsageError, match=r"could run code.*state_dict\(\)"):
        load_weights(net(), path)
