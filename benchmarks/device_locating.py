"""Time to locate a backward fault in MiniLM on `sim`, beside msprobe's dump and compare.

    pip install mindstudio-probe && python benchmarks/device_locating.py

Both are timed as whole processes. msprobe needs three: a dump on each side, and the comparison.
"""

import csv
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

from torchparity.sim.device import KERNELS

LAYER = "encoder.layer.3.intermediate.intermediate_act_fn"
KERNELS["silu_backward"] = lambda grad, x: torch.ops.aten.silu_backward(grad, x) * 1.01


def build():
    """MiniLM with one SiLU, whose backward kernel is 1% high on the device."""
    import transformers

    model = transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    model.config.use_cache = False
    model.set_submodule(LAYER, torch.nn.SiLU())
    torch.manual_seed(0)
    mask = (torch.arange(17) < torch.tensor([[17], [12]])).long()
    return model.eval(), (torch.randint(1000, 30000, (2, 17)), mask)


def dump(device, folder):
    if device == "sim":
        from torchparity import sim

        sim.install()
    from msprobe.pytorch import PrecisionDebugger

    model, args = build()
    model, args = model.to(device), [arg.to(device) for arg in args]
    upstream = torch.randn(2, 17, 384).to(device)
    debugger = PrecisionDebugger(task="tensor", level="L1", dump_path=folder)
    debugger.start(model)
    model(*args)[0].backward(upstream)
    debugger.stop()


def timed(*commands):
    start = time.perf_counter()
    for command in commands:
        environment = os.environ | {"OMP_NUM_THREADS": "1"}
        subprocess.run([sys.executable, *map(str, command)], env=environment, capture_output=True)
    return time.perf_counter() - start


def main():
    print("| tool | wall s | on disk | answer |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        report = folder / "report.json"
        seconds = timed(
            ["-m", "torchparity", "check", f"{__file__}:build", "--on", "sim", "--json", report]
        )
        culprit = json.loads(report.read_text())["results"][0]["culprit"]
        assert (culprit["module"], culprit["phase"]) == (LAYER, "backward"), culprit
        print(f"| torchparity | {seconds:.1f} | nothing | {culprit['kernel']} in {LAYER} |")

        dumps = [[__file__, device, folder / device] for device in ("sim", "cpu")]
        seconds = timed(*dumps)
        target, golden = (next((folder / device).rglob("dump.json")) for device in ("sim", "cpu"))
        compare = ["-c", "from msprobe.msprobe import main; main()", "compare"]
        seconds += timed([*compare, "-tp", target, "-gp", golden, "-o", folder / "out"])
        with next((folder / "out").glob("compare_result*.csv")).open() as table:
            rows = list(csv.DictReader(table))
        size = sum(file.stat().st_size for file in folder.rglob("*")) / 1e6
        flagged = sum(row["Result"] != "pass" for row in rows)
        print(
            f"| msprobe | {seconds:.1f} | {size:.0f} MB | flags {flagged} of {len(rows)} values |"
        )


if __name__ == "__main__":
    dump(*sys.argv[1:]) if sys.argv[1:] else main()
