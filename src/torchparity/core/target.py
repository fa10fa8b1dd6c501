"""A target: a way of running, on a device, in a precision."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from types import MappingProxyType
from typing import Any, Literal

import torch
from torch import nn

from torchparity.core import world
from torchparity.core.draws import Redraw
from torchparity.core.eager import Context, converted, fresh, stacked
from torchparity.core.observe import Peek, Runner
from torchparity.core.options import Options
from torchparity.core.result import Culprit, Difference
from torchparity.core.trial import Example, Trial, Wrapper

Watcher = Callable[[torch.fx.Node, Any], None]


@dataclass(frozen=True)
class Inspection:
    """What a way learns without a run, such as how a port is constructed."""

    checked: list[str] = field(default_factory=list)
    unchecked: dict[str, str] = field(default_factory=dict)
    wrong: list[Difference] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    culprit: Culprit | None = None
    runnable: bool = True


class Way:
    """A way of running. It turns a module into a runner, and neither judges nor locates."""

    missing: Mapping[str, str] = MappingProxyType({})
    """The facets that it cannot show, each with the reason."""
    same_draws = False
    """Whether it draws eager's random numbers from eager's seed."""
    op_by_op = False
    """Whether the model's Python runs on each call, so that torch's modes see its ops."""
    same_calls = False
    """Whether it claims to make eager's very calls, so that being more exact is a fault too."""
    switches = False
    """Whether `.train()` and `.eval()` can be called after the capture."""
    reads_source = False
    """Whether it compiles the model's source text, so that its errors name the line."""
    data_free = False
    """Whether it shows layouts in place of values."""
    both_modes = False
    """Whether train and eval mode are both checked, unless the user chooses one."""
    twin = False
    """Whether it runs a second implementation, with submodules of its own."""
    fixed = False
    """Whether it runs a finished file, so that it cannot capture a piece of the model."""

    @property
    def specialises(self) -> bool:
        """Whether it is built for the examples' sizes, so that an error on others is a refusal."""
        return not (self.op_by_op or self.twin)

    def configured(self, options: Options) -> "Way":
        """This way with the options that concern it."""
        return self

    def draws_otherwise(self, trial: Trial) -> bool:
        """Whether it makes eager's draws for this trial, but lays them out in another order."""
        return False

    def prepare(self) -> None:
        """Slow work that is shared by all models, such as a build. No target's clock runs yet."""

    def recipe(self, dynamic: str, spell: Callable[[object], str]) -> list[str] | None:
        """Source lines that make `call` from `model` and its `args`, for a reproduction.

        `dynamic` is empty or a `dynamic_shapes` argument, and `spell` turns a value into source.
        A way without data ends with the context to enter instead.
        """
        return None

    def inspect(self, module: nn.Module, device: torch.device) -> Inspection:
        """Called once, before any run. `module` must not be changed."""
        return Inspection()

    def capture(
        self, module: nn.Module, examples: Sequence[Example]
    ) -> AbstractContextManager[Runner]:
        """`module` is a private copy. The examples are those that the runner will be given."""
        raise NotImplementedError

    def watched(self, watcher: Watcher) -> "Way | None":
        """A way that captures the same graph, but shows each node's value to `watcher`."""
        return None

    def stages(self) -> Mapping[str, "Way"]:
        """Ever longer parts of this way's pipeline by the name of their last stage; it is last."""
        return {}


@dataclass(frozen=True)
class Precision:
    dtype: torch.dtype
    how: Literal["cast", "autocast", "tf32"] = "cast"


@dataclass(frozen=True)
class Target:
    name: str
    way: Way
    device: torch.device
    precision: Precision | None = None
    lowers: bool = True
    """False for a trial that already has the target's dtypes and autocast regions."""

    @property
    def same_draws(self) -> bool:
        return self.way.op_by_op or (self.way.same_draws and self.on_cpu and not self.precision)

    @property
    def redraws(self) -> bool:
        """Whether a seed means other draws here than in eager."""
        return bool(self.precision or not self.on_cpu)

    @property
    def on_cpu(self) -> bool:
        return self.device.type == "cpu"

    @contextmanager
    def start(self, trial: Trial, random: bool = False) -> Iterator[Runner]:
        module = converted(trial, self._convert) if self._cast or not self.on_cpu else fresh(trial)
        if self.precision and self.precision.how == "autocast" and self.lowers:
            module = _Autocast(module, self.device.type, self.precision.dtype)
        examples = [] if self.way.op_by_op else [e.copied(self._place) for e in trial.examples]
        apart = self.precision or not self.on_cpu
        own_stores = trial.stores.private() if trial.stores and apart else nullcontext
        with ExitStack() as stack:
            with own_stores():
                runner = stack.enter_context(self.way.capture(module, examples))
            contexts: list[Context] = [own_stores, runner.around]
            if not self.on_cpu:
                tf32 = bool(self.precision and self.precision.how == "tf32")
                contexts.append(partial(world.on_device, self.device, tf32))
            call = runner.call
            if random and self.redraws:
                dtype = torch.promote_types(trial.dtype, torch.float32)
                redraw = partial(Redraw, dtype if self.precision else trial.dtype)
                if self.device.type == "sim":
                    # An error that leaves a mode during its backward pass would abort the process.
                    call = partial(_within, redraw, call)
                else:
                    contexts.append(redraw)  # checkpointing draws again in the backward pass
            peek = runner.peek and partial(self._peek, runner.peek)
            around = partial(stacked, contexts)
            yield replace(runner, call=call, place=self._place, around=around, peek=peek)

    def _convert(self, module: nn.Module) -> None:
        if self._cast:
            # Not `.to(dtype)`, which would drop the imaginary part of complex weights.
            module.half() if self._cast == torch.float16 else module.bfloat16()
        if not self.on_cpu:
            module.to(self.device)

    def _peek(self, peek: Peek, example: Example) -> dict[str, list[torch.Tensor]]:
        return peek(example.copied(self._place))

    @property
    def _cast(self) -> torch.dtype | None:
        casts = self.precision and self.precision.how == "cast" and self.lowers
        return self.precision.dtype if self.precision and casts else None

    def _place(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.to(self.device, self._cast if tensor.is_floating_point() else None)


def _within(context: Context, call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    with context():
        return call(*args, **kwargs)


class _Autocast(Wrapper):
    """Inside the module, so that graphs capture it and the backward pass runs outside it."""

    def __init__(self, module: nn.Module, device: str, dtype: torch.dtype) -> None:
        super().__init__(module)
        self.device, self.dtype = device, dtype

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        with torch.autocast(self.device, self.dtype):
            return self.wrapped(*args, **kwargs)

    def region(self) -> AbstractContextManager[Any]:
        return torch.autocast(self.device, self.dtype)
