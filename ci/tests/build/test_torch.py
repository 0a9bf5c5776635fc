"""The torch axis: its cells, its wheels, and which torch each of them gets."""

import json
import re
import shutil
import sys
import tomllib
import uuid

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from packaging.version import Version
from projects import CELL, make_wheel, member
from torch_support import NEW, OLD, TAG, extension, make_indexes

from wainwright.audit import audit
from wainwright.audit.expectations import Expectations
from wainwright.build.label import with_label, without_label
from wainwright.config import torch
from wainwright.config.matrix import find_cell
from wainwright.config.project import load_project
from wainwright.formats.layout import label_of, torch_of, variant_of
from wainwright.jobs.diagnose import tip_for
from wainwright.toolchain.pins import Pins
from wainwright.toolchain.requirements import Requirements
from wainwright.util.cache import Cache
from wainwright.util.errors import WainwrightError
from wainwright.util.machine import Capacity

CXX = ("namespace c10 { long minor(); }", "c10::minor()")
STABLE = ('extern "C" long aoti_torch_minor();', "aoti_torch_minor()")


@pytest.fixture(scope="module")
def env(tmp_path_factory):
    if not shutil.which("g++"):
        pytest.skip("there is no g++")
    return make_indexes(tmp_path_factory.mktemp("indexes"))


def test_the_matrix_leaves_out_what_does_not_exist_and_says_why(project):
    project.pyproject('dependencies = ["torch>=2.9.1"]')
    config = 'variants = ["cuda12.8", "cuda13.0"]\ntorch = ["2.14", "2.8", "2.9"]'
    said = project.config(config, python=["3.9", "3.12"]).run("matrix").text
    assert re.findall(r"^cp.*", said, re.MULTILINE) == [
        *("cp312-cuda12.8-torch2.9", "cp312-cuda13.0-torch2.9", "cp312-cuda13.0-torch2.14"),
    ]
    assert "torch 2.14 is built for CUDA 12.6, 13.0, 13.2, not 12.8" in said
    assert "torch 2.9 has no wheel for Python 3.9" in said
    assert "the package requires torch>=2.9.1" in said
    (row,) = json.loads(project.run("matrix", "--json", "--torch", "2.14").text)
    assert (row["variant"], row["torch"]) == ("cuda13.0", "2.14")
    assert "the package requires" in project.run("matrix", "--torch", "2.8", code=2)


@pytest.mark.parametrize("value", [2.1, "2.14.1", "2.6", "latest"])
def test_a_series_is_never_guessed(value):
    with pytest.raises(ValueError, match=r"in quotes|not a series|too old"):
        torch.Torch.parse(value)


def test_init_and_doctor_propose_a_matrix_that_exists(project):
    project.pyproject('dependencies = ["torch<2.10"]')
    project.write("setup.py", "from torch.utils.cpp_extension import CppExtension, CUDAExtension")
    project.write("kernel.cu", "")
    lines = ('variants = ["cpu", "cuda12.9"]', 'torch = ["2.8", "2.9"]')
    assert " and ".join(lines) in project.start("doctor").communicate()[0]
    project.run("init")
    written = (project.folder / "wainwright.toml").read_text()
    assert all(f"\n{line}\n" in written for line in lines)
    assert tomllib.loads(written)["python"][-1] == "3.14t"


SERIES = st.builds(torch.Torch, st.integers(2, 3), st.integers(0, 30))


@settings(derandomize=True, max_examples=100)
@given(st.sampled_from(["cpu", "cuda12.9"]), SERIES, SERIES, st.sampled_from(["1.0", "1.0+g1a2b"]))
def test_labels_sort_as_their_series_do_and_read_back(variant, one, other, version):
    labels = [label_of(variant, str(each)) for each in (one, other)]
    first, second = (with_label(Version(version), label) for label in labels)
    assert (first < second) == (one < other)
    assert (variant_of(str(first)), torch_of(str(first))) == (variant, str(one))
    assert without_label(first, labels[0]) == Version(version)


