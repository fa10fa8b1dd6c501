"""What a passing check costs beside the bare runs that it needs, and what locating adds.

Each figure is the CPU time of a fresh process and its children, less imports and loading.
"""

import copy
import resource
import subprocess
import sys

import torch
import zoo
from torch.utils._pytree import tree_leaves

MODELS = {
    "small encoder": ("export", "bf16", "sim"),
    "hf:sentence-transformers/all-MiniLM-L6-v2": ("export", "onnx", "compile", "bf16", "sim"),
    "hf:distilbert/distilgpt2": ("export", "onnx", "bf16", "sim"),
    "hf:microsoft/resnet-50": ("export", "onnx", "bf16", "sim"),
}


def cpu_seconds():
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def load(name):
    if name == "small encoder":
        model, args = zoo.encoder()
        return model.eval(), args, {}
    from torchparity.load import models

    model, example = models.build(name, None)
    return model, example.args, example.kwargs


def calls(model, call, args, kwargs, convert=lambda t: t, gradients=True):
    """Two calls without gradients and two with."""
    args = [convert(a) for a in args]
    kwargs = {key: convert(value) for key, value in kwargs.items()}
    for grad in [False, False, True, True][: 4 if gradients else 2]:
        with torch.set_grad_enabled(grad):
            outputs = [t for t in tree_leaves(call(*args, **kwargs)) if torch.is_tensor(t)]
        if grad:
            roots = [t for t in outputs if t.requires_grad]
            model.zero_grad()
            torch.autograd.backward(roots, [torch.ones_like(t) for t in roots])


def cast(dtype):
    return lambda t: t.to(dtype) if t.is_floating_point() else t


def bare(target, model, args, kwargs):
    """Eager, the target on a copy, and the one run that measures noise unless the bits agree."""
    calls(model, model, args, kwargs, gradients=target != "onnx")
    twin = copy.deepcopy(model)
    if target == "export":
        graph = torch.export.export(twin, args, kwargs).module()
        return calls(twin, graph, args, kwargs)
    if target == "onnx":
        program = torch.onnx.export(twin, args, kwargs=kwargs, dynamo=True, verbose=False)
        calls(twin, program, args, kwargs, gradients=False)
    elif target == "compile":
        with torch._inductor.config.patch(fx_graph_cache=False):
            calls(twin, torch.compile(twin), args, kwargs)
    elif target == "sim":
        calls(twin.to("sim"), twin, args, kwargs, lambda t: t.to("sim"))
    else:
        calls(twin.bfloat16(), twin, args, kwargs, cast(torch.bfloat16))
    dtype = torch.float32 if target == "bf16" else torch.float64
    noise = copy.deepcopy(model).to(dtype)
    return calls(noise, noise, args, kwargs, cast(dtype), target != "onnx")


def on_a_device(side):
    """The model with one wrong backward kernel, or with that kernel put right."""
    import device_locating

    from torchparity import check, sim

    if side == "right":
        del device_locating.KERNELS["silu_backward"]
    sim.install()
    model, args = device_locating.build()
    start = cpu_seconds()
    (result,) = check(model, args, on="sim").results
    assert result.status == "pass" if side == "right" else result.culprit.kernel == "silu_backward"
    print(cpu_seconds() - start)


def one(side, name, target):
    from torchparity import check, sim

    torch.manual_seed(0)
    if target == "sim":
        sim.install()
    model, args, kwargs = load(name)
    start = cpu_seconds()
    if side == "bare":
        bare(target, model, args, kwargs)
    else:
        report = check(model, args, kwargs, on=target)
        assert report.ok, report
    print(cpu_seconds() - start)


def timed(*arguments):
    done = subprocess.run([sys.executable, __file__, *arguments], capture_output=True, text=True)
    assert not done.returncode, done.stderr
    return float(done.stdout.split()[-1])


if __name__ == "__main__" and sys.argv[1:]:
    (one if sys.argv[2:] else on_a_device)(*sys.argv[1:])
elif __name__ == "__main__":
    print("| Model | Target | Bare runs, s | Check, s | Ratio |\n|---|---|---|---|---|")
    for name, targets in MODELS.items():
        for target in targets:
            if target == "compile":
                timed("bare", name, target)  # so that both sides find the same kernels built
            theirs, ours = (timed(side, name, target) for side in ("bare", "check"))
            cells = name.rpartition("/")[2], target, f"{theirs:.2f}", f"{ours:.2f}"
            print(f"| {' | '.join(cells)} | {ours / theirs:.2f} |", flush=True)
    right, wrong = timed("right"), timed("wrong")
    print(f"\nMiniLM on sim passes in {right:.2f} s. With a wrong kernel it takes {wrong:.2f} s.")
