"""Attention in tiles."""

from __future__ import annotations

from ferrule._backends.base import HostArray, implements
from ferrule._backends.cpu.arrays import CpuArrays
from ferrule._dtypes import float32


class CpuAttention(CpuArrays):
    def _heads_like(self, x: HostArray, size: int) -> HostArray:
        """Heads that were split from one row go back into one, so that joining them is a view."""
        order = (0, 2, 1, 3) if 0 < x.strides[1] < x.strides[2] else None
        return self.empty((*x.shape[:3], size), float32, order)

    @implements(float32)
    def attention_forward(
        self,
        query: HostArray,
        key: HostArray,
        value: HostArray,
        mask: HostArray | None,
        seed: HostArray | None,
        scale: float,
        causal: bool,
        dropout_p: float,
    ) -> tuple[HostArray, ...]:
        out, rows = self._heads_like(query, value.shape[3]), query.shape[:3]
        outputs = out, self.empty(rows, float32), self.empty(rows, float32)
        self.kernels.attention(query, key, value, mask, seed, scale, causal, dropout_p, *outputs)
        return outputs

    @implements(float32)
    def attention_backward(
        self,
        grad: HostArray,
        query: HostArray,
        key: HostArray,
        value: HostArray,
        mask: HostArray | None,
        seed: HostArray | None,
        out: HostArray,
        peaks: HostArray,
        shares: HostArray,
        scale: float,
        causal: bool,
        dropout_p: float,
    ) -> tuple[HostArray, ...]:
        grads = tuple(self._heads_like(x, x.shape[3]) for x in (query, key, value))
        saved = query, key, value, mask, seed, out, self._dense(peaks), self._dense(shares)
        self.kernels.attention_backward(grad, *saved, scale, causal, dropout_p, *grads)
        return grads
