"""What the HTML report draws: a chart of the layers, a map of a tensor, and lines of source."""

import base64
import linecache
import math
import os
import struct
import textwrap
import zlib
from dataclasses import dataclass

from torchparity.core.result import Culprit, Layer, Map, Result, about

_MOST_BARS = 300
_CONTEXT = 4
"""Lines of source on each side."""
_MAP_COLOUR = bytes([226, 48, 58])


@dataclass(frozen=True)
class Bar:
    """The worst of `count` consecutive layers."""

    layer: Layer
    count: int
    height: float
    """From 0 to 1."""
    marked: bool


@dataclass(frozen=True)
class Chart:
    bars: list[Bar]
    ticks: list[tuple[float, str]]
    """Heights and their labels."""
    worst: list[Layer]
    """The layers that are wrong, with the largest error first."""
    unchecked: int


def chart(result: Result) -> Chart:
    """The scale is logarithmic, and begins a decade below one noise."""
    layers, marked = result.layers, _culprits_layer(result)
    ratios = [layer.ratio for layer in layers if layer.ratio and math.isfinite(layer.ratio)]
    top = math.ceil(math.log10(max([99, *ratios])))

    def height(layer: Layer) -> float:
        if layer.ratio is None or not math.isfinite(layer.ratio):
            return 1.0  # a wrong shape or a NaN has no size, and an unchecked layer is a gap
        return max(0.0, (math.log10(layer.ratio) + 1) / (top + 1)) if layer.ratio else 0.0

    def badness(layer: Layer) -> tuple[bool, bool, float]:
        return layer.wrong, layer.wrong or layer.ratio is not None, height(layer)

    count, bars = min(len(layers), _MOST_BARS), []
    for bar in range(count):
        span = range(bar * len(layers) // count, (bar + 1) * len(layers) // count)
        index = marked if marked in span else max(span, key=lambda i: badness(layers[i]))
        assert index is not None
        bars.append(Bar(layers[index], len(span), height(layers[index]), index == marked))
    powers = range(0, top + 1, math.ceil(top / 6))
    ticks = [((p + 1) / (top + 1), f"{10**p:,}" if p < 7 else f"1e{p}") for p in powers]
    worst = sorted((layer for layer in layers if layer.wrong), key=badness, reverse=True)
    return Chart(bars, ticks, worst, sum(x.ratio is None and not x.wrong for x in layers))


def _culprits_layer(result: Result) -> int | None:
    """The call of the culprit's module, or else of the innermost layer that holds it."""
    if result.culprit is None:
        return None
    path = f"{result.culprit.module}."
    holders = [
        (len(layer.module), layer.wrong, -index)
        for index, layer in enumerate(result.layers)
        if path.startswith(f"{layer.module}.")
    ]
    return -max(holders)[2] if holders else None


def times(ratio: float | None) -> str:
    if ratio is None or not math.isfinite(ratio):
        return "not a matter of degree"
    if not ratio:
        return "identical bits"
    return f"{about(ratio)} times noise"


def picture(found: Map) -> str:
    """A PNG with one pixel for each cell, as a URL. Shapes would take ten times the room."""

    def chunk(kind: bytes, data: bytes) -> bytes:
        body = kind + data
        return struct.pack(">I", len(data)) + body + struct.pack(">I", zlib.crc32(body))

    levels = bytes.maketrans(b"0123456789", bytes(range(10)))
    pixels = b"".join(b"\0" + row.encode().translate(levels) for row in found.rows)
    chunks = {
        b"IHDR": struct.pack(">2I5B", len(found.rows[0]), len(found.rows), 8, 3, 0, 0, 0),
        b"PLTE": _MAP_COLOUR * 10,
        b"tRNS": bytes([0, *range(95, 256, 20)]),  # even one wrong value must be plain to see
        b"IDAT": zlib.compress(pixels),
        b"IEND": b"",
    }
    png = b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, chunks, chunks.values()))
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"


def excerpt(culprit: Culprit) -> list[tuple[int, str]]:
    """Numbered lines around the culprit's, or that one alone if the file is gone or has changed."""
    if not culprit.file or not culprit.line:
        return []
    linecache.checkcache(culprit.file)
    lines = linecache.getlines(culprit.file)
    if culprit.line > len(lines) or culprit.source not in (None, lines[culprit.line - 1].strip()):
        return [(culprit.line, culprit.source)] if culprit.source else []
    first = max(culprit.line - _CONTEXT, 1)
    text = textwrap.dedent("".join(lines[first - 1 : culprit.line + _CONTEXT]))
    numbered = list(enumerate(text.split("\n"), first))
    filled = [number for number, line in numbered if line.strip() or number == culprit.line]
    return numbered[filled[0] - first : filled[-1] - first + 1]


def short(path: str) -> str:
    return path.removeprefix(f"{os.getcwd()}{os.sep}")
