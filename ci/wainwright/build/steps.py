"""Prepares a workspace for one build: tools, variables and the commands to run."""

import json
import os
import re
import shlex
import shutil
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Literal

from wainwright.audit import nvidia
from wainwright.build import compile_cache
from wainwright.build.crates import add_crates
from wainwright.build.inputs import Inputs
from wainwright.build.source import Source
from wainwright.config import torch
from wainwright.config.cells import Cell, Variant
from wainwright.config.project import Project
from wainwright.config.recipes import expand
from wainwright.sandbox.workspace import TOOLS_ROOT, Workspace, shell_script
from wainwright.toolchain import system
from wainwright.toolchain.requirements import large_wheels
from wainwright.util import files

Distribution = Literal["wheel", "sdist"]
_SCRIPTS = Path(__file__).with_name("scripts")
_RUNTIMES = ("libgfortran", "libquadmath", "libgomp", "libatomic")
_AUDITWHEEL_REPAIR = re.compile(r"\bauditwheel((?:\s+-v+|\s+--verbose)*)\s+repair\b")


@dataclass(frozen=True, kw_only=True)
class Steps:
    """A build as shell commands, which are the same in Docker and on the host."""

    project: str
    package: str
    exports: tuple[tuple[str, str], ...]
    set_up: tuple[str, ...]
    ask: tuple[str, ...]
    """These end once the backend has said what it needs."""
    build: tuple[str, ...]

    def script(self, *, only_ask: bool = False) -> str:
        commands = (*self.set_up, *self.ask, *(() if only_ask else self.build))
        return shell_script(self.exports, self.project, commands)


def prepare(
    inputs: Inputs,
    source: Source,
    space: Workspace,
    *,
    threads: int,
    reuse_objects: bool = True,
    distribution: Distribution = "wheel",
    read_dependencies: bool = False,
) -> Steps:
    for name in ("project", "output"):
        (space.folder / name).mkdir(exist_ok=True)
    project = space.mount(space.folder / "project", "/project", writable=True)
    package = str(PurePosixPath(project, inputs.project.config.package))
    scripts = space.mount(_SCRIPTS, f"{TOOLS_ROOT}/scripts")

    if inputs.cell.torch:  # First, so that the project's own libraries come before torch's.
        _add_torch(inputs, space)
    library_folders = _add_toolchain(inputs, space)
    if inputs.environment.kind == "locked":
        compile_cache.add(inputs, source, space, reuse=reuse_objects)
    add_crates(inputs, source, space)
    python = _add_python(inputs, space)
    install = _add_requirements(inputs, space, python)
    space.env |= {
        "SOURCE_DATE_EPOCH": str(source.epoch),
        "PYTHONHASHSEED": "0",
        "GIT_CEILING_DIRECTORIES": space.work,
        "WAINWRIGHT_PROJECT": project,
        "CMAKE_BUILD_PARALLEL_LEVEL": str(threads),
        "MAKEFLAGS": f"-j{threads}",
        "MAX_JOBS": str(threads),
        "CARGO_BUILD_JOBS": str(threads),
        # wainwright strips the wheel itself, so as to keep the symbols.
        "SKBUILD_INSTALL_STRIP": "false",
    }
    if distribution == "wheel":  # Build scripts look for these.
        space.env |= {"CIBUILDWHEEL": "1", "CIBUILDWHEEL_BUILD_IDENTIFIER": inputs.cell.identifier}
    if not space.confined:
        space.engine_arguments = inputs.recipe.engine_arguments
    space.keeps_entrypoint = inputs.environment.kind == "stock"
    variables = inputs.recipe.variables.under(dict(inputs.cell.variant.environment))
    space.env |= variables.literal

    def fill(command: str) -> str:
        return expand(command, project=project, package=package)

    settings = [(key, fill(value)) for key, value in inputs.recipe.config_settings]
    settings += _fixed_build_folder(inputs.project, space, dict(settings))
    grouped = {key: [v for k, v in settings if k == key] for key, _ in settings}
    files.write_text(
        space.folder / "settings.json",
        json.dumps(
            {
                "package": package,
                "distribution": distribution,
                "read_dependencies": read_dependencies,
                "config_settings": {k: v[0] if len(v) == 1 else v for k, v in grouped.items()},
                "repair": _repair_command(fill(inputs.recipe.repair), inputs),
                "library_folders": library_folders,
                "supplied": _supplied_libraries(inputs.cell),
            }
        ),
    )
    ask = shlex.join([python, f"{scripts}/ask_backend.py", space.work])
    # `meson dist` packs a git commit, and refuses a plain folder.
    needs_commit = distribution == "sdist" and inputs.project.backend == "mesonpy"
    commit = shlex.join(["sh", f"{scripts}/commit.sh", package]) if needs_commit else ""
    output, built = f"{space.work}/output", f"{space.work}/built"
    # The build's own environment is the isolation, and ask_backend.py has checked it.
    build = [
        python,
        "-m",
        "build",
        f"--{distribution}",
        "--no-isolation",
        "--skip-dependency-check",
    ]
    build += [f"--outdir={output if distribution == 'sdist' else built}", package]
    build += [f"-C{key}={value}" for key, value in settings] + ["-v"] * (
        inputs.recipe.verbosity - 1
    )
    repair = shlex.join([python, f"{scripts}/repair.py", space.work])
    return Steps(
        project=project,
        package=package,
        exports=variables.evaluated,
        set_up=(*install, commit, fill(inputs.recipe.before_all)),
        ask=(fill(inputs.recipe.before_build), ask),
        build=(shlex.join(build), repair if distribution == "wheel" else ""),
    )


