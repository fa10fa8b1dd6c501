"""One check through the API, the command line and pytest, as whole processes.

The peer is a script that makes the same runs in plain torch, and compares nothing.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

MODELS = {"small": "small encoder", "large": "hf:sentence-transformers/all-MiniLM-L6-v2"}
FILE = """import sys
sys.path.append({folder!r})
import overhead

def build():
    return overhead.load({name!r})

def bare():
    overhead.bare({target!r}, *build())

def test():
    import torchparity
    torchparity.assert_parity(*build(), on={target!r})
"""


def wall_seconds(folder, *command, runs=3):
    """The least of several runs."""
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        subprocess.run([sys.executable, *command], cwd=folder, check=True, capture_output=True)
        times.append(time.perf_counter() - start)
    return f"{min(times):.2f}"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        print(f"`torchparity --help`: {wall_seconds(folder, '-m', 'torchparity', '--help')} s.")
        print(f"`import torch`: {wall_seconds(folder, '-c', 'import torch')} s.\n")
        print("| Model | Target | Bare runs | API | CLI | pytest |\n" + "|---" * 6 + "|")
        for size, name in MODELS.items():
            for target in ("bf16", "export"):
                job = f"{size}_{target}"
                text = FILE.format(folder=str(Path(__file__).parent), name=name, target=target)
                Path(folder, f"{job}.py").write_text(text)
                commands = [
                    ("-c", f"import {job}; {job}.bare()"),
                    ("-c", f"import {job}; {job}.test()"),
                    ("-m", "torchparity", "check", f"{job}.py:build", "--on", target),
                    ("-m", "pytest", f"{job}.py"),
                ]
                cells = [
                    wall_seconds(folder, *c, runs=3 if size == "small" else 1) for c in commands
                ]
                print(f"| {size} | {target} | {' | '.join(cells)} |", flush=True)
