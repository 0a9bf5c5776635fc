"""A side's pytest process, as the coordinator sees it. It runs only while it owes an answer."""

from __future__ import annotations

import contextlib
import ctypes
import json
import os
import signal
import socket
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from .channel import Channel, Message

_PR_SET_PDEATHSIG = 1
_TAIL_BYTES = 4000
_GRACE_SECONDS = 5


@dataclass(frozen=True)
class Side:
    name: str
    python: str
    modules: Sequence[str] = ()
    """Top-level names that must come from this Python's own site-packages."""
    environment: Mapping[str, str] = field(default_factory=dict)

    def variables(self) -> dict[str, str]:
        """As if its environment were activated, for benchmarks that start programs."""
        path = f"{Path(self.python).parent}{os.pathsep}{os.environ.get('PATH', os.defpath)}"
        return {**os.environ, "PATH": path, **self.environment}


@dataclass(frozen=True)
class Suite:
    path: str
    arguments: Sequence[str] = ()
    """For pytest."""
    patience: float = 300
    """The seconds that a side may take over one answer."""


def _prepare(core: int | None) -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    # A group of its own, so that the processes which it starts are stopped with it.
    os.setpgid(0, 0)
    if core is not None:
        os.sched_setaffinity(0, {core})


class Worker:
    def __init__(self, side: Side, suite: Suite, seed: int, core: int | None) -> None:
        self.alive = True
        self._patience = suite.patience
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        ours, theirs = socket.socketpair()
        order = {
            "channel": theirs.fileno(),
            "modules": side.modules,
            "suite": suite.path,
            "arguments": suite.arguments,
        }
        with theirs:
            self._process = subprocess.Popen(
                [side.python, "-m", f"{__package__}.side", json.dumps(order)],
                env={"PYTHONHASHSEED": str(seed), **side.variables()},
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=self._output,
                pass_fds=[theirs.fileno()],
                preexec_fn=lambda: _prepare(core),  # noqa: PLW1509
            )
        ours.settimeout(suite.patience)
        self._channel = Channel(ours)

    def ask(self, **message: object) -> Message:
        self.resume()
        with contextlib.suppress(OSError):  # `listen` finds out why.
            self._channel.send(**message)
        return self.listen()

    def resume(self) -> None:
        self._signal(signal.SIGCONT)

    def await_exit(self) -> None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_GRACE_SECONDS)

    def listen(self) -> Message:
        """If the process dies or hangs, the answer is a failed outcome."""
        try:
            answer = self._channel.receive()
        except (EOFError, ConnectionError):
            return self._failure(None)
        except socket.timeout:  # noqa: UP041
            return self._failure(f"no answer within {self._patience:g} s")
        # Idle thread pools spin, and would take the cores from the side that is timed next.
        self._signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self._process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        return answer

    def close(self) -> None:
        self._end()
        self._channel.close()
        self._output.close()

    def _failure(self, reason: str | None) -> Message:
        if reason is None:
            # The channel closes a moment before the last of the output is written.
            self.await_exit()
        code = self._end()
        self._output.seek(max(0, self._output.tell() - _TAIL_BYTES))
        detail = self._output.read().decode(errors="replace").strip()
        return {"outcome": "failed", "reason": reason or _cause(code, detail), "detail": detail}

    def _end(self) -> int:
        self._signal(signal.SIGKILL)
        self.alive = False
        return self._process.wait()

    def _signal(self, number: int) -> None:
        if self.alive:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, number)


def _cause(code: int, output: str) -> str:
    if code < 0:
        return f"the process was killed: {signal.strsignal(-code)}"
    if code == 0:
        return "the process exited before its work was done"
    lines = output.splitlines()
    errors = [line for line in lines if line.startswith("E ") or "error" in line.lower()]
    said = (errors or lines or ["it said nothing"])[-1].removeprefix("E ").strip()
    return f"pytest exited with {code}: {said}"
