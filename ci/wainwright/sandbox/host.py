"""Runs commands on this machine, with an environment as bare as a container's."""

import os
import subprocess
from typing import IO, Literal

from wainwright import process
from wainwright.sandbox import Mount, Workspace


class HostSandbox:
    name: Literal["host"] = "host"

    def locate(self, mount: Mount) -> str:
        return str(mount.source)

    def base_environment(self, image: str | None) -> dict[str, str]:
        return {"PATH": os.defpath, "PYTHONUTF8": "1"}

    def run(self, script: str, space: Workspace, log: IO[bytes]) -> int:
        command = ["/bin/sh", "-c", script]
        return process.run(command, output=log, env=space.env, timeout=space.timeout)

    def interact(self, script: str, space: Workspace) -> int:
        env = space.env | {"TERM": os.environ.get("TERM", "dumb")}
        return subprocess.call(["/bin/sh", "-c", script], env=env)

    def clean_up(self, space: Workspace) -> None:
        """`process.run` has already ended the process group."""
