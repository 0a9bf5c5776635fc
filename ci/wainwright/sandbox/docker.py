"""Runs commands in containers, and sees to it that none is left behind."""

import contextlib
import csv
import io
import os
import shutil
import socket
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import IO, Any, Literal

import docker
import docker.errors
import docker.types
import requests
import urllib3

from wainwright import process
from wainwright.cache import Cache
from wainwright.errors import WainwrightError
from wainwright.sandbox import Mount, Workspace, work_lock

_WORK_LABEL = "wainwright.work"
_HOST_LABEL = "wainwright.host"
_UNREACHABLE = (requests.RequestException, urllib3.exceptions.HTTPError, ConnectionError)


class EngineError(WainwrightError):
    pass


@contextlib.contextmanager
def engine_errors(doing: str) -> Iterator[None]:
    try:
        yield
    except docker.errors.APIError as error:
        raise EngineError(f"Docker could not {doing}: {error.explanation}") from None
    except (docker.errors.DockerException, *_UNREACHABLE):
        raise EngineError(
            f"the Docker engine stopped answering while asked to {doing}",
            tip="Start it and run the same command again. Finished wheels are kept.",
        ) from None


class DockerSandbox:
    name: Literal["docker"] = "docker"

    def __init__(self) -> None:
        """Raises `EngineError` where no engine answers."""
        try:
            self.client = docker.from_env(timeout=10)
            info = self.client.info()
        except (docker.errors.DockerException, *_UNREACHABLE) as error:
            denied = "Permission denied" in str(error)
            raise EngineError(
                "this user may not use the Docker engine" if denied else "no Docker engine answers",
                tip="Start Docker, or set DOCKER_HOST, or pass --builder host.",
            ) from None
        if not shutil.which("docker"):
            raise EngineError(
                "there is a Docker engine but no docker command, which cibuildwheel needs",
                tip="Install Docker's command line, or pass --builder host.",
            )
        self.client.api.timeout = 600
        self.version = str(info["ServerVersion"])
        # A rootless engine maps the container's root to the calling user.
        rootless = any("rootless" in option for option in info.get("SecurityOptions") or ())
        self._caller = "0:0" if rootless else f"{os.getuid()}:{os.getgid()}"

    def locate(self, mount: Mount) -> str:
        return mount.target

    def base_environment(self, image: str | None) -> dict[str, str]:
        with engine_errors(f"inspect {image}"):
            declared = self.client.images.get(str(image)).attrs["Config"].get("Env") or ()
        # The calling user has no entry in the image's /etc/passwd.
        return {"PATH": os.defpath, "USER": "wainwright"} | dict(v.split("=", 1) for v in declared)

    def run(self, script: str, space: Workspace, log: IO[bytes]) -> int:
        with engine_errors("run a container"), ThreadPoolExecutor(1) as pool:
            container = self.client.containers.create(
                str(space.image), ["-c", script], entrypoint="/bin/sh", **self._settings(space)
            )

            def follow() -> int:
                for chunk in container.logs(stream=True, follow=True):
                    log.write(chunk)
                return int(container.wait()["StatusCode"])

            try:
                container.start()
                result = pool.submit(follow)
                process.wait_until(lambda s: bool(wait([result], s).done), space.timeout)
                return result.result()
            finally:
                container.remove(force=True, v=True)

    def interact(self, script: str, space: Workspace) -> int:
        terminal = ["--tty"] if sys.stdin.isatty() else []
        run = ["docker", "run", "--rm", "--interactive", *terminal, "--entrypoint=/bin/sh"]
        return subprocess.call([*run, *self.arguments(space), str(space.image), "-c", script])

    def clean_up(self, space: Workspace) -> None:
        with engine_errors("remove a container"):
            self._remove(f"{_WORK_LABEL}={space.folder}")
            if space.as_root and self._caller != "0:0":
                self.client.containers.run(
                    str(space.image),
                    ["-hR", self._caller, "/work"],
                    entrypoint="chown",
                    user="0:0",
                    network_mode="none",
                    mounts=[docker.types.Mount("/work", str(space.folder), "bind")],
                    remove=True,
                )

    def sweep(self, cache: Cache) -> None:
        """Removes the containers of runs that were killed, or whose engine was."""
        with engine_errors("list containers"):
            for found in self._find(_WORK_LABEL):
                folder = Path(found["Labels"][_WORK_LABEL])
                if folder.is_relative_to(cache.root):
                    with (
                        contextlib.suppress(BlockingIOError),
                        cache.lock(work_lock(folder.name), wait=False),
                    ):
                        self._remove(f"{_WORK_LABEL}={folder}")

    def _find(self, label: str) -> list[dict[str, Any]]:
        labels = [label, f"{_HOST_LABEL}={socket.gethostname()}"]
        return list(self.client.api.containers(all=True, filters={"label": labels}))

    def _remove(self, label: str) -> None:
        for found in self._find(label):
            try:
                self.client.api.remove_container(found["Id"], force=True, v=True)
            except docker.errors.APIError as error:
                if error.status_code not in (404, 409):  # gone, or going
                    raise

    def _settings(self, space: Workspace) -> dict[str, Any]:
        options = space.container
        named = options.network if isinstance(options.network, str) else "bridge"
        count = -1 if options.gpus == "all" else options.gpus
        return {
            "user": "0:0" if space.as_root else self._caller,
            "network_mode": named if options.network else "none",
            "environment": space.env,
            "labels": {_WORK_LABEL: str(space.folder), _HOST_LABEL: socket.gethostname()},
            "mounts": [
                docker.types.Mount(m.target, str(m.source), "bind", read_only=not m.writable)
                for m in space.mounts
            ],
            "mem_limit": options.memory and int(options.memory),
            "device_requests": count
            and [docker.types.DeviceRequest(count=count, capabilities=[["gpu"]])],
        }

    def arguments(self, space: Workspace) -> list[str]:
        """The same settings for the `docker` command, which is what cibuildwheel drives."""
        settings = self._settings(space)
        arguments = [f"--user={settings['user']}", f"--network={settings['network_mode']}"]
        arguments += [f"--label={name}={value}" for name, value in settings["labels"].items()]
        # A file keeps values out of the log and the process list, but cannot hold a line break.
        lines = [f"{name}={value}" for name, value in space.env.items()]
        listing = space.folder / "variables"
        listing.touch(0o600)
        listing.write_text("".join(f"{each}\n" for each in lines if "\n" not in each), "utf-8")
        arguments += [f"--env-file={listing}", *(f"--env={each}" for each in lines if "\n" in each)]
        arguments += [f"--mount={_mount_argument(mount)}" for mount in space.mounts]
        if space.container.memory:
            arguments.append(f"--memory={int(space.container.memory)}")
        if space.container.gpus:
            arguments.append(f"--gpus={space.container.gpus}")
        return arguments


def _mount_argument(mount: Mount) -> str:
    fields = ["type=bind", f"source={mount.source}", f"target={mount.target}"]
    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow(fields + ["readonly"] * (not mount.writable))
    return line.getvalue()
