"""Turns a wheel's requirements into conda's."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from wainwright.toolchain.prefixes import ask_rattler
from wainwright.util.cache import Cache
from wainwright.util.errors import WainwrightError

SYSTEMS = {
    "linux-64": ("linux", "x86_64"),
    "linux-aarch64": ("linux", "aarch64"),
    "linux-ppc64le": ("linux", "ppc64le"),
    "osx-64": ("darwin", "x86_64"),
    "osx-arm64": ("darwin", "arm64"),
    "win-64": ("win32", "AMD64"),
    "win-arm64": ("win32", "ARM64"),
}
"""By conda's name for it."""
_PLATFORMS = {"linux": "Linux", "darwin": "Darwin", "win32": "Windows"}
_RENAMED = {
    "torch": "pytorch",
    "build": "python-build",
    "duckdb": "python-duckdb",
    "graphviz": "python-graphviz",
    "lmdb": "python-lmdb",
    "msgpack": "msgpack-python",
    "tables": "pytables",
    "tzdata": "python-tzdata",
    "xxhash": "python-xxhash",
    r"cupy-cuda\d+x": "cupy",
    r"opencv-python(-headless)?": "py-opencv",
    r"nvidia-(cublas|cufft|curand|cusolver|cusparse|nvjitlink|nvjpeg|npp)(-cu\d+)?": r"lib\1",
    r"nvidia-(cudnn|nccl|cuda-nvrtc|cuda-cupti)(-cu\d+)?": r"\1",
    r"nvidia-cuda-runtime(-cu\d+)?": "cuda-cudart",
}
"""Where conda-forge's name differs by more than punctuation."""


def applying(
    texts: Iterable[str], subdir: str, minors: Iterable[int], extra: str | None
) -> dict[str, list[SpecifierSet]]:
    """By name, what each environment that needs it asks. A conda package has one list for all."""
    requirements, found = [Requirement(text) for text in texts], defaultdict(list)
    systems = [SYSTEMS[subdir]] if subdir in SYSTEMS else SYSTEMS.values()
    for environment in [_environment(*each, minor) for minor in minors for each in systems]:
        asked: dict[str, SpecifierSet] = defaultdict(SpecifierSet)
        for each in requirements:
            if not each.marker or each.marker.evaluate(environment | {"extra": extra or ""}):
                asked[canonicalize_name(each.name)] &= each.specifier
        for name, versions in asked.items():
            found[name].append(versions)
    return found


def _environment(system: str, machine: str, minor: int) -> dict[str, str]:
    return {
        "sys_platform": system,
        "platform_system": _PLATFORMS[system],
        "os_name": "nt" if system == "win32" else "posix",
        "platform_machine": machine,
        "implementation_name": "cpython",
        "platform_python_implementation": "CPython",
        "python_version": f"3.{minor}",
        "python_full_version": f"3.{minor}.0",
    }


def spec(name: str, choices: Sequence[SpecifierSet]) -> str:
    """Any version that one of the choices allows. conda shares the operators, but for `===`."""
    each = {",".join(sorted(str(s).replace("===", "==") for s in choice)) for choice in choices}
    versions = re.sub(r"==([^,|]*\*)", r"\1", "|".join(sorted(each)))
    return name if "" in each else f"{name} {re.sub(r'[+][^,|]*', '', versions)}"


def conda_names(
    names: Collection[str], subdir: str, given: Mapping[str, str], own: Collection[str]
) -> dict[str, str]:
    """An empty one leaves the requirement out. `own` are packages of the same channel."""
    found = {name: name for name in own} | dict(given)
    for name in set(names) - found.keys():
        for pattern, replacement in _RENAMED.items():
            if match := re.fullmatch(pattern, name):
                found[name] = match.expand(replacement)
    spellings = {
        name: [name.replace("-", each) for each in "-_."] for name in sorted(names - found.keys())
    }
    if spellings:
        # One name may be a Python package in one place, and a C library in the other.
        there = ask_rattler(
            "python_packages",
            Cache(),
            "cannot look up the requirements on conda-forge",
            subdir=subdir if subdir in SYSTEMS else "linux-64",
            names=sorted({each for choices in spellings.values() for each in choices}),
        )
        found |= {name: each for name in spellings for each in spellings[name] if each in there}
    if unknown := sorted(names - found.keys()):
        raise WainwrightError(
            f"conda-forge has no Python package named {', '.join(unknown)}",
            tip=f'Give its conda name under [publish.conda-names], as in {unknown[0]} = "its-name".'
            ' With "", it is left out.',
        )
    return found
