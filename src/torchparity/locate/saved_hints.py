"""What an ONNX node says of the Python that it came from."""

import re
from collections.abc import Collection
from itertools import pairwise
from typing import NamedTuple

from torchparity.locate.follow import Place
from torchparity.targets.onnx_graph import Node, name_scopes

_FRAME = re.compile(r'([^/\\"\s]+\.py)(?:", line |\()(\d+)')
"""In a stack trace of either exporter. The folder may have been another machine's."""
_SYNONYMS = {
    "linear": ("matmul", "gemm"),
    "matmul": ("gemm",),
    "mm": ("matmul", "gemm"),
    "bmm": ("matmul",),
    "addmm": ("gemm",),
    "embedding": ("gather", "embed"),
    "avgpool": ("averagepool",),
    "adaptiveavgpool": ("averagepool",),
    "clamp": ("clip",),
    "interpolate": ("resize",),
    "scaleddotproductattention": ("attention", "softmax"),
    "multiheadattentionforward": ("attention", "softmax"),
    "view": ("reshape",),
    "permute": ("transpose",),
    "getitem": ("slice", "gather"),
}


class Fit(NamedTuple):
    """How well a node's description suits a call of eager. Greater is better."""

    module: int
    line: bool
    op: bool


def fit(node: Node, place: Place | None, weights: Collection[str]) -> Fit:
    if place is None:
        return Fit(0, False, False)
    paths = _modules(node, weights)
    # The file may have been exported from a wrapper around the model.
    within = place.module and any(path.endswith(f".{place.module}") for path in paths)
    frames = _FRAME.findall(node.metadata.get("pkg.torch.onnx.stack_trace", node.doc))
    here = place.site and (re.split(r"[/\\]", place.site.file)[-1], str(place.site.line))
    return Fit(
        2 if place.module in paths else int(bool(within)), here in frames, _does(node, place)
    )


def _modules(node: Node, weights: Collection[str]) -> set[str]:
    if scopes := name_scopes(node.metadata)[:-1]:
        return {scopes[-1]}
    if node.name.startswith("/"):
        # `/body/body.1/fc_2/Gemm` is the third call of `body.1.fc`.
        parts = [*node.name.split("/")[1:-1], ""]
        path = ".".join(a for a, b in pairwise(parts) if not b.startswith(f"{a}."))
        return {path, re.sub(r"_\d+(?=\.|$)", "", path), re.sub(r"_\d+$", "", path)}
    return {name.rpartition(".")[0] for name in node.inputs if name in weights and "." in name}


def _does(node: Node, place: Place) -> bool:
    op = re.sub(r"_|\dd", "", (place.op or "").lower())
    traced = re.search(
        r"target=torch\.ops\.\w+\.(\w+)", node.metadata.get("pkg.torch.onnx.fx_node", "")
    )
    if traced and traced[1].strip("_") == (place.op or "").strip("_"):
        return True
    # By whole words, so that `FastGelu` has `gelu` and `MatMul` has no `mul`.
    words = re.findall("MatMul|[A-Z][a-z]*", node.op)
    tails = ["".join(words[start:]).lower() for start in range(len(words))]
    return len(op) > 1 and any(tail.startswith((op, *_SYNONYMS.get(op, ()))) for tail in tails)
