"""Looks for slow ops: eager ferrule beside PyTorch, at a small and a large size, in float32.

python benchmarks/op_sweep.py [--table] [NAME ...]

By default it times the common ops, on 16 by 16 and 1,024 by 1,024 matrices. With --table it times
each case in the tests' table instead: as it is, and repeated to about 250,000 elements where some
dimension of its inputs can grow. No gradient is recorded. A figure is PyTorch's best time over
ferrule's, from turns in one process.
"""

import argparse
import functools
import statistics
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import torch

import ferrule

TARGET = 0.8
SIDES, LARGE_CASE = (16, 1024), 250_000
TURNS, SECONDS_A_TURN = 2, 0.003
# Each library's idle threads spin for some milliseconds, on cores that the other needs.
SECONDS_TO_SETTLE = 0.012
REFUSALS = (RuntimeError, ValueError, IndexError, TypeError, AssertionError)
# Their work grows faster than their inputs, or their inputs must agree: PyTorch crashes on indices
# of a sparse tensor that do not.
STAY_SMALL = ("attention", "ctc", "lapack", "sparse", "transformer", "multihead", "-lengths")

# a and b are normal, p is positive, v is a row, i is positions in it, j is a matrix of those, mask
# is true at random, and t is there to be written to.
# fmt: off
COMMON = [
    "a + b", "a * 2.0", "a + v", "a / p", "a.T + b", "-a", "a.abs()", "a ** 2", "a ** 3",
    "p ** 1.7", "a.exp()", "p.log()", "p.log1p()", "p.sqrt()", "p.rsqrt()", "a.sin()", "a.cos()",
    "a.erf()",
    "a.floor()", "a.round()", "a.sign()", "a.relu()", "a.sigmoid()", "a.tanh()", "F.gelu(a)",
    "F.silu(a)", "F.leaky_relu(a)", "a.clamp(0, 1)", "a.maximum(b)", "a.lerp(b, 0.1)",
    "a.addcmul(a, b)", "a.add(b, alpha=2)", "a > b", "a == 0", "a.isnan()", "mask & mask",
    "m.where(mask, a, b)", "a.masked_fill(mask, 0)", "a.tril()",
    "t.mul_(1.0)", "t.mul_(one)", "t.add_(b)", "t.add_(b, alpha=0.5)", "t.addcmul_(a, b)",
    "t.lerp_(b, 0.1)", "t.clamp_(0, 1)", "t.relu_()", "t.zero_()", "t.copy_(a)",
    "t.masked_fill_(mask, 0)", "t.index_copy_(0, i[:1], a[:1])", "t.index_add_(0, i, a)",
    "t.scatter_add_(1, j, a)",
    "a.sum()", "a.sum(0)", "a.sum(1)", "a.mean(1)", "a.var(1)", "a.std()", "a.norm()", "a.max()",
    "a.amax(0)", "a.max(1)", "a.argmax(1)", "a.argmin(1)", "a.logsumexp(1)", "mask.any()",
    "mask.sum()", "a.cumsum(0)", "a.cumsum(1)", "a.topk(5)", "a.view(-1).topk(50)", "a.sort()",
    "a.softmax(1)", "a.softmax(0)", "a.log_softmax(1)", "F.layer_norm(a, v.shape, v, v)",
    "F.rms_norm(a, v.shape, v)", "F.normalize(a)", "F.cross_entropy(a, i)", "F.mse_loss(a, b)",
    "F.binary_cross_entropy_with_logits(a, p)", "F.dropout(a)", "F.embedding(i, a)",
    "F.linear(a, b, v)", "a @ v",
    "a.clone()", "a.T.contiguous()", "a.half()", "a.bfloat16()", "a.double()", "j.float()",
    "mask.float()", "m.cat([a, b], 1)", "m.stack([a, b])", "a.repeat(2, 1)", "a.flip(1)",
    "a.roll(1, 1)", "F.pad(a, (1, 1))", "a[i]", "a[:, i]", "a[mask]", "a.gather(1, j)",
    "a.index_select(0, i)", "m.zeros(a.shape)", "m.arange(a.numel())", "m.rand(a.shape)",
    "m.randn(a.shape)", "j.topk(5)",
]
# fmt: on


