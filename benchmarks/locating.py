"""Time to name a fault planted in layer 3 of MiniLM, beside torch's own tools.

    python benchmarks/locating.py [onnx] [compile]

Each tool runs in a fresh process with empty compiler caches. The clock starts once the model is
loaded, so it covers importing the exporter or compiler, every capture and the search.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time

import torch
import torch.nn.functional as F

LAYER = "encoder.layer.3.intermediate.intermediate_act_fn"


class TanhOnExport(torch.nn.Module):
    """For ONNX: the fault is the exporter's, which translates this op as the tanh GELU."""

    def forward(self, x):
        return exact_gelu(x)


@torch.library.custom_op("planted::gelu", mutates_args=())
def exact_gelu(x: torch.Tensor) -> torch.Tensor:
    return F.gelu(x)


exact_gelu.register_fake(lambda x: torch.empty_like(x))
exact_gelu.register_autograd(
    lambda ctx, gradient: torch.ops.aten.gelu_backward(gradient, *ctx.saved_tensors),
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
)


def mistranslate():
    """Makes every `torch.onnx.export` use the wrong translation."""
    import functools

    from onnxscript import opset20

    def gelu(x):
        return opset20.Gelu(x, approximate="tanh")

    table = {torch.ops.planted.gelu.default: gelu}
    torch.onnx.export = functools.partial(torch.onnx.export, custom_translation_table=table)


class Rectify(torch.nn.Module):
    """For compile: the model's only ReLU, which Inductor is told to get wrong."""

    def forward(self, x):
        return torch.relu(x)


def minilm(activation):
    import transformers

    model = transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    model.config.use_cache = False
    model.set_submodule(LAYER, activation)
    torch.manual_seed(0)
    mask = (torch.arange(17) < torch.tensor([[17], [12]])).long()
    return model.eval(), (torch.randint(1000, 30000, (2, 17)), mask)


def torchparity_(model, args, on):
    import torchparity

    culprit = torchparity.check(model, args, on=on).results[0].culprit
    assert (culprit.module, culprit.file) == (LAYER, __file__), culprit
    return f"{culprit.op} in {culprit.module}: `{culprit.source}`"


def verify_onnx_program(model, args, _):
    from torch.onnx.verification import verify_onnx_program

    program = torch.onnx.export(model, args, verbose=False)
    infos = verify_onnx_program(program, compare_intermediates=True)
    return f"{sum(info.max_abs_diff > 1e-5 for info in infos)} of {len(infos)} values beyond 1e-5"


def compiler_bisector(model, args, _):
    from torch._inductor.compiler_bisector import CompilerBisector

    @torch.no_grad()
    def agrees():
        torch._dynamo.reset()
        return torch.allclose(torch.compile(model)(*args)[0], model(*args)[0], atol=1e-4)

    found = CompilerBisector.do_bisect(agrees)
    return f"{found.backend}, {found.subsystem}: {found.debug_info}"


TOOLS = {"onnx": [torchparity_, verify_onnx_program], "compile": [torchparity_, compiler_bisector]}


def cpu_seconds():
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def measure(on, index):
    model, args = minilm(TanhOnExport() if on == "onnx" else Rectify())
    wall, cpu = time.perf_counter(), cpu_seconds()
    if on == "onnx":
        mistranslate()
    else:
        import torch._inductor.config as config

        config.cpp.inject_relu_bug_TESTING_ONLY = "accuracy"
    tool = TOOLS[on][index]
    answer = tool(model, args, on)
    wall, cpu = time.perf_counter() - wall, cpu_seconds() - cpu
    print(f"| {on} | {tool.__name__.strip('_')} | {wall:.1f} | {cpu:.1f} | {answer} |")


def main():
    print("| target | tool | wall s | CPU s | answer |\n|---|---|---|---|---|", flush=True)
    for on in sys.argv[1:] or TOOLS:
        for index in range(len(TOOLS[on])):
            with tempfile.TemporaryDirectory() as cache:
                caches = {"TMPDIR": cache, "TORCHINDUCTOR_CACHE_DIR": cache}
                done = subprocess.run(
                    [sys.executable, __file__, "--one", on, str(index)],
                    env=os.environ | caches | {"OMP_NUM_THREADS": "1"},
                    capture_output=True,
                    text=True,
                )
            print(
                done.stderr[-2000:] if done.returncode else done.stdout.splitlines()[-1], flush=True
            )


if __name__ == "__main__":
    measure(sys.argv[2], int(sys.argv[3])) if "--one" in sys.argv else main()
