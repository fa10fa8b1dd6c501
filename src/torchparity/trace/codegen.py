"""The source of `forward`: one line a node, with `with` blocks and checkpointed functions."""

import operator
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx
from torch.utils.checkpoint import checkpoint

from torchparity._torch.fx import Source
from torchparity.core.sites import node_site
from torchparity.trace.guards import enter_region, leave_region
from torchparity.trace.info import region_of
from torchparity.trace.spelling import Speller, is_name
from torchparity.trace.tape import Label


class RegionCodeGen(Source):
    """`checkpoints` has each region's keywords. One that a pass adds is not reentrant."""

    def __init__(self, checkpoints: dict[Label, dict[str, Any]]) -> None:
        super().__init__()
        self.checkpoints = checkpoints

    def write(self, nodes: list[fx.Node], verbose: bool) -> tuple[str, dict[str, Any]]:
        writer = _Writer(nodes, self.checkpoints, verbose)
        return writer.source(), writer.spell.globals


@dataclass(frozen=True)
class _Scope:
    indent: str
    blocks: int
    """How many of a node's `with` blocks are open already."""
    regions: int
    dying: dict[fx.Node, list[fx.Node]]
    """The values that each node is the last to use in the current function."""


class _Writer:
    def __init__(
        self, nodes: list[fx.Node], checkpoints: dict[Label, dict[str, Any]], verbose: bool
    ) -> None:
        self._inputs = [node for node in nodes if node.op == "placeholder"]
        self._body = [node for node in nodes if node.op != "placeholder"]
        self._checkpoints, self._verbose = checkpoints, verbose
        self._lines: list[str] = []
        names = [node.name for node in nodes if node.users]
        self.spell = Speller(names + [str(node.target).lstrip("*") for node in self._inputs])
        self._regions = {node: region_of(node) for node in self._body}
        self._blocks: dict[fx.Node, tuple[fx.Node, ...]] = {}
        opened: tuple[fx.Node, ...] = ()
        for node in self._body:
            opened += (node,) if node.target is enter_region else ()
            self._blocks[node] = opened
            if node.target is leave_region:
                opened = tuple(block for block in opened if block is not node.args[0])

    def source(self) -> str:
        parameters, renamed = ["self"], {}
        for node in self._inputs:
            name = str(node.target).lstrip("*")
            if not is_name(name):
                raise ValueError(f"the placeholder {node.target!r} is not a Python name")
            default = f"={self.spell.value(node.args[0])}" if node.args else ""
            parameters.append(f"{node.target}{default}")
            if name != node.name and node.users:
                renamed[node.name] = name
        self._lines += ["", f"def forward({', '.join(parameters)}):"]
        if renamed:  # at once, since one's new name may be another's old one
            self._lines.append(f"    {', '.join(renamed)} = {', '.join(renamed.values())}")
        self._suite(self._body, _Scope("    ", 0, 0, _last_uses(self._body, [])))
        return "\n".join(self._lines) + "\n"

    def _suite(self, nodes: list[fx.Node], scope: _Scope) -> None:
        start, before = 0, len(self._lines)
        while start < len(nodes):
            block_end = _run_end(nodes, start, self._blocks, scope.blocks)
            region_end = _run_end(nodes, start, self._regions, scope.regions)
            if block_end > region_end:
                # A block may be opened twice, but a region that is cut saves less.
                while block_end < len(nodes) and (
                    _run_end(nodes, block_end - 1, self._regions, scope.regions) > block_end
                ):
                    block_end -= 1
                self._block(nodes[start:block_end], scope)
            elif region_end > start:
                self._region(nodes[start:region_end], scope)
            else:
                self._statement(nodes[start], scope)
            start = max(block_end, region_end, start + 1)
        if len(self._lines) == before:
            self._lines.append(f"{scope.indent}pass")

    def _block(self, nodes: list[fx.Node], scope: _Scope) -> None:
        enter = self._blocks[nodes[0]][scope.blocks]
        maker = self.spell.attribute(self.spell.named(torch), str(enter.args[0]))
        region = self.spell.call(maker, enter.args[1:], enter.kwargs)
        self._lines.append(f"{scope.indent}with {region}:")
        inside = _Scope(scope.indent + "    ", scope.blocks + 1, scope.regions, scope.dying)
        self._suite(nodes, inside)

    def _region(self, nodes: list[fx.Node], scope: _Scope) -> None:
        label, members = self._regions[nodes[0]][: scope.regions + 1], set(nodes)
        inputs = list({used: 0 for node in nodes for used in _values(node) if used not in members})
        made = (node for node in nodes if node.target is not enter_region)
        outputs = [node for node in made if not members.issuperset(node.users)]
        name = self.spell.fresh("checkpoint_" + "_".join(map(str, label)))
        arguments, results = (", ".join(node.name for node in part) for part in (inputs, outputs))

        self._lines.append(f"{scope.indent}def {name}({arguments}):")
        dying = _last_uses(nodes, outputs)
        self._suite(nodes, _Scope(scope.indent + "    ", scope.blocks, scope.regions + 1, dying))
        self._lines.append(f"{scope.indent}    return {results or '()'}")

        options = self._checkpoints.get(label, {"use_reentrant": False})
        rest = self.spell.call("", inputs, options)[1:]
        call = f"{self.spell.named(checkpoint)}({name}, {rest}"
        dead = [used for node in nodes for used in scope.dying.get(node, ()) if used not in members]
        self._line(f"{results} = {call}" if outputs else call, dead, scope)

    def _statement(self, node: fx.Node, scope: _Scope) -> None:
        if node.target in (enter_region, leave_region):
            return
        if self._verbose and (site := node_site(node)):
            self._lines.append(f"{scope.indent}# {f'{site.file}:{site.line} {site.source}'!r}")
        if node.op == "output":
            self._lines.append(f"{scope.indent}return {self.spell.value(node.args[0])}")
            return
        if node.target is operator.setitem and not node.users:
            text = f"{self.spell.subscript(*node.args[:2])} = {self.spell.value(node.args[2])}"
        else:
            text = f"{node.name} = " * bool(node.users) + self.spell.expression(node)
        self._line(text, scope.dying.get(node, []), scope)

    def _line(self, text: str, dead: list[fx.Node], scope: _Scope) -> None:
        freed = f";  {' = '.join(node.name for node in dead)} = None" if dead else ""
        self._lines.append(f"{scope.indent}{text}{freed}")


def _values(node: fx.Node) -> list[fx.Node]:
    return [] if node.target is leave_region else node.all_input_nodes


def _last_uses(nodes: list[fx.Node], outputs: list[fx.Node]) -> dict[fx.Node, list[fx.Node]]:
    seen, dying = set(outputs), defaultdict(list)
    for node in reversed(nodes):
        for used in _values(node):
            if used not in seen:
                seen.add(used)
                dying[node].append(used)
    return dying


def _run_end(nodes: list[fx.Node], start: int, paths: dict[fx.Node, Any], depth: int) -> int:
    """Where the nodes end that share the path of `nodes[start]` one level below `depth`."""
    path, end = paths[nodes[start]][: depth + 1], start
    while len(path) > depth and end < len(nodes) and paths[nodes[end]][: depth + 1] == path:
        end += 1
    return end
