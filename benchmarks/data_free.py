"""The speed and memory of data-free runs, beside torch's meta device and FakeTensor.

Each figure is the least of two fresh processes, in CPU time. A cold step is a process's first,
with the imports already paid for, so it measures empty caches. Whole-process time includes them.
"""

import contextlib
import json
import resource
import subprocess
import sys
import time

MODELS = ("ResNet-50", "BERT-base", "Llama-7B")
TOOLS = ("ours", "meta", "fake")
REPEATS = 2


def build(name):
    import torch
    import transformers as hf

    if name == "ResNet-50":
        return hf.ResNetModel(hf.ResNetConfig()), torch.randn(8, 3, 224, 224)
    if name == "BERT-base":
        return hf.BertModel(hf.BertConfig()), torch.zeros(8, 128, dtype=torch.long)
    sizes = {"hidden_size": 8192, "intermediate_size": 28672, "num_hidden_layers": 80}
    sizes |= {"num_attention_heads": 64, "num_key_value_heads": 8}
    config = hf.LlamaConfig(**sizes if name == "Llama-70B" else {})
    return hf.LlamaModel(config), torch.zeros(1, 2048, dtype=torch.long)


def mode_of(tool):
    import torch

    if tool == "meta":
        return torch.device("meta")
    if tool == "fake":
        from torch._subclasses import FakeTensorMode

        return FakeTensorMode(allow_non_fake_inputs=True)
    from torchparity.meta import MetaTensorMode

    return MetaTensorMode()


def step(model, x):
    model(x)[0].sum().backward()


def counted_step(model, x):
    from torch.distributed._tools.mem_tracker import MemTracker
    from torch.utils.flop_counter import FlopCounterMode

    tracker = MemTracker()
    tracker.track_external(model)
    with FlopCounterMode(display=False), tracker:
        step(model, x)


def measure(tool, name, job):
    """In a fresh process: the milliseconds of each step, and the megabytes that were added."""
    import gc

    import transformers as hf

    hf.ResNetModel, hf.BertModel, hf.LlamaModel  # noqa: B018  (imports them)
    run, mode = step, mode_of(tool)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    if job == "profile":
        run = counted_step
        if tool == "ours":
            from torchparity.profiling.profile import profile as run
        else:
            import torch.distributed._tools.mem_tracker
            import torch.utils.flop_counter  # noqa: F401
    if job == "70B":
        from torchparity.profiling.profile import profile

        def run(model, x):
            profile(model, x, optimizer="adamw")

    with mode:
        model, x = build(name)
    gc.collect()
    gc.freeze()  # or a full collection of transformers' objects lands in some steps
    times = []
    # The meta device needs no mode once the model is built, and is faster without one.
    with mode if tool == "fake" or (tool == "ours" and job == "step") else contextlib.nullcontext():
        for _ in range(6 if job == "step" else 1):
            start = time.process_time()
            run(model, x)
            times.append(1000 * (time.process_time() - start))
            model.zero_grad()
            if len(times) == 1:
                whole = time.process_time()
    added = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024
    return {"cold": times[0], "warm": min(times[1:] or times), "whole": whole, "added": added}


def fresh(tool, name, job):
    command = [sys.executable, __file__, tool, name, job]
    runs = [json.loads(subprocess.check_output(command)) for _ in range(REPEATS)]
    return {key: min(run[key] for run in runs) for key in runs[0]}


def table(title, job, rows):
    print(f"\n| {title} | Measure | Ours | Meta | FakeTensor | Lead over the faster |")
    print("|---" * 6 + "|")
    for name in MODELS:
        ours, *peers = (fresh(tool, name, job) for tool in TOOLS)
        for key, label in rows.items():
            cells = " | ".join(f"{run[key]:,.1f}" for run in (ours, *peers))
            lead = min(peer[key] for peer in peers) / ours[key]
            print(f"| {name} | {label} | {cells} | {lead:.1f}x |", flush=True)


def main():
    whole = {"whole": "whole process, s"}
    table("Forward and backward", "step", {"cold": "cold, ms", "warm": "warm, ms"} | whole)
    table("With FLOPs and memory", "profile", {"cold": "cold, ms"} | whole)
    large = fresh("ours", "Llama-70B", "70B")
    print(
        f"\nLlama-70B with AdamW: {large['cold'] / 1000:.1f} s, and {large['added']:.0f} MB added."
    )


if __name__ == "__main__":
    print(json.dumps(measure(*sys.argv[1:]))) if sys.argv[1:] else main()
