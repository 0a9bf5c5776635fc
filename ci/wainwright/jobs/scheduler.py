"""Runs work on several threads, within the machine's cores and memory."""

import os
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from wainwright import process

_Item = TypeVar("_Item", bound=Hashable)
_Result = TypeVar("_Result")


@dataclass(frozen=True, kw_only=True)
class Capacity:
    cores: int
    memory: int

    def workers(self, memory_each: int) -> int:
        return max(1, min(self.cores, self.memory // max(1, memory_each)))


def machine_capacity() -> Capacity:
    """What this process may use, which inside a container is less than the machine has."""
    cores = len(os.sched_getaffinity(0))
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if quota := _cgroup_numbers("cpu.max"):
        cores = min(cores, -(-quota[0] // quota[1]))
    return Capacity(cores=cores, memory=min([memory, *_cgroup_numbers("memory.max")]))


def _cgroup_numbers(name: str) -> list[int]:
    path = Path("/sys/fs/cgroup", name)
    words = path.read_text().split() if path.exists() else []
    return [] if "max" in words else [int(word) for word in words]


def run_parallel(
    items: Sequence[_Item],
    work: Callable[[_Item, int], _Result],
    workers: int,
    after: Mapping[_Item, Collection[_Item]] | None = None,
) -> dict[_Item, _Result]:
    """Starts each item once those that it comes `after` have ended.

    `work` is also told how many items run at that moment, itself included. If it raises, or on
    Ctrl-C, all work is stopped and has cleaned up before the exception goes on.
    """
    waiting, results = list(items), dict[_Item, _Result]()
    running: dict[Future[_Result], _Item] = {}
    after = after or {}
    try:
        with ThreadPoolExecutor(workers) as pool:
            try:
                while waiting or running:
                    ready = [i for i in waiting if all(j in results for j in after.get(i, ()))]
                    ready = ready[: workers - len(running)]
                    together = len(running) + len(ready)
                    for item in ready:
                        waiting.remove(item)
                        running[pool.submit(work, item, together)] = item
                    for future in wait(running, return_when=FIRST_COMPLETED).done:
                        results[running.pop(future)] = future.result()
            except BaseException:
                process.cancel.set()
                raise
    finally:
        if all(future.done() for future in running):
            process.cancel.clear()
    return {item: results[item] for item in items}
