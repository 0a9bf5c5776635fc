"""Picks out of a long log the lines that say what went wrong, and the setting that mends it."""

import re
from pathlib import Path

from wainwright.util.errors import CommandError, WainwrightError
from wainwright.util.text import one_line, without_credentials

_TAIL_BYTES = 4 * 1024 * 1024
_MAX_ERROR = 8000
_LINES = 14
_WIDTH = 240
_PYTEST_SUMMARY = "short test summary info"
_ESCAPES = re.compile(r"\x1b\[[0-9;]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f]")
# In order of trust: a compiler's own error says more than its caller's.
_OUT_OF_MEMORY = (
    r"Killed signal terminated|virtual memory exhausted|cc1\w*: out of memory|^Killed$"
    r"|died due to signal 9|\d Killed +\S|FAILED: \[code=137\]"
)
_CAUSES = [
    re.compile(pattern)
    for pattern in (
        r"^\S.*(:\d+|\(\d+\)): (fatal |catastrophic )?error\b",
        r"undefined reference to|ld(\.bfd)?: cannot find|^(nvcc|ptxas) (fatal|error)",
        r"^CMake Error|meson\.build:\d+:\d+: ERROR|^\S+: fatal error: ",
        r"^Fatal Python error: |^terminate called",
        r"command not found|: \d+: .* not found$",
        rf"^=* ?{_PYTEST_SUMMARY}",
        r"^ERROR: |^(auditwheel: )?error: |^[\w.]+Error(: |$)",
    )
]
_TIPS = [
    (
        re.compile(_OUT_OF_MEMORY),
        "The compiler was killed for lack of memory. Raise `memory-per-job` under [build], so that"
        " fewer run at once, or `memory` under [build.container] if you have set that.",
    ),
    (
        re.compile(r"No module named 'torch'|library .lib(c10|torch).* could not be located"),
        'For a PyTorch extension, list the series to build for, as in torch = ["2.14"].',
    ),
    (
        re.compile(r"required library .* could not be located"),
        "The wheel links to a library that the toolchain does not offer to bundle. List its"
        ' conda-forge package in `conda-packages` under [build], such as "libffi" for libffi.so.',
    ),
    (
        re.compile(
            r"(?i)\bgfortran\b.*(not found|no such file)|no \w*fortran.compiler"
            r"|fortran compiler.* not found"
        ),
        'The toolchain has no Fortran compiler. Add "gfortran" to `conda-packages` under [build].',
    ),
    (
        re.compile(
            r"(?i)\b(cargo|rustc)\b.*(not found|no such file|not installed)|can't find rust"
        ),
        'The toolchain has no Rust compiler. Add "rust" to `conda-packages` under [build].',
    ),
    (
        re.compile(
            r"(?i)\bnvcc\b.*(not found|no such file)|failed to find nvcc|no cmake_cuda_compiler"
            r"|CUDA_HOME .* not set"
        ),
        'Only a CUDA variant has nvcc. List one, such as "cuda12.9", under `variants`, and have the'
        " build leave CUDA out where WAINWRIGHT_CUDA_VERSION is not set.",
    ),
    (
        re.compile(r"offline mode \((via `)?--offline|--offline was specified"),
        "cargo has no network, and only the crates in Cargo.lock are fetched for it. Run"
        " `cargo update --workspace`, and `git add Cargo.lock`.",
    ),
    (
        re.compile(r"\b(yum|dnf|apt-get|apt|apk): (command )?not found"),
        "The locked toolchain has no system package manager. List conda-forge packages in"
        ' `conda-packages` under [build], or set `image = "manylinux_2_28"` there with'
        " `network = true` under [build.container].",
    ),
    (
        re.compile(r"No matching distribution found|network was disabled"),
        "A command tried to install a Python package, and there is no network. List it in"
        " `requires` under [{table}], or set `network = true` under [{table}.container].",
    ),
    (
        re.compile(
            r"(?i)could(n't| not) resolve|failure in name resolution|network is unreachable"
            r"|name or service not known|\b(curl|wget): (command )?not found"
        ),
        "The container has no network. Set `network = true` under [{table}.container],"
        " or mount the files with `mounts` there.",
    ),
    (
        re.compile(
            r"(?i)\b(g?cc|[gc]\+\+|clang(\+\+)?)['`]?(: (command )?not found| failed: No such)"
        ),
        "That compiler is not there. The locked toolchain has `gcc` and `g++`, in builds only. With"
        ' toolchain = "system" or an `image`, the machine or the image must have it.',
    ),
    (
        re.compile(r"fatal error: \S+: No such file|cannot find -l|Could NOT find"),
        "If that is an outside library, list its conda-forge package in `conda-packages` under"
        " [build]. If it is the project's own, git must track it and `sources` must hold it.",
    ),
]


def read_log(log: Path, limit: int = _TAIL_BYTES, start: int = 0) -> list[str]:
    """The log's last lines, with nothing in them that a terminal would act on."""
    with log.open("rb") as file:
        file.seek(max(start, log.stat().st_size - limit))
        text = file.read(limit).decode(errors="replace")
    return [line[:_WIDTH] for line in _ESCAPES.sub("", text).splitlines() if line.strip()]


def explain(error: Exception, log: Path, start: int = 0) -> str:
    """What to tell of a failure. `start` is where in the log the step that failed began."""
    lines = str(error)[:_MAX_ERROR].split("\n")
    tip = error.tip if isinstance(error, WainwrightError) else None
    if isinstance(error, CommandError):
        said = read_log(log, start=start)
        if error.source:
            copy = re.compile(rf"(?<![\w/])({re.escape(error.source)}|(\.\./)+project)/")
            said = [copy.sub("", line) for line in said]
        lines = [f"{error}:", *(f"  {line}" for line in excerpt(said))]
        tip = tip_for(said, error.table) or tip
    lines += [f"tip: {tip}"] if tip else []
    indented = (line[: len(line) - len(line.lstrip(" "))] + one_line(line) for line in lines)
    return without_credentials("\n".join(indented))


def excerpt(lines: list[str]) -> list[str]:
    hits = (n for cause in _CAUSES for n, line in enumerate(lines) if cause.search(line.strip()))
    start = next(hits, max(0, len(lines) - _LINES))
    shown = lines[start : start + _LINES]
    # What follows is the callers' own reports of the same failure.
    after = (
        n for n, line in enumerate(shown) if n and re.match(r"\[\d+/\d+\]|ninja: |Trace", line)
    )
    shown = shown[: next(after, None)]
    if shown and _PYTEST_SUMMARY in shown[0]:
        # pytest cuts the reason out of its summary to fit the line.
        shown[:1] = [line for line in lines if line.startswith("E  ")][:5]
    return shown


def tip_for(lines: list[str], table: str) -> str | None:
    known = (text for pattern, text in _TIPS if any(map(pattern.search, lines)))
    return next((text.format(table=table) for text in known), None)
