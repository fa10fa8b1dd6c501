import os

import platformdirs
import pytest
import torch
from hypothesis import settings

HF_HOME = os.environ.get("HF_HOME") or str(platformdirs.user_cache_path("huggingface"))
pytest_plugins = ["pytester"]

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def private_cache(monkeypatch, tmp_path_factory):
    """For the journals of sweeps. Pretrained models stay where they are."""
    monkeypatch.setenv("HF_HOME", HF_HOME)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
