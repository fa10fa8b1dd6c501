"""Private copies of models and arguments, so that no run touches the caller's or another's.

`copy.deepcopy` is not enough: it refuses tensors that have a history and attributes such as locks,
and it leaves lambdas and hooks pointing at the original model.
"""

import copy
import functools
import types
from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch
from torch import nn

from torchparity._torch.autograd import gradient_hooks
from torchparity.core import nest

T = TypeVar("T")
Convert = Callable[[torch.Tensor], torch.Tensor]

_ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes, torch.dtype, torch.device})
_SMALL_STORAGE = 1 << 20


def clone(value: T, convert: Convert | None = None) -> T:
    """Copy `value`, keeping strides, ties and overlaps. `convert` maps the tensors elementwise."""
    return Copier(convert).copy(value)


def parameter_like(parameter: nn.Parameter, data: torch.Tensor) -> nn.Parameter:
    twin = nn.Parameter(data, parameter.requires_grad)
    vars(twin).update(vars(parameter))
    for hook in gradient_hooks(parameter):
        twin.register_hook(hook)
    return twin


def captured(function: Any) -> dict[str, nn.Module | torch.Tensor]:
    """The modules and tensors that a callable reaches without being passed them, by name."""
    found: dict[str, nn.Module | torch.Tensor] = {}
    seen: set[int] = set()
    pending = [("", function)]
    while pending:
        name, value = pending.pop()
        if type(value) in _ATOMS or id(value) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, nn.Module | torch.Tensor):
            found[name if name not in found else f"{name}_{len(found)}"] = value
        else:
            pending.extend(reversed(list(_references(name, value))))
    return found


def _references(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, types.FunctionType):
        # torch's own functions hold no model, and lead to most of torch.
        if (value.__module__ or "").partition(".")[0] != "torch" or value.__closure__:
            yield from _cells(value).items()
            yield from named_globals(value).items()
            yield f"{value.__name__}_default", (value.__defaults__, value.__kwdefaults__)
    elif isinstance(value, types.MethodType):
        yield name or "self", value.__self__
    elif isinstance(value, functools.partial):
        yield name, value.func
        yield name or "bound", value.args
        yield from value.keywords.items()
    elif isinstance(value, list | tuple | dict):
        parts = value.items() if isinstance(value, dict) else enumerate(value)
        yield from ((f"{name}_{key}", part) for key, part in parts)
    elif not isinstance(value, type | types.ModuleType):
        held = getattr(value, "__dict__", {}).items()
        yield from ((k, v) for k, v in held if isinstance(v, nn.Module | torch.Tensor))


def _cells(function: types.FunctionType) -> dict[str, Any]:
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    return {name: cell.cell_contents for name, cell in cells if cell != types.CellType()}


def named_globals(function: types.FunctionType) -> dict[str, Any]:
    """The globals that a function names, less the functions that it imported."""
    names: list[str] = []
    codes = [function.__code__]
    while codes:
        code = codes.pop()
        names += code.co_names
        codes += [const for const in code.co_consts if isinstance(const, types.CodeType)]
    scope = function.__globals__
    named = {name: scope[name] for name in names if name in scope}
    return {k: v for k, v in named.items() if getattr(v, "__globals__", scope) is scope}


