"""How often data-free tensors get a layout wrong, or refuse, against a real run on the CPU.

Each case of the catalogue, `module_db` and `op_db` runs with contiguous, channels-last and
transposed inputs, forward and backward. Arguments are `SUITE` or `SUITE:GLOB`; `-v` lists misses.
"""

import contextlib
import fnmatch
import itertools
import sys
from collections import Counter
from functools import partial

import torch
from torch._subclasses import FakeTensorMode

from torchparity import catalog
from torchparity.core import copying, nest, world
from torchparity.core.errors import one_line
from torchparity.meta import MetaTensor, MetaTensorMode, answers, data_free, memo

SAMPLES = 6
"""Per op or module, spread evenly over those that torch has."""


def channels_last(t):
    return t.movedim(1, -1).contiguous().movedim(-1, 1) if t.ndim >= 3 else t


def transposed(t):
    return t.mT.contiguous().mT if t.ndim >= 2 else t


LAYOUTS = {"contiguous": lambda t: t, "channels-last": channels_last, "transposed": transposed}


def spread(samples):
    samples = list(itertools.islice(samples, 300))
    return list(enumerate(samples))[:: max(len(samples) // SAMPLES, 1)][:SAMPLES]


def catalogue_cases(wanted):
    for case in catalog.cases():
        if wanted(case.id):
            world.reseed(0)
            model, args, *kwargs = case.build()
            yield case.id, model, args, kwargs[0] if kwargs else {}


def module_cases(wanted):
    from torch.testing._internal.common_modules import module_db

    for info in filter(lambda info: wanted(info.name), module_db):
        for training in (True, False) if info.train_and_eval_differ else (True,):
            for index, sample in spread(
                info.module_inputs_func(info, "cpu", torch.float32, False, training)
            ):
                if made := sample.forward_input:
                    given = sample.constructor_input
                    module = info.module_cls(*given.args, **given.kwargs).train(training)
                    name = f"{info.name}/{'train' if training else 'eval'}-{index}"
                    yield name, module, made.args, made.kwargs


def op_cases(wanted):
    from torch.testing._internal.common_methods_invocations import op_db

    for info in op_db:
        dtypes = [d for d in (torch.float32, torch.complex64, torch.int64) if d in info.dtypes]
        if wanted(info.full_name) and dtypes:
            for index, sample in spread(iter(info.sample_inputs("cpu", dtypes[0]))):
                args = (sample.input, *sample.args)
                yield f"{info.full_name}/{index}", info.op, args, sample.kwargs


SUITES = {"catalogue": catalogue_cases, "module_db": module_cases, "op_db": op_cases}


def observe(model, inputs):
    """The layouts of the outputs, and of the gradients of the inputs and the parameters."""
    torch.manual_seed(0)
    outputs = nest.tensors(model(*inputs[0], **inputs[1]), "output")
    leaves = nest.tensors(inputs, "grad")
    if isinstance(model, torch.nn.Module):
        leaves |= {f"grad.{name}": p for name, p in model.named_parameters()}
    leaves = {name: t for name, t in leaves.items() if t.requires_grad}
    roots = [t for t in outputs.values() if t.requires_grad]
    if roots and leaves:
        seeds = [torch.ones_like(t) for t in roots]
        grads = torch.autograd.grad(roots, [*leaves.values()], seeds, allow_unused=True)
        outputs |= {k: g for k, g in zip(leaves, grads, strict=True) if g is not None}
    return {
        name: (tuple(t.shape), t.dtype, t.stride() if t.layout == torch.strided else t.layout)
        for name, t in outputs.items()
    }


def on_real(model, inputs):
    return observe(copying.clone(model), copying.clone(inputs))


def on_ours(model, inputs):
    """As a user would: a module with real parameters, and no mode."""
    return observe(copying.clone(model), nest.replace(inputs, lambda _, t: MetaTensor(t)))


def in_our_mode(model, inputs):
    model, inputs = data_free(model), nest.replace(inputs, lambda _, t: MetaTensor(t))
    with MetaTensorMode():
        return observe(model, inputs)


def as_if_large(model, inputs):
    """Without running any call at its true size, which only small tensors allow."""
    with contextlib.ExitStack() as stack:
        stack.callback(setattr, answers, "SMALL", answers.SMALL)
        stack.callback(memo.forget)
        answers.SMALL = 0
        memo.forget()
        return in_our_mode(model, inputs)


def on_fake(model, inputs):
    model, inputs = copying.clone((model, inputs))
    with FakeTensorMode(allow_non_fake_inputs=True) as mode:
        return observe(model, nest.replace(inputs, lambda _, t: mode.from_tensor(t)))


RUNNERS = {
    "MetaTensor": on_ours,
    "MetaTensorMode": in_our_mode,
    "MetaTensorMode, as if large": as_if_large,
    "FakeTensorMode": on_fake,
}


def variants(args, kwargs):
    """The inputs in each layout that is a new one. They need gradients where the op has them."""

    def arranged(arrange, grad, _, t):
        if t.layout != torch.strided:
            return t
        return arrange(t.detach()).requires_grad_(grad and t.dtype.is_floating_point)

    seen = set()
    for name, arrange in LAYOUTS.items():
        both = [nest.replace((args, kwargs), partial(arranged, arrange, g)) for g in (True, False)]
        strided = [t for t in nest.tensors(both[0]).values() if t.layout == torch.strided]
        if (key := tuple(t.stride() for t in strided)) not in seen:
            seen.add(key)
            yield name, both


def compare(cases, runners):
    """For each case and runner: `right`, `wrong` or `refused`, and the details."""
    for name, model, args, kwargs in cases:
        for layout, choices in variants(args, kwargs):
            for inputs in choices:
                with contextlib.suppress(Exception):
                    expected = on_real(model, inputs)
                    break
            else:
                continue
            for title, runner in runners.items():
                try:
                    got = runner(model, inputs)
                except Exception as error:
                    yield f"{name} {layout}", title, "refused", one_line(error)
                    continue
                keys = [k for k in expected | got if got.get(k) != expected.get(k)]
                detail = keys and f"{keys[0]}: {got.get(keys[0])}, not {expected.get(keys[0])}"
                yield f"{name} {layout}", title, "wrong" if keys else "right", detail


def main(words):
    out = sys.stdout
    runners = {k: v for k, v in RUNNERS.items() if "--ours" not in words or "Meta" in k}
    print("| Wrong / refused | Cases |", " | ".join(runners), "|")
    print("|---" * (len(runners) + 2) + "|")
    for word in [w for w in words if not w.startswith("-")] or SUITES:
        suite, _, globs = word.partition(":")
        counts = Counter()

        def wanted(name, globs=globs):
            return any(fnmatch.fnmatch(name, glob or "*") for glob in globs.split(","))

        with world.silenced():
            for case, title, verdict, detail in compare(SUITES[suite](wanted), runners):
                counts[title, verdict] += 1
                if "-v" in words and verdict != "right":
                    print(f"{verdict} on {title}: {case}: {detail}", file=out, flush=True)
        cells = [f"{counts[t, 'wrong']} / {counts[t, 'refused']}" for t in runners]
        print(f"| {suite} | {counts.total() // len(runners):,} |", " | ".join(cells), "|")


if __name__ == "__main__":
    main(sys.argv[1:])
