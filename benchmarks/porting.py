"""What checking C++ costs, beside `torch.utils.cpp_extension.load_inline`. Needs ninja.

Every figure is the CPU time of a whole command with all that it starts, on one core.
"""

import ctypes
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

EXAMPLE = Path(__file__).parent.parent / "examples/port"
PEER = """
import sys, torch
from torch.utils.cpp_extension import load_inline
source = "at::Tensor run(at::Tensor x) { return torch::nn::Linear(5, 3)(x); }"
test = load_inline("linear", source, functions="run", build_directory=sys.argv[1])
assert test.run(torch.ones(2, 5)).shape == (2, 3)
"""
EDITS = {
    "a wrong eps": (".eps(1e-5)", ".eps(1e-4)"),
    "a swapped activation": ("relu(bn1(", "gelu(bn1("),
    "a missing `register_module`": ('register_module("bn2", bn2);', ""),
    "a transposed weight": ("proj(mixed)", "mixed.matmul(proj->weight) + proj->bias"),
}
_SET_CHILD_SUBREAPER = 36


def seconds(*arguments):
    def used():
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    before = used()
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)
    if done.returncode not in (0, 1) or "Traceback" in done.stderr:
        sys.exit(done.stdout + done.stderr)
    with suppress(ChildProcessError):  # a worker's runner outlives it by a moment
        while True:
            os.wait()
    return used() - before


def command(folder, *arguments):
    cost = seconds("-m", "torchparity", *arguments, "--json", folder / "report.json")
    return cost, json.loads((folder / "report.json").read_text())["results"]


def main(folder):
    def peer():
        return seconds("-c", PEER, tempfile.mkdtemp(dir=folder))

    def sweep(*globs):
        only = [word for glob in globs for word in ("--only", glob)]
        return command(folder, "sweep", "--on", "cpp", "--workers", "1", "--fresh", *only)

    def port(source):
        (folder / "net.cpp").write_text(source)
        target = f"cpp={folder / 'net.cpp'}:Net"
        cost, (result,) = command(folder, "check", f"{EXAMPLE / 'model.py'}:build", "--on", target)
        culprit = result["culprit"]
        return cost, result["status"] + (f" in `{culprit['module']}`" if culprit else "")

    peers, source = [peer()], (EXAMPLE / "net.cpp").read_text()
    rows = {"cold build of all classes, and a sweep of `Linear`": (sweep("Linear")[0], "")}
    whole, results = sweep("[A-EG-Z]*", "F[a-z]*")  # the catalogue's cases of torch.nn
    rows["first check of a port, which precompiles the header"] = port(source)
    rows["the same port again"] = port(source)
    for name, (old, new) in EDITS.items():
        assert old in source
        rows[f"the port edited to have {name}"] = port(source.replace(old, new))
    peers.append(peer())

    unit = statistics.mean(peers)
    print("| Command | CPU s | Times `load_inline` | Result |\n|---|---|---|---|")
    print(f"| `load_inline` of one Linear test | {peers[0]:.1f}, {peers[1]:.1f} | 1 | |")
    for name, (cost, result) in rows.items():
        print(f"| {name} | {cost:.1f} | {cost / unit:.2f} | {result} |")
    print(
        "\n| Cases of `torch.nn` | CPU s | ms a case, with start-up and locating |\n|---|---|---|"
    )
    print(f"| {len(results):,} | {whole:.1f} | {1000 * whole / len(results):.1f} |")


if __name__ == "__main__":
    ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["TORCHPARITY_CPP_CACHE"] = f"{scratch}/cache"
        main(Path(scratch))
