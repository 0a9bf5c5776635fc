"""Averages gradients over the ranks, a bucket at a time, while backward is still running."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from concurrent.futures import Future

from ferrule._backward import HookHandle, after_backward
from ferrule._ops.creation import tensor, zeros_like
from ferrule._tensor import Tensor
from ferrule.distributed import _compression
from ferrule.distributed._buckets import Bucket, Parcel, into_buckets
from ferrule.distributed._world import World

SELECTIONS = {"sparse_topk": _compression.largest, "sparse_threshold": _compression.at_least}


class Reducer:
    def __init__(
        self,
        world: World,
        parameters: Callable[[], Iterable[Tensor]],
        mode: str,
        spars: float,
        bucket_size: int,
    ) -> None:
        self._world, self._parameters = world, parameters
        self._mode, self._spars, self._bucket_size = mode, spars, bucket_size
        self.enabled = True
        self.weight = 1.0
        # What the sparse modes have yet to send. An exchange only proposes the next values, since
        # its gradients may be dropped: after an overflow, or as a by-product of another loss.
        self.residuals: dict[Tensor, Tensor] = {}
        self._proposed: dict[Tensor, Tensor] = {}
        self._averaged = False
        self._planned_for: list[object] = []
        self._hooks: list[HookHandle] = []
        self._buckets: list[Bucket] = []
        self._parcels: dict[Bucket, Parcel] = {}
        self._position: dict[Tensor, int] = {}
        # During a backward pass: how many gradients each bucket awaits, and the exchanges so far.
        self._awaited: list[int] | None = None
        self._jobs: list[Future[None]] = []
        self.plan()

    def plan(self) -> None:
        """Follows parameters that were added, frozen, thawed or moved."""
        trained = [parameter for parameter in self._parameters() if parameter._wants_grad]
        summary: list[object] = [(id(p), p._array.device, p._array.dtype) for p in trained]
        if summary == self._planned_for:
            return
        self._planned_for = summary
        # Gradients arrive from the last layer to the first.
        self._buckets = into_buckets(reversed(trained), self._bucket_size)
        self._parcels = {bucket: Parcel(bucket) for bucket in self._buckets}
        self._position = {p: i for i, bucket in enumerate(self._buckets) for p in bucket.members}
        for hook in (*self._hooks, *_hooks_of_reducers(trained)):
            hook.remove()
        self._hooks = [p.register_post_accumulate_grad_hook(self._arrived) for p in trained]

    def _arrived(self, parameter: Tensor) -> None:
        self._averaged = False
        if not self.enabled:
            return
        if self._awaited is None:
            self.plan()
            self._awaited = [len(bucket.members) for bucket in self._buckets]
        after_backward(self._finish)
        if parameter in self._position:
            self._awaited[self._position[parameter]] -= 1
        # Every rank must start them in one order, whichever order its gradients came in.
        while len(self._jobs) < len(self._buckets) and not self._awaited[len(self._jobs)]:
            self._start_next("backward()")

    def _start_next(self, during: str) -> None:
        bucket = self._buckets[len(self._jobs)]
        parcel = self._parcels[bucket]
        doing = f"{during}, averaging ({self._mode}) the gradients of {bucket.name}"
        self._jobs.append(self._world.start(self._exchange, doing, bucket, parcel, self.weight))

    def _finish(self, during: str = "backward()") -> None:
        while len(self._jobs) < len(self._buckets):
            self._start_next(during)
        self._wait()
        self._averaged = True

    def _wait(self) -> None:
        jobs, self._jobs, self._awaited = self._jobs, [], None
        for job in jobs:
            job.result()

    def commit(self) -> None:
        """The gradients are about to be used."""
        if not self._averaged:
            self.plan()
            self._finish("step() with no backward() before it")
        self.residuals |= self._proposed
        self.weight = 1.0
        self.discard()

    def discard(self) -> None:
        """The gradients will not be used."""
        self._wait()
        self._proposed, self._averaged = {}, False

    def _exchange(self, doing: str, bucket: Bucket, parcel: Parcel, weight: float) -> None:
        grads = [parameter._grad for parameter in bucket.members]
        absent = [grad is None for grad in grads]
        weights, gaps = self._world.meet(doing, weight, any(absent))
        # With no weight, even NaN must count for nothing.
        vector = parcel.fill(grads if weight else [None] * len(grads))
        share = weight / float(weights.sum()) if weight else 0.0
        if self._mode in SELECTIONS:
            vector.copy_(self._sparse_mean(bucket, vector.mul_(share * self._world.size)))
        elif self._mode == "half":
            vector.copy_(_compression.sum_in_float16(self._world, vector.mul_(share)))
        else:
            self._world.sum_(vector.mul_(share))

        unused = self._unused(absent) if gaps.all() else [False] * len(grads)
        for (parameter, values), skip in zip(parcel.views.items(), unused, strict=True):
            # A sparse mode may just have sent what an unused parameter had carried forward.
            if skip and not (self._mode in SELECTIONS and values.any()):
                continue
            if parameter._grad is None:
                parameter._grad = zeros_like(parameter)
            parameter._grad.copy_(values)

    def _unused(self, absent: list[bool]) -> list[bool]:
        """Those with no gradient on any rank, which must not have one of zeros."""
        counts = self._world.sum_(tensor(absent).long())
        return [count == self._world.size for count in counts.tolist()]

    def _sparse_mean(self, bucket: Bucket, vector: Tensor) -> Tensor:
        carried = [self._proposed.get(p, self.residuals.get(p)) for p in bucket.members]
        vector = vector + Parcel(bucket).fill(carried)
        chosen = SELECTIONS[self._mode](vector, self._spars)
        total, left = _compression.sum_of_chosen(self._world, vector, chosen)
        self._proposed.update(bucket.unpack(left))
        return total / self._world.size


def _hooks_of_reducers(parameters: list[Tensor]) -> list[HookHandle]:
    """An optimiser that was replaced lives on in its hooks, and would go on communicating."""
    return [
        handle
        for parameter in parameters
        if parameter._hooks is not None
        for handle, hook in parameter._hooks.after.items()
        if isinstance(handle, HookHandle) and isinstance(getattr(hook, "__self__", None), Reducer)
    ]
