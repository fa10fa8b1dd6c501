"""Which line of the user's code an op belongs to."""

import linecache
import os
import re
import sys
import sysconfig
import traceback
from dataclasses import dataclass
from functools import cache
from types import FrameType
from typing import Any

import torch
import torch.fx.traceback
from torch.overrides import TorchFunctionMode

_OURS = (os.path.dirname(torch.__file__), os.path.dirname(os.path.dirname(__file__)))
_ENTRANCES = ("enter_model", "forward")
"""Our functions that call the model. What lies further out is not the model."""
_BACKENDS = re.compile(r"-packages[/\\](onnx(_ir|script|runtime)?|sympy|triton|numpy)[/\\]")
_FRAME = re.compile(r'File "(.+?)", line (\d+)')


@dataclass(frozen=True)
class Site:
    file: str
    line: int

    @property
    def source(self) -> str | None:
        return linecache.getline(self.file, self.line).strip() or None


@cache
def is_users(file: str) -> bool:
    """Not torch, torchparity, a backend, generated code or the standard library."""
    if file.startswith(("<eval_with_key", "<torchparity", "<frozen")):
        return False
    if file.startswith(tuple(folder + os.sep for folder in _OURS)):
        return False
    if _BACKENDS.search(file):
        return False
    return "site-packages" in file or not file.startswith(sysconfig.get_path("stdlib") + os.sep)


def current_site() -> Site | None:
    """The innermost frame of the running model that is the user's."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        code = frame.f_code
        if is_users(code.co_filename):
            return Site(code.co_filename, frame.f_lineno)
        if code.co_name in _ENTRANCES and code.co_filename.startswith(_OURS[1] + os.sep):
            break
        frame = frame.f_back
    return None


def site_of(error: BaseException) -> Site | None:
    """The innermost frame of the user's that an error passed, within the model if it ran."""
    frames = traceback.extract_tb(error.__traceback__)
    inside = frames[next((i for i, f in enumerate(frames) if f.name == _ENTRANCES[0]), 0) :]
    return next(
        (Site(f.filename, f.lineno or 0) for f in inside[::-1] if is_users(f.filename)), None
    )


def whereabouts(error: BaseException) -> str:
    """A line to end a message with, which shows where the error came from."""
    site = site_of(error)
    return f"\n  {site.file}:{site.line}   {site.source or ''}" if site else ""


class MarkSites(TorchFunctionMode):
    """Marks traced nodes with their site: `torch.export` keeps only frames named `forward`."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with torch.fx.traceback.annotate({"site": current_site()}):
            return func(*args, **(kwargs or {}))


def node_site(node: torch.fx.Node) -> Site | None:
    if "site" in node.meta.get("custom", {}):
        return node.meta["custom"]["site"]
    return next(reversed(sites_in(node.meta.get("stack_trace") or "")), None)


def sites_in(trace: str) -> list[Site]:
    """The user's frames in a printed stack trace, in its order."""
    return [Site(file, int(line)) for file, line in _FRAME.findall(trace) if is_users(file)]
