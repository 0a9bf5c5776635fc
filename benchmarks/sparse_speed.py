"""Times sparse matmul and steps on a large embedding table, beside PyTorch.

python benchmarks/sparse_speed.py [--rounds 7] [--threads 2]

The two take turns in one process, on the same data, and their results are compared first. A
ratio is the median over rounds of PyTorch's time over ferrule's. Exits 1 if a target is missed.
"""

import argparse
import itertools
import os
import statistics
import sys
import time
import warnings

import numpy as np
import torch

import ferrule

SIDE, DENSITY = 4096, 0.01
ROWS, FEWER_ROWS, WIDTH, BATCH = 5_000_000, 1_000_000, 32, (512, 16)
SECONDS_EACH = 0.04
# A table five times the size misses the cache more often, but must not cost in proportion.
MAX_GROWTH = 1.5


def matmul(framework, columns):
    rng = np.random.default_rng(0)
    kept = rng.random((SIDE, SIDE), np.float32) < DENSITY
    starts, values = np.append(0, kept.sum(1).cumsum()), rng.standard_normal(kept.sum(), np.float32)
    parts = map(framework.tensor, (starts, kept.nonzero()[1], values))
    a = framework.sparse_csr_tensor(*parts, kept.shape)
    b = framework.tensor(rng.standard_normal((SIDE, columns), np.float32))
    return lambda: a @ b


def step(framework, kind, rows):
    """Lookup, a loss, backward and update. The batches are too many to stay in the cache."""
    rng = np.random.default_rng(0)
    weight = framework.tensor(rng.standard_normal((1000, WIDTH), np.float32)).repeat(
        rows // 1000, 1
    )
    table = framework.nn.Embedding.from_pretrained(weight, freeze=False, sparse=True)
    optimizer = getattr(framework.optim, kind)(table.parameters(), lr=0.01)
    batches = itertools.cycle(list(framework.tensor(rng.integers(rows, size=(400, *BATCH)))))
    target = framework.tensor(rng.standard_normal((BATCH[0], WIDTH), np.float32))

    def run():
        optimizer.zero_grad()
        loss = framework.nn.functional.mse_loss(table(next(batches)).sum(1), target)
        loss.backward()
        optimizer.step()
        return loss.detach()

    return run


def seconds(work):
    time.sleep(0.02)  # The other library's threads spin for a while.
    work()
    start, count = time.perf_counter(), 0
    while (spent := time.perf_counter() - start) < SECONDS_EACH:
        work()
        count += 1
    return spent / count


def compare(first, second, rounds):
    """The median time of each, and the sorted ratios of the second's to the first's."""
    pairs = [(seconds(first), seconds(second)) for _ in range(rounds)]
    return *map(statistics.median, zip(*pairs, strict=True)), sorted(b / a for a, b in pairs)


def beside_pytorch(name, ours, theirs, target, rounds):
    for _ in range(3):
        np.testing.assert_allclose(ours().numpy(), theirs().numpy(), rtol=1e-4, atol=1e-4)
    own, peer, ratios = compare(ours, theirs, rounds)
    print(
        f"{name}: {own * 1e3:.2f} ms, PyTorch {peer * 1e3:.2f} ms, "
        f"{statistics.median(ratios):.2f}x ({ratios[0]:.2f} to {ratios[-1]:.2f}), target {target}x"
    )
    return statistics.median(ratios) >= target


def table_targets(kind, rounds):
    ours = step(ferrule, kind, ROWS)
    is_fast = beside_pytorch(f"{kind} step", ours, step(torch, kind, ROWS), 1.5, rounds)
    growth = statistics.median(compare(step(ferrule, kind, FEWER_ROWS), ours, rounds)[2])
    print(f"  {growth:.2f} times as long as with {FEWER_ROWS:,} rows")
    return is_fast and growth <= MAX_GROWTH


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    args = parser.parse_args()
    warnings.filterwarnings("ignore", "Sparse (CSR|invariant)")
    for framework in (ferrule, torch):
        framework.set_num_threads(args.threads)
    met = []
    for columns in (1, 16, 64, 256):
        sides = (matmul(framework, columns) for framework in (ferrule, torch))
        met.append(beside_pytorch(f"CSR by {columns} columns", *sides, 1, args.rounds))
    met += [table_targets(kind, args.rounds) for kind in ("SGD", "Adagrad", "SparseAdam")]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
