"""The conda prefixes that make up a toolchain, and the changes that fit them for manylinux."""

import json
import re
import shutil
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from packaging.version import Version

from wainwright.config.names import Python
from wainwright.formats.lock import Request
from wainwright.toolchain import cxx_runtime
from wainwright.toolchain.pins import Pins
from wainwright.util import files, process
from wainwright.util.cache import Cache

_TOOLS = (
    *("binutils", "cmake", "ninja", "make", "ccache", "patchelf"),
    *("pkg-config", "git", "diffutils", "patch"),
)
_SHELL = ("bash", "coreutils", "findutils", "gawk", "grep", "gzip", "sed", "tar", "which")
_SUBDIR = "linux-64"  # The only platform with a locked toolchain.
_SYSROOT = f"sysroot_{_SUBDIR}=2.28"
_NVCC_WRAPPER = Path(__file__).with_name("nvcc.sh")
_REVISION = 3
"""Raise this when a `_finish` function changes what it does to a prefix."""

_GCC_SPECS = f"*link:\n+ --exclude-libs {cxx_runtime.NONSHARED}:libgcc.a\n\n"


def is_compiler(spec: str) -> bool:
    """These drive GCC, so they must share its prefix and its sysroot."""
    return bool(re.match(r"(gfortran|fortran-compiler|rust)(_linux-64)?(?![\w.-])", spec))


@dataclass(frozen=True, kw_only=True)
class Prefix:
    """A set of locked packages, which is not on disk until `install` is called."""

    key: str
    packages: dict[str, str]
    target: str | None
    """The path that it is made to run from, or None for the one that it is installed at."""
    cache: Cache
    finish: Callable[[Path], None] | None

    @property
    def versions(self) -> dict[str, str]:
        parts = (path.split("/")[1].rsplit("-", 2) for path in self.packages)
        return {package: version for package, version, _ in parts}

    def install(self) -> Path:
        return self.cache.entry("toolchains", self.key, self._fill)

    def _fill(self, folder: Path) -> None:
        ask_rattler(
            "install",
            self.cache,
            "could not install the toolchain",
            packages=self.packages,
            prefix=str(folder),
            target=self.target or str(folder),
        )
        # A `-L` for this prefix must not put its own C++ runtime before the compiler's.
        for name in ("libstdc++.so", "libgcc_s.so"):
            (folder / "lib" / name).unlink(missing_ok=True)
        if self.finish:
            self.finish(folder)


@dataclass(frozen=True)
class Prefixes:
    cache: Cache
    pins: Pins
    platform: str
    root: str | None
    """The folder that prefixes are mounted under, or None if they are not."""

    def tools(self, cuda: str | None = None, packages: Sequence[str] = ()) -> Prefix:
        """With the compilers that are among `packages`."""
        # Each nvcc refuses a GCC that is newer than those it was released with.
        release = Version(cuda or "13").release
        gcc = 14 if release >= (12, 8) else 13 if release >= (12, 4) else 12
        specs = [f"gcc={gcc}", f"gxx={gcc}", *_TOOLS, _SYSROOT, *_SHELL]
        for spec in filter(is_compiler, packages):
            specs.append(spec if spec.startswith("rust") else f"gfortran={gcc}")
        old = self.glibc()
        finish, runtime = partial(_finish_tools, old), files.sha256(Path(cxx_runtime.__file__))
        return self._prefix(specs, self._target("tools"), finish, old.key, runtime)

    def python(self, python: Python) -> Prefix:
        specs = [f"python_abi 3.{python.minor}.* *_{python.tag}", f"python=3.{python.minor}"]
        specs += ["pip", "python-build", "auditwheel"]
        return self._prefix(specs, self._target("python"), _finish_python)

    def cuda(self, version: str) -> Prefix:
        names = ("cuda-version", "cuda-nvcc-impl", "cuda-cuobjdump", "cuda-driver-dev")
        specs = [f"{name}={version}" for name in names]
        return self._prefix(specs, self._target("cuda"), _finish_cuda, files.sha256(_NVCC_WRAPPER))

    def libraries(self, specs: Sequence[str], cuda: str | None) -> Prefix:
        matching, tools = [f"cuda-version={cuda}"] if cuda else [], self.tools(cuda)

        def finish(prefix: Path) -> None:
            cxx_runtime.give_newer_runtime(prefix / "lib", tools.install())

        return self._prefix([*specs, *matching], self._target("libraries"), finish)

    def glibc(self) -> Prefix:
        """GCC 8's libraries are old enough to hide nothing that a wheel forgot to carry."""
        specs = (_SYSROOT, "libstdcxx-ng=8.5", "libgcc-ng=8.5")
        return self._prefix(specs, "/usr")

    def shell(self) -> Prefix:
        return self._prefix(_SHELL, "/usr")

    def _target(self, name: str) -> str | None:
        return self.root and f"{self.root}/{name}"

    def _prefix(
        self,
        specs: Sequence[str],
        target: str | None,
        finish: Callable[[Path], None] | None = None,
        *inputs: str,
    ) -> Prefix:
        """`inputs` names what else `finish` reads."""
        request = Request(platform=self.platform, requires=tuple(sorted(set(specs))))
        packages = self.pins.get(request, self._solve).files
        key = files.fingerprint(packages, target, inputs, _REVISION)
        return Prefix(key=key, packages=packages, target=target, cache=self.cache, finish=finish)

    def _solve(self, specs: tuple[str, ...]) -> dict[str, str]:
        failure = f"conda-forge has no set of packages for {', '.join(specs)} on {self.platform}"
        return dict(ask_rattler("solve", self.cache, failure, subdir=_SUBDIR, specs=specs))