def common_runs(expression, side):
    rng = np.random.default_rng(0)
    a, b, t = rng.standard_normal((3, side, side), np.float32)
    j = rng.integers(side, size=(side, side))
    arrays = {"a": a, "b": b, "t": t, "p": abs(a) + 0.1, "v": b[0], "i": j[0], "j": j}
    arrays |= {"mask": a > b, "one": np.ones_like(a)}
    scopes = (
        {"m": m, "F": m.nn.functional} | {name: m.tensor(x) for name, x in arrays.items()}
        for m in (torch, ferrule)
    )
    return [eval(f"lambda: {expression}", scope) for scope in scopes]


def enlarged(arrays):
    """Ways to repeat them: the same dimension of all that share its size, or of the first alone."""
    if not arrays or not arrays[0].size or not arrays[0].ndim:
        return
    count = LARGE_CASE // max(x.size for x in arrays)
    for dim in (0, -1, 1, -2) if count > 1 else ():
        if -arrays[0].ndim <= dim < arrays[0].ndim:
            fits = [
                -x.ndim <= dim < x.ndim and x.shape[dim] == arrays[0].shape[dim] for x in arrays
            ]
            for chosen in (fits, [True] + [False] * (len(arrays) - 1)):
                pairs = zip(arrays, chosen, strict=True)
                yield [np.concatenate([x] * count, dim) if grows else x for x, grows in pairs]


def case_runs(case, is_large):
    """None if there are no inputs that it takes."""
    if is_large and any(part in case.name for part in STAY_SMALL):
        return None
    drawn = case.draw(np.random.default_rng(0))
    is_large_already = any(x.size > LARGE_CASE // 2 for x in drawn)
    for arrays in enlarged(drawn) if is_large and not is_large_already else [drawn]:
        if is_large and not fits_in_memory(case, drawn, arrays):
            continue
        runs = [
            functools.partial(case.function, m, *map(m.tensor, arrays)) for m in (torch, ferrule)
        ]
        try:
            for run in runs:
                run()
        except REFUSALS:
            continue
        return runs
    return None


def fits_in_memory(case, drawn, arrays):
    """Whether its result grows no faster than its inputs, as a product of two large ones would."""
    doubled = [
        y[tuple(slice(2 * size) for size in x.shape)] if y.ndim else y
        for x, y in zip(drawn, arrays, strict=True)
    ]
    try:
        small, twice = (
            case.function(torch, *map(torch.tensor, x)).numel() for x in (drawn, doubled)
        )
    except REFUSALS:
        return False
    return twice <= 2.5 * small


def speed_up(runs, settles):
    if runs is None:
        return None
    best = [np.inf, np.inf]
    for _ in range(TURNS):
        for side, run in enumerate(runs):
            run()
            deadline = time.perf_counter() + SECONDS_A_TURN + SECONDS_TO_SETTLE * settles
            while (start := time.perf_counter()) < deadline:
                run()
                best[side] = min(best[side], time.perf_counter() - start)
    return best[0] / best[1]


def rows(uses_table):
    if not uses_table:
        return [(x, lambda large, x=x: common_runs(x, SIDES[large])) for x in COMMON]
    sys.path.insert(0, str(Path(__file__).parents[1] / "framework" / "tests"))
    from op_cases import CASES

    return [(case.name, functools.partial(case_runs, case)) for case in CASES]


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--table", action="store_true", help="time the tests' table of cases")
    parser.add_argument("names", nargs="*", help="only the rows that contain one of these")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(ferrule.get_num_threads())
    print(f"{'':44}{'small':>7}{'large':>7}")
    found = [], []
    for name, make in rows(args.table):
        if any(part in name for part in args.names or [""]):
            with torch.no_grad(), ferrule.no_grad():
                ratios = [speed_up(make(large), large) for large in (False, True)]
            print(
                f"{name:44}" + "".join(f"{x:7.2f}" if x else f"{'-':>7}" for x in ratios),
                flush=True,
            )
            for column, ratio in zip(found, ratios, strict=True):
                column.extend([ratio] if ratio else [])
    for size, ratios in zip(("small", "large"), found, strict=True):
        if ratios:
            met, median = sum(x >= TARGET for x in ratios), statistics.median(ratios)
            print(
                f"{size}: {met} of {len(ratios)} reach {TARGET}x, and the median is {median:.2f}x"
            )


if __name__ == "__main__":
    main()