def _add_toolchain(inputs: Inputs, space: Workspace) -> list[str]:
    """Returns the folders in which auditwheel may find libraries to bundle."""
    variant = inputs.cell.variant
    places = {
        role: space.mount(prefix.install(), f"{TOOLS_ROOT}/{role}")
        for role, prefix in inputs.prefixes.items()
        if role != "python"
    }
    if inputs.environment.kind == "system":
        space.env |= {k: os.environ[k] for k in system.PASSED_VARIABLES if k in os.environ}
        space.prepend("PATH", f"{space.work}/bin")
        space.add_program("auditwheel", sys.executable, "-m", "auditwheel")
        search = os.pathsep.join([sysconfig.get_path("scripts"), space.env["PATH"]])
        space.add_program("patchelf", shutil.which("patchelf", path=search) or "patchelf")
        if variant.cuda:
            places["cuda"] = str(system.require_cuda(variant.cuda))
    if inputs.environment.kind == "locked":
        space.env |= {"CC": "gcc", "CXX": "g++"}
        if "gfortran" in inputs.prefixes["tools"].versions:
            space.env["FC"] = "gfortran"
        _add_runtimes(inputs.prefixes["tools"].install(), places["tools"], space)
        space.env["AUDITWHEEL_PLAT"] = f"manylinux_2_28_{inputs.cell.machine}"
        if variant.cuda:
            space.env["CUDAHOSTCXX"] = space.env["NVCC_CCBIN"] = f"{places['tools']}/bin/g++"
    space.prepend(
        "PATH", *(f"{places[r]}/bin" for r in ("cuda", "tools", "libraries") if r in places)
    )

    # The locked compiler looks only in its sysroot, so it is told of all other places.
    searched = ["/usr/local"] if inputs.environment.kind == "locked" and space.image else []
    if "libraries" in places:
        searched += [
            places["libraries"],
            f"{places['libraries']}/targets/{inputs.cell.machine}-linux",
        ]
    for name, leaves in (
        ("CMAKE_PREFIX_PATH", [""]),
        ("CPATH", ["/include"]),
        ("LIBRARY_PATH", ["/lib", "/lib64"]),
        ("PKG_CONFIG_PATH", ["/lib/pkgconfig", "/lib64/pkgconfig", "/share/pkgconfig"]),
    ):
        space.prepend(name, *(prefix + leaf for prefix in searched for leaf in leaves))

    library_folders = [prefix + leaf for prefix in searched for leaf in ("/lib", "/lib64")]
    if variant.cuda:
        space.env |= cuda_variables(variant, places["cuda"])
        library_folders.append(f"{places['cuda']}/lib64")
    if "tools" in places:
        library_folders.append(f"{places['tools']}/lib")
    return library_folders


def _add_runtimes(tools: Path, seen: str, space: Workspace) -> None:
    """Lets a program that the build compiles run. The tools' other libraries stay out of sight."""
    (folder := space.folder / "runtimes").mkdir(exist_ok=True)
    for path in (path for name in _RUNTIMES for path in tools.glob(f"lib/{name}.so.?")):
        (folder / path.name).unlink(missing_ok=True)
        (folder / path.name).symlink_to(f"{seen}/lib/{path.name}")
    space.env["LD_LIBRARY_PATH"] = f"{space.work}/{folder.name}"


def cuda_variables(variant: Variant, home: str) -> dict[str, str]:
    """Machine code for each architecture, and PTX for the newest, in each backend's spelling."""
    *older, newest = variant.architectures
    gencode = [f"-gencode=arch=compute_{a},code=sm_{a}" for a in variant.architectures]
    gencode.append(f"-gencode=arch=compute_{newest},code=compute_{newest}")
    runtime = "Static" if variant.libraries == "static" else "Shared"
    return {
        "CUDA_HOME": home,
        "CUDA_PATH": home,
        "CUDACXX": f"{home}/bin/nvcc",
        "CUDAARCHS": ";".join([*(f"{a}-real" for a in older), newest]),
        "CMAKE_ARGS": f"-DCMAKE_CUDA_RUNTIME_LIBRARY={runtime}",
        "TORCH_CUDA_ARCH_LIST": torch.architecture_list(variant.architectures),
        "WAINWRIGHT_CUDA_ARCHITECTURES": ";".join(variant.architectures),
        "WAINWRIGHT_CUDA_GENCODE": " ".join(gencode),
        "WAINWRIGHT_CUDA_LIBRARIES": variant.libraries,
    }


