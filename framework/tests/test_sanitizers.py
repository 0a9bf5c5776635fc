"""Rebuilds the extension with AddressSanitizer and UBSan, and runs the CPU kernels' tests on it."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from cuda_on_host import COMPILER

TESTS = Path(__file__).parent
FLAGS = "-fsanitize=address,undefined -fno-sanitize-recover=all"
NAMES = (
    "ops",
    "activations",
    "cpu_kernels",
    "cpu_bindings",
    "shapes",
    "layer_shapes",
    "tensor",
    "tensor_properties",
    "layer_errors",
    "graph_models",
    "graph_capture",
    "attention",
    "halves",
    "quantize",
    "cpu_lines",
    "cpu_typed",
    "chains",
)


def runtime(name):
    path = Path(subprocess.check_output([*COMPILER, f"-print-file-name={name}"], text=True).strip())
    if not path.is_absolute():
        pytest.skip(f"the compiler has no {name}")
    return str(path)


@pytest.mark.slow
def test_the_kernels_stay_in_bounds_and_do_nothing_undefined(tmp_path):
    # Python is not linked against libstdc++, which the sanitizer needs in order to hook `throw`.
    preload = f"{runtime('libasan.so')} {runtime('libstdc++.so')}"
    install = [sys.executable, "-m", "pip", "install", "--no-deps", "--target", tmp_path]
    subprocess.run([*install, TESTS.parent], env=os.environ | {"CXXFLAGS": FLAGS}, check=True)

    env = os.environ | {
        "PYTHONPATH": str(tmp_path),
        "LD_PRELOAD": preload,
        "ASAN_OPTIONS": "detect_leaks=0",
    }
    script = "import ferrule; print(ferrule.__file__)"
    imported = subprocess.check_output([sys.executable, "-c", script], env=env, text=True)
    assert Path(imported).is_relative_to(tmp_path)
    files = [TESTS / f"test_{name}.py" for name in NAMES]
    # A sanitizer ends the process at once, so its report must not be captured.
    tests = [sys.executable, "-m", "pytest", "-qs", "-k", "not (cuda or pytorch or onnx)", *files]
    assert subprocess.run(tests, env=env, check=False).returncode == 0
