"""A workspace, and what it asks of the sandbox that runs its commands."""

import contextlib
import shlex
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Protocol

from wainwright.config.fields import Container
from wainwright.sandbox.untrusted_files import MAX_REPORT_BYTES, plain_file
from wainwright.util.cache import Cache, remove
from wainwright.util.strict_shell import strict

TOOLS_ROOT = "/opt/wainwright"
KEPT_FAILURES = 8


@dataclass(frozen=True, kw_only=True)
class Mount:
    source: Path
    target: str
    writable: bool = False


class Sandbox(Protocol):
    @property
    def name(self) -> Literal["docker", "host"]: ...

    def locate(self, mount: Mount) -> str:
        """Where a command finds the mount's source."""

    def base_environment(self, image: str | None) -> dict[str, str]:
        """What is set before wainwright adds anything. Always has PATH."""

    def run(self, script: str, space: "Workspace") -> int:
        """Runs a POSIX shell script, with this process's output, and returns its exit code.

        After that nothing runs in the workspace, and its files are the calling user's.
        """

    def interact(self, script: str, space: "Workspace") -> int:
        """Runs a script on the user's terminal."""


@dataclass(kw_only=True)
class Workspace:
    """A writable folder, and all else that the commands in it can see."""

    sandbox: Sandbox
    folder: Path
    image: str | None
    container: Container
    as_root: bool = False
    confined: bool = False
    """Whether it is to run untrusted code."""
    engine_arguments: tuple[str, ...] = ()
    keeps_entrypoint: bool = False
    """Whether commands pass through the image's own, which may set up its compiler."""
    env: dict[str, str] = field(default_factory=dict)
    mounts: list[Mount] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.work = self.mount(self.folder, "/work", writable=True)
        (self.folder / "home").mkdir(parents=True, exist_ok=True)
        self.env = self.sandbox.base_environment(self.image) | {"HOME": f"{self.work}/home"}

    def mount(self, source: Path, target: str, *, writable: bool = False) -> str:
        """Makes a file or folder visible, and returns the path that commands know it by."""
        mount = Mount(source=source, target=target, writable=writable)
        if mount not in self.mounts:
            self.mounts.append(mount)
        return self.sandbox.locate(mount)

    def add_program(self, name: str, *command: str, folder: str = "bin") -> None:
        """Writes a program, inside the workspace, that runs `command` with its own arguments."""
        path = self.folder / folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n', encoding="utf-8")
        path.chmod(0o755)

    def prepend(self, variable: str, *folders: str) -> None:
        if folders:
            self.env[variable] = ":".join(filter(None, [*folders, self.env.get(variable)]))

    def run(self, script: str) -> int:
        return self.sandbox.run(script, self)

    def read(self, name: str, limit: int = MAX_REPORT_BYTES) -> bytes | None:
        """A file that a command wrote, if it did."""
        path = plain_file(self.folder, name, limit)
        return path.read_bytes() if path else None


@contextlib.contextmanager
def work_folder(cache: Cache, name: str, *, fresh: bool = True) -> Iterator[Path]:
    """A folder at a path that is the same in each run. It is kept only if the block fails."""
    with cache.lock(work_lock(name)):
        folder = cache.root / "work" / name
        if fresh:
            remove(folder)
        _remove_old_failures(cache)
        yield folder
        if fresh:
            remove(folder)


def _remove_old_failures(cache: Cache) -> None:
    left = []
    for folder in (cache.root / "work").glob("*"):
        with contextlib.suppress(OSError), cache.lock(work_lock(folder.name), wait=False):
            left.append((folder.stat().st_mtime_ns, folder))
    for _, folder in sorted(left, reverse=True)[KEPT_FAILURES - 1 :]:
        with contextlib.suppress(OSError), cache.lock(work_lock(folder.name), wait=False):
            remove(folder)


def work_lock(name: str) -> str:
    return f"work-{name}"


def configured_mounts(container: Container, root: Path) -> list[Mount]:
    mounts = []
    for text in (*container.mounts, *container.public_mounts):
        source, target, *mode = text.split(":")
        path = (root / Path(source).expanduser()).resolve()
        mounts.append(Mount(source=path, target=target, writable=mode == ["rw"]))
    return mounts


def shell_script(exports: Iterable[tuple[str, str]], folder: str, commands: Iterable[str]) -> str:
    """Runs each command in its own shell, as cibuildwheel does, until one fails.

    The exported values are in shell syntax already.
    """
    lines = ["set -e", f"cd {shlex.quote(folder)}"]
    lines += [f"export {name}={value}" for name, value in exports]
    for command in filter(None, commands):
        lines += [f"printf '    + %s\\n' {shlex.quote(command)}", strict(command)]
    return "\n".join(lines)
