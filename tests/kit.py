"""Models and shorthands that several test files use."""

import functools
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest
import torch
from torch import nn

from torchparity import check, sim
from torchparity.core.pickling import dumps, loads


def result(model, *args, on, kwargs=None, **options):
    (only,) = check(model, args, kwargs, on=on, **options).results
    return only


def passes(model, *args, on, **options):
    report = check(model, args, options.pop("kwargs", None), on=on, **options)
    assert report.ok, str(report)
    return report.results[0]


def blamed(found):
    """The culprit's module, op and phase."""
    assert found.culprit, found.explanation()
    return found.culprit.module, found.culprit.op, found.culprit.phase


class Apply(nn.Module):
    """Calls `function(self, *args)`, and holds the given parameters, buffers and submodules."""

    def __init__(self, function, **held):
        super().__init__()
        self.function = function
        for name, value in held.items():
            if isinstance(value, nn.Module | nn.Parameter):
                setattr(self, name, value)
            else:
                self.register_buffer(name, value)

    def forward(self, *args, **kwargs):
        return self.function(self, *args, **kwargs)


class Around(nn.Module):
    """A module under test, at `body.1`, between healthy layers."""

    def __init__(self, inner, width=8):
        super().__init__()
        self.first = nn.Linear(width, width, bias=False)
        self.body = nn.Sequential(nn.Tanh(), inner)
        self.last = nn.Linear(width, 3)

    def forward(self, x):
        return self.last(self.body(self.first(x)))


class Through(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.round()

    @staticmethod
    def backward(ctx, gradient):
        return gradient


def backend(rewrite):
    """Registers a compile backend that calls `rewrite(node)` on each node, and names its target."""

    def compile_graph(graph, inputs):
        for node in list(graph.graph.nodes):
            rewrite(node)
        graph.recompile()
        return graph.forward

    name = f"planted_{rewrite.__name__}"
    if name not in torch._dynamo.list_backends():
        torch._dynamo.register_backend(compile_graph, name=name)
    return f"compile={name}"


def on_its_own(test):
    """Runs the test in a process that has `sim` installed, since that cannot be undone."""

    @functools.wraps(test)
    def isolated(*args, **kwargs):
        _sim_process().submit(
            unpickled_call, dumps(lambda: isolated.__wrapped__(*args, **kwargs))
        ).result()

    return isolated


@functools.cache
def _sim_process():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), sim.install)


def unpickled_call(pickled):
    torch.manual_seed(0)
    try:
        return loads(pickled)()
    except pytest.fail.Exception as failure:  # which cannot be pickled
        raise AssertionError(str(failure)) from None
