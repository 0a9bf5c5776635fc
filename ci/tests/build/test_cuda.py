"""CUDA builds with the real nvcc. Nothing here needs a GPU."""

import json
import re
import shutil
import subprocess
import uuid
import zipfile

import pytest
from projects import PYTHON, REPOSITORY, member

from wainwright.audit import fatbin
from wainwright.audit.nvidia import wheel_requirements
from wainwright.build.steps import cuda_variables
from wainwright.config.cells import Variant
from wainwright.toolchain.pins import Pins
from wainwright.toolchain.prefixes import Prefixes
from wainwright.util.cache import Cache

GENCODE = ["-gencode=arch=compute_80,code=sm_80", "-gencode=arch=compute_90,code=sm_90"]
KERNEL = """
#ifndef FLAG
#define FLAG 0
#endif
#if __CUDA_ARCH__ == 800
constexpr int value = {old};
#elif __CUDA_ARCH__ == 900
#include "hopper.h"
#else
constexpr int value = 0;
#endif
namespace {{ __global__ void fill(int* out) {{ *out = value + FLAG; }} }}
void launch(int* out) {{ fill<<<1, 1>>>(out); }}
"""


class Nvcc:
    def __init__(self, version, folder):
        cache = Cache()
        prefixes = Prefixes(cache, Pins(cache, None), "linux-x86_64", None)
        self.folder = folder
        self.env = {
            "PATH": f"{prefixes.cuda(version).install()}/bin:{prefixes.tools().install()}/bin"
        }
        self.cached = {"CCACHE_DIR": str(folder / "ccache")}

    def run(self, *command, **env):
        env = self.env | env
        return subprocess.check_output(command, cwd=self.folder, env=env, text=True)

    def compile(self, flags, **env):
        (self.folder / "out").unlink(missing_ok=True)
        self.run("nvcc", *GENCODE, *flags, "-o", "out", "kernel.cu", **env)
        return (self.folder / "out").read_bytes()

    @property
    def hits(self):
        stats = self.run("ccache", "--print-stats", **self.cached)
        return sum(map(int, re.findall(r"(?:direct|preprocessed)_cache_hit\t(\d+)", stats)))


