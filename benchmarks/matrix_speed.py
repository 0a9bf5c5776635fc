"""Times ferrule's wheel matrix under wainwright, beside a plain cibuildwheel loop.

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

from wainwright.build.environment import cuda_variables
from wainwright.build.plan import make_plan
from wainwright.cache import Cache, remove
from wainwright.cli.board import Board
from wainwright.matrix import Cell, select_cells
from wainwright.project import load_project
from wainwright.sandbox import TOOLS_ROOT
from wainwright.session import Session
from wainwright.toolchain.requirements import uv_binary

REPOSITORY = Path(__file__).resolve().parents[1]
FOLDER = REPOSITORY / "build/matrix-speed"
CLONE = FOLDER / "clone"


def plain_settings(session: Session, cell: Cell) -> dict[str, str]:
    """Installs what the cell needs, and returns cibuildwheel's settings for it."""
    plan = make_plan(session, cell)
    mounts = {f"{TOOLS_ROOT}/{role}": prefix.install() for role, prefix in plan.prefixes.items()}
    mounts["/work/venv"] = mounts[f"{TOOLS_ROOT}/python"]
    mounts["/wheels"] = session.requirements.wheelhouse(cell, plan.requirements)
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
    arguments = ["--network=none", *(f"--env={name}={value}" for name, value in env.items())]
    arguments += [f"--volume={source}:{target}:ro" for target, source in mounts.items()]
    return {
        "CIBW_BUILD": cell.identifier,
        "CIBW_ENABLE": "cpython-prerelease",
        "CIBW_BUILD_FRONTEND": "build[uv]",
        f"CIBW_MANYLINUX_{cell.machine.upper()}_IMAGE": str(session.image(cell, "builder")),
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
    pythons = parser.parse_args().python
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    remove(CLONE)
    subprocess.run(["git", "clone", "--quiet", REPOSITORY, CLONE], check=True)
    cache, project = Cache(FOLDER / "cache"), load_project(CLONE)
    session, cells = Session(project, cache, Board(), "docker"), select_cells(project, pythons)
    output = ["--output-dir", str(FOLDER / "wheelhouse")]
    loop = [(["cibuildwheel", *output], plain_settings(session, cell)) for cell in cells]
    for kind in ("compiler", "wheels", "labelled"):
        remove(cache.root / kind)
    build = ["wainwright", "build", "--builder=docker", *(f"--python={each}" for each in pythons)]
    ours = [(build, {"WAINWRIGHT_CACHE_DIR": str(FOLDER / "cache")})]

    cold = timed("cold", CLONE, ours)
    with (project.package / "src/ferrule/__init__.py").open("a") as file:
        file.write("\n# edited\n")
    edited = timed("edited", CLONE, ours)
    unchanged = timed("unchanged", CLONE, ours)
    plain = timed("plain", project.package, loop)

    print(f"{len(cells)} wheels. A plain cibuildwheel loop takes {plain:.1f} s.")
    rows = [
        ("empty caches", cold, plain / 3),
        ("one Python file edited", edited, plain / 10),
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