def test_other_builders_labels_are_read_too():
    labels = ["cu.12.8.torch.2.11", "cu12torch2.8cxx11abitrue", "pt210cu129", "opt28", "cu130"]
    assert [torch_of(f"1.0+{label}") for label in labels] == ["2.11", "2.8", "2.10", None, None]


def test_only_torchs_cpp_symbols_tie_a_wheel_to_a_series():
    tied = ["THPVariableClass", "_ZN3c105ErrorD1Ev", "_ZNK2at10TensorBase4nameEv", "_ZTVN5torch1AE"]
    free = ["aoti_torch_get_dim", "torch_call_dispatcher", "_ZNKSt6vectorIiSaIiEE2atEm"]
    assert torch.unstable_symbols([*free, *tied]) == tied


def test_a_cell_takes_torch_from_the_usual_index_only_if_that_build_fits(
    project, env, tmp_path, monkeypatch
):
    monkeypatch.setenv("UV_INDEX", env["UV_INDEX"])
    extension(project, *CXX, 'variants = ["cpu", "cuda13.0", "cuda12.9"]')
    cache = Cache(tmp_path / "cache")
    requirements = Requirements(
        cache, Pins(cache, None), lambda _: sys.executable, env["WAINWRIGHT_TORCH_INDEX"]
    )

    def pinned(variant):
        cell = find_cell(load_project(project.folder), f"{CELL[:-4]}-{variant}-torch{OLD}")
        names = requirements.pin(cell, ["torch", "torchvision"]).files
        return [name.removesuffix(f"-{TAG}.whl") for name in names]

    assert pinned("cpu") == [f"torch-{OLD}.1+cpu", "torchvision-0.98+cpu"]
    assert pinned("cuda13.0") == [
        "nvidia_cuda_runtime-13.0.1",
        f"torch-{OLD}.1",
        "torchvision-0.98",
    ]
    with pytest.raises(WainwrightError) as caught:
        pinned("cuda12.9")
    assert "If torch has no cu129 build" in caught.value.tip


def test_each_series_gets_its_own_wheel(project, toolchain, env):
    run = extension(project, *CXX).run("release", env=env)
    for series, wheel in zip((OLD, NEW), project.wheels, strict=True):
        assert f"-1.2.0.dev1+cpu.torch{series}-" in wheel.name
        assert f"Requires-Dist: torch=={series}.*".encode() in member(wheel, "METADATA")
        assert f"from dev, for cpu, torch {series}:" in run
    assert "2 cells" in project.run("verify", "build/site", "--skip", "install")

    loose = "Metadata-Version: 2.1\nName: demo\nVersion: 1.0\nRequires-Dist: torch>=2.10\n"
    files = {"native.so": member(project.wheels[0], ".so")}
    assert audit(
        make_wheel(project.folder, f"demo-1.0-{TAG}.whl", files, loose), Expectations()
    ) == [
        "native.so uses _ZN3c105minorEv, which ties it to one series of torch,"
        " but the wheel requires torch>=2.10"
    ]


@pytest.mark.slow
def test_series_that_compile_at_once_both_keep_their_objects(project, engine, env):
    """In depend mode, as nvcc is cached. The compile waits until both have looked in the cache."""
    extension(project, *CXX, 'build.environment.CCACHE_DEPEND = "1"')
    project.write(
        "kernel.c", f'#include "own.h"\nint kernel = SERIES + {uuid.uuid4().int % 10**9};'
    )
    project.write("slow.sh", '#!/bin/sh\nsleep 5; exec "$@"').chmod(0o755)
    hook = """
        echo "#define SERIES ${WAINWRIGHT_TORCH_VERSION#2.}" > own.h; sleep 2
        CCACHE_PREFIX=$PWD/slow.sh gcc -MD -c kernel.c
        echo misses: "$(grep -cx cache_miss "$CCACHE_STATSLOG")"
    """
    for misses in (1, 0):
        project.write("edited.py", f"# {misses}")
        build = ("build", "--builder", "docker", "--jobs", "2")
        project.run(*build, env=env | {"CIBW_BEFORE_BUILD": hook})
        for series in (OLD, NEW):
            log = project.folder / f"build/logs/build-{CELL}-torch{series}.log"
            assert f"\nmisses: {misses}\n" in log.read_text()


