"""A few rows that between them hold every allowed pair of option values."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any

Rule = Callable[..., Any]
"""Says whether values go together. Its parameters are named after the options that it reads."""


def all_pairs(
    axes: Mapping[str, Sequence[Any]], rules: Sequence[Rule] = ()
) -> list[dict[str, Any]]:
    """Cover each pair of values that some allowed row holds. The first row takes first values.

    >>> rows = all_pairs({"a": (0, 1), "b": (0, 1)}, [lambda a, b: a <= b])
    >>> sorted((row["a"], row["b"]) for row in rows)
    [(0, 0), (0, 1), (1, 1)]
    """
    return list(_Cover(axes, rules).rows())


def _reads(rule: Rule) -> tuple[str, ...]:
    return rule.__code__.co_varnames[: rule.__code__.co_argcount]


class _Cover:
    """Greedy covering. Each value of each axis has a number, and sets of them are bit masks."""

    def __init__(self, axes: Mapping[str, Sequence[Any]], rules: Sequence[Rule]) -> None:
        self.names = list(axes)
        self.rules = {
            name: [(rule, _reads(rule)) for rule in rules if name in _reads(rule)] for name in axes
        }
        if unknown := {name for rule in rules for name in _reads(rule)} - set(axes):
            raise ValueError(f"a rule reads {sorted(unknown)}, but the options are {self.names}")
        # Long axes go first because they set the number of rows.
        by_length = sorted(axes, key=lambda name: -len(axes[name]))
        self.values = [(name, value) for name in by_length for value in axes[name]]
        ends = accumulate(len(axes[name]) for name in by_length)
        self.numbers = {n: range(e - len(axes[n]), e) for n, e in zip(by_length, ends, strict=True)}
        # Ruled axes are filled first, so that a dead end is met before the free ones multiply it.
        self.order = sorted(by_length, key=lambda name: not self.rules[name])
        everything = (1 << len(self.values)) - 1
        self.unmet = [
            everything & ~((1 << self.numbers[name].stop) - (1 << self.numbers[name].start))
            for name, _ in self.values
        ]

    def rows(self) -> Iterator[dict[str, Any]]:
        plainest = self._fill({}, [], self.order, greedy=False)
        if plainest is None:
            return
        yield self._take(plainest)
        if len(self.names) == 1:
            yield from (
                self._take([number])
                for number in range(plainest[0] + 1, len(self.values))
                if self._set({}, number)
            )
        for first in range(len(self.values)):
            while self.unmet[first]:
                second = (self.unmet[first] & -self.unmet[first]).bit_length() - 1
                if numbers := self._around(first, second):
                    yield self._take(numbers)
                self.unmet[first] &= ~(1 << second)
                self.unmet[second] &= ~(1 << first)

    def _around(self, first: int, second: int) -> list[int] | None:
        row: dict[str, Any] = {}
        if not (self._set(row, first) and self._set(row, second)):
            return None
        return self._fill(row, [first, second], [name for name in self.order if name not in row])

    def _fill(
        self, row: dict[str, Any], numbers: list[int], rest: list[str], greedy: bool = True
    ) -> list[int] | None:
        if not rest:
            return numbers
        choices: Sequence[int] = self.numbers[rest[0]]
        if greedy:
            chosen, unmet = sum(1 << number for number in numbers), self.unmet
            choices = sorted(
                choices, key=lambda n: (-(unmet[n] & chosen).bit_count(), -unmet[n].bit_count())
            )
        for number in choices:
            if self._set(row, number) and (
                filled := self._fill(row, [*numbers, number], rest[1:], greedy)
            ):
                return filled
        del row[rest[0]]
        return None

    def _set(self, row: dict[str, Any], number: int) -> bool:
        """Put a value in the row, and say whether the rules that can now be asked allow it."""
        name, value = self.values[number]
        row[name] = value
        for rule, reads in self.rules[name]:
            if all(read in row for read in reads) and not rule(*[row[read] for read in reads]):
                return False
        return True

    def _take(self, numbers: list[int]) -> dict[str, Any]:
        chosen = sum(1 << number for number in numbers)
        for number in numbers:
            self.unmet[number] &= ~chosen
        row = dict(self.values[number] for number in numbers)
        return {name: row[name] for name in self.names}