class Copier:
    """One act of copying: whatever is reached twice is copied once. `known` copies go by id."""

    def __init__(self, convert: Convert | None = None, known: dict[int, Any] | None = None) -> None:
        self._convert = convert
        self._memo = known or {}
        self._originals: list[Any] = []  # kept alive, so that their ids stay theirs
        self._storages: dict[tuple[int, torch.dtype], torch.Tensor] = {}

    def copy(self, value: Any) -> Any:
        if type(value) in _ATOMS:
            return value
        if id(value) not in self._memo:
            self._originals.append(value)
            self._memo[id(value)] = self._copy(value)
        return self._memo[id(value)]

    def _copy(self, value: Any) -> Any:
        twin: Any
        if type(value) in (dict, OrderedDict):
            twin = self._memo[id(value)] = type(value)()
            for key, part in value.items():
                twin[key] = self.copy(part)
            return twin
        if isinstance(value, torch.Tensor):
            return self.tensor(value)
        if type(value) is list:
            twin = self._memo[id(value)] = []
            twin.extend(self.copy(part) for part in value)
            return twin
        if isinstance(value, nn.utils.rnn.PackedSequence):  # whose batch sizes stay on the CPU
            data, sizes, *orders = value
            return nest.rebuilt(value, [self.copy(data), sizes.clone(), *map(self.copy, orders)])
        if isinstance(value, tuple):
            return nest.rebuilt(value, [self.copy(part) for part in value])
        if type(value) is set and not value:
            return set()
        if isinstance(value, nn.Module) and not isinstance(value, torch.jit.ScriptModule):
            return self._by_attributes(value)
        if isinstance(value, types.FunctionType):
            return self._function(value) if self._holds_model(value) else value
        if isinstance(value, types.MethodType):
            return types.MethodType(value.__func__, self.copy(value.__self__))
        if type(value) is functools.partial:
            func, args, keywords = self.copy((value.func, value.args, value.keywords))
            return functools.partial(func, *args, **keywords)
        return self._object(value)

    def _by_attributes(self, value: Any) -> Any:
        twin = self._memo[id(value)] = object.__new__(type(value))
        twin.__dict__.update({key: self.copy(part) for key, part in vars(value).items()})
        return twin

    def _object(self, value: Any) -> Any:
        self._memo[id(value)] = value  # stands in while a cycle leads back here
        held = [x for _, x in nest.leaves(value) if isinstance(x, torch.Tensor | nn.Module)]
        for leaf in held:
            self.copy(leaf)
        del self._memo[id(value)]
        memo = _Overlay(self._memo)
        try:
            twin = copy.deepcopy(value, memo)
        except Exception:
            # A lock, an open file or the like can only be shared, but not the tensors beside it.
            return self._by_attributes(value) if held and _is_python(value) else value
        self._originals.append(memo)  # deepcopy files its own originals under the memo's id
        self._memo.update(memo)
        return twin

    def _holds_model(self, value: Any) -> bool:
        """Other tensors stay shared: a hook may store features where `forward` reads them."""
        reached = captured(value).values()
        if any(isinstance(item, nn.Module) for item in reached):
            return True
        root = self._originals[0]
        if not reached or not isinstance(root, nn.Module):
            return False
        own = {id(t) for module in root.modules() for t in nest.tensors(vars(module)).values()}
        return any(id(item) in own for item in reached)

    def _function(self, function: types.FunctionType) -> types.FunctionType:
        names = function.__code__.co_freevars
        rebound = {k: v for k, v in _cells(function).items() if self._holds_model(v)}
        cells = {
            name: types.CellType() if name in rebound else cell
            for name, cell in zip(names, function.__closure__ or (), strict=True)
        }
        named = {k: v for k, v in named_globals(function).items() if self._holds_model(v)}
        scope = dict(function.__globals__) if named else function.__globals__
        twin = types.FunctionType(function.__code__, scope, closure=tuple(cells.values()))
        self._memo[id(function)] = twin
        twin.__dict__.update(function.__dict__)
        twin.__defaults__ = self.copy(function.__defaults__)
        twin.__kwdefaults__ = self.copy(function.__kwdefaults__)
        for name, value in rebound.items():
            cells[name].cell_contents = self.copy(value)
        scope.update({name: self.copy(value) for name, value in named.items()})
        return twin

    def tensor(self, tensor: torch.Tensor) -> torch.Tensor:
        if nn.parameter.is_lazy(tensor):
            lazy: Any = type(tensor)
            return lazy(tensor.requires_grad, dtype=tensor.dtype)
        data = self._data(tensor.detach())
        if isinstance(tensor, nn.Parameter):
            return parameter_like(tensor, data)
        return data.requires_grad_(tensor.requires_grad)

    def _data(self, tensor: torch.Tensor) -> torch.Tensor:
        if not is_plain(tensor):
            return self._converted(tensor)
        storage = tensor.untyped_storage()
        if storage.nbytes() > max(_SMALL_STORAGE, 4 * tensor.nbytes):
            return self._converted(tensor)  # a few rows of a data set
        key = (storage.data_ptr(), tensor.dtype)
        if key not in self._storages:
            whole = tensor.as_strided((storage.nbytes() // tensor.itemsize,), (1,), 0)
            self._storages[key] = self._converted(whole)
        view = self._storages[key].as_strided(
            tensor.shape, tensor.stride(), tensor.storage_offset()
        )
        return view.detach()

    def _converted(self, tensor: torch.Tensor) -> torch.Tensor:
        converted = self._convert(tensor) if self._convert else tensor
        return tensor.clone() if converted is tensor else converted


def _is_python(value: Any) -> bool:
    """Whether its attributes are all there is to it."""
    return hasattr(value, "__dict__") and type(value).__new__ is object.__new__


class _Overlay(dict[int, Any]):
    """A memo for `deepcopy` that reads another but keeps half-made copies out of it."""

    def __init__(self, below: dict[int, Any]) -> None:
        self._below = below

    def get(self, key: int, default: Any = None) -> Any:
        return super().get(key, self._below.get(key, default))


def is_plain(value: Any) -> bool:
    """Whether it is a tensor whose elements lie in memory as its strides say."""
    if type(value) not in (torch.Tensor, nn.Parameter) or value.layout != torch.strided:
        return False
    special = value.is_quantized or value.is_nested or value.is_conj() or value.is_neg()
    return not (special or value.is_meta) and value.numel() > 0
