"""Runs a test's body on real MPI ranks."""

import functools
import json
import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

_DEADLINE = 120  # seconds, after which a job counts as hung


def _environment(launcher):
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    # mpi4py does not look beside mpiexec, where conda puts the library.
    for library in Path(launcher).resolve().parents[1].glob("lib/libmpi.so.[0-9][0-9]"):
        environment.setdefault("MPI4PY_LIBMPI", str(library))
    return environment


@functools.cache
def _mpi4py_loads(launcher):
    probe = [sys.executable, "-c", "import mpi4py; mpi4py.rc.initialize = False; import mpi4py.MPI"]
    done = subprocess.run(probe, env=_environment(launcher), capture_output=True, check=False)
    return done.returncode == 0


def mpiexec(count, *arguments, launch=lambda launcher: [launcher]):
    """Runs Python with these arguments on `count` ranks. `launch` gives the command's start."""
    launcher = shutil.which("mpiexec")
    if not launcher or not _mpi4py_loads(launcher):
        pytest.skip("needs mpiexec on PATH, and an mpi4py that can load its library")
    environment = _environment(launcher)
    command = [*launch(launcher), "-n", str(count), sys.executable, *map(str, arguments)]
    with subprocess.Popen(
        command, env=environment, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as job:
        try:
            output, _ = job.communicate(timeout=_DEADLINE)
        except subprocess.TimeoutExpired:
            job.terminate()  # Unlike a kill, this lets mpiexec end its ranks.
            pytest.fail(f"the job hung:\n{job.communicate()[0]}")
    return subprocess.CompletedProcess(command, job.returncode, output)


def on_ranks(count):
    """The test's arguments reach the ranks as JSON, and paths as strings."""

    def decorate(body):
        @functools.wraps(body)
        def test(**arguments):
            where = body.__code__.co_filename, body.__name__
            done = mpiexec(count, __file__, *where, json.dumps(arguments, default=str))
            assert done.returncode == 0, done.stdout
            assert done.stdout.count("[rank passed]") == count, done.stdout

        return test

    return decorate


if __name__ == "__main__":
    _, path, name, arguments = sys.argv
    runpy.run_path(path)[name].__wrapped__(**json.loads(arguments))
    print("[rank passed]")