def _add_python(inputs: Inputs, space: Workspace) -> str:
    """Makes the build's own environment, at a fixed path, and returns its interpreter.

    It is written by hand, which costs no command.
    """
    base = PurePosixPath(inputs.environment.mount_python(space))
    folder = inputs.cell.python.manylinux_folder if space.image else f"{space.work}/venv"
    if inputs.environment.kind == "locked":
        space.env["PATH"] += f":{base.parent}"  # auditwheel
    space.prepend("PATH", f"{folder}/bin")
    venv = space.folder / "venv"
    if inputs.environment.kind != "stock" and not venv.exists():
        for name in ("pip", "pip3"):
            space.add_program(name, f"{folder}/bin/python", "-m", "pip", folder="venv/bin")
        for name in ("python", "python3", f"python3.{inputs.cell.python.minor}"):
            (venv / "bin" / name).symlink_to(base)
        shares = str(inputs.environment.kind == "locked").lower()
        settings = f"home = {base.parent}\ninclude-system-site-packages = {shares}\n"
        files.write_text(venv / "pyvenv.cfg", settings)
    return f"{folder}/bin/python"


def _add_requirements(inputs: Inputs, space: Workspace, python: str) -> list[str]:
    """Returns the commands that install them."""
    wheels = inputs.environment.mount_wheels(space, inputs.requirements)
    space.env["UV_PYTHON"] = python
    if not space.container.network:
        space.env |= {"PIP_NO_INDEX": "1", "UV_OFFLINE": "1"}
    elif bundle := os.environ.get("SSL_CERT_FILE"):
        seen = space.mount(Path(bundle), f"{TOOLS_ROOT}/certificates.pem")
        space.env |= dict.fromkeys(("SSL_CERT_FILE", "PIP_CERT", "GIT_SSL_CAINFO"), seen)
    commands = inputs.environment.link_unpacked(space, inputs.requirements, python)
    linked = large_wheels(inputs.requirements)
    if paths := [f"{wheels}/{name}" for name in inputs.requirements.files if name not in linked]:
        commands.append(shlex.join(["uv", "pip", "install", "--no-index", "--no-deps", *paths]))
    return commands


def _add_torch(inputs: Inputs, space: Workspace) -> None:
    """ATen includes the headers of cuBLAS and others, which come in the wheels that torch needs."""
    space.env |= torch.build_variables(inputs.cell.variant.cuda, inputs.project.build_text)
    prefix = space.folder / "nvidia"
    for folder, seen in inputs.environment.mount_unpacked(space, inputs.requirements).items():
        for cmake in folder.glob(torch.CMAKE_FOLDER):
            space.prepend("CMAKE_PREFIX_PATH", f"{seen}/{cmake.relative_to(folder)}")
        for path in (path for pattern in torch.NVIDIA_FILES for path in folder.glob(pattern)):
            # The wheels lack the names without a version, which a linker looks for.
            link = prefix / path.parent.name / re.sub(r"\.so\..*", ".so", path.name)
            link.parent.mkdir(parents=True, exist_ok=True)
            if not link.is_symlink():
                link.symlink_to(f"{seen}/{path.relative_to(folder)}")
    if prefix.exists():
        for name, leaf in (
            ("CMAKE_PREFIX_PATH", ""),
            ("CPATH", "/include"),
            ("LIBRARY_PATH", "/lib"),
        ):
            space.prepend(name, f"{space.work}/{prefix.name}{leaf}")


def _supplied_libraries(cell: Cell) -> dict[str, str]:
    """Those that the wheel's requirements bring, each with its folder under site-packages."""
    variant = cell.variant
    supplied = dict.fromkeys(torch.LIBRARIES, torch.LIBRARY_FOLDER) if cell.torch else {}
    if variant.cuda and (variant.libraries == "wheels" or cell.torch):
        supplied |= nvidia.wheel_folders(variant.cuda)
    return supplied


def _fixed_build_folder(
    project: Project, space: Workspace, given: dict[str, str]
) -> list[tuple[str, str]]:
    """These backends pick a random folder, which defeats ccache and can end up in the wheel."""
    chosen = {*given, *project.pyproject.get("tool", {}).get("scikit-build", {})}
    if project.backend not in ("mesonpy", "scikit_build_core.build"):
        return []
    if chosen & {"build-dir", "builddir", "skbuild.build-dir"}:
        return []
    return [("build-dir", f"{space.work}/build")]


def _repair_command(command: str, inputs: Inputs) -> str:
    variant = inputs.cell.variant
    excluded = list(nvidia.DRIVER_LIBRARIES)
    if variant.cuda and (variant.libraries != "bundle" or inputs.cell.torch):
        excluded += nvidia.TOOLKIT_LIBRARIES
    if inputs.cell.torch:
        excluded += torch.LIBRARY_PATTERNS
    flags = [f"--exclude={pattern}" for pattern in excluded]
    if inputs.environment.kind == "locked":
        flags.append("--only-plat")  # An older tag would promise a glibc that no test ran on.
        flags.append("--zip-compression-level=1")  # Labelling packs the wheel again.
    return _AUDITWHEEL_REPAIR.sub(rf"auditwheel\1 repair {shlex.join(flags)}", command)
