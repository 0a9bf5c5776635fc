"""All that wainwright knows of PyTorch: which builds exist, and what an extension needs."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, Self

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename

from wainwright.config.names import Python, architecture_number

NAME = "torch"
FAMILY = (NAME, "torchvision", "torchaudio", "torchcodec")
"""Each has a build for each variant, and works only beside the others' of the same."""
LIBRARIES = (
    *("libtorch", "libtorch_cpu", "libtorch_cuda", "libtorch_python", "libc10", "libc10_cuda"),
    # A second OpenMP runtime would tell torch that every thread is the first.
    *("libshm", "libcaffe2_nvrtc", "libgomp"),
)
"""What its wheel has in `LIBRARY_FOLDER`."""
LIBRARY_FOLDER = "torch/lib"
LIBRARY_PATTERNS = tuple(f"{name}.so*" for name in LIBRARIES)
CMAKE_FOLDER = "torch/share/cmake"
NVIDIA_FILES = ("nvidia/*/include/*", "nvidia/*/lib/lib*.so.*")
"""The headers and libraries in the wheels that it requires."""
MEMORY_PER_JOB = 3 * 1024**3

# It knows no families of GPUs, so it gets each member, whose own features include the family's.
_GPU_FAMILIES = {"100f": ["100a", "103a"], "120f": ["120a", "121a"]}
_USED = re.compile(r"torch\.utils\.cpp_extension|import cpp_extension|find_package\(\s*Torch\b")
_CXX_SYMBOL = re.compile(r"_Z.*(?<!\d)(2at|3c10|5torch|6caffe2)\d|(_Z\d+)?THP[A-Z]")


@dataclass(frozen=True, order=True)
class Torch:
    """A series, such as 2.14. Its patch releases share an ABI."""

    major: int
    minor: int

    @classmethod
    def parse(cls, value: object) -> Self:
        if not isinstance(value, str):
            raise ValueError('TOML reads the number 2.10 as 2.1. Put it in quotes: "2.10".')
        if not (match := re.fullmatch(r"(\d)\.(\d{1,2})(\.\*)?", value.strip(), re.ASCII)):
            raise ValueError(f'{value!r} is not a series of torch. Write it like "2.14".')
        if (torch := cls(int(match[1]), int(match[2]))) < min(_RELEASES):
            raise ValueError(f"torch {torch} is too old. The first is {min(_RELEASES)}.")
        return torch

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}"


class _Release(NamedTuple):
    pythons: range
    cudas: tuple[str, ...]


# Older ones have another C++ ABI. With a newer one, every combination is tried.
_RELEASES = {
    Torch(2, 7): _Release(range(9, 14), ("12.6", "12.8")),
    Torch(2, 8): _Release(range(9, 14), ("12.6", "12.8", "12.9")),
    Torch(2, 9): _Release(range(10, 15), ("12.6", "12.8", "12.9", "13.0")),
    Torch(2, 10): _Release(range(10, 15), ("12.6", "12.8", "12.9", "13.0")),
    Torch(2, 11): _Release(range(10, 15), ("12.6", "12.8", "12.9", "13.0")),
    Torch(2, 12): _Release(range(10, 15), ("12.6", "13.0", "13.2")),
    Torch(2, 13): _Release(range(10, 15), ("12.6", "12.9", "13.0", "13.2")),
    Torch(2, 14): _Release(range(10, 15), ("12.6", "13.0", "13.2")),
    Torch(2, 15): _Release(range(11, 16), ("13.0", "13.2")),
}


def absence(torch: Torch, python: Python, cuda: str | None, requires: Iterable[str]) -> str | None:
    """Why there can be no such cell. `requires` is what the package itself asks for."""
    newest = _RELEASES[max(_RELEASES)]
    release = _RELEASES.get(torch)
    if python.minor not in (release.pythons if release else range(newest.pythons.start, 99)):
        return f"torch {torch} has no wheel for Python {python}"
    if release and cuda and cuda not in release.cudas:
        return f"torch {torch} is built for CUDA {', '.join(release.cudas)}, not {cuda}"
    return _objection(torch, requires)


def _objection(torch: Torch, requires: Iterable[str]) -> str | None:
    patches = [f"{torch}.{patch}" for patch in range(10)]
    for each in map(Requirement, requires):
        is_torch = canonicalize_name(each.name) == NAME and not each.marker
        if is_torch and not any(each.specifier.filter(patches)):
            return f"the package requires {each}"
    return None


def is_extension(build_files: str) -> bool:
    return bool(_USED.search(build_files))


def proposal(requires: Iterable[str]) -> tuple[list[Torch], str]:
    """The newest two series that the package allows, and a CUDA version that both have."""
    listed = list(requires)
    series = [torch for torch in _RELEASES if not _objection(torch, listed)][-2:]
    series = series or [max(_RELEASES)]
    shared = set.intersection(*(set(_RELEASES[torch].cudas) for torch in series))
    return series, "13.0" if "13.0" in shared else max(shared)


def build_name(cuda: str | None) -> str:
    """PyTorch's own word for a variant."""
    return f"cu{cuda.replace('.', '')}" if cuda else "cpu"


def build_among(wheels: Iterable[str]) -> str:
    """Which build it is, going by the names of torch's wheel and of those that it requires."""
    versions = {str(name): version for name, version, _, _ in map(parse_wheel_filename, wheels)}
    runtime = next((v for n, v in versions.items() if n.startswith("nvidia-cuda-runtime")), None)
    cuda = f"{runtime.major}.{runtime.minor}" if runtime else None
    return versions[NAME].local or build_name(cuda)


def is_large(project: str) -> bool:
    """Whether it is one of the packages that make an installed torch take gigabytes."""
    return project in (NAME, "triton", "sympy") or project.startswith("nvidia-")


def build_variables(cuda: str | None, build_files: str) -> dict[str, str]:
    return {
        # Some setup.py files would otherwise download their author's wheel.
        **dict.fromkeys(re.findall(r"\b[A-Z0-9_]+_FORCE_BUILD\b", build_files), "TRUE"),
        **({"FORCE_CUDA": "1", "NVCC_THREADS": "1"} if cuda else {}),
    }


def architecture_list(architectures: Iterable[str]) -> str:
    members = dict.fromkeys(each for a in architectures for each in _GPU_FAMILIES.get(a, [a]))
    dotted = (f"{architecture_number(a) / 10}{'a' * a[-1].isalpha()}" for a in members)
    return f"{';'.join(dotted)}+PTX"


def unstable_symbols(imports: Iterable[str]) -> list[str]:
    """Those that tie a binary to one series. The stable ABI has only C functions."""
    return sorted(filter(_CXX_SYMBOL.match, imports))


def requirement(served: str) -> str:
    """`served` is a series, or for the stable ABI that series and all later ones: `2.10+`."""
    return f"{NAME}>={served[:-1]}" if served.endswith("+") else f"{NAME}=={served}.*"


def fit_check(served: str, variant: str) -> str:
    """Python code that exits with the reason, unless the installed torch suits such a wheel."""
    series = f'v >= "{served[:-1]}"' if served.endswith("+") else f'v.startswith("{served}.")'
    wanted = served.replace("+", " or later")
    if cuda := re.match(r"cu(?:da)?(\d\d)", variant):
        series += f' and (c or "").startswith("{cuda[1]}.")'
        wanted += f" for CUDA {cuda[1]}"
    return (
        f"import torch; v, c = torch.__version__, torch.version.cuda; {series}"
        f' or exit(f"This build needs torch {wanted}, and you have {{v}}")'
    )
