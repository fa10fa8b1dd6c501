"""Process-wide state: random streams, log noise and deadlines."""

import gc
import logging
import os
import random
import signal
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from functools import partial
from typing import Any

import numpy as np
import torch

from torchparity.core import caches
from torchparity.core.errors import OutOfTime, UsageError
from torchparity.core.limits import WARM_UP
from torchparity.core.sites import whereabouts


def _attribute(owner: Any, name: str) -> tuple[Callable[[], Any], Callable[[Any], object]]:
    return partial(getattr, owner, name), partial(setattr, owner, name)


def _determinism() -> tuple[bool, bool]:
    warns = torch.is_deterministic_algorithms_warn_only_enabled()
    return torch.are_deterministic_algorithms_enabled(), warns


_FLAGS: list[tuple[Callable[[], Any], Callable[[Any], object]]] = [
    (torch.get_default_dtype, torch.set_default_dtype),
    (torch.get_num_threads, torch.set_num_threads),
    (torch.is_anomaly_enabled, torch.set_anomaly_enabled),
    (torch.get_float32_matmul_precision, torch.set_float32_matmul_precision),
    (_determinism, lambda was: torch.use_deterministic_algorithms(was[0], warn_only=was[1])),
    (partial(torch.is_autocast_enabled, "cpu"), partial(torch.set_autocast_enabled, "cpu")),
    _attribute(torch.backends.mkldnn, "enabled"),
    *(_attribute(torch.backends.cudnn, name) for name in ("enabled", "benchmark", "deterministic")),
]
"""How to read and to set each of the flags that a model or its file may change."""


def _flags() -> dict[int, Any]:
    found = {}
    for number, (read, _) in enumerate(_FLAGS):
        with suppress(RuntimeError):  # torch's old and new switches for TF32 disagree
            found[number] = read()
    return found


def reseed(seed: int) -> None:
    # `torch.manual_seed` would also queue a seed for devices that are not yet initialised.
    torch.default_generator.manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed % 2**32)


@contextmanager
def preserved() -> Iterator[None]:
    """Run with autograd on and autocast off, then put back the random state and flags."""
    states = torch.get_rng_state(), random.getstate(), np.random.get_state()
    flags, threaded = _flags(), torch.autograd.is_multithreading_enabled()
    try:
        torch.set_autocast_enabled("cpu", False)
        with torch.inference_mode(False), torch.enable_grad(), caches.usable():
            torch.autograd.set_multithreading_enabled(threaded)  # which that turned on
            yield
    finally:
        torch.set_rng_state(states[0])
        random.setstate(states[1])
        np.random.set_state(states[2])
        for number, value in flags.items() - _flags().items():
            _FLAGS[number][1](value)


@contextmanager
def setting(owner: object, name: str, value: object) -> Iterator[None]:
    """For torch's switches, which are properties that `mock.patch` cannot put back."""
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


@contextmanager
def without_collections() -> Iterator[None]:
    """For work that makes many objects and keeps them, or that counts when each is freed."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


@contextmanager
def on_device(device: torch.device, tf32: bool) -> Iterator[None]:
    """Allow TF32 or not, and then put back the device's flags and random state."""
    backend = getattr(torch, device.type)
    with ExitStack() as stack:
        if hasattr(backend, "get_rng_state"):
            stack.callback(backend.set_rng_state, backend.get_rng_state(device), device)
        if device.type == "cuda":
            stack.enter_context(cuda_tf32(tf32))
        yield


@contextmanager
def cuda_tf32(allowed: bool) -> Iterator[None]:
    """Torch has old and new switches, and refuses to read the old ones if the two disagree."""
    backends: Any = torch.backends
    matmul, cudnn = backends.cuda.matmul, backends.cudnn
    with ExitStack() as stack:
        for owner in (matmul, backends.mkldnn.matmul, cudnn.conv, cudnn.rnn):
            stack.callback(setattr, owner, "fp32_precision", owner.fp32_precision)
        with suppress(RuntimeError):
            stack.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        with suppress(RuntimeError):
            stack.callback(setattr, cudnn, "allow_tf32", cudnn.allow_tf32)
        matmul.allow_tf32 = cudnn.allow_tf32 = allowed
        for owner in (matmul, cudnn.conv, cudnn.rnn):
            owner.fp32_precision = "tf32" if allowed else "ieee"
        yield


@contextmanager
def silenced() -> Iterator[None]:
    """Drop what models and backends print, log and warn."""
    level = logging.root.manager.disable
    logging.disable()
    # Log handlers made in here keep the stream, so it must outlive the block.
    sink = _Sink()
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stdout(sink), redirect_stderr(sink):  # type: ignore[type-var]
            yield
    finally:
        logging.disable(level)
        sink.release()


class _Sink:
    """A stream that discards text until it is released, and is standard error from then on."""

    def __init__(self) -> None:
        self._stream = open(os.devnull, "w")  # noqa: SIM115

    def release(self) -> None:
        self._stream.close()

    def __getattr__(self, name: str) -> object:
        released = self._stream.closed and sys.stderr is not self
        return getattr(sys.stderr if released else self._stream, name)


@contextmanager
def within(timeout: float | None, stage: str, unless: bool = False) -> Iterator[None]:
    """For a stage before the targets, where a hang is the model's own."""
    try:
        with Deadline(None if unless or timeout is None else timeout + WARM_UP).armed():
            yield
    except OutOfTime as late:
        raise UsageError(
            f"timed out while {stage}{whereabouts(late)}\nRaise --timeout if it is only slow."
        ) from None


class Deadline:
    """Interrupts the block with `OutOfTime`. Off the main thread, only `enforce` can."""

    def __init__(self, seconds: float | None) -> None:
        self.seconds = seconds
        self._end = float("inf") if seconds is None else time.monotonic() + seconds

    def left(self) -> float:
        return self._end - time.monotonic()

    def enforce(self) -> None:
        if self.left() <= 0:
            raise OutOfTime

    @contextmanager
    def armed(self) -> Iterator[None]:
        self.enforce()
        main = threading.current_thread() is threading.main_thread()
        if self.seconds is None or not main or not hasattr(signal, "setitimer"):
            yield
            return
        handler = signal.signal(signal.SIGALRM, lambda *_: self.enforce())
        start = time.monotonic()
        # It repeats, because an exception raised inside a destructor or a callback is lost.
        callers, interval = signal.setitimer(signal.ITIMER_REAL, max(self.left(), 1e-3), 2)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
            signal.signal(signal.SIGALRM, handler)
            if callers:
                remaining = max(callers - (time.monotonic() - start), 1e-3)
                signal.setitimer(signal.ITIMER_REAL, remaining, interval)
