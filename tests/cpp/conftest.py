import os

import pytest


@pytest.fixture(autouse=True)
def shared_builds(monkeypatch, tmp_path_factory):
    """One cache for the whole run, so that xdist's workers wait for one build of the runner."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "cpp"
    monkeypatch.setenv(
        "TORCHPARITY_CPP_CACHE", os.environ.get("TORCHPARITY_CPP_CACHE", str(folder))
    )
