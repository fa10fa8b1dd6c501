"""Counting the FLOPs and the bytes of a stretch of data-free calls."""

import weakref
from bisect import bisect_right
from collections import Counter
from collections.abc import Hashable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import torch

from torchparity._torch.autograd import next_node, running_node
from torchparity._torch.meta_tensors import is_newest_output, storage_id, without_torch_function
from torchparity.meta import follow
from torchparity.meta.layout import each
from torchparity.meta.plan import Plan
from torchparity.meta.watch import listening


@dataclass(slots=True)
class Allocation:
    """A storage. `born` and `freed` are indices into `Meter.steps`."""

    nbytes: int
    born: int
    freed: int | None = None
    saved: bool = False
    alive: Any = None


class Step(NamedTuple):
    op: str
    owner: Hashable
    backward: bool
    flops: int | None


class Meter:
    """Counts the ops on data-free tensors in its block, and the storages that they allocate.

    >>> from torchparity.meta import MetaTensorMode
    >>> with MetaTensorMode():
    ...     x, weight = torch.empty(8, 100), torch.empty(100, 50, requires_grad=True)
    ...     with Meter(free=[weight]) as meter:
    ...         (x @ weight).backward(torch.empty(8, 50))
    >>> meter.forward_flops, meter.backward_flops, meter.saved_bytes
    (80000, 80000, 3200)

    Set `owner` to say whose calls come next. A backward op goes to the owner of its forward op.
    Saving a tensor in `free` for backward costs nothing: it is there anyway.
    """

    def __init__(self, free: Iterable[torch.Tensor] = ()) -> None:
        self.steps: list[Step] = []
        """Every op that is not a view."""
        self.allocations: list[Allocation] = []
        self.saved: Counter[Hashable] = Counter()
        """The bytes that each owner was the first to save for backward."""
        self.live_bytes = self.peak_bytes = 0
        """Of the storages that were allocated in the block, or given to `track`."""
        self._live: dict[int, Allocation] = {}
        self._free = list(free)
        with without_torch_function():
            self._uncharged = {storage_id(tensor) for tensor in self._free}
        self._first_nodes, self._owners = [0], [None]  # type: list[int], list[Hashable]
        self._recomputing: Hashable = None
        self._exit = ExitStack()

    def __enter__(self) -> Self:
        self._exit.enter_context(listening(self._hear))
        self._exit.enter_context(torch.autograd.graph.saved_tensors_hooks(self._save, _same))
        return self

    def __exit__(self, *error: object) -> None:
        self._exit.close()

    @property
    def owner(self) -> Hashable:
        return self._owners[-1]

    @owner.setter
    def owner(self, owner: Hashable) -> None:
        self._first_nodes.append(next_node())
        self._owners.append(owner)
        # A checkpoint runs forward code again, inside a node that is somebody else's.
        self._recomputing = owner if running_node() is not None else None

    @property
    def forward_flops(self) -> int:
        return sum(step.flops or 0 for step in self.steps if not step.backward)

    @property
    def backward_flops(self) -> int:
        return sum(step.flops or 0 for step in self.steps if step.backward)

    @property
    def saved_bytes(self) -> int:
        return sum(self.saved.values())

    def track(self, tensor: torch.Tensor, free: bool = False) -> Allocation:
        """The record of a tensor's storage. An earlier storage counts as live from now on.

        With `free`, saving it for backward costs nothing.
        """
        with without_torch_function():
            record = self._allocation(tensor)
        record.saved |= free
        return record

    def _allocation(self, tensor: torch.Tensor) -> Allocation:
        key = storage_id(tensor)
        if key in self._live:
            return self._live[key]
        storage = tensor.untyped_storage()
        record = self._live[key] = Allocation(storage.nbytes(), len(self.steps))
        record.alive = weakref.ref(storage, lambda _: self._release(key))
        self.allocations.append(record)
        self.live_bytes += record.nbytes
        if self.live_bytes > self.peak_bytes:
            self.peak_bytes = self.live_bytes
        return record

    def _release(self, key: int) -> None:
        record = self._live.pop(key)
        record.freed = len(self.steps)
        self.live_bytes -= record.nbytes

    def _hear(self, plan: Plan, results: Any) -> None:
        if plan.follow is follow.view:
            return
        if plan.outs or not any(plan.call.schema.returned):
            with without_torch_function():
                for tensor in each(results, torch.Tensor):
                    self._allocation(tensor)
        node = running_node()
        if node is None:
            owner = self._owners[-1]
        elif self._recomputing is not None and torch.is_grad_enabled():
            owner = self._recomputing
        else:
            owner = self._owners[bisect_right(self._first_nodes, node) - 1]
        self.steps.append(Step(plan.call.schema.name, owner, node is not None, plan.flops))

    def _save(self, tensor: torch.Tensor) -> torch.Tensor:
        with without_torch_function():
            key = storage_id(tensor)
            if key not in self._uncharged and running_node() is None:
                record = self._live.get(key)
                if record is None:
                    self._uncharged.add(key)
                    self._free.append(tensor.detach())  # so that its id stays its own
                    self.saved[self.owner] += tensor.untyped_storage().nbytes()
                elif not record.saved:
                    record.saved = True
                    self.saved[self.owner] += record.nbytes
            # An output that held its own node would never be freed.
            return tensor.detach() if is_newest_output(tensor) else tensor


def _same(tensor: torch.Tensor) -> torch.Tensor:
    return tensor
