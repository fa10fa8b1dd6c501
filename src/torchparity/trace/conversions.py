"""`int(size)` and `float(tensor)` that stay symbolic, in files where that is safe.

Python insists on a real number from `__int__`, so the name `int` itself has to be another. That is
sound only in a file that never uses it as a value, as in `type(x) is int` or `dtype=int`.
"""

import ast
import linecache
from collections.abc import Callable
from functools import cache
from typing import Any

import torch

from torchparity.trace.symbols import Number, apply


@cache
def can_shadow(file: str, name: str) -> bool:
    """Whether the file only calls the name, annotates with it, or gives it to `isinstance`."""
    try:
        nodes = list(ast.walk(ast.parse("".join(linecache.getlines(file)))))
    except SyntaxError:  # a notebook's cell, or a file that has been edited since
        return False
    harmless: set[ast.AST] = set()
    for node in nodes:
        parts = [getattr(node, "annotation", None), getattr(node, "returns", None)]
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
            parts += [node.func, *node.args[1:]] if node.func.id == "isinstance" else [node.func]
        harmless.update(inner for part in parts if part for inner in ast.walk(part))
    uses = [node for node in nodes if isinstance(node, ast.Name) and node.id == name]
    return bool(uses) and harmless.issuperset(uses)


def shadow(kind: type, active: Callable[[], bool]) -> type:
    """What stands for `int` or `float`."""

    class Shadow(type):
        def __instancecheck__(cls, value: Any) -> bool:
            return isinstance(value, kind)

        def __call__(cls, *args: Any, **kwargs: Any) -> Any:
            if len(args) == 1 and active():
                value = args[0].item() if isinstance(args[0], torch.Tensor) else args[0]
                return apply(kind, value) if isinstance(value, Number) else kind(value, **kwargs)
            return kind(*args, **kwargs)

    return Shadow(kind.__name__, (), {})