@pytest.mark.parametrize(
    ("version", "flags"),
    [
        ("13.0", ["-fatbin", "-MD", "-MF", "out.d"]),
        pytest.param("13.0", ["-c"], marks=pytest.mark.slow),
        pytest.param("12.9", ["-fatbin"], marks=pytest.mark.slow),
        pytest.param("12.9", ["-c", "-MD", "-MT", "out", "-MF", "out.d"], marks=pytest.mark.slow),
        pytest.param("12.9", ["-c", "-MMD"], marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_the_compile_cache_never_returns_stale_cuda_code(toolchain, tmp_path, version, flags):
    nvcc, seen = Nvcc(version, tmp_path), []

    def compile_after(old, hopper, **env):
        (tmp_path / "kernel.cu").write_text(KERNEL.format(old=old))
        (tmp_path / "hopper.h").write_text(f"constexpr int value = {hopper};")
        return nvcc.compile(flags, **nvcc.cached, **env)

    for change in ((1, 1), (2, 1), (2, 2)):
        seen.append(compile_after(*change))
    seen.append(compile_after(2, 2, NVCC_APPEND_FLAGS="-DFLAG=1"))
    assert (len(set(seen)), nvcc.hits) == (4, 0)
    assert compile_after(2, 1) == seen[1] == nvcc.compile(flags)
    assert nvcc.hits == ("-MMD" not in flags)


@pytest.mark.parametrize("version", [pytest.param("12.9", marks=pytest.mark.slow), "13.0"])
def test_the_audit_reads_the_architectures_that_cuobjdump_does(toolchain, tmp_path, version):
    nvcc = Nvcc(version, tmp_path)
    (tmp_path / "kernel.cu").write_text("__global__ void nothing() {}")
    data = nvcc.compile(
        ["-c", "-gencode=arch=compute_120,code=compute_120", "-Xfatbin=-compress-all"]
    )
    listed = re.findall(r"sm_(\d+)", nvcc.run("cuobjdump", "--list-elf", "out"))
    assert fatbin.architectures(data) == set(map(int, listed)) == {80, 90}
    for architecture in (80, 120):
        nvcc.run("nvcc", "-cubin", f"-arch=sm_{architecture}", "-o", "out", "kernel.cu")
        header = (tmp_path / "out").read_bytes()
        flags = int.from_bytes(header[48:52], "little")
        assert fatbin.cubin_architecture(header[8], flags) == architecture


def test_architectures_reach_each_backend_in_its_own_spelling():
    env = cuda_variables(Variant(name="cuda13.0", architectures=("80", "90a", "120")), "/cuda")
    assert env["CUDAARCHS"] == "80-real;90a-real;120"
    assert env["TORCH_CUDA_ARCH_LIST"] == "8.0;9.0a;12.0+PTX"
    assert env["WAINWRIGHT_CUDA_GENCODE"].split()[-2:] == [
        "-gencode=arch=compute_120,code=sm_120",
        "-gencode=arch=compute_120,code=compute_120",
    ]
    family = cuda_variables(Variant(name="cuda13.0", architectures=("100f", "120")), "/cuda")
    assert family["CUDAARCHS"] == "100f-real;120"
    assert family["TORCH_CUDA_ARCH_LIST"] == "10.0a;10.3a;12.0+PTX"


def test_linked_libraries_become_requirements():
    linked = ["libc.so.6", "libcudart.so.12", "libcublasLt.so.12", "libnccl.so.2"]
    assert wheel_requirements(linked, "12.9") == [
        "cuda-toolkit[cublas,cudart]>=12.9,<13",
        "nvidia-nccl-cu12==2.*",
    ]


@pytest.fixture
def example(project, toolchain):
    ignored = shutil.ignore_patterns("build")
    shutil.copytree(
        REPOSITORY / "wheels/example", project.folder, ignore=ignored, dirs_exist_ok=True
    )
    project.write("nonce", str(uuid.uuid4()))
    return project


def edit(project, name, old, new):
    text = (project.folder / name).read_text()
    assert old in text
    project.write(name, text.replace(old, new))


@pytest.mark.parametrize(
    ("variant", "libraries"),
    [
        ("cuda13.0", "wheels"),
        pytest.param("cuda12.9", "wheels", marks=pytest.mark.slow),
        pytest.param("cuda12.9", "bundle", marks=pytest.mark.slow),
        pytest.param("cuda13.0", "static", marks=pytest.mark.slow),
        pytest.param("cuda12.6", "static", marks=pytest.mark.slow),
        pytest.param("cuda12.1", "static", marks=pytest.mark.slow),
    ],
)
def test_the_example_finds_cudart_where_no_toolkit_is(example, variant, libraries):
    edit(example, "pyproject.toml", '"wheels"', f'"{libraries}"')
    edit(example, "pyproject.toml", '"cuda12.9", "cuda13.0"', f'"{variant}"')
    example.run("build", "--python", PYTHON)
    example.run("test", "--python", PYTHON)
    assert example.wheel.name.startswith(f"saxpy-1.0.0+{variant}-cp311-abi3-")
    assert example.record()["gpu_architectures"] == ["80", "90"]
    assert (b"cuda-toolkit[cudart]" in member(example.wheel, "METADATA")) == (libraries == "wheels")
    assert (b"libcudart.so." in member(example.wheel, ".abi3.so")) == (libraries != "static")
    with zipfile.ZipFile(example.wheel) as archive:
        assert any("libcudart" in name for name in archive.namelist()) == (libraries == "bundle")
    document = member(example.wheel, ".cdx.json")
    assert b"pkg:conda/cuda-nvcc-impl@" in document
    bundled = [each["name"] for each in json.loads(document)["components"]]
    assert bundled == ["cuda-cudart"] * (libraries == "bundle")


@pytest.mark.slow
def test_a_build_that_ignores_the_architectures_fails_its_audit(example):
    edit(example, "CMakeLists.txt", "project(", "set(CMAKE_CUDA_ARCHITECTURES 80)\nproject(")
    run = example.run("build", "--python", PYTHON, "--variant", "cuda13.0", code=1)
    assert "no GPU code for sm_90 (it has sm_80)" in run


@pytest.mark.slow
def test_cuda_wheels_are_reproducible(example, builder):
    run = example.run("build", "--python", PYTHON, "--builder", builder, "--check-reproducible")
    assert len(re.findall(r"passed: .*, reproducible", run.text)) == 2
