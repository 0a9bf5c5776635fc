"""Training, as a solver file describes it."""

from __future__ import annotations

import logging
import math
import shlex
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ferrule
from ferrule import Tensor
from ferrule.caffe._data import Sources
from ferrule.caffe._fillers import Values
from ferrule.caffe._net import Net, PathLike, load_weights
from ferrule.caffe._paths import find
from ferrule.caffe._rates import rate
from ferrule.caffe._schema import choice
from ferrule.caffe._scoring import Scorer, described
from ferrule.caffe._snapshots import Progress, check_writable, earlier_weights, read_caffe_state
from ferrule.caffe._solver_file import nets_of, read_solver
from ferrule.caffe._updates import Updater
from ferrule.caffe._weights import is_checkpoint

log = logging.getLogger("ferrule.caffe")


class Solver:
    """Trains `net`, tests `test_nets`, and logs to the "ferrule.caffe" logger.

    `data` is a folder that stands in for the nets' databases, and `device` for `solver_mode`.
    Other keywords replace the file's fields, as in `max_iter=100`.
    """

    def __init__(
        self,
        path: PathLike,
        *,
        data: PathLike | None = None,
        device: str | None = None,
        **fields: Any,
    ) -> None:
        self._path = Path(path).expanduser()
        self._options = p = read_solver(self._path, fields)
        if p.random_seed >= 0:
            ferrule.manual_seed(p.random_seed)
        sources = Sources(Path(data).expanduser() if data else None)
        self.net, self.test_nets = nets_of(p, self._path, sources)
        if not self.net.loss_weights or not self.net._learned:
            lacks = "weights to learn" if self.net.loss_weights else "loss"
            raise ValueError(f"{self.net._path} has no {lacks} in the TRAIN phase")
        for name in (name for names in p.weights for name in names.split(",")):
            self.load_weights(find(name.strip(), self._path))
        nets, device = [self.net, *self.test_nets], device or self._device()
        for net in nets:
            net.to(device)
        self._scorers = list(map(Scorer, self.test_nets))
        self._learn = ferrule.compile(_learner(self.net))
        self._updater = Updater(p, self.net._learned)
        self._progress = Progress(nets, p.average_loss)
        self._saved: Path | None = None
        self._checkpoint = ferrule.Checkpoint(
            net=self.net, updater=self._updater, progress=self._progress
        )
        self._last_shown = self.iteration, time.perf_counter()

    def _device(self) -> str:
        if choice(self._options, "solver_mode") == "CPU":
            return "cpu"
        if not ferrule.cuda.is_available():
            log.warning("The solver asks for a GPU, but there is none to use: training on the CPU")
            return "cpu"
        return f"cuda:{self._options.device_id}"

    @property
    def iteration(self) -> int:
        """How many updates there have been."""
        return self._progress.iteration

    def step(self, iterations: int = 1) -> float:
        """Updates, with the tests, logs and snapshots that fall due. Returns the latest loss."""
        p, loss = self._options, math.nan
        for _ in range(iterations):
            if self._is_due(p.test_interval) and (self.iteration or p.test_initialization):
                self.test()
            results = [self._learn(*self.net.next_batch()) for _ in range(p.iter_size)]
            loss = sum(each.item() for _, each in results) / p.iter_size
            self._progress.losses.append(loss)
            if not math.isfinite(loss):
                self.net.zero_grad()
                raise RuntimeError(
                    f"the loss is {loss} at iteration {self.iteration}; try a lower base_lr"
                )
            if self._is_due(p.display):
                self._show(results[-1][0])
            self._updater.step(rate(p, self.iteration), self.iteration)
            self._progress.iteration += 1
            if self._is_due(p.snapshot):
                self.snapshot()
        return loss

    def solve(self, should_stop: Callable[[], bool] = lambda: False) -> bool:
        """Trains up to `max_iter`, and returns True.

        If told to stop first, or if the data fails, takes a snapshot.
        """
        p, start = self._options, self.iteration
        self._check_snapshots()
        log.info("Solving %s, with the %s policy", self.net.name or self.net._path, p.lr_policy)
        try:
            while self.iteration < p.max_iter and not should_stop():
                self.step()
        except (IndexError, OSError, ValueError):  # from bad data, which leaves the weights sound
            self.net.zero_grad()
            if self.iteration > start:
                self._snapshot_once()
            raise
        stopped = self.iteration < p.max_iter
        if stopped or p.snapshot_after_train:
            self._snapshot_once()
        if stopped:
            state = shlex.quote(str(self._snapshot_path(".solverstate")))
            log.info("Stopped. To go on, add: --snapshot %s", state)
            return False
        if self._progress.losses:
            log.info("Iteration %d, loss = %g", self.iteration, self._smoothed_loss())
        self.test()
        log.info("Optimization Done.")
        return True

    def _check_snapshots(self) -> None:
        p, first = self._options, self._snapshot_path("")
        if choice(p, "snapshot_format") == "HDF5":
            log.warning("The solver asks for HDF5, but snapshots will be in the usual formats")
        if not p.snapshot and not p.snapshot_after_train:
            return
        check_writable(first.parent)
        for number, path in earlier_weights(first):
            is_due = (p.snapshot and number % p.snapshot == 0) or (
                p.snapshot_after_train and number == p.max_iter
            )
            if is_due and self.iteration < number <= p.max_iter:
                log.warning("This run will replace %s; to keep it, pass --snapshot-prefix", path)
                return

    def test(self) -> list[dict[str, Values]]:
        """The mean of each output of each test net, over its `test_iter` batches."""
        scores = []
        for number, scorer in enumerate(self._scorers):
            log.info("Iteration %d, Testing net (#%d)", self.iteration, number)
            scores.append(scorer(self._options.test_iter[number]))
            if self._options.test_compute_loss:
                log.info("Test loss: %g", scorer.loss)
            for position, text in enumerate(described(scorer.net, scores[-1])):
                log.info("    Test net output #%d: %s", position, text)
        return scores

    def snapshot(self) -> Path:
        """Writes the weights as a .caffemodel, and the whole run beside it. Returns the latter."""
        weights, state = self._snapshot_path(".caffemodel"), self._snapshot_path(".solverstate")
        self._checkpoint.save(state)
        self.net.save_weights(weights)
        self._saved = state.resolve()
        log.info("Snapshotting to %s and %s", weights, state)
        return state

    def _snapshot_once(self) -> None:
        """Leaves alone the file that was just written, or just resumed from."""
        if self._snapshot_path(".solverstate").resolve() != self._saved:
            self.snapshot()

    def load_weights(self, path: PathLike) -> None:
        """As `Net.load_weights`, for the test nets as well."""
        load_weights([self.net, *self.test_nets], Path(path).expanduser())

    def restore(self, path: PathLike) -> None:
        """Goes on from a snapshot, exactly as the run that wrote it would have.

        One of Caffe's own holds no place in the data, and no random numbers.
        """
        path = Path(path).expanduser()
        if ".caffemodel" in path.suffixes:
            raise ValueError(
                f"cannot resume from {path}; to start from a .caffemodel, use --weights"
            )
        try:
            if is_checkpoint(path):
                self._checkpoint.load(path)
            else:
                self._restore_caffes(path)
        except (RuntimeError, ValueError) as error:
            raise ValueError(f"cannot resume from {path}: {error}") from error
        self._last_shown = self.iteration, time.perf_counter()
        self._saved = path.resolve()
        log.info("Resuming from %s, at iteration %d", path, self.iteration)

    def _restore_caffes(self, path: Path) -> None:
        state = read_caffe_state(path)
        blobs = list(dict.fromkeys(x for layer in self.net._layers() for x in layer.blobs))
        history = self._updater.state_of(blobs, state.history)
        self.load_weights(state.weights)
        self._updater.load_state_dict(history)
        self._progress.iteration = state.iteration

    def _snapshot_path(self, suffix: str) -> Path:
        given = self._options.snapshot_prefix
        prefix = Path(given).expanduser() if given else self._path.with_suffix("")
        if given.endswith("/") or prefix.is_dir():
            prefix /= self._path.stem
        return Path(f"{prefix}_iter_{self.iteration}{suffix}")

    def _is_due(self, interval: int) -> bool:
        return interval > 0 and self.iteration % interval == 0

    def _smoothed_loss(self) -> float:
        return sum(self._progress.losses) / len(self._progress.losses)

    def _show(self, tops: dict[str, Tensor]) -> None:
        (before, then), now = self._last_shown, time.perf_counter()
        self._last_shown, count = (self.iteration, now), self.iteration - before
        speed = f" ({count / (now - then):.4g} iter/s)" if count else ""
        log.info("Iteration %d%s, loss = %g", self.iteration, speed, self._smoothed_loss())
        outputs = {name: top.cpu().numpy() for name, top in tops.items()}
        for position, text in enumerate(described(self.net, outputs)):
            log.info("    Train net output #%d: %s", position, text)
        log.info("Iteration %d, lr = %g", self.iteration, rate(self._options, self.iteration))


def _learner(net: Net) -> Callable[..., tuple[dict[str, Tensor], Tensor]]:
    def learn(*inputs: Tensor) -> tuple[dict[str, Tensor], Tensor]:
        outputs, loss = net(*inputs)
        if not loss.requires_grad:
            raise ValueError(f"{net._path}: the loss depends on no weight that is learned")
        loss.backward()
        return {name: top.detach() for name, top in outputs.items()}, loss.detach()

    return learn
