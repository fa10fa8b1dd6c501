"""Modules, functions and values as source text, with the definitions that they need."""

import ast
import inspect
import itertools
import linecache
import math
import sys
import types
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn

from torchparity.core.trial import Function, is_torchs
from torchparity.locate.repro import literals

_CONSTANTS = (type(None), bool, int, str, bytes, torch.dtype, torch.memory_format, torch.layout)
_LEFT_OUT = ("__init__", "extra_repr", "reset_parameters", "__repr__")


class Unwritable(Exception):
    """The value has no form as source text."""


class Source:
    def __init__(self) -> None:
        self.imports: dict[str, None] = {"import torch": None}
        self.definitions: list[str] = []
        self.stored: list[torch.Tensor] = []
        self._bound: dict[str, Any] = {"torch": torch}
        self._read: set[str] = set()
        """The attributes that the copied code names. Others may be secrets."""
        self._numbers = itertools.count()
        self._classes: dict[type, tuple[str, set[str]]] = {}

    def spell(self, value: Any) -> str:
        if isinstance(value, torch.Tensor):
            return literals.expression(value, self.stored)
        if isinstance(value, float):
            return repr(float(value)) if math.isfinite(value) else f"float('{value}')"
        if type(value) in _CONSTANTS or value is ...:
            return repr(value)
        if isinstance(value, torch.device):
            return f"torch.device({str(value)!r})"
        if type(value) in (tuple, list, torch.Size):
            items = ", ".join(map(self.spell, value))
            return f"[{items}]" if type(value) is list else f"({items}{',' * (len(value) == 1)})"
        if type(value) is dict:
            pairs = (f"{self.spell(key)}: {self.spell(item)}" for key, item in value.items())
            return f"{{{', '.join(pairs)}}}"
        if isinstance(value, type | types.FunctionType | types.BuiltinFunctionType):
            return self._code(value)
        if isinstance(value, types.ModuleType) and not _is_local(value):
            self.imports[f"import {value.__name__}"] = None
            return value.__name__
        if hasattr(value, "__dict__") and not callable(value):  # settings, such as a configuration
            simple = {
                k: v
                for k, v in vars(value).items()
                if k in self._read and isinstance(v, (*_CONSTANTS, float))
            }
            self.imports["import types"] = None
            return f"types.SimpleNamespace(**{self.spell(simple)})"
        raise Unwritable(f"it holds a {type(value).__name__}")

    def building(self, module: nn.Module, name: str) -> Iterator[str]:
        """Statements that leave a module like this one in the variable or attribute `name`."""
        kind = type(module)
        if isinstance(module, nn.Sequential | nn.ModuleList | nn.ModuleDict) and is_torchs(module):
            yield f"{name} = torch.nn.{kind.__name__}()"
            used: set[str] = set()
        elif is_torchs(module):
            yield f"{name} = {self._construction(module)}"
            used = set()
        else:
            class_name, used = self._module_class(kind)
            yield f"{name} = {class_name}()"
        for key, parameter in module.named_parameters(recurse=False):
            frozen = "" if parameter.requires_grad else ", requires_grad=False"
            yield _assigning(name, key, f"torch.nn.Parameter({self.spell(parameter)}{frozen})")
        for key, buffer in module.named_buffers(recurse=False):
            yield f"{name}.register_buffer({key!r}, {self.spell(buffer)})"
        taken = {
            *dict(module.named_parameters(recurse=False)),
            *dict(module.named_buffers()),
            "training",
        }
        for key, child in module.named_children():
            taken.add(key)
            inner = f"{name}.{key}" if key.isidentifier() else f"part_{next(self._numbers)}"
            yield from self.building(child, inner)
            yield from [f"{name}.add_module({key!r}, {inner})"] * (not key.isidentifier())
        for key in sorted(used - taken):
            if hasattr(module, key) and not hasattr(kind, key):
                yield _assigning(name, key, self.spell(getattr(module, key)))

    def _construction(self, module: nn.Module) -> str:
        """A class of torch's keeps its arguments under their own names."""
        arguments = []
        for key, parameter in inspect.signature(type(module)).parameters.items():
            value = getattr(module, key, parameter.default)
            if key == "bias" and not isinstance(value, bool):
                value = value is not None
            if not isinstance(value, torch.Tensor | nn.Module) and value != parameter.default:
                arguments.append(f"{key}={self.spell(value)}")
        name = type(module).__name__
        own = getattr(nn, name, None) is type(module)
        return f"{f'torch.nn.{name}' if own else self._code(type(module))}({', '.join(arguments)})"

    def _module_class(self, kind: type) -> tuple[str, set[str]]:
        """A class with the same methods and no constructor, and the attributes that they use."""
        if kind not in self._classes:
            if kind is Function:
                body = "def forward(self, *args):\n    return self.function(*args)"
                methods, used = [body], {"function"}
            else:
                methods, used = self._methods(kind, {"forward"})
            base = "Sequential" if issubclass(kind, nn.Sequential) else "Module"
            self._classes[kind] = self._free(kind.__name__, kind), used
            self._define_class(self._classes[kind][0], f"torch.nn.{base}", methods)
        return self._classes[kind]

    def _methods(self, kind: type, wanted: set[str]) -> tuple[list[str], set[str]]:
        methods, pending, used = [], sorted(wanted), set(wanted)
        while pending:
            name = pending.pop(0)
            owner = next((base for base in kind.__mro__ if name in vars(base)), None)
            if owner in (None, nn.Module, nn.Sequential, object) or name in _LEFT_OUT:
                continue
            member = vars(owner)[name]
            function = getattr(member, "fget", None) or getattr(member, "__func__", member)
            if not isinstance(function, types.FunctionType):
                methods.append(f"{name} = {self.spell(member)}")
                continue
            tree = self._tree(function)
            methods.append(ast.unparse(tree))
            attributes = (node for node in ast.walk(tree) if isinstance(node, ast.Attribute))
            new = {a.attr for a in attributes if getattr(a.value, "id", "") == "self"} - used
            used |= new
            pending += sorted(new)
        return methods, used

    def _define_class(self, name: str, base: str, methods: list[str]) -> None:
        lines = "\n\n".join(methods or ["pass"]).splitlines()
        self.definitions.append(
            "\n".join([f"class {name}({base}):", *(f"    {x}".rstrip() for x in lines)])
        )

    def _code(self, value: Any) -> str:
        """The name of a function or class, which is imported if it is installed, or else copied."""
        if name := next((name for name, other in self._bound.items() if other is value), None):
            return name
        home = sys.modules.get(value.__module__ or "")
        name = value.__name__
        for space in (torch.nn.functional, torch, home):
            if space and getattr(space, name, None) is value and not _is_local(space):
                return f"{self.spell(space)}.{name}"
        if isinstance(value, type) and issubclass(value, torch.autograd.Function):
            name = self._free(name, value)
            own = {"forward", "backward", "setup_context"} & vars(value).keys()
            self._define_class(name, "torch.autograd.Function", self._methods(value, own)[0])
            return name
        if not isinstance(value, types.FunctionType):
            raise Unwritable(f"it needs {name}")
        if name == "<lambda>":
            return f"({ast.unparse(self._tree(value))})"
        name = self._free(name, value)
        tree = self._tree(value)
        tree.name = name
        self.definitions.append(ast.unparse(tree))
        return name

    def _tree(self, function: types.FunctionType) -> Any:
        """Without annotations and docstring. The outer names that it reads are bound as well."""
        function = inspect.unwrap(function)
        tree = _definition(function.__code__)
        for node in ast.walk(tree):
            if isinstance(node, ast.Attribute | ast.Constant):  # a constant may go to `getattr`
                self._read.add(node.attr if isinstance(node, ast.Attribute) else str(node.value))
            elif isinstance(node, ast.arg):
                node.annotation = None
            elif isinstance(node, ast.FunctionDef):
                node.returns = None
                node.body = node.body[bool(ast.get_docstring(node)) :] or [ast.Pass()]
                node.decorator_list = [d for d in node.decorator_list if _is_plain(d)]
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        outer = function.__globals__ | {name: cell.cell_contents for name, cell in cells}
        own = {*function.__code__.co_varnames, *function.__code__.co_cellvars}
        for name in dict.fromkeys(n.id for n in ast.walk(tree) if isinstance(n, ast.Name)):
            if name in outer and name not in own:
                self._bind(name, outer[name])
        return tree

    def _bind(self, name: str, value: Any) -> None:
        if name in self._bound:
            if self._bound[name] is not value:
                raise Unwritable(f"two things in it are called {name}")
            return
        if isinstance(value, types.ModuleType) and not _is_local(value):
            alias = f" as {name}" * (name != value.__name__)
            self.imports[f"import {value.__name__}{alias}"] = None
        elif isinstance(value, nn.Module):
            self.definitions.append(
                "\n".join([*self.building(value, name), f"{name}.train({value.training})"])
            )
        elif (text := self.spell(value)) != name:
            self.definitions.append(f"{name} = {text}")
        self._bound[name] = value

    def _free(self, name: str, value: Any) -> str:
        while name in self._bound or name in RESERVED:
            name += "_"
        self._bound[name] = value
        return name


RESERVED = ("build", "examples", "observe", "model", "call", "args", "actual", "expected", "Call")


def _definition(code: types.CodeType) -> Any:
    for node in ast.walk(ast.parse("".join(linecache.getlines(code.co_filename)))):
        if isinstance(node, ast.FunctionDef | ast.Lambda):
            first = min(part.lineno for part in [node, *getattr(node, "decorator_list", ())])
            if (first, getattr(node, "name", "<lambda>")) == (code.co_firstlineno, code.co_name):
                return node
    raise Unwritable(f"the source of {code.co_name} cannot be found")


def _is_plain(decorator: ast.expr) -> bool:
    return ast.unparse(decorator).startswith(("staticmethod", "classmethod", "property", "torch."))


def _assigning(owner: str, key: str, value: str) -> str:
    return (
        f"{owner}.{key} = {value}" if key.isidentifier() else f"setattr({owner}, {key!r}, {value})"
    )


def _is_local(module: types.ModuleType) -> bool:
    """Whether it is anything but torch, numpy or the standard library."""
    package = module.__name__.partition(".")[0]
    return package not in ("torch", "numpy") and package not in sys.stdlib_module_names
