"""Random ops: the same draws in another precision or on another device, or else none at all."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch.overrides import TorchFunctionMode

from torchparity._torch.dispatch import AtenMode, op_name, writes_first_argument
from torchparity.core.trial import Wrapper, is_inexact

_FACTORIES = ("rand", "randn", "normal")
_DRAWS = {
    *_FACTORIES,
    *("rand_like", "randn_like", "randint", "randint_like", "randperm", "bernoulli", "multinomial"),
    *("poisson", "binomial", "_standard_gamma", "_sample_dirichlet", "bernoulli_", "normal_"),
    *("uniform_", "exponential_", "cauchy_", "geometric_", "log_normal_", "random_"),
}


class Redraw(AtenMode):
    """Makes every draw as eager does, on the CPU in `dtype`. Elsewhere a seed means other draws."""

    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        self._dtype = dtype

    def run(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        name = op_name(op)
        if name == "native_dropout" and args[2] is not False:  # what devices call for dropout
            keep = torch.empty_like(args[0], dtype=self._dtype, device="cpu").bernoulli_(
                1 - args[1]
            )
            mask = keep.bool().to(args[0].device)
            return args[0] * mask * (1 / (1 - args[1]) if args[1] < 1 else 0), mask
        if name not in _DRAWS or "out" in kwargs:
            return op(*args, **kwargs)
        first = next((arg for arg in args if isinstance(arg, torch.Tensor)), None)
        options = {key: self._as_in_eager(value) for key, value in kwargs.items()}
        wanted = kwargs.get("dtype") or (
            torch.get_default_dtype() if first is None else first.dtype
        )
        if first is None and name in _FACTORIES:
            options["dtype"] = self._as_in_eager(wanted)
        drawn = op(*map(self._as_in_eager, args), **options)
        if name in ("rand", "rand_like") and drawn.is_floating_point():
            drawn = drawn.clamp(max=1 - torch.finfo(wanted).eps / 2)  # must not round up to 1
        if writes_first_argument(op):
            return args[0].copy_(drawn)
        device = kwargs.get("device") or (drawn if first is None else first).device
        return drawn.to(device, wanted if is_inexact(drawn) else None)

    def _as_in_eager(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return value.to("cpu", self._as_in_eager(value.dtype))
        if isinstance(value, torch.device):
            return torch.device("cpu")
        if isinstance(value, torch.dtype) and value.is_floating_point:
            return self._dtype
        if isinstance(value, torch.dtype) and value.is_complex:
            return torch.promote_types(self._dtype, torch.complex64)
        return value


class Neutralised(Wrapper):
    """Runs a module with dropout off and every other draw replaced by a fixed pattern."""

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        with _Neutral():
            return self.wrapped(*args, **kwargs)

    def region(self) -> TorchFunctionMode:
        return _Neutral()


def neutralise_graph(graph: torch.fx.GraphModule) -> None:
    """For a graph traced from `Neutralised`: Dynamo hides some draws from function modes."""

    def replacement(func: Any) -> Callable[..., Any]:
        def neutral(*args: Any, **kwargs: Any) -> Any:
            return _Neutral().__torch_function__(func, (), args, kwargs)

        return neutral

    for node in graph.graph.nodes:
        if node.op == "call_function" and getattr(node.target, "__name__", "") in _DRAWS:
            node.target = replacement(node.target)
    graph.recompile()


class _Neutral(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        rule = _RULES.get(getattr(func, "__name__", ""))
        if rule is None:
            return func(*args, **kwargs)
        return rule(func, *args, **{k: v for k, v in kwargs.items() if k != "generator"})


def _uniform(like: torch.Tensor) -> torch.Tensor:
    """Evenly spread over (0, 1), and exact in every precision."""
    count = torch.arange(like.numel(), device=like.device).reshape(like.shape)
    dtype = like.dtype if like.is_floating_point() else torch.float32
    return ((count * 79 + 41) % 128 * 2 + 1).to(dtype) / 256


def _bell(like: torch.Tensor) -> torch.Tensor:
    return (_uniform(like) - 0.5) * 3.5


def _without(name: str, position: int, off: Any) -> Callable[..., Any]:
    def rule(func: Any, *args: Any, **kwargs: Any) -> Any:
        if len(args) > position:
            return func(*args[:position], off, *args[position + 1 :], **kwargs)
        return func(*args, **{**kwargs, name: off})

    return rule


def _normal(func: Any, mean: Any, std: Any = 1.0, size: Any = None, **options: Any) -> Any:
    like = mean + std if size is None else torch.zeros(size, **options)
    return mean + std * _bell(like)


def _randint(func: Any, *args: Any, **options: Any) -> Any:
    size = options.pop("size") if "size" in options else args[-1]
    low, high = [0, *(arg for arg in args if isinstance(arg, int))][-2:]
    like = torch.zeros(size, **{"dtype": torch.int64, **options})
    return (low + (_uniform(like.float()) * (high - low)).floor()).to(like.dtype)


def _gumbel(func: Any, logits: Any, tau: Any = 1, hard: Any = False, **options: Any) -> Any:
    dim = options.get("dim", -1)
    soft = ((logits + _bell(logits)) / tau).softmax(dim)
    if not hard:
        return soft
    return torch.zeros_like(soft).scatter(dim, soft.argmax(dim, True), 1.0) - soft.detach() + soft


_DROPOUTS = (F.dropout, F.dropout1d, F.dropout2d, F.dropout3d, F.alpha_dropout)
_RULES: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(
        [*(f.__name__ for f in _DROPOUTS), "dropout_", "feature_dropout", "feature_alpha_dropout"],
        lambda func, input, *_, **__: input,
    ),
    **dict.fromkeys(  # the dropout rate is their only float
        ["lstm", "gru", "rnn_tanh", "rnn_relu"],
        lambda func, *args: func(*(0.0 if isinstance(arg, float) else arg for arg in args)),
    ),
    "scaled_dot_product_attention": _without("dropout_p", 4, 0.0),
    "multi_head_attention_forward": _without("dropout_p", 10, 0.0),
    "rrelu": _without("training", 3, False),
    "gumbel_softmax": _gumbel,
    "rand": lambda _, *size, **options: _uniform(torch.zeros(*size, **options)),
    "randn": lambda _, *size, **options: _bell(torch.zeros(*size, **options)),
    "rand_like": lambda _, input, **options: _uniform(torch.zeros_like(input, **options)),
    "randn_like": lambda _, input, **options: _bell(torch.zeros_like(input, **options)),
    "randint": _randint,
    "randperm": lambda _, n, **options: torch.arange(n, **options).flip(0),
    "normal": _normal,
    "bernoulli": lambda _, x, p=None: (_uniform(x) < (x if p is None else p)).to(x.dtype),
    "multinomial": lambda _, x, num_samples, replacement=False: (
        x.argmax(-1, True).expand(*x.shape[:-1], num_samples)
        if replacement
        else x.topk(num_samples).indices
    ),
    "bernoulli_": lambda _, x, p=0.5: x.copy_((_uniform(x) < p).to(x.dtype)),
    "uniform_": lambda _, x, low=0.0, to=1.0: x.copy_(low + (to - low) * _uniform(x)),
    "normal_": lambda _, x, mean=0.0, std=1.0: x.copy_(mean + std * _bell(x)),
    "exponential_": lambda _, x, lambd=1.0: x.copy_(-_uniform(x).log() / lambd),
}
