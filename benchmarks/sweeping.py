"""The cost of a sweep on `sim`: time for each case, the gain from a second worker, and memory.

python benchmarks/sweeping.py
"""

import os
import time

import psutil

from torchparity import Case, catalog, sweep


def tenfold():
    return [Case(f"{case.id}-{copy}", case.build) for copy in range(10) for case in catalog.cases()]


def timed(suite, workers):
    """Prints the time, and the peak resident MB of the parent and of the largest worker."""
    me, peaks = psutil.Process(), [0, 0]

    def sample(done, total):
        if done % 200 == 0:
            sizes = [child.memory_info().rss for child in me.children()]
            peaks[:] = max(peaks[0], me.memory_info().rss), max(peaks[1], *sizes)

    start = time.perf_counter()
    count = len(sweep(suite, on="sim", workers=workers, fresh=True, progress=sample).results)
    seconds = time.perf_counter() - start
    parent, worker = (peak / 1e6 for peak in peaks)
    row = f"{seconds:.1f} | {seconds / count * 1e3:.1f} | {parent:.0f} | {worker:.0f}"
    print(f"| {count:,} | {workers} | {row} |", flush=True)


if __name__ == "__main__":
    print("| cases | workers | wall s | ms a case | parent MB | worker MB |\n" + "|---" * 6 + "|")
    os.environ["OMP_NUM_THREADS"] = "1"
    timed(None, 1)
    timed(None, 2)
    timed(f"{__file__}:tenfold", 2)
