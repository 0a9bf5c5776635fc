"""Attention in tiles. Arrays are (batch, heads, rows, columns)."""

from __future__ import annotations

import math
from typing import Any

from ferrule._backends.base import implements
from ferrule._backends.cuda import arguments
from ferrule._backends.cuda.arguments import FLOATS, PACK, Fields
from ferrule._backends.cuda.array import DeviceArray
from ferrule._backends.cuda.arrays import WARP, ceil_div, team_for
from ferrule._backends.cuda.interface import BLOCK
from ferrule._backends.cuda.plans import planned
from ferrule._backends.cuda.sums import Sums
from ferrule._dtypes import DType, float32

_BLOCK_ROWS = 128  # as in tiles.cuh
_ROW_ALIGNMENT = 16  # bytes
_MOST_ROWS = 2**30  # The kernels count them in ints.


def _sizes(
    query: DeviceArray, key: DeviceArray, value: DeviceArray, mask: DeviceArray | None, causal: bool
) -> Fields:
    """An `Attention`, but for the strides of `grad` and `out`."""
    (batch, heads, queries, depth), (_, key_heads, keys, width) = query.shape, value.shape
    if max(queries, keys, depth, width) > _MOST_ROWS:
        raise RuntimeError(
            f"attention: on CUDA each size is at most 2**30, got {query.shape} and {value.shape}"
        )
    return (
        *(batch, heads, heads // key_heads, queries, keys, depth, width, causal),
        *(step for x in (query, key, value) for step in x.steps[:3]),
        *(mask.expand((batch, heads, queries, keys)).steps if mask else (0,) * 4),
    )


def _is_in_packs(x: DeviceArray) -> bool:
    """Whether a warp can read any row at once."""
    starts = (step for size, step in zip(x.shape, x.steps[:3], strict=False) if size > 1)
    whole = math.gcd(x.address // x.dtype.itemsize, x.shape[3], *starts) % PACK == 0
    return whole and x.steps[3] == 1 and x.shape[3] <= PACK * WARP


def _is_decoding(query: DeviceArray, key: DeviceArray, value: DeviceArray) -> bool:
    return query.shape[2] == 1 and all(map(_is_in_packs, (query, key, value)))


class Attention(Sums):
    def _in_rows(self, x: DeviceArray) -> DeviceArray:
        """With rows that are dense and aligned, padded with zeros, in a dtype that has a kernel."""
        dtype = x.dtype if self.driver.has_mma else float32
        columns = x.shape[3] + -x.shape[3] % (_ROW_ALIGNMENT // dtype.itemsize)
        starts = (stride for size, stride in zip(x.shape, x.strides[:3], strict=False) if size > 1)
        if columns > x.shape[3]:
            out = self.full((*x.shape[:3], columns), dtype, 0)
            self.copy_(out.narrow(3, 0, x.shape[3]), x)
            return out
        if (dtype, 1) == (x.dtype, x.steps[3]) and not math.gcd(
            x.address, *starts
        ) % _ROW_ALIGNMENT:
            return x
        return self.copy(x, dtype, (0, 1, 2, 3))

    def _tiled(
        self, kernel: str, sizes: Fields, like: DeviceArray, columns: int, *rest: Any
    ) -> DeviceArray:
        """Launches a kernel for a result with the rows and dtype of `like`, and as many columns."""
        # Heads that were split from a projection go back into one without a copy.
        order = (0, 2, 1, 3) if 0 < like.strides[1] < like.strides[2] else None
        out = self.empty((*like.shape[:3], columns), like.dtype, order)
        depth = 128 if like.dtype != float32 and max(sizes[5:7]) > 64 else 64
        blocks = (
            math.prod(out.shape[:2])
            * ceil_div(out.shape[2], _BLOCK_ROWS)
            * ceil_div(columns, depth)
        )
        name = f"{kernel}_{like.dtype.name}x{depth}"
        self._launch(name, blocks * BLOCK, (*sizes, *out.steps[:3]), out, *rest)
        return out

    def _unpadded(self, x: DeviceArray, columns: int, dtype: DType) -> DeviceArray:
        if (columns, dtype) == (x.shape[3], x.dtype):
            return x
        return self.copy(x.narrow(3, 0, columns), dtype, (0, 1, 2, 3))

    @implements(*FLOATS)
    @planned()
    def attention_forward(
        self,
        query: DeviceArray,
        key: DeviceArray,
        value: DeviceArray,
        mask: DeviceArray | None,
        seed: DeviceArray | None,
        scale: float,
        causal: bool,
        dropout_p: float,
    ) -> tuple[DeviceArray, ...]:
        if seed is not None or not _is_decoding(query, key, value):
            return self._forward_in_tiles(query, key, value, mask, seed, scale, causal, dropout_p)
        heads, width = query.shape[:3], value.shape[3]
        out = self.empty((*heads, width), query.dtype)
        statistics = self.empty(heads, float32), self.empty(heads, float32)
        sizes = (*_sizes(query, key, value, mask, causal), *(0,) * 6)
        lanes = 1 << (max(query.shape[3], width) // PACK - 1).bit_length()
        matrix = 1 if causal else key.shape[2], width
        rest = sizes, out, *statistics, query, key, value, mask, scale
        self._in_parts("attention_decode", matrix, lanes, math.prod(heads), PACK + 2, *rest)
        return out, *statistics

    def _forward_in_tiles(self, *args: Any) -> tuple[DeviceArray, ...]:
        query, key, value, mask, seed, scale, causal, dropout_p = args
        q, k, v = map(self._in_rows, (query, key, value))
        statistics = self.empty(q.shape[:3], float32), self.empty(q.shape[:3], float32)
        sizes = (*_sizes(q, k, v, mask, causal), 0, 0, 0)
        rest = *statistics, q, k, v, mask, scale, seed, *arguments.dropout(dropout_p)
        out = self._tiled("attention", sizes, q, v.shape[3], *rest)
        return self._unpadded(out, value.shape[3], query.dtype), *statistics

    @implements(*FLOATS)
    @planned()
    def attention_backward(
        self,
        grad: DeviceArray,
        query: DeviceArray,
        key: DeviceArray,
        value: DeviceArray,
        mask: DeviceArray | None,
        seed: DeviceArray | None,
        out: DeviceArray,
        peaks: DeviceArray,
        shares: DeviceArray,
        scale: float,
        causal: bool,
        dropout_p: float,
    ) -> tuple[DeviceArray, ...]:
        if query.shape[2] == 1:  # The tiles need the peaks of scores that round as theirs do.
            given = query, key, value, mask, seed, scale, causal, dropout_p
            out, peaks, shares = self._forward_in_tiles(*given)
        g, q, k, v = map(self._in_rows, (grad, query, key, value))
        out = out if out.steps[3] == 1 else self._dense(out)
        deltas, team = self.empty(peaks.shape, float32), team_for(out.shape[3])
        walk = arguments.walk(deltas.shape, None, g.steps[:3], out.steps[:3])
        self._launch(
            "attention_deltas", deltas.size * team, walk, out.shape[3], team, deltas, g, out
        )
        sizes = (*_sizes(q, k, v, mask, causal), *g.steps[:3])
        known = self._dense(peaks), self._dense(shares), deltas
        rest = g, q, k, v, mask, *known, scale, seed, *arguments.dropout(dropout_p)
        grads = (
            self._tiled("attention_query_grad", sizes, q, q.shape[3], *rest, False),
            self._tiled("attention_key_grad", sizes, k, k.shape[3], *rest, False),
            self._tiled("attention_key_grad", sizes, v, v.shape[3], *rest, True),
        )
        pairs = zip(grads, (query, key, value), strict=True)
        return tuple(self._unpadded(x, like.shape[3], like.dtype) for x, like in pairs)
