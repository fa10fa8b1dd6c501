from itertools import combinations, product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from torchparity.catalog.pairs import all_pairs


def pairs_of(rows):
    return {pair for row in rows for pair in combinations(row.items(), 2)}


@given(
    st.lists(st.integers(1, 4), min_size=5, max_size=5),
    st.sets(st.tuples(st.integers(0, 3), st.integers(0, 3)), max_size=6),
    st.sets(st.tuples(*[st.integers(0, 2)] * 3), max_size=12),
)
def test_rows_are_allowed_and_hold_every_pair_that_an_allowed_row_holds(sizes, pairs, triples):
    axes = {name: range(size) for name, size in zip("abcde", sizes, strict=True)}
    rules = [lambda a, b: (a, b) not in pairs, lambda b, c, d: (b, c, d) not in triples]
    allowed = [
        dict(zip(axes, row, strict=True))
        for row in product(*axes.values())
        if rules[0](*row[:2]) and rules[1](*row[1:4])
    ]
    rows = all_pairs(axes, rules)
    assert all(row in allowed for row in rows)
    assert pairs_of(rows) == pairs_of(allowed)
    assert len({tuple(row.values()) for row in rows}) == len(rows)


def test_the_first_row_is_the_plainest_and_rows_are_few():
    rows = all_pairs(dict.fromkeys("abcdefghij", (0, 1)))
    assert set(rows[0].values()) == {0}
    assert len(rows) <= 12


def test_fewer_than_two_axes():
    assert all_pairs({}) == [{}]
    assert all_pairs({"a": (0, 1, 2)}, [lambda a: a != 1]) == [{"a": 0}, {"a": 2}]


def test_a_rule_about_an_unknown_option_is_refused():
    with pytest.raises(ValueError, match="strid"):
        all_pairs({"stride": (1, 2)}, [lambda strid: True])
