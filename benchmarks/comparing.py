"""`compare` beside `torch.testing.assert_close`: CPU time, and extra memory on Linux.

python benchmarks/comparing.py [--size 50000000] [--only TEXT]
"""

import argparse
import math
import re
import time
from contextlib import suppress
from pathlib import Path

import torch

from torchparity import compare


def rounded(x):
    """Another correct result: a rounding away."""
    return x * (1 + torch.finfo(x.dtype).eps)


def one_wrong(x):
    x = x.clone()
    x[-1, -1] += 1
    return x


def with_nan(x):
    return x.index_fill(1, torch.arange(0, x.shape[1], 7), math.nan)


def transposed(x):
    return x.view(x.shape[::-1]).T


def ids(x, dtype=torch.int64):
    return (x.abs() * 20).to(dtype)


TOLERANCE = {"rtol": 1e-5, "atol": 1e-6}
# From float32 values to actual, expected and the keywords of `compare`.
CASES = {
    "equal": lambda x: (x.clone(), x, {}),
    "within rounding": lambda x: (rounded(x), x, {}),
    "one wrong": lambda x: (one_wrong(rounded(x)), x, {}),
    "all wrong": lambda x: (x + 1, x, {}),
    "`exact`, within rounding": lambda x: (rounded(x), x, {"exact": x.double()}),
    "`exact`, within its noise": lambda x: (x * (1 - 3e-6), x * (1 + 3e-6), {"exact": x.double()}),
    "`exact`, all wrong": lambda x: (x + 1, x, {"exact": x.double()}),
    "tolerance, within": lambda x: (rounded(x), x, TOLERANCE),
    "tolerance, all wrong": lambda x: (x + 1, x, TOLERANCE),
    "NaN, equal": lambda x: (with_nan(x), with_nan(x), {}),
    "NaN, within rounding": lambda x: (with_nan(rounded(x)), with_nan(x), {}),
    "NaN, out of place": lambda x: (with_nan(x), x, {}),
    "transposed, within rounding": lambda x: (transposed(rounded(x)), transposed(x), {}),
    "transposed, all wrong": lambda x: (transposed(x + 1), transposed(x), {}),
    "one transposed, equal": lambda x: (transposed(x).contiguous(), transposed(x), {}),
    "one transposed, within rounding": lambda x: (
        transposed(rounded(x)).contiguous(),
        transposed(x),
        {},
    ),
    "float16, within rounding": lambda x: (rounded(x.half()), x.half(), {}),
    "bfloat16, equal": lambda x: (x.bfloat16(), x.bfloat16(), {}),
    "bfloat16, within rounding": lambda x: (rounded(x.bfloat16()), x.bfloat16(), {}),
    "bfloat16, all wrong": lambda x: (x.bfloat16() + 1, x.bfloat16(), {}),
    "float64, within rounding": lambda x: (rounded(x.double()), x.double(), {}),
    "int64, equal": lambda x: (ids(x), ids(x), {}),
    "int64, one wrong": lambda x: (one_wrong(ids(x)), ids(x), {}),
    "int64, all wrong": lambda x: (ids(x) + 1, ids(x), {}),
    "uint8, equal": lambda x: (ids(x, torch.uint8), ids(x, torch.uint8), {}),
}


def peer(actual, expected, exact=None, **tolerance):
    with suppress(AssertionError):
        torch.testing.assert_close(actual, expected, equal_nan=True, **tolerance)


def megabytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1e3


def cost(judge, case, calls, rounds):
    """The seconds of one call in the best round, and the most memory that it added."""
    actual, expected, options = case
    Path("/proc/self/clear_refs").write_text("5")  # which resets the peak
    before, best = megabytes("VmRSS"), math.inf
    for _ in range(rounds):
        start = time.process_time()
        for _ in range(calls):
            judge(actual, expected, **options)
        best = min(best, (time.process_time() - start) / calls)
    return best, megabytes("VmHWM") - before


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=50_000_000)
    parser.add_argument("--only", default="", help="a regular expression for the cases")
    options = parser.parse_args()
    torch.manual_seed(0)
    large, small = torch.randn(max(options.size // 5000, 1), 5000), torch.randn(4, 25)
    print(
        f"| {large.numel():,} values | ms | peer ms | times faster | MB | peer MB "
        "| 100 values, µs | peer µs |\n" + "|---" * 8 + "|"
    )
    for name in filter(re.compile(options.only).search, CASES):
        few = [cost(judge, CASES[name](small), 100, 7)[0] * 1e6 for judge in (compare, peer)]
        case = CASES[name](large)
        (ours, our_mb), (theirs, their_mb) = cost(compare, case, 1, 2), cost(peer, case, 1, 2)
        print(
            f"| {name} | {ours * 1e3:,.0f} | {theirs * 1e3:,.0f} | {theirs / ours:.1f} "
            f"| {our_mb:.0f} | {their_mb:,.0f} | {few[0]:.0f} | {few[1]:.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
