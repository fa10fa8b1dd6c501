"""Plants faults in the kernels of `sim`, and counts how many are caught and located.

python benchmarks/sim_faults.py [--count 100] [--seed 0]
"""

import argparse
import copy
import random
import sys
from collections import Counter
from contextlib import contextmanager
from unittest import mock

import torch
import zoo

from torchparity import check, sim
from torchparity._torch.autograd import running_node
from torchparity._torch.dispatch import AtenMode, aten, op_name
from torchparity._torch.private_use import ops_with_kernel
from torchparity.core import nest
from torchparity.sim.device import KERNELS


def _spoilt(result):
    """Every other element 0.1% high, which no norm downstream can undo."""

    def spoil(_, tensor):
        if tensor.is_floating_point() and tensor.dim():
            tensor[..., ::2] *= 1.001
        return tensor

    return nest.replace(result, spoil)


def forward(kernel, *args, **kwargs):
    result = kernel(*args, **kwargs)
    return _spoilt(result) if running_node() is None else result


def backward(kernel, *args, **kwargs):
    result = kernel(*args, **kwargs)
    return result if running_node() is None else _spoilt(result)


def in_place(kernel, tensor, *args, **kwargs):
    """Computes into a temporary, and copies back all but the last row."""
    done = kernel(tensor.clone(), *args, **kwargs)
    torch.atleast_1d(tensor)[:-1] = torch.atleast_1d(done)[:-1]
    return tensor


def non_contiguous(kernel, *args, **kwargs):
    """Reads a transposed argument as if it were contiguous."""

    def misread(_, tensor):
        room = tensor.untyped_storage().nbytes() // tensor.itemsize - tensor.storage_offset()
        if tensor.is_contiguous() or room < tensor.numel() or not tensor.is_floating_point():
            return tensor
        return tensor.as_strided((tensor.numel(),), (1,)).view(tensor.shape)

    return kernel(*nest.replace(args, misread), **kwargs)


KINDS = [forward, backward, in_place, non_contiguous]


@contextmanager
def planted(name, kind):
    kernel = KERNELS.get(name, aten(name))
    with mock.patch.dict(KERNELS, {name: lambda *args, **kwargs: kind(kernel, *args, **kwargs)}):
        yield


class Updates(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.inlet, self.outlet = torch.nn.Linear(8, 8), torch.nn.Linear(8, 4)
        self.register_buffer("trace", torch.rand(6, 8))

    def forward(self, x):
        self.trace.mul_(0.9).add_(x.detach()).div_(1.1).sub_(0.1).clamp_(-0.5, 0.5).neg_()
        self.trace.lerp_(x.detach(), 0.1).addcmul_(x.detach(), x.detach()).abs_().sqrt_().exp_()
        self.trace.log_().tanh_().masked_fill_(x > 0, 0.5).cos_().sin_().erf_().reciprocal_()
        hidden = torch.nn.functional.silu(self.inlet(x), inplace=True) * self.trace
        return self.outlet(torch.nn.functional.elu(hidden, inplace=True) + 0).sigmoid_()


def updates():
    return Updates(), (torch.randn(6, 8),)


def _plain_run(model, args):
    """Outputs, gradients and buffers on the device, without torchparity."""
    torch.manual_seed(0)
    model = copy.deepcopy(model).to("sim")
    outputs = nest.tensors(model(*nest.replace(args, lambda _, t: t.to("sim"))))
    floats = [t for t in outputs.values() if t.is_floating_point()]
    torch.autograd.backward(floats, [torch.randn(t.shape).to("sim") for t in floats])
    return [
        t.detach().cpu() for t in [*floats, *model.buffers(), *(p.grad for p in model.parameters())]
    ]


def _kernels_of(model, args):
    used = set()

    class Listing(AtenMode):
        def run(self, op, args, kwargs):
            if not op.is_view and torch.Tag.nondeterministic_seeded not in op.tags:
                used.add(op.name().removeprefix("aten::"))
            return op(*args, **kwargs)

    with Listing():
        _plain_run(model, args)
    return sorted(used & {*KERNELS, *ops_with_kernel("CPU")} - {"native_dropout_backward"})


def faults(seed):
    """Faults that change what the model computes, taking each kind in turn."""
    candidates = {kind: [] for kind in KINDS}
    for build in [*zoo.MODELS, updates]:
        torch.manual_seed(seed)
        model, args = build()
        healthy = _plain_run(model, args)
        for name in _kernels_of(model, args):
            writes = op_name(aten(name)).endswith("_")
            for kind in [in_place] if writes else [forward, backward, non_contiguous]:
                candidates[kind].append((build, model, args, healthy, name))
    for pool in candidates.values():
        random.Random(seed).shuffle(pool)
    while any(candidates.values()):
        for kind, pool in candidates.items():
            while pool:
                build, model, args, healthy, name = pool.pop()
                with planted(name, kind):
                    pairs = zip(_plain_run(model, args), healthy, strict=True)
                if any(not torch.allclose(a, b, 0, 1e-4 * b.abs().max() + 1e-5) for a, b in pairs):
                    yield build, model, args, name, kind
                    break


def score(count, seed):
    sim.install()
    rows = {kind.__name__: Counter() for kind in KINDS}
    for _, (build, model, args, name, kind) in zip(range(count), faults(seed), strict=False):
        with planted(name, kind):
            (result,) = check(model, args, on="sim", seed=seed).results
        located = bool(result.culprit) and result.culprit.kernel == op_name(aten(name))
        rows[kind.__name__].update(planted=1, caught=result.status == "fail", located=located)
        if not located:
            print(
                kind.__name__,
                name,
                build.__name__,
                result.status,
                *result.explanation()[:5],
                sep="\n  ",
            )
    return rows


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rows = score(options.count, options.seed)
    print("| fault | planted | caught | located |\n|---|---|---|---|")
    for kind, row in rows.items():
        print(f"| {kind} | {row['planted']} | {row['caught']:d} | {row['located']:d} |")
    return any(row["caught"] < row["planted"] for row in rows.values())


if __name__ == "__main__":
    sys.exit(main())
