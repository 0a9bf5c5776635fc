"""Times a LeNet training step in ferrule and in PyTorch, and exits 1 if ferrule is slower.

Each side has a process of its own, with the same weights, batches and thread count. They take
turns, so that drift in the machine's speed falls on all alike, and whoever waits is stopped with
SIGSTOP, so that its spinning threads take nothing from the one being timed.
"""

from __future__ import annotations

import argparse
import importlib
import importlib.util
import itertools
import math
import multiprocessing
import os
import signal
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from importlib import metadata
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

FERRULE, DEFAULT, TUNED = "ferrule", "PyTorch", "PyTorch, channels last, fused SGD"
BATCH_SIZE = 64
STEPS_PER_TURN = 20


def training_step(side: str, threads: int) -> Callable[[], float]:
    """The two frameworks share their names, so one definition serves both."""
    framework: Any = importlib.import_module("ferrule" if side == FERRULE else "torch")
    framework.set_num_threads(threads)
    nn, rng = framework.nn, np.random.default_rng(0)
    model = nn.Sequential(
        *(nn.Conv2d(1, 20, 5), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(20, 50, 5), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(800, 500), nn.ReLU(), nn.Linear(500, 10)),
    )
    for weights in model.state_dict().values():
        weights.copy_(framework.tensor(rng.normal(0, 0.05, weights.shape)))
    # More random labels than a run can learn: gradients that fade to denormals would skew times.
    images = framework.tensor(rng.standard_normal((100, BATCH_SIZE, 1, 28, 28), np.float32))
    labels = framework.tensor(rng.integers(10, size=(100, BATCH_SIZE)))
    batches = itertools.cycle(zip(images, labels, strict=True))
    options = {}
    if side == TUNED:
        model, options = model.to(memory_format=framework.channels_last), {"fused": True}
    optimizer = framework.optim.SGD(model.parameters(), lr=0.001, momentum=0.9, **options)

    def step() -> float:
        x, y = next(batches)
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        return float(loss.item())

    return step


def serve(side: str, threads: int, parent: Connection) -> None:
    """Answers each request with the median time of a turn's steps, and the last loss."""
    step = training_step(side, threads)
    while parent.recv():
        times = []
        for _ in range(STEPS_PER_TURN):
            started = time.perf_counter()
            loss = step()
            times.append(time.perf_counter() - started)
        parent.send((statistics.median(times), loss))


@contextmanager
def contestant(side: str, threads: int) -> Iterator[Callable[[], tuple[float, float]]]:
    """Yields a function that lets this side take a turn."""
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(
        target=serve, args=(side, threads, theirs)
    )
    process.start()
    theirs.close()
    pid = process.pid
    assert pid is not None

    def turn() -> tuple[float, float]:
        os.kill(pid, signal.SIGCONT)
        try:
            ours.send(True)
            seconds, loss = ours.recv()
        except (EOFError, OSError):
            sys.exit(f"error: the process that runs {side} failed; see above")
        os.kill(pid, signal.SIGSTOP)
        return seconds, loss

    try:
        yield turn
    finally:
        process.kill()
        process.join()


def main() -> int:
    parser = argparse.ArgumentParser(description="Times a LeNet training step beside PyTorch.")
    parser.add_argument("--rounds", type=int, default=15, help="turns for each side")
    parser.add_argument("--threads", type=int, help="default: one for each available processor")
    args = parser.parse_args()
    if args.rounds < 1 or (args.threads is not None and args.threads < 1):
        parser.error("--rounds and --threads must be 1 or more")
    for package in ("ferrule", "torch"):
        if importlib.util.find_spec(package) is None:
            parser.error(f"{package} is not installed")
    import ferrule

    threads = args.threads or ferrule.get_num_threads()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # Leaves no stopped process behind.
    with ExitStack() as stack:
        turns = {s: stack.enter_context(contestant(s, threads)) for s in (FERRULE, DEFAULT, TUNED)}
        losses = {side: turn()[1] for side, turn in turns.items()}  # also the warm-up
        if not all(math.isclose(loss, losses[FERRULE], rel_tol=1e-3) for loss in losses.values()):
            sys.exit(f"error: the sides do not compute the same thing; their losses are {losses}")
        rounds = [{side: turn()[0] for side, turn in turns.items()} for _ in range(args.rounds)]

    print(
        f"LeNet training step, batch {BATCH_SIZE}, {threads} threads, "
        f"{ferrule.cpu.instruction_set()}, PyTorch {metadata.version('torch')}"
    )
    ratios = {side: sorted(times[side] / times[FERRULE] for times in rounds) for side in turns}
    for side, each in ratios.items():
        line = f"  {side:<34} {statistics.median(times[side] for times in rounds) * 1e3:6.2f} ms"
        if side != FERRULE:
            line += f"   ferrule is {statistics.median(each):.2f}x as fast"
            line += f" ({each[0]:.2f} to {each[-1]:.2f})"
        print(line)
    return 0 if statistics.median(ratios[DEFAULT]) >= 1 else 1


if __name__ == "__main__":
    sys.exit(main())
