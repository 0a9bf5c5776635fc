"""Updates of many tensors in one call."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ferrule._backends.base import HostArray, implements
from ferrule._backends.cpu.arrays import CpuArrays
from ferrule._backends.updates import AdagradOptions, AdamOptions, RmspropOptions, SgdOptions
from ferrule._dtypes import float32
from ferrule._layout import order_of


class CpuOptimizers(CpuArrays):
    @implements(float32)
    def sgd_(
        self,
        parameters: list[HostArray],
        grads: list[HostArray],
        velocities: list[HostArray],
        options: SgdOptions,
    ) -> None:
        self._update(self.kernels.sgd, (parameters, grads, velocities), options)

    @implements(float32)
    def adam_(
        self,
        parameters: list[HostArray],
        grads: list[HostArray],
        means: list[HostArray],
        squares: list[HostArray],
        options: AdamOptions,
    ) -> None:
        self._update(self.kernels.adam, (parameters, grads, means, squares), options)

    @implements(float32)
    def rmsprop_(
        self,
        parameters: list[HostArray],
        grads: list[HostArray],
        squares: list[HostArray],
        means: list[HostArray],
        velocities: list[HostArray],
        options: RmspropOptions,
    ) -> None:
        lr, alpha, *rest = options
        lists = parameters, grads, squares, means, velocities
        self._update(self.kernels.rmsprop, lists, (lr, alpha, 1 - alpha, *rest))

    @implements(float32)
    def adagrad_(
        self,
        parameters: list[HostArray],
        grads: list[HostArray],
        sums: list[HostArray],
        options: AdagradOptions,
    ) -> None:
        settings = options.lr, 1, 1, options.eps, options.weight_decay, 0
        self._update(self.kernels.rmsprop, (parameters, grads, sums, [], []), settings)

    @implements(float32)
    def sgd_rows_(self, table: HostArray, rows: HostArray, grads: HostArray, lr: float) -> None:
        self._update_rows(self.kernels.sgd_rows, [table], rows, grads, lr)

    @implements(float32)
    def adagrad_rows_(
        self,
        table: HostArray,
        rows: HostArray,
        grads: HostArray,
        sums: HostArray,
        options: AdagradOptions,
    ) -> None:
        self._update_rows(self.kernels.adagrad_rows, [table, sums], rows, grads, *options[:2])

    @implements(float32)
    def adam_rows_(
        self,
        table: HostArray,
        rows: HostArray,
        grads: HostArray,
        means: HostArray,
        squares: HostArray,
        options: AdamOptions,
    ) -> None:
        tables = [table, means, squares]
        self._update_rows(self.kernels.adam_rows, tables, rows, grads, *options[:4], options.step)

    @implements(float32)
    def sum_of_squares(self, tensors: list[HostArray]) -> HostArray:
        dense = [self._dense(x, order_of(x.strides)) for x in tensors]
        return self.full((), float32, self.kernels.sum_of_squares(dense))

    @implements(float32)
    def scale_(self, tensors: list[HostArray], factor: HostArray) -> None:
        for x in tensors:
            factors = self.expand(factor, x.shape)
            if not self.kernels.map("mul", x, factors, x):
                self.copy_(x, self.binary("mul", x, factors))

    def _update_rows(
        self,
        kernel: Callable[..., None],
        tables: list[HostArray],
        rows: HostArray,
        grads: HostArray,
        *options: Any,
    ) -> None:
        """`tables` are a parameter and its state. If they have gaps, their rows are copied."""
        if all(x.flags.c_contiguous for x in tables):
            kernel(tables[0], self._dense(rows), self._dense(grads), *tables[1:], *options)
            return
        distinct, places = np.unique(rows, return_inverse=True)
        copies = [self._dense(table[distinct]) for table in tables]
        self._update_rows(kernel, copies, places, grads, *options)
        for table, copy in zip(tables, copies, strict=True):
            table[distinct] = copy

    def _update(
        self, kernel: Callable[..., None], lists: tuple[list[HostArray], ...], options: Any
    ) -> None:
        """`lists` are the parameters, their gradients, and each kind of state."""
        if all(x.flags.c_contiguous for arrays in lists for x in arrays):
            kernel(*lists, *options)
            return
        orders = [order_of(parameter.strides) for parameter in lists[0]]
        turned = [list(map(np.transpose, arrays, orders)) for arrays in lists]
        dense = [list(map(self._dense, arrays)) for arrays in turned]
        kernel(*dense, *options)
        del turned[1], dense[1]  # The gradients are only read.
        for targets, results in zip(turned, dense, strict=True):
            for target, result in zip(targets, results, strict=True):
                if result is not target:
                    self.copy_(target, result)
