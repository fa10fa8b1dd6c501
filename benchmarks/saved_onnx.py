"""Time to find one changed GELU in a saved MiniLM file, beside `polygraphy debug reduce`.

    pip install polygraphy onnx-graphsurgeon
    python benchmarks/saved_onnx.py

Each figure is a whole process with its children, on one thread, and the median of three runs in
which the tools take turns. Polygraphy cannot compare with PyTorch, so it is given a checker that
knows the fix: it runs each reduced model with and without the change.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
import torch
from locating import LAYER, cpu_seconds, minilm

MODEL = "hf:sentence-transformers/all-MiniLM-L6-v2"
RUNS = 3
CHECKER = """
import sys
import numpy as np, onnx, onnxruntime

model, given = onnx.load("polygraphy_debug.onnx"), np.load("inputs.npz")
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1

def outputs():
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return session.run(None, {port.name: given[port.name] for port in session.get_inputs()})

changed = outputs()
for node in model.graph.node:
    if node.op_type == "Gelu":
        node.attribute[0].s = b"none"
sys.exit(not all(np.allclose(a, b, atol=1e-5) for a, b in zip(changed, outputs())))
"""


def prepare(folder):
    """Saves the changed file with and without metadata, and the inputs in each tool's format."""
    import onnxruntime
    from polygraphy.json import save_json

    model, (ids, mask) = minilm(torch.nn.GELU())
    inputs = {"input_ids": ids, "attention_mask": mask}
    proto = torch.onnx.export(model, (), kwargs=inputs, verbose=False).model_proto
    gelu = [node for node in proto.graph.node if node.op_type == "Gelu"][3]
    gelu.attribute[0].s = b"tanh"
    onnx.save(proto, folder / "changed.onnx")
    for index, node in enumerate(proto.graph.node):
        node.name = f"n{index}"
        del node.metadata_props[:]
    onnx.save(proto, folder / "stripped.onnx")

    # A reduced model starts in the middle, so the checker needs every value as an input.
    feed = {name: tensor.numpy() for name, tensor in inputs.items()}
    save_json([feed], str(folder / "inputs.json"))
    names = [name for node in proto.graph.node for name in node.output]
    del proto.graph.output[:]
    proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    values = onnxruntime.InferenceSession(proto.SerializeToString()).run(names, feed)
    np.savez(folder / "inputs.npz", **feed, **dict(zip(names, values, strict=True)))
    (folder / "checker.py").write_text(CHECKER)


def torchparity_answer(folder):
    culprit = json.loads((folder / "found.json").read_text())["results"][0]["culprit"]
    assert culprit["module"] == LAYER, culprit
    return f"`{culprit['op']}` in `{LAYER}`, {Path(culprit['file']).name}:{culprit['line']}"


def polygraphy_answer(folder):
    nodes = onnx.load(folder / "reduced.onnx").graph.node
    return "reduced to " + ", ".join(f"`{node.name}`" for node in nodes)


CHECK = f"torchparity check {MODEL} --json found.json --on onnx="
REDUCE = "polygraphy debug reduce changed.onnx -o reduced.onnx --load-inputs inputs.json --check"
TOOLS = {
    "torchparity": (f"{CHECK}changed.onnx", torchparity_answer),
    "torchparity, no metadata": (f"{CHECK}stripped.onnx", torchparity_answer),
    "polygraphy debug reduce": (f"{REDUCE} python checker.py", polygraphy_answer),
}


def timed(command, folder):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "OMP_NUM_THREADS": "1"}
    wall, cpu = time.perf_counter(), cpu_seconds()
    done = subprocess.run(command.split(), cwd=folder, env=environment, capture_output=True)
    assert done.returncode in (0, 1), done.stderr.decode()
    return time.perf_counter() - wall, cpu_seconds() - cpu


def main():
    times, answers = {tool: [] for tool in TOOLS}, {}
    with tempfile.TemporaryDirectory() as name:
        prepare(folder := Path(name))
        for _ in range(RUNS):
            for tool, (command, answer) in TOOLS.items():
                for stale in ("found.json", "reduced.onnx"):
                    (folder / stale).unlink(missing_ok=True)
                times[tool].append(timed(command, folder))
                answers[tool] = answer(folder)
    print("| tool | wall s | CPU s | answer |\n|---|---|---|---|")
    for tool, runs in times.items():
        wall, cpu = map(statistics.median, zip(*runs, strict=True))
        print(f"| {tool} | {wall:.1f} | {cpu:.1f} | {answers[tool]} |")


if __name__ == "__main__":
    main()
