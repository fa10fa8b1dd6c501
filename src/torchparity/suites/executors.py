"""Where the jobs of a sweep run: on this machine, or on a dask.distributed cluster."""

import multiprocessing
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from itertools import islice

from torchparity.core.errors import UsageError, one_line
from torchparity.core.result import Result
from torchparity.suites.pool import Job, Pool


@dataclass(frozen=True)
class Executor:
    submit: Callable[[Job], Future[list[Result]]]
    room: int
    """How many jobs to keep under way. Memory does not grow with the number that wait."""

    def results(self, jobs: Iterable[Job]) -> Iterator[list[Result]]:
        jobs, running = iter(jobs), set[Future[list[Result]]]()
        while running := running | set(map(self.submit, islice(jobs, self.room - len(running)))):
            done, running = wait(running, return_when=FIRST_COMPLETED)
            yield from (future.result() for future in done)


@contextmanager
def local(workers: int, verbose: bool) -> Iterator[Executor]:
    room = 2 * workers
    with ThreadPoolExecutor(room) as threads, Pool(workers, verbose) as pool:
        yield Executor(lambda job: threads.submit(pool.run, job), room)


@contextmanager
def cluster(address: str) -> Iterator[Executor]:
    if find_spec("distributed") is None:
        raise UsageError('--cluster needs dask.distributed: pip install "torchparity[cluster]"')
    from distributed import Client

    try:
        client = Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise UsageError(f"cannot reach a scheduler at {address}: {one_line(error)}") from error
    with client:
        try:
            client.wait_for_workers(1, timeout=30)
        except TimeoutError:
            raise UsageError(f"the scheduler at {address} has no workers") from None
        remote = client.get_executor(pure=False)
        try:
            room = 2 * sum(client.nthreads().values())
            yield Executor(lambda job: remote.submit(_on_cluster, client.id, job), room)
        finally:
            remote.shutdown(wait=False)
            client.run(_close_pools, client.id, on_error="ignore")


_pools: dict[tuple[str, int], Pool] = {}


def _on_cluster(sweep: str, job: Job) -> list[Result]:
    """Each thread of a dask worker keeps a pool, so that a crash does not take the worker."""
    multiprocessing.current_process().daemon = False  # a daemon may not have children
    key = sweep, threading.get_ident()  # the next sweep must import the user's code afresh
    if key not in _pools:
        _pools[key] = Pool(1)
    return _pools[key].run(job)


def _close_pools(sweep: str) -> None:
    for key in [key for key in list(_pools) if key[0] == sweep]:
        _pools.pop(key).__exit__()
