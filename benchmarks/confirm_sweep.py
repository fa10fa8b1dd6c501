"""Repeats each failure of a catalogue sweep with plain torch, and lists those that do not show.

torchparity sweep --on export --json report.json
python benchmarks/confirm_sweep.py report.json
"""

import json
import sys
import zlib
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from multiprocessing import get_context
from pathlib import Path

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from torchparity import catalog, sim
from torchparity._torch.onnx import reuse_translations
from torchparity.core import world


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *args, **kwargs):
        return self.function(*args, **kwargs)


@cache
def cases():
    return {case.id: case for case in catalog.cases()}


def build(name):
    torch.manual_seed(zlib.crc32(name.encode()))
    model, args, kwargs = cases()[name].build()
    model = model if isinstance(model, torch.nn.Module) else Function(model)
    if any(map(torch.nn.parameter.is_lazy, [*model.parameters(), *model.buffers()])):
        model(*args, **kwargs)
    return model, args, kwargs


def values(name, target, grad):
    """The outputs of two calls, and the gradients if asked for."""
    model, args, kwargs = build(name)
    run = model
    if target == "sim":
        sim.install()
        model.to("sim")
        args, kwargs = tree_map_only(torch.Tensor, lambda t: t.to("sim"), (args, kwargs))
    elif target == "export":
        run = torch.export.export(model, args, kwargs).module()
    elif target == "onnx":
        reuse_translations()
        with torch.no_grad():
            run = torch.onnx.export(model, args, kwargs=kwargs, verbose=False)
    elif target == "compile":
        torch._dynamo.reset()
        run = torch.compile(model, options={"fallback_random": True})
    floats = [
        t for t in tree_leaves((args, kwargs)) if torch.is_tensor(t) and t.is_floating_point()
    ]
    leaves = [t.requires_grad_() for t in floats[:1] if grad] + list(model.parameters()) * grad
    found = []
    for _ in range(2):
        torch.manual_seed(0)
        with torch.set_grad_enabled(grad):
            outputs = [t for t in tree_leaves(run(*args, **kwargs)) if torch.is_tensor(t)]
        if roots := [t for t in outputs if t.requires_grad]:
            torch.autograd.backward(roots, [torch.randn(t.shape).to(t) for t in roots])
        found += [t.detach().cpu().clone() for t in outputs]
    return found + [t.grad.cpu().to_dense() for t in leaves if t.grad is not None]


def confirmed(result):
    name, target = result["subject"], result["target"]
    grad = "outputs" in result["checked"] and (
        result["status"] == "error" or result["differences"][0]["name"].startswith("grad")
    )
    with world.silenced():
        expected = values(name, "eager", grad)
        try:
            actual = values(name, target, grad)
        except Exception:
            return result["status"] == "error"
    try:
        torch.testing.assert_close(actual, expected, rtol=1e-6, atol=1e-6, equal_nan=True)
    except AssertionError:
        return result["status"] == "fail"
    return False


def main():
    results = json.loads(Path(sys.argv[1]).read_text())["results"]
    failures = [result for result in results if result["status"] in ("fail", "error")]
    counts = Counter()
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        for result, shown in zip(failures, pool.map(confirmed, failures), strict=True):
            counts[result["target"], result["status"], shown] += 1
            if not shown:
                story = result["differences"][0] if result["differences"] else result["reason"]
                print(result["subject"], result["target"], story, flush=True)
    for (target, status, shown), count in sorted(counts.items()):
        print(f"{target} {status}: {count} {'confirmed' if shown else 'NOT confirmed'}")


if __name__ == "__main__":
    main()
