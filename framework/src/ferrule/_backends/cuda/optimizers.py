"""Updates of many tensors in one launch."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, TypeAlias

from ferrule._backends.base import implements
from ferrule._backends.cuda import arguments
from ferrule._backends.cuda.arguments import CHUNK, FLOATS, MAX_TENSORS, Signatures
from ferrule._backends.cuda.array import DeviceArray
from ferrule._backends.cuda.arrays import ceil_div
from ferrule._backends.cuda.interface import BLOCK
from ferrule._backends.cuda.sums import Sums
from ferrule._backends.updates import AdagradOptions, AdamOptions, RmspropOptions, SgdOptions
from ferrule._dtypes import float32
from ferrule._layout import is_dense, order_of

Tensors: TypeAlias = list[DeviceArray]

_GRADIENT = 1  # the one role that no update writes to


@functools.lru_cache(maxsize=256)
def _are_alike(roles: Signatures) -> bool:
    """Whether each is dense, and laid out as the first role's."""
    return all(
        is_dense(x.shape, x.strides, order_of(first.strides), x.dtype.itemsize)
        for role in roles
        for x, first in zip(role, roles[0], strict=False)
    )


class Optimizers(Sums):
    def _update(self, kernel: str, roles: Sequence[Tensors], *options: Any) -> None:
        """A tensor that is not laid out densely as the first role's goes through a copy."""
        for start in range(0, len(roles[0]), MAX_TENSORS):
            dense = given = [role[start : start + MAX_TENSORS] for role in roles]
            if not _are_alike(arguments.signatures(given)):
                orders = [order_of(x.strides) for x in given[0]]
                dense = [list(map(self._dense, role, orders)) for role in given]
            tensors = arguments.tensor_list(dense)
            self._launch(kernel, tensors[0] * BLOCK, tensors, *options)
            for role in range(0 if dense is given else len(roles)):
                for original, used in zip(given[role], dense[role], strict=True):
                    if used is not original and role != _GRADIENT:
                        self.copy_(original, used)

    @implements(*FLOATS)
    def sgd_(
        self, parameters: Tensors, grads: Tensors, velocities: Tensors, options: SgdOptions
    ) -> None:
        lr, momentum, dampening, decay, nesterov = options
        roles = parameters, grads, velocities
        self._update("sgd", roles, lr, momentum, 1 - dampening, decay, nesterov)

    @implements(*FLOATS)
    def adam_(
        self,
        parameters: Tensors,
        grads: Tensors,
        means: Tensors,
        squares: Tensors,
        options: AdamOptions,
    ) -> None:
        self.amsgrad_(parameters, grads, means, squares, [], options)

    @implements(*FLOATS)
    def amsgrad_(
        self,
        parameters: Tensors,
        grads: Tensors,
        means: Tensors,
        squares: Tensors,
        largest: Tensors,
        options: AdamOptions,
    ) -> None:
        lr, beta1, beta2, eps, decay, decoupled, step = options
        self._update(
            "adam",
            (parameters, grads, means, squares, largest),
            lr / (1 - beta1**step),
            *(beta1, 1 - beta1, beta2, 1 - beta2),
            math.sqrt(1 - beta2**step),
            eps,
            *((0, 1 - lr * decay) if decoupled else (decay, 1)),
        )

    @implements(*FLOATS)
    def rmsprop_(
        self,
        parameters: Tensors,
        grads: Tensors,
        squares: Tensors,
        means: Tensors,
        velocities: Tensors,
        options: RmspropOptions,
    ) -> None:
        lr, alpha, eps, decay, momentum = options
        roles = parameters, grads, squares, means, velocities
        self._update("rmsprop", roles, lr, alpha, 1 - alpha, eps, decay, momentum)

    @implements(*FLOATS)
    def adagrad_(
        self, parameters: Tensors, grads: Tensors, sums: Tensors, options: AdagradOptions
    ) -> None:
        lr, eps, decay = options
        self._update("rmsprop", (parameters, grads, sums), lr, 1, 1, eps, decay, 0)

    @implements(*FLOATS)
    def scale_(self, tensors: Tensors, factor: DeviceArray) -> None:
        self._update("scale", [tensors], factor)

    @implements(*FLOATS)
    def sum_of_squares(self, tensors: Tensors) -> DeviceArray:
        sums, done = self.empty((sum(ceil_div(x.size, CHUNK) for x in tensors),), float32), 0
        for start in range(0, len(tensors), MAX_TENSORS):
            dense = [self._dense(x, order_of(x.strides)) for x in tensors[start:][:MAX_TENSORS]]
            listed = arguments.tensor_list([dense])
            self._launch("sum_squares", listed[0] * BLOCK, listed, sums.narrow(0, done, listed[0]))
            done += listed[0]
        return self.sum(sums, (0,))
