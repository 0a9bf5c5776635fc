"""Times ferrule's wheel matrix, or the torch example's, beside a plain cibuildwheel loop.

Both build a clone of HEAD in the same image with the same toolchain, once downloads are done. The
loop gets every core and cibuildwheel's fastest front end. It keeps nothing from one run to the
next, so one timing of it stands for all three cases. Exits 1 if a target is missed.
"""

import argparse
import os
import shlex
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from wainwright.audit.nvidia import TOOLKIT_LIBRARIES
from wainwright.build.inputs import gather_inputs
from wainwright.build.steps import cuda_variables
from wainwright.config import torch
from wainwright.config.cells import Cell
from wainwright.config.matrix import select_cells
from wainwright.config.project import load_project
from wainwright.jobs.context import Context, Options, open_context
from wainwright.sandbox.workspace import TOOLS_ROOT
from wainwright.toolchain.requirements import uv_binary
from wainwright.util.cache import remove

REPOSITORY = Path(__file__).resolve().parents[1]
FOLDER = REPOSITORY / "build/matrix-speed"
CLONE = FOLDER / "clone"
# Each has its folder, a Python file, and the speed-ups to reach when cold and after an edit.
FERRULE = (CLONE, "src/ferrule/__init__.py", (5, 30))
TORCH_EXAMPLE = (CLONE / "wheels/torch-example", "softclip/__init__.py", (1, 10))


def plain_settings(context: Context, cell: Cell) -> dict[str, str]:
    """Installs what the cell needs, and returns cibuildwheel's settings for it."""
    environment = context.environment(cell)
    inputs = gather_inputs(context.project, environment)
    mounts = {f"{TOOLS_ROOT}/{role}": prefix.install() for role, prefix in inputs.prefixes.items()}
    mounts["/work/venv"] = mounts[f"{TOOLS_ROOT}/python"]
    mounts["/wheels"] = context.toolchain.requirements.wheelhouse(cell, inputs.requirements)
    mounts["/usr/local/bin/uv"] = uv_binary()
    env = {
        "PATH": f"{TOOLS_ROOT}/tools/bin:/usr/local/bin:/usr/bin",
        "AUDITWHEEL_PLAT": f"manylinux_2_28_{cell.machine}",
        "UV_OFFLINE": "1",
        "UV_FIND_LINKS": "/wheels",
        **dict(cell.variant.environment),
    }
    if cell.variant.cuda:
        env |= cuda_variables(cell.variant, f"{TOOLS_ROOT}/cuda")
        env["CUDACXX"] += ".real"
    settings = {}
    if cell.torch:
        unpacked = context.toolchain.requirements.unpacked(cell, inputs.requirements)
        headers = [path for folder in unpacked.values() for path in folder.glob("nvidia/*/include")]
        mounts |= {f"/include/{n}": path for n, path in enumerate(headers)}
        env["CPATH"] = ":".join(f"/include/{n}" for n in range(len(headers)))
        env |= {"TORCH_NO_COMPILER_WRAPPER": "1", **torch.build_variables(cell.variant.cuda, "")}
        left_out = (f"--exclude='{each}'" for each in (*torch.LIBRARY_PATTERNS, *TOOLKIT_LIBRARIES))
        repair = f"auditwheel repair {' '.join(left_out)} -w {{dest_dir}} {{wheel}}"
        settings = {"CIBW_REPAIR_WHEEL_COMMAND": repair, "CIBW_TEST_SKIP": "*"}
    arguments = ["--network=none", *(f"--env={name}={value}" for name, value in env.items())]
    arguments += [f"--volume={source}:{target}:ro" for target, source in mounts.items()]
    return settings | {
        "CIBW_BUILD": cell.identifier,
        "CIBW_ENABLE": "cpython-prerelease",
        "CIBW_BUILD_FRONTEND": "build[uv]",
        f"CIBW_MANYLINUX_{cell.machine.upper()}_IMAGE": str(environment.image("builder")),
        "CIBW_CONTAINER_ENGINE": f"docker; create_args: {shlex.join(arguments)}",
    }


def timed(name: str, folder: Path, runs: Sequence[tuple[list[str], dict[str, str]]]) -> float:
    start = time.perf_counter()
    with (FOLDER / f"{name}.log").open("w") as log:
        for arguments, env in runs:
            command = [sys.executable, "-m", *arguments]
            subprocess.run(
                command, cwd=folder, env=os.environ | env, stdout=log, stderr=log, check=True
            )
    return time.perf_counter() - start


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", action="append", default=[], help="default: the whole matrix")
    parser.add_argument("--torch-example", action="store_true", help="its CUDA cells")
    given = parser.parse_args()
    variants = ["cuda13.0"] * given.torch_example
    root, edit, targets = TORCH_EXAMPLE if given.torch_example else FERRULE
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    remove(CLONE)
    subprocess.run(["git", "clone", "--quiet", REPOSITORY, CLONE], check=True)
    os.environ["WAINWRIGHT_CACHE_DIR"] = str(FOLDER / "cache")
    project = load_project(root)
    cells, output = (
        select_cells(project, given.python, variants),
        [f"--output-dir={FOLDER}/wheelhouse"],
    )
    with open_context(project, Options(builder="docker")) as context:
        loop = [(["cibuildwheel", *output], plain_settings(context, cell)) for cell in cells]
    for kind in ("compiler", "wheels", "labelled"):
        remove(context.cache.root / kind)
    build = ["wainwright", "build", "--builder=docker", *(f"--variant={each}" for each in variants)]
    ours = [([*build, *(f"--python={each}" for each in given.python)], {})]

    cold = timed("cold", root, ours)
    with (project.package / edit).open("a") as file:
        file.write("\n# edited\n")
    edited = timed("edited", root, ours)
    unchanged = timed("unchanged", root, ours)
    plain = timed("plain", project.package, loop)

    print(f"{len(cells)} wheels. A plain cibuildwheel loop takes {plain:.1f} s.")
    rows = [
        ("empty caches", cold, plain / targets[0]),
        ("one Python file edited", edited, plain / targets[1]),
        ("no change", unchanged, 3),
    ]
    for case, seconds, target in rows:
        verdict = "met" if seconds <= target else "MISSED"
        print(
            f"{case:<24}{seconds:7.1f} s {plain / seconds:7.1f}x   target {target:.1f} s {verdict}"
        )
    return any(seconds > target for _, seconds, target in rows)


if __name__ == "__main__":
    sys.exit(main())