def ask_rattler(action: str, cache: Cache, failure: str, **arguments: object) -> Any:
    request = json.dumps({**arguments, "cache": str(cache.store("conda"))})
    worker = [sys.executable, "-P", "-m", "wainwright.toolchain.rattler_worker", action, request]
    return json.loads(process.capture(worker, failure=failure))


def _rewrite(path: Path, edit: Callable[[str], str]) -> None:
    """Replaces the file, which may be a hard link into rattler's cache."""
    files.write_text(path, edit(path.read_text(encoding="utf-8")))


def _finish_tools(old: Prefix, prefix: Path) -> None:
    gcc = next(prefix.glob("lib/gcc/*/*/specs")).parent
    # conda-forge's GCC writes its prefix into each RPATH, and offers the tools' own headers.
    leaks = re.compile(r"%\{!static:-rpath [^}]*\}|%include_noerr <conda\.specs>")
    _rewrite(gcc / "specs", lambda text: f"{leaks.sub('', text).rstrip()}\n\n{_GCC_SPECS}")
    shutil.rmtree(prefix / "include")
    cxx_runtime.link_to_old_runtime(prefix, gcc, old.install() / "lib")
    (prefix / "bin/sh").unlink(missing_ok=True)
    (prefix / "bin/sh").symlink_to("bash")
    (prefix / "cached").mkdir()
    for name in ("cc", "c++", "gcc", "g++"):
        (prefix / "cached" / name).symlink_to("../bin/ccache")


def _finish_python(prefix: Path) -> None:
    for settings in {path.resolve() for path in prefix.glob("lib/python3*/_sysconfigdata*.py")}:
        _rewrite(settings, lambda text: re.sub(r"-Wl,-rpath,[^\s'\"]+", "", text))
    # The prefix is mounted read-only, so what is not compiled now is compiled in every process.
    for library in {path.resolve() for path in prefix.glob("lib/python3*/")}:
        process.capture(
            [
                *(prefix / "bin/python", "-I", "-m", "compileall", "-q", "-j0"),
                *("-x", "/(tests?|idlelib|lib2to3|tkinter|turtledemo|pip|setuptools)/", library),
            ],
            failure="the locked Python does not run on this machine",
        )


def _finish_cuda(prefix: Path) -> None:
    # Build scripts look for the layout of NVIDIA's installer under CUDA_HOME.
    target = next(prefix.glob("targets/*")).relative_to(prefix)
    (prefix / "include").symlink_to(target / "include")
    (prefix / "lib64").symlink_to(target / "lib")
    nvcc = prefix / "bin/nvcc"
    usage = process.capture([nvcc, "--help"], failure="nvcc does not run on this machine")
    nvcc.rename(prefix / "bin/nvcc.real")
    script = _NVCC_WRAPPER.read_text(encoding="utf-8")
    nvcc.write_text(script.replace("@SEEDS@", "yes" if "--frandom-seed" in usage else ""))
    nvcc.chmod(0o755)
