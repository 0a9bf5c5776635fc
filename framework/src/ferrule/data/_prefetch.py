"""Getting batches ready before they are asked for."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Callable, Generator, Iterable
from contextlib import closing, suppress
from typing import Any, TypeAlias

from ferrule import _backends
from ferrule._core.tensor import Tensor
from ferrule.data._collate import map_fields
from ferrule.data._workers import TransferError, Workers

Batches: TypeAlias = Generator[Any, None, None]


def prefetched(
    workers: Workers, jobs: Iterable[Any], ahead: int, load: Callable[[Any], Any]
) -> Batches:
    """The batch of each job, in order. An error is raised where its batch would have come.

    `load` makes here those that need the GPU or cannot be pickled.
    """

    def submitted(job: Any) -> Any:
        workers.submit(job.number % len(workers), job)
        return job

    def batch_of(job: Any) -> Any:
        with suppress(TransferError, _backends.GpuInWorkerError):
            return workers.result(job.number % len(workers))
        return load(job)

    remaining = map(submitted, jobs)
    waiting = deque(itertools.islice(remaining, len(workers) * ahead))
    while waiting:
        waiting.extend(itertools.islice(remaining, 1))
        yield batch_of(waiting.popleft())


def interleaved(workers: Workers, job: Callable[[int], Any], ahead: int) -> Batches:
    """A batch from each worker's stream in turn. An answer is a list, which is empty at the end."""
    turns = deque(range(len(workers)))
    for number, worker in itertools.product(range(ahead), turns):
        workers.submit(worker, job(number))
    while turns:
        for batch in workers.result(worker := turns.popleft()):
            workers.submit(worker, job(ahead))
            turns.append(worker)
            yield batch


class _Upload:
    def __init__(self, tensor: Tensor, device: str) -> None:
        self.finish = _backends.get(device).start_upload(tensor._read())


def uploaded(batches: Batches, device: str) -> Batches:
    """Copies each batch to a device while the one before it is in use."""

    def start(field: Any) -> Any:
        if not isinstance(field, Tensor):
            return field
        return field.to(device) if field.requires_grad else _Upload(field, device)

    def finish(field: Any) -> Any:
        return Tensor._wrap(field.finish()) if isinstance(field, _Upload) else field

    under_way: deque[Any] = deque()
    failure = None
    with closing(batches):
        try:
            for batch in batches:
                under_way.append(map_fields(start, batch))
                if len(under_way) > 1:
                    yield map_fields(finish, under_way.popleft())
        except Exception as error:
            failure = error  # The batch before it is sound, and comes first.
    while under_way:
        yield map_fields(finish, under_way.popleft())
    if failure is not None:
        raise failure
