"""The platforms that stock cibuildwheel builds for, under its own names."""

import re
from dataclasses import dataclass
from typing import Literal

from wainwright.util.text import nearest

System = Literal["linux", "windows", "macos"]


@dataclass(frozen=True)
class Platform:
    name: str
    """As at the end of a build identifier: `musllinux_x86_64`."""
    system: System
    arch: str
    """As `archs` spells it."""

    def __str__(self) -> str:
        return self.name

    def accepts(self, tag: str) -> bool:
        """Whether a wheel's platform tag is for this one, whichever version it asks for."""
        if self.system == "macos":
            return bool(re.fullmatch(rf"macosx_\d+_\d+_({self.arch}|universal2)", tag))
        if self.system == "windows":
            return tag == self.name
        family = "musllinux" if self.name.startswith("musl") else "(many)?linux"
        return bool(re.fullmatch(rf"{family}[\d_]*_{self.arch}", tag))


def manylinux(machine: str) -> Platform:
    return Platform(f"manylinux_{machine}", "linux", machine)


_LINUX = ("x86_64", "i686", "aarch64", "armv7l", "ppc64le", "s390x", "riscv64")
PLATFORMS = (
    *map(manylinux, _LINUX),
    *(Platform(f"musllinux_{arch}", "linux", arch) for arch in _LINUX),
    *(Platform(f"macosx_{arch}", "macos", arch) for arch in ("x86_64", "arm64", "universal2")),
    Platform("win_amd64", "windows", "AMD64"),
    Platform("win32", "windows", "x86"),
    Platform("win_arm64", "windows", "ARM64"),
)


def parse_platform(value: object) -> Platform:
    known, name = {each.name: each for each in PLATFORMS}, str(value).strip().lower()
    if name not in known:
        raise ValueError(f"{value!r} is not a platform. {nearest(name, known)}")
    return known[name]


def is_native(arch: str, machine: str) -> bool:
    """Whether a Linux machine runs that architecture's containers with no emulator."""
    return arch == machine or (arch, machine) in (("i686", "x86_64"), ("armv7l", "aarch64"))
