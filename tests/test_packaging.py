import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_a_wheel_holds_every_file_of_the_package(tmp_path):
    """It is built from a copy, since setuptools writes into the tree and reuses what it finds."""
    litter = shutil.ignore_patterns("__pycache__", "*.egg-info", ".*")
    shutil.copytree(ROOT / "src", tmp_path / "src", ignore=litter)
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, tmp_path)
    files = filter(Path.is_file, (tmp_path / "src").rglob("*"))
    sources = {path.relative_to(tmp_path / "src").as_posix() for path in files}
    build = "from setuptools import build_meta; build_meta.build_wheel('dist')"
    done = subprocess.run([sys.executable, "-c", build], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stderr

    (wheel,) = (tmp_path / "dist").iterdir()
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == sources
        (points,) = (name for name in archive.namelist() if name.endswith("entry_points.txt"))
        assert b"torchparity = torchparity.cli.app:main" in archive.read(points)
    assert {Path(name).suffix for name in sources} >= {".cpp", ".h", ".j2", ".html", ".css", ".js"}
