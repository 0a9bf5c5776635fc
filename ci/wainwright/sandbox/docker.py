"""Runs commands in containers, and sees to it that none is left behind.

The engine is reached only through the `docker` command.
"""

import contextlib
import json
import os
import shutil
import socket
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Literal, Unpack

from wainwright.sandbox.containers import (
    HOST_LABEL,
    WORK_LABEL,
    container_arguments,
    mount_argument,
)
from wainwright.sandbox.workspace import Mount, Workspace, work_lock
from wainwright.util import files, process
from wainwright.util.cache import Cache
from wainwright.util.errors import WainwrightError


class EngineError(WainwrightError):
    pass


def docker(doing: str, *arguments: str | Path, **options: Unpack[process.Options]) -> str:
    """Returns what the command printed. `doing` completes "Docker could not"."""
    try:
        return process.capture(
            ["docker", *arguments], failure=f"Docker could not {doing}", **options
        )
    except WainwrightError as error:
        if process.ask(["docker", "version"]).code == 0:
            raise EngineError(str(error)) from None
        raise EngineError(
            f"the Docker engine stopped answering while asked to {doing}",
            tip="Start it and run the same command again. Finished wheels are kept.",
        ) from None


class DockerSandbox:
    name: Literal["docker"] = "docker"

    def __init__(self) -> None:
        """Raises `EngineError` where no engine answers."""
        if not shutil.which("docker"):
            tip = "Install Docker, or pass --builder host."
            raise EngineError("there is no Docker command", tip=tip)
        try:
            answer = process.ask(["docker", "info", "--format={{json .}}"], timeout=20)
        except WainwrightError:
            answer = process.Finished(1, "", "")
        info = {} if answer.code else json.loads(answer.output or "{}")
        if "buildahVersion" in info.get("host", ()):
            raise _podman()
        self.version = info.get("ServerVersion")
        if not self.version:
            denied = "permission denied" in f"{answer.errors} {info.get('ServerErrors')}".lower()
            raise EngineError(
                "this user may not use the Docker engine" if denied else "no Docker engine answers",
                tip="Start Docker, or set DOCKER_HOST, or pass --builder host.",
            )
        self._identity = [
            info.get(key) for key in ("ID", "Name", "ServerVersion", "SecurityOptions")
        ]
        self._has_limits = bool(info.get("MemoryLimit") and info.get("PidsLimit"))
        # A rootless engine maps the container's root to the calling user.
        is_rootless = "rootless" in str(info.get("SecurityOptions"))
        self._caller = "0:0" if is_rootless else f"{os.getuid()}:{os.getgid()}"

    def try_out(self, cache: Cache, image: Callable[[], str], programs: Sequence[Path]) -> None:
        """Raises `EngineError` unless a container can read `programs`, and write to the cache.

        An engine in a virtual machine or on another host may not, or only as the container's root.
        The answer is remembered.
        """
        key = files.fingerprint("engine", self._identity, self._caller, programs)
        if not (user := cache.recall(key)):
            if "podman" in docker("tell its version", "version").lower():
                raise _podman()
            users = dict.fromkeys([self._caller, "0:0"])
            user = next((u for u in users if _shares_files(u, cache, image(), programs)), None)
            if not user:
                raise EngineError(
                    f"the Docker engine's containers cannot use this user's files in {cache.root}"
                    f" and {os.path.commonpath(programs)}",
                    tip="The engine must be on this machine. In Docker Desktop, share those folders"
                    " under Settings, Resources, File sharing.",
                )
            cache.remember(key, user)
        self._caller = user

    def locate(self, mount: Mount) -> str:
        return mount.target

    def base_environment(self, image: str | None) -> dict[str, str]:
        question = ("image", "inspect", "--format={{json .Config.Env}}", str(image))
        declared = json.loads(docker(f"inspect {image}", *question)) or ()
        # The calling user has no entry in the image's /etc/passwd.
        return {"PATH": os.defpath, "USER": "wainwright"} | dict(v.split("=", 1) for v in declared)

    def run(self, script: str, space: Workspace) -> int:
        # The engine's own copy of the output would cost it time and disk for every line.
        with self._command(script, space, "--log-driver=none", "--sig-proxy=false") as command:
            return process.run(command)

    def interact(self, script: str, space: Workspace) -> int:
        terminal = ["--tty"] if sys.stdin.isatty() else []
        with self._command(script, space, "--interactive", *terminal) as command:
            return process.interact(command)

    @contextlib.contextmanager
    def _command(self, script: str, space: Workspace, *flags: str) -> Iterator[list[str]]:
        """Yields the command that runs the script, and then removes its container."""
        if (space.confined or space.container.memory) and not self._has_limits:
            raise EngineError(
                "this Docker engine has no cgroups, so it would ignore the container's limits",
                tip="A rootless engine needs cgroup v2 and systemd for them.",
            )
        try:
            with container_arguments(space, self._caller) as arguments:
                yield [
                    "docker",
                    "run",
                    *flags,
                    *arguments,
                    str(space.image),
                    "/bin/sh",
                    "-c",
                    script,
                ]
        finally:
            _remove(space.folder)
            if space.as_root and self._caller != "0:0":
                docker(
                    "give the workspace back to this user",
                    *("run", "--rm", "--entrypoint=chown", "--user=0:0", "--network=none"),
                    mount_argument(Mount(source=space.folder, target="/work", writable=True)),
                    *(str(space.image), "-hR", self._caller, "/work"),
                )

    def sweep(self, cache: Cache) -> None:
        """Removes the containers of runs that were killed, or whose engine was."""
        listed = _containers(WORK_LABEL, f'{{{{.Label "{WORK_LABEL}"}}}}')
        for folder in set(map(Path, listed)):
            if folder.is_relative_to(cache.root):
                with (
                    contextlib.suppress(BlockingIOError),
                    cache.lock(work_lock(folder.name), wait=False),
                ):
                    _remove(folder)
            elif _is_gone(folder):  # as when a pull request's state has been deleted
                _remove(folder)


def _podman() -> EngineError:
    """It maps users and applies limits by other rules, which the sandbox would have to know."""
    return EngineError(
        "the `docker` command leads to Podman, which wainwright does not drive",
        tip="Install Docker, or pass --builder host.",
    )


def _shares_files(user: str, cache: Cache, image: str, programs: Sequence[Path]) -> bool:
    with cache.scratch() as folder:
        mounts = [Mount(source=path, target=f"/seen/{n}") for n, path in enumerate(programs)]
        script = "".join(f"test -r {mount.target} && " for mount in mounts) + ": > /work/written"
        mounts.append(Mount(source=folder, target="/work", writable=True))
        run = ["docker", "run", "--rm", "--network=none", f"--user={user}"]
        process.ask([*run, *map(mount_argument, mounts), image, "sh", "-c", script])
        return (folder / "written").exists() and (folder / "written").stat().st_uid == os.getuid()


def _containers(label: str, field: str) -> list[str]:
    filters = (f"--filter=label={label}", f"--filter=label={HOST_LABEL}={socket.gethostname()}")
    return docker("list containers", "ps", "--all", f"--format={field}", *filters).splitlines()


def _remove(folder: Path) -> None:
    if found := _containers(f"{WORK_LABEL}={folder}", "{{.ID}}"):
        try:
            docker("remove a container", "rm", "--force", "--volumes", *found)
        except EngineError as error:
            if "already in progress" not in str(error):
                raise


def _is_gone(folder: Path) -> bool:
    try:
        folder.stat()
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    return False
