"""The shape, dtype and strides of everything that a call makes, in between and at the end."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch

from torchparity._torch import autograd
from torchparity.core import nest, world
from torchparity.core.observe import Runner, adopted, enter_model, gradients_of
from torchparity.core.recorder import CallMode, call_name
from torchparity.core.result import Difference
from torchparity.core.sites import Site, current_site
from torchparity.core.trial import Example, dtype_name


@dataclass(frozen=True)
class Layout:
    shape: tuple[Any, ...]
    dtype: torch.dtype
    strides: tuple[int, ...] = field(compare=False)
    steps: tuple[int, ...]
    """The strides that are ever taken: those of the dimensions with several elements."""

    @staticmethod
    def of(tensor: torch.Tensor) -> "Layout":
        if tensor.is_nested:
            return Layout((), tensor.dtype, (), ())
        strides = tensor.stride() if tensor.layout == torch.strided and tensor.numel() else ()
        steps = (stride for stride, size in zip(strides, tensor.shape, strict=False) if size > 1)
        return Layout(tuple(tensor.shape), tensor.dtype, strides, tuple(steps))

    def difference(self, expected: "Layout", name: str, probe: str) -> Difference | None:
        if self.shape != expected.shape:
            detail = f"shape is {list(self.shape)}, expected {list(expected.shape)}"
            return Difference(name, "shape", detail, probe)
        if self.dtype != expected.dtype:
            detail = f"dtype is {dtype_name(self.dtype)}, expected {dtype_name(expected.dtype)}"
            return Difference(name, "dtype", detail, probe)
        detail = f"strides are {self.strides}, expected {expected.strides}"
        return None if self == expected else Difference(name, "strides", detail, probe)


@dataclass(frozen=True)
class Turn:
    """One torch call, by what is the same in every run that takes the same path."""

    module: str
    op: str
    site: Site | None
    count: int
    backward: bool = False


@dataclass
class Exchange:
    taken: list[Layout] = field(default_factory=list)
    given: dict[str, list[Layout]] = field(default_factory=dict)
    """The results and the arguments afterwards, by path; or the gradients of each argument."""


class Layouts(CallMode):
    def __init__(self) -> None:
        super().__init__()
        self.turns: dict[Turn, Exchange] = {}
        """In the order in which they ran."""
        self.ends: dict[str, Layout] = {}
        """Outputs, gradients and buffers, by their observed names."""
        self.running: Turn | None = None
        self.error: BaseException | None = None
        self._counts: Counter[tuple[str, str, Site | None]] = Counter()

    @staticmethod
    def observed(runner: Runner, example: Example, seed: int) -> "Layouts":
        seen = Layouts()
        try:
            seen._call(runner, example, seed)
        except (Exception, SystemExit) as error:
            seen.error = error
        return seen

    def _call(self, runner: Runner, example: Example, seed: int) -> None:
        example = example.copied(runner.place)
        if example.train is not None:
            runner.module.train(example.train)
        world.reseed(seed)
        with runner.around(), torch.set_grad_enabled(example.grad):
            if strip := runner.strip:
                stripped = {id(t): strip(t) for t in example.tensors().values()}
                example = example.swapped(lambda _, tensor: stripped[id(tensor)])
            example, leaves = adopted(example)
            with self.watching(runner.module):
                outputs = nest.tensors(enter_model(runner.call, example), "output")
            found = outputs | {f"buffer.{name}": b for name, b in runner.module.named_buffers()}
            self.ends = {name: Layout.of(tensor) for name, tensor in found.items()}
            if example.grad:
                leaves |= {n: p for n, p in runner.module.named_parameters() if p.requires_grad}
                ones = {
                    n: torch.ones(t.shape, dtype=t.dtype, device=t.device)
                    for n, t in outputs.items()
                    if t.requires_grad
                }
                gradients = gradients_of(runner.module, outputs, ones, leaves).items()
                self.ends |= {f"grad.{n}": Layout.of(g) for n, g in gradients if g is not None}

    def handle(self, func: Any, call: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        place = self.module, call_name(func), current_site()
        self._counts[place] += 1
        turn = self.running = Turn(*place, self._counts[place])
        arguments = nest.tensors((args, kwargs)).values()
        taken, first = [Layout.of(t) for t in arguments], autograd.next_node()
        edges = [autograd.edge(tensor) for tensor in arguments]
        result = call(*args, **kwargs)
        self.running = None
        if not (results := nest.tensors(result)):
            return result
        after = {f"input.{number}": tensor for number, tensor in enumerate(arguments)}
        given = {path: [Layout.of(tensor)] for path, tensor in (results | after).items()}
        self.turns[turn] = Exchange(taken, given)
        self._follow(Turn(*place, turn.count, backward=True), results, edges, taken, first)
        return result

    def _follow(
        self,
        turn: Turn,
        results: dict[str, torch.Tensor],
        edges: list[Any],
        taken: list[Layout],
        first: int,
    ) -> None:
        """Note the gradients that go into this call's part of the graph, and come out of it."""
        exchange = Exchange(list(taken))

        def enter(is_last: bool, gradients: Any) -> None:
            self.running, self.turns[turn] = turn, exchange
            exchange.taken += [Layout.of(g) for g in gradients if g is not None and is_last]

        def leave(ways_out: list[tuple[int, int]], gradients: Any, _: Any) -> None:
            for slot, argument in ways_out:
                if gradients[slot] is not None:
                    layouts = exchange.given.setdefault(f"input.{argument}", [])
                    layouts.append(Layout.of(gradients[slot]))

        lasts = [tensor.grad_fn for tensor in results.values()]
        for node in autograd.nodes_since(first, lasts):
            node.register_prehook(partial(enter, node in lasts))
            ways = [(i, edges.index(e)) for i, e in enumerate(node.next_functions) if e in edges]
            node.register_hook(partial(leave, ways))

    def faults(self, expected: "Layouts", probe: str) -> Iterator[tuple[Turn, Difference]]:
        """The calls that took what eager's took, and gave something else."""
        for turn, exchange in self.turns.items():
            theirs = expected.turns.get(turn)
            if theirs is None or theirs.taken != exchange.taken:
                continue
            for path, layouts in exchange.given.items():
                wanted = theirs.given.get(path, [])
                parts = ["grad" * turn.backward, "intermediate", turn.module, turn.op, path]
                name = ".".join(filter(None, parts))
                if len(layouts) == len(wanted) == 1 and (
                    difference := layouts[0].difference(wanted[0], name, probe)
                ):
                    yield turn, difference

    def differences(self, expected: "Layouts", probe: str) -> Iterator[Difference]:
        """Of the outputs, gradients and buffers."""
        for name, layout in expected.ends.items():
            if name not in self.ends:
                yield Difference(name, "missing", "is missing", probe)
            elif difference := self.ends[name].difference(layout, name, probe):
                yield difference
