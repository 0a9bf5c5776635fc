"""The one spelling of a container's settings: arguments to the `docker` command."""

import contextlib
import csv
import io
import socket
import tempfile
from collections.abc import Iterator

from wainwright.sandbox.workspace import Mount, Workspace
from wainwright.util.machine import machine_capacity

WORK_LABEL = "wainwright.work"
HOST_LABEL = "wainwright.host"
_MAX_PROCESSES = 4096
_PROXIES = ("http_proxy", "https_proxy", "ftp_proxy", "all_proxy", "no_proxy")


@contextlib.contextmanager
def container_arguments(space: Workspace, caller: str) -> Iterator[list[str]]:
    """They name a file, which lasts as long as the block."""
    options = space.container
    named = options.network if isinstance(options.network, str) else "bridge"
    arguments = [
        *space.engine_arguments,
        *(() if space.keeps_entrypoint else ["--entrypoint="]),
        f"--user={'0:0' if space.as_root else caller}",
        f"--network={named if options.network else 'none'}",
        f"--label={WORK_LABEL}={space.folder}",
        f"--label={HOST_LABEL}={socket.gethostname()}",
        *map(mount_argument, space.mounts),
        *(_confinement(space) if space.confined else ()),
    ]
    if options.memory:
        arguments.append(f"--memory={int(options.memory)}")
    if options.gpus:
        arguments.append(f"--gpus={options.gpus}")
    # A file keeps values out of the log and the process list, but cannot hold a line break.
    lines = [f"{name}={value}" for name, value in space.env.items()]
    arguments += [f"--env={line}" for line in lines if "\n" in line]
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", prefix="wainwright-") as listing:
        listing.writelines(f"{line}\n" for line in lines if "\n" not in line)
        listing.flush()
        yield [*arguments, f"--env-file={listing.name}"]


def _confinement(space: Workspace) -> Iterator[str]:
    yield from ("--security-opt=no-new-privileges", f"--pids-limit={_MAX_PROCESSES}")
    # Unless these are given, `docker` fills them in from its user's settings, passwords and all.
    for name in (*_PROXIES, *map(str.upper, _PROXIES)):
        yield f"--env={name}={space.env.get(name, '')}"
    if not space.container.memory:
        yield f"--memory={machine_capacity().memory * 3 // 4}"
    if space.as_root:  # A package manager needs the rest, and writes all over the image.
        yield from ("--cap-drop=MKNOD", "--cap-drop=NET_RAW")
        return
    yield from ("--cap-drop=ALL", "--read-only", "--tmpfs=/tmp:exec,mode=1777")
    if str(space.image).startswith("wainwright-builder:"):
        yield "--tmpfs=/usr/local:exec,mode=1777"


def mount_argument(mount: Mount) -> str:
    fields = ["type=bind", f"source={mount.source}", f"target={mount.target}"]
    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow(fields + ["readonly"] * (not mount.writable))
    return f"--mount={line.getvalue()}"
