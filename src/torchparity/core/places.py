"""Which elements are wrong: keeping, counting, mapping and describing them, a block at a time."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from functools import lru_cache

import numpy as np
import torch

from torchparity.core.blocks import Box, Values, boxes
from torchparity.core.result import Map

_CELLS = 24, 48
Rule = Callable[..., np.ndarray]
"""From matching blocks of some tensors to a mask."""


class Places:
    """The elements for which `rule` holds, at one bit each."""

    def __init__(self, rule: Rule, *sides: Values) -> None:
        self.count = 0
        self._blocks: list[tuple[int, Box, int, np.ndarray]] = []
        for start, box in boxes(sides[0].shape):
            self._keep(start, box, rule(*[side[box] for side in sides]))

    def __iter__(self) -> Iterator[tuple[int, Box, np.ndarray]]:
        """The start, box and mask of each block that holds some."""
        return (
            (start, box, np.unpackbits(bits, count=size).view(bool))
            for start, box, size, bits in self._blocks
        )

    def drop(self, rule: Rule, *sides: Values) -> None:
        before, self.count, self._blocks = iter(self), 0, []
        for start, box, mask in before:
            self._keep(start, box, mask & ~rule(*[side[box] for side in sides]))

    def _keep(self, start: int, box: Box, mask: np.ndarray) -> None:
        if count := int(np.count_nonzero(mask)):
            self.count += count
            self._blocks.append((start, box, len(mask), np.packbits(mask)))


class Tally:
    """The wrong elements of a tensor, added in order. It remembers the one that scores highest."""

    def __init__(self, shape: torch.Size, is_complex: bool) -> None:
        self._shape, self._complex = tuple(shape), is_complex
        self._width = shape[-1] if shape else 1
        self._rows, self._columns, self._areas = _grid(shape.numel() // self._width, self._width)
        self._counts = np.zeros(self._areas.shape, np.int64)
        self.count = 0
        self._score, self._place, self._pair = -math.inf, 0, (0.0, 0.0)

    def score(
        self, start: int, scores: np.ndarray, bar: float, actual: np.ndarray, expected: np.ndarray
    ) -> None:
        """Add the elements of a block that score over `bar`, which NaN does not."""
        if math.isnan(scores[top := int(scores.argmax())]):
            torch.from_numpy(scores).nan_to_num_(-math.inf)
            top = int(scores.argmax())
        if (score := scores.item(top)) > self._score:
            self._score, self._place = score, start + top
            self._pair = actual.item(top), expected.item(top)
        self.add(start, scores > bar)

    def add(self, start: int, wrong: np.ndarray) -> None:
        """`wrong` is the mask of the block that begins at `start`."""
        if self._complex:
            start, wrong = start // 2, wrong.view(np.uint16) != 0
        if not (count := int(np.count_nonzero(wrong))):
            return
        self.count += count
        row, column = divmod(start, self._width)
        grid = wrong.view(np.uint8).reshape(-1, min(self._width, len(wrong)))
        bands, row_cuts = _crossed(self._rows, row, len(grid))
        cells, column_cuts = _crossed(self._columns, column, grid.shape[1])
        if len(row_cuts) > 1:
            grid = np.add.reduceat(grid, row_cuts, 0, np.int32)
        elif len(grid) > 1:
            grid = _column_sums(grid)[None]
        self._counts[bands, cells] += np.add.reduceat(grid, column_cuts, 1, np.int32)

    def words(self, which: str) -> str:
        """`which` says what the remembered element is: the first or the worst."""
        place, index = self._place // 2 if self._complex else self._place, list[int]()
        for size in reversed(self._shape):
            place, position = divmod(place, size)
            index.insert(0, position)
        got, wanted = _apart(*self._pair)
        count = f"{self.count:,} of {math.prod(self._shape):,} values differ"
        return f"{count}; {which} at {index}: {got}, expected {wanted}"

    def map(self) -> Map:
        digits = (ord("0") - (-9 * self._counts // self._areas)).astype(np.uint8)
        text, width = digits.tobytes().decode(), digits.shape[1]
        return Map(list(self._shape), [text[i : i + width] for i in range(0, len(text), width)])


@lru_cache(64)
def _grid(height: int, width: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Where the cells of a map begin, down and across, and how many elements each has."""
    rows, columns = (
        np.arange(k := min(n, most)) * n // k
        for n, most in zip((height, width), _CELLS, strict=True)
    )
    return rows, columns, np.outer(np.diff(rows, append=height), np.diff(columns, append=width))


def _crossed(starts: np.ndarray, first: int, length: int) -> tuple[slice, np.ndarray]:
    """The cells that a run of elements crosses, and where in the run each begins."""
    if not first and length > starts[-1]:
        return slice(None), starts
    cells = slice(bisect_right(starts, first) - 1, bisect_left(starts, first + length))
    return cells, np.maximum(starts[cells] - first, 0)


def _column_sums(grid: np.ndarray) -> np.ndarray:
    """numpy is slow on short rows, so many are laid end to end first."""
    height, width = grid.shape
    fold = min(max(1024 // width, 1), height)
    whole = height - height % fold
    sums = grid[:whole].reshape(-1, fold * width).sum(0, np.int32)
    return sums.reshape(fold, width).sum(0) + grid[whole:].sum(0, np.int32)


def _apart(actual: float, expected: float) -> tuple[str, str]:
    """Both numbers, with enough digits to tell them apart."""
    if isinstance(actual, float):
        for digits in range(3, 17):
            if f"{actual:.{digits}g}" != f"{expected:.{digits}g}":
                return f"{actual:.{digits + 1}g}", f"{expected:.{digits + 1}g}"
    return str(actual), str(expected)
