"""What this machine has to offer."""

import functools
import os
from dataclasses import dataclass
from pathlib import Path

from wainwright.util import process


@dataclass(frozen=True, kw_only=True)
class Capacity:
    cores: int
    memory: int

    def workers(self, memory_each: int) -> int:
        return max(1, min(self.cores, self.memory // max(1, memory_each)))

    def threads(self, memory_each: int, together: int, limit: int | None = None) -> int:
        """The compiler jobs of one build, whose container may have a `limit` of memory.

        Twice its share of the cores keeps them busy while another build links or starts up.
        """
        memory = min(self.memory // together, limit or self.memory)
        return max(1, min(self.cores, 2 * self.cores // together, memory // max(1, memory_each)))


def machine_capacity() -> Capacity:
    """What this process may use, which inside a container is less than the machine has."""
    cores = len(os.sched_getaffinity(0))
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if quota := _cgroup_numbers("cpu.max"):
        cores = min(cores, -(-quota[0] // quota[1]))
    return Capacity(cores=cores, memory=min([memory, *_cgroup_numbers("memory.max")]))


def _cgroup_numbers(name: str) -> list[int]:
    path = Path("/sys/fs/cgroup", name)
    words = path.read_text().split() if path.exists() else []
    return [] if "max" in words else [int(word) for word in words]


def emulates(arch: str) -> bool:
    """Whether the kernel hands that architecture's programs to QEMU."""
    name = {"armv7l": "arm", "i686": "i386"}.get(arch, arch)
    return Path(f"/proc/sys/fs/binfmt_misc/qemu-{name}").exists()


@functools.cache
def has_container_engine() -> bool:
    return any(process.ask([name, "version"]).code == 0 for name in ("docker", "podman"))


@functools.cache
def has_gpu() -> bool:
    return process.ask(["nvidia-smi", "-L"]).output.startswith("GPU ")
