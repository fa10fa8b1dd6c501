import os
import signal

import platformdirs
import pytest
import torch
from hypothesis import settings

HF_HOME = os.environ.get("HF_HOME") or str(platformdirs.user_cache_path("huggingface"))
pytest_plugins = ["pytester"]

# A background job inherits an ignored Ctrl-C, and would hand that on to the processes under test.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def private_cache(monkeypatch, tmp_path_factory):
    """Pretrained models stay where they are, and xdist's workers share one C++ build."""
    base = tmp_path_factory.getbasetemp()
    builds = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "cpp"
    monkeypatch.setenv(
        "TORCHPARITY_CPP_CACHE", os.environ.get("TORCHPARITY_CPP_CACHE", str(builds))
    )
    monkeypatch.setenv("HF_HOME", HF_HOME)
    monkeypatch.setenv("XDG_CACHE_HOME", str(base / "cache"))


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
