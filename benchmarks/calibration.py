"""False alarms on healthy runs and misses on planted faults, beside three common rules.

python benchmarks/calibration.py [--seed 0] [--only 'healthy vgg*']
"""

import argparse
import random
import sys
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from fnmatch import fnmatch

import planted
import torch
import zoo
from torch import nn
from torch._dynamo.utils import same

from torchparity.core import world
from torchparity.core.observe import observe
from torchparity.core.trial import Example
from torchparity.targets import names
from torchparity.verdict.decide import Settings, decide
from torchparity.verdict.plan import plan

LAYERS = (nn.Linear, nn.Conv2d)
KINDS = [  # the fault, the layers that it can strike, the precision and the models
    (planted.wrong_eps, (nn.LayerNorm, nn.BatchNorm2d), "cpu", [zoo.encoder, zoo.resnet]),
    (planted.tanh_gelu, (), "cpu", [zoo.encoder, zoo.vae]),
    (planted.in_bf16, LAYERS, "cpu", [zoo.vgg, zoo.resnet, zoo.encoder, zoo.lstm, zoo.vae]),
    (planted.one_zeroed, LAYERS, "cpu", [zoo.vgg, zoo.resnet, zoo.encoder, zoo.gru, zoo.vae]),
    (planted.gradient_high(0.001), LAYERS, "cpu", [zoo.vgg, zoo.resnet, zoo.encoder, zoo.lstm]),
    (planted.one_zeroed, LAYERS, "fp16", [zoo.lstm, zoo.gru, zoo.vae]),
    (planted.gradient_high(0.25), LAYERS, "bf16", [zoo.vgg, zoo.resnet, zoo.encoder, zoo.gru]),
]


@dataclass(frozen=True)
class Case:
    model: Callable
    on: str
    train: bool
    seed: int
    kind: int | None = None

    def __str__(self):
        what = "healthy" if self.kind is None else KINDS[self.kind][0].__name__
        mode = "train" if self.train else "eval"
        return f"{what} {self.model.__name__} {self.on} {mode} {self.seed}"


def healthy(seed):
    for model in zoo.MODELS:
        for train in (False, True):
            for on in ("reordered", "fp16", "bf16", "amp-fp16", "amp-bf16"):
                for offset in range(3):
                    yield Case(model, on, train, seed + offset)
            if model not in (zoo.lstm, zoo.gru):  # Dynamo leaves these to eager
                yield Case(model, "compile", train, seed)
        yield from (Case(model, "onnx", False, seed + offset) for offset in range(2))
    yield from (Case(zoo.vgg, "reordered", False, seed + offset) for offset in range(3, 30))


def faulty(seed):
    for kind, (_, _, precision, models) in enumerate(KINDS):
        for number in range(32):
            model, train = models[number % len(models)], number % 4 >= 2
            yield Case(model, f"reordered+{precision}", train, seed + number, kind)


def _fault(case, model):
    kind, layers, _, _ = KINDS[case.kind]
    choose = random.Random(case.seed).choice
    if kind is not planted.tanh_gelu:
        named = [name for name, layer in model.named_modules() if isinstance(layer, layers)]
        return planted.Fault.in_layer(kind, model, choose(named))
    if case.model is zoo.vae:
        return planted.Fault.in_gelu("decode.1", 40)
    index = choose(range(3))
    return planted.Fault.in_gelu(f"layers.{index}", model.layers[index].up.out_features)


def run(case, peers=True):
    """Our result, the fault if there is one, and whether each peer raises an alarm."""
    with world.preserved(), world.silenced():
        torch.manual_seed(case.seed)
        model, args = case.model()
        fault = None if case.kind is None else _fault(case, model)
        target = names.parse(case.on.replace("reordered", "eager"))
        if case.on.startswith("reordered"):
            target = replace(target, way=planted.Reordered(fault))
        shared = plan(model, [Example("given", args)], case.train, True, case.seed)
        result = decide(shared, target, Settings())
        return result, fault, _alarms(shared, target) if peers else {}


def located(result, fault):
    culprit = result.culprit
    return bool(culprit) and (culprit.module, culprit.op) == (fault.module, fault.func.__name__)


def _alarms(shared, target):
    """The peers get the same runs and the same random draws that the judge gets."""
    neutral = shared.reference.random and not target.same_draws
    reference = shared.neutral if neutral else shared.reference
    alarms = dict.fromkeys(["assert_close", "allclose(1e-3)", "same"], False)
    with target.start(reference.trial, reference.random) as runner:
        for index, example in enumerate(reference.trial.examples):
            if example.grad and target.way.missing:
                break
            seen, exact = observe(runner, reference.trial, index), reference.exact(index)
            for name, expected in reference.expected[index].items():
                actual = seen[name]
                if not name.startswith(("output", "grad")):
                    continue
                try:
                    torch.testing.assert_close(actual, expected.to(actual.dtype))
                except AssertionError:
                    alarms["assert_close"] = True
                actual = actual.to(expected.dtype)
                alarms["allclose(1e-3)"] |= not torch.allclose(actual, expected, 1e-3, 1e-3)
                alarms["same"] |= not same(expected, actual, exact.get(name))
    return alarms


def _score(case):
    torch.set_num_threads(1)
    start = time.perf_counter()
    result, fault, alarms = run(case)
    right = located(result, fault) if fault else result.status == "pass"
    return result, right, alarms, time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", nargs="+", default=["*"], metavar="GLOB")
    parser.add_argument("--jobs", type=int, default=2)
    options = parser.parse_args()
    cases = [*healthy(options.seed), *faulty(options.seed)]
    cases = [case for case in cases if any(fnmatch(str(case), glob) for glob in options.only)]

    rows, mistakes = {}, 0
    with ProcessPoolExecutor(options.jobs) as pool:
        for case, (result, right, alarms, seconds) in zip(
            cases, pool.map(_score, cases), strict=True
        ):
            half = "16" in case.on
            group = f"{str(case).split()[0]}, {'half' if half else 'float32'}"
            row = rows.setdefault(group, Counter())
            row.update(runs=1, torchparity=result.status != "pass", **alarms)
            row.update(located=bool(case.kind is not None and right))
            row["by layer"] += any("identical inputs" in note for note in result.notes)
            mistakes += result.status != ("pass" if case.kind is None else "fail")
            if not right or seconds > 60:
                print(
                    f"{case} ({seconds:.0f} s)",
                    *result.explanation() or ["pass"],
                    sep="\n",
                    flush=True,
                )

    columns = [
        "runs",
        "torchparity",
        "located",
        "by layer",
        "assert_close",
        "allclose(1e-3)",
        "same",
    ]
    print(f"\n| alarms | {' | '.join(columns)} |\n|{'---|' * (len(columns) + 1)}")
    for group, row in rows.items():
        print(f"| {group} | {' | '.join(str(int(row[column])) for column in columns)} |")
    return 1 if mistakes else 0


if __name__ == "__main__":
    sys.exit(main())