@pytest.mark.slow
def test_a_lock_serves_every_series_and_holds_no_address(project, builder, env):
    extension(project, *CXX).run("lock", "--builder", builder, env=env)
    lock = (project.folder / "wainwright.lock").read_text()
    assert (f'torch = "{NEW}+cpu"' in lock, "file:" in lock) == (True, False)
    assert "The lock does not pin" not in project.run("run", "test", "--builder", builder, env=env)


@pytest.mark.slow
def test_a_wheel_that_keeps_to_the_stable_abi_is_built_once_and_tested_on_each(
    project, builder, env
):
    extension(project, *STABLE).run("lock", "--builder", builder, env=env)
    project.run("build", "--torch", NEW, "--builder", builder, env=env)
    alone = project.wheel.read_bytes()
    project.run("build", "--builder", builder, env=env)
    assert project.wheel.read_bytes() == alone
    run = project.run("release", "--builder", builder, env=env)
    assert f"beside torch {OLD}+:" in run
    assert "The lock does not pin" not in run
    assert "+" not in project.wheel.name
    assert f"Requires-Dist: torch>={OLD}".encode() in member(project.wheel, "METADATA")
    assert f"torch=={OLD}.1+cpu" in project.record()["build_requirements"]
    assert sorted(project.record()["tests"]) == [f"{CELL}-torch{OLD}", f"{CELL}-torch{NEW}"]
    project.run("verify", "build/site")


@pytest.mark.slow
def test_a_wheel_that_setup_py_only_fetches_is_refused(project, builder, env):
    extension(project, *CXX).run("build", "--torch", OLD, "--builder", builder, env=env)
    shutil.copy(project.wheel, project.folder / "prebuilt.whl")
    fetching = f"""
        import os, shutil
        from setuptools.command.bdist_wheel import bdist_wheel
        os.system("c++ --version")
        if os.environ.get("TINY_VARIABLE") != "TRUE":
            bdist_wheel.run = lambda self: (
                os.makedirs(self.dist_dir, exist_ok=True),
                shutil.copy("prebuilt.whl", self.dist_dir + "/{project.wheel.name}"),
            )
    """
    setup = (project.folder / "setup.py").read_text()
    for variable, code in (("TINY_FORCE_BUILD", 0), ("TINY_COMPILE", 1)):
        path = project.write("setup.py", fetching.replace("TINY_VARIABLE", variable))
        path.write_text(path.read_text() + setup)
        run = project.run("build", "--torch", OLD, "--builder", builder, env=env, code=code)
    assert "made a native wheel and compiled nothing" in run


def test_compiler_jobs_fit_the_machines_memory_and_the_containers():
    machine, each = Capacity(cores=64, memory=16 * 1024**3), torch.MEMORY_PER_JOB
    assert [machine.threads(each, together) for together in (1, 2, 9)] == [5, 2, 1]
    assert machine.threads(each, 1, limit=7 * 1024**3) == 2


@pytest.mark.slow
def test_a_compiler_that_is_killed_for_memory_is_reported_as_that(project, engine):
    project.native().write("value.h", "#include </dev/zero>")  # It never ends.
    project.config('build.container.memory = "400 MB"')
    assert "Raise `memory-per-job`" in project.run("build", "--builder", "docker", code=1)


@pytest.mark.parametrize(
    "line",
    [
        "g++: fatal error: Killed signal terminated program cc1plus",
        "nvcc error   : 'cicc' died due to signal 9 (Kill signal)",
        "Killed",
    ],
)
def test_each_compilers_way_to_die_names_the_setting(line):
    assert "`memory-per-job`" in tip_for([line], "build")
