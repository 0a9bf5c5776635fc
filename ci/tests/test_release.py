"""Releases of a tiny real project."""

import json
import os
import pty
import re
import shutil
import subprocess
import sys
import tarfile

import pytest
from projects import CELL, REPOSITORY, WAINWRIGHT, Project

SUITES = """
[test]
command = "pytest tests"
sources = ["tests"]
requires = ["pytest"]
[bench]
suite = "speed"
"""
# By this clock a call takes as many microseconds as the wheel's value.
SPEED = """
import itertools, native, pytest

@pytest.mark.benchmark(timer=itertools.count(0, native.value() / 1e6).__next__)
def test_it(benchmark):
    benchmark.pedantic(native.value)
"""


def history(project):
    path = project.folder / f"build/site/benchmarks/{project.name}/history.json"
    return json.loads(path.read_text())["comparisons"]


def published(project):
    return sorted(path.name for path in project.folder.glob("build/site/files/*/*[lz]"))


@pytest.mark.slow
def test_a_release_can_be_installed_with_the_printed_command_and_run_again(
    project, toolchain, tmp_path
):
    project.native().config(SUITES)
    project.write("tests/test_it.py", "import native\ndef test_it(): assert native.value() > 0")
    project.write("speed/test_it.py", SPEED)
    first = project.commit().run("release")
    assert f"{project.name} 1.2.0.dev20260304050607000 to the dev channel" in first
    assert re.search(r"test_it +1 µs +new", first.text)
    assert "is the baseline" in first
    assert project.record()["tests"][CELL]["result"] == "passed"
    for page in ("wheel-cpu", "wheel-cuda", "wheel-cpu-dev", "wheel-cuda-dev"):
        assert (project.folder / f"build/site/{page}.html").is_file()

    assert "(0 new, 1 unchanged)" in project.run("release")

    project.write("value.h", "#define VALUE 2")
    edited = project.run("release", "--accept", "It counts to two")
    assert re.search(r"test_it +1 µs +2 µs +2.000 .* slower", edited.text)
    baseline, accepted = history(project)
    assert baseline["head"]["commit"] == project.git("rev-parse", "HEAD").strip()
    assert accepted["base"]["sha256"] == baseline["head"]["sha256"]
    assert (accepted["cell"], accepted["accepted"]) == (CELL, "It counts to two")
    assert "1.2.0.dev20260304050607001" in edited
    assert len(published(project)) == 2
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "user"], check=True)
    command = re.search(r"^  (.*pip install .*)", edited.text, re.MULTILINE)[1]
    script = f". user/bin/activate && {command} && python -c 'import native; print(native.value())'"
    assert subprocess.check_output(script, shell=True, cwd=tmp_path, text=True).endswith("\n2\n")


def test_a_regression_is_not_published(project, toolchain):
    project.native().config("[bench]\nsuite = 'speed'").write("speed/test_it.py", SPEED)
    project.run("release", "--builder", "host")
    project.write("value.h", "#define VALUE 2")

    run = project.run("release", "--builder", "host", code=1)
    assert "test_it.py::test_it: takes 100.0% longer, and its threshold is 5%" in run
    assert "--accept" in run
    assert "nothing was published" in run
    assert len(published(project)) == len(history(project)) == 1
    assert "a reason to accept" in project.run("release", "--accept", " ", code=2)


@pytest.mark.slow
def test_deleting_a_benchmark_does_not_hide_its_regression(project, toolchain):
    steady = SPEED.replace("native.value() / 1e6", "1")
    project.native().config("[bench]\nsuite = 'speed'").write("speed/test_steady.py", steady)
    deleted = project.write("speed/test_it.py", SPEED)
    project.run("release", "--builder", "host")
    project.write("value.h", "#define VALUE 100")
    deleted.unlink()

    run = project.run("release", "--builder", "host", code=1)
    assert re.search(r"test_it.py::test_it: it was timed for \S+, and is now not in the", run.text)
    project.run("release", "--builder", "host", "--accept", "Obsolete")
    assert history(project)[-1]["accepted"] == "Obsolete"
    project.write("value.h", "#define VALUE 101")
    assert "missing" not in project.run("release", "--builder", "host")


@pytest.mark.slow
def test_base_keeps_its_own_dependencies_and_an_error_cannot_be_accepted(project, builder):
    project.native('dependencies = ["six"]').config("[bench]\nsuite = 'speed'")
    project.write("speed/test_it.py", "def test_it(benchmark): benchmark(__import__, 'six')")
    project.run("release", "--builder", builder)

    run = project.native().run("release", "--builder", builder, "--accept", "Why not", code=1)
    assert re.search(r"test_it +\d\S* [nµ]s +error", run.text)
    assert "No module named 'six'" in run
    assert len(published(project)) == 1


@pytest.mark.slow
def test_bench_run_times_one_wheel(project, toolchain):
    project.native().config("[bench]\nsuite = 'speed'").write("speed/test_it.py", SPEED)
    project.run("build")
    assert re.search(r"test_it +1 µs", project.run("bench", "run").text)
    assert json.loads((project.folder / f"build/bench/{CELL}.json").read_text())["benchmarks"]


@pytest.mark.slow
def test_a_tagged_commit_goes_to_stable_with_its_sdist(project, toolchain):
    project.native().config().commit().git("tag", "v1.2.0")
    run = project.run("release")
    assert "1.2.0 to the stable channel" in run
    assert "only imported" in run
    assert published(project) == [project.wheel.name, f"{project.name}-1.2.0.tar.gz"]
    with tarfile.open(next(project.folder.glob("build/wheels/*.tar.gz"))) as sdist:
        assert f"{project.name}-1.2.0/value.h" in sdist.getnames()
        assert {member.mtime for member in sdist} == {946684800}


def test_a_failing_test_is_shown_and_nothing_is_published(project, toolchain):
    project.native().config(SUITES)
    project.write("tests/test_it.py", "import native\ndef test_it(): assert native.value() == 9")
    run = project.run("release", code=1)
    assert "FAILED tests/test_it.py::test_it - assert 1 == 9" in run
    assert "where 1 = <built-in function value>()" in run
    assert "nothing was published" in run
    assert not (project.folder / "build/site").exists()
    assert project.record()["tests"][CELL]["result"] == "failed"


def test_tests_run_on_glibc_2_28_with_no_compiler_source_or_network(project, engine):
    project.native().config("[test]\ncommand = 'python check.py'\nsources = ['check.py']")
    project.write(
        "check.py",
        """
        import importlib.util, os, pathlib, shutil, native
        assert os.confstr("CS_GNU_LIBC_VERSION") == "glibc 2.28"
        assert not any(map(shutil.which, ["gcc", "cc", "g++", "nvcc"]))
        assert not [*pathlib.Path("/work").rglob("native.c"), *pathlib.Path("/").glob("project")]
        assert len(pathlib.Path("/proc/net/route").read_text().splitlines()) <= 1
        assert not importlib.util.find_spec("setuptools")
        print("all", "checked")
        """,
    )
    assert "Run `wainwright build` first" in project.run("test", code=1)
    project.run("build", "--builder", "docker")
    project.run("test", "--builder", "docker")
    assert "all checked" in project.log("test")


@pytest.mark.slow
def test_cibuildwheels_test_settings_and_leeways_report(project, builder):
    shutil.copytree(REPOSITORY / "ci/pytest-leeway", project.folder / "leeway")
    project.native(
        """
        [project.optional-dependencies]
        base = ["six"]
        test = ["NAME[base]"]
        [tool.cibuildwheel]
        before-test = "echo made > made.txt"
        test-command = "pytest --leeway {project}/test_it.py"
        test-requires = ["pytest"]
        test-extras = ["test"]
        test-environment = { WORD = "two words" }
    """.replace("NAME", project.name)
    )
    project.config('[test]\nrequires = ["./leeway"]').write(
        "test_it.py",
        """
        import os, pathlib, six
        def test_it():
            assert os.environ["WORD"] == "two words"
            assert pathlib.Path(__file__).with_name("made.txt").exists()
        """,
    )
    project.run("build", "--builder", builder)
    assert "1 passed" in project.run("test", "--builder", builder, env={"LEEWAY_SEED": "77"})
    assert project.record()["tests"][CELL]["leeway"]["seed"] == 77
    assert not (project.folder / "made.txt").exists()


def test_a_terminal_gets_a_live_line_for_each_cell(project, toolchain):
    project.native().config()
    reader, terminal = pty.openpty()
    env = os.environ | {"TERM": "xterm", "COLUMNS": "120"}
    with subprocess.Popen(
        [*WAINWRIGHT, "build"], cwd=project.folder, env=env, stdout=terminal
    ) as run:
        os.close(terminal)
        screen = b""
        with pytest.raises(OSError, match="Input/output error"):  # noqa: PT012
            while chunk := os.read(reader, 65536):
                screen += chunk
    os.close(reader)
    assert run.returncode == 0
    text = re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", screen.decode())
    assert len(re.findall(rf"{CELL} +building \d:\d\d", text)) > 1
    assert re.search(rf"{CELL} +1 +passed .* built in", text)


@pytest.mark.slow
def test_the_runtime_image_has_the_published_wheel(project, engine):
    # With only a setup.py, the name has to come from the wheel.
    (project.native().folder / "pyproject.toml").unlink()
    project.write(
        "setup.cfg", f"[metadata]\nname = {project.name}\n[options]\ninstall_requires = six"
    )
    project.config().run("release")
    tag = f"{project.name}:test"
    assert "pass --channel dev" in project.run("image", "--tag", tag, code=1)
    project.run("image", "--tag", tag, "--channel", "dev")
    try:
        command = ["python", "-c", "import native, os, six; print(native.value(), os.getuid())"]
        assert engine.containers.run(tag, command, network_mode="none", remove=True) == b"1 65534\n"
    finally:
        engine.images.remove(tag)


@pytest.mark.slow
@pytest.mark.parametrize("origin", ["wheel", "git", "floors"])
def test_an_installed_wainwright_releases_a_plain_project(project, toolchain, tmp_path, origin):
    uv = [sys.executable, "-m", "uv", "--quiet"]
    source = f"git+{REPOSITORY.as_uri()}"
    if origin == "wheel":
        subprocess.run([*uv, "build", "--out-dir", tmp_path / "dist", REPOSITORY], check=True)
        (source,) = (tmp_path / "dist").glob("*.whl")
    subprocess.run([*uv, "venv", "--python", sys.executable, tmp_path / "tool"], check=True)
    wanted = [source]
    if origin == "floors":
        # Only what a command names counts as direct, so the dependencies are named too.
        wanted += ["--resolution=lowest-direct", "-r", REPOSITORY / "pyproject.toml", "--extra=s3"]
    subprocess.run([*uv, "pip", "install", "--python", tmp_path / "tool", *wanted], check=True)
    run = project.native().run("release", command=[tmp_path / "tool/bin/wainwright"])
    assert "1.2.0.dev1 to the dev channel" in run


@pytest.mark.slow
def test_the_whole_ferrule_matrix_is_released(toolchain, tmp_path):
    clone = Project(tmp_path / "clone", "ferrule")
    clone.git("clone", "--quiet", REPOSITORY, ".")
    assert "note" not in clone.run("release", "--all").text.replace("note: no Docker", "")
    assert len(published(clone)) == len(json.loads(clone.run("matrix", "--json").text)) == 15
    clone.run("verify", clone.folder / "build/site")


@pytest.mark.slow
def test_other_bytes_from_a_published_commit_get_a_counter_with_no_record_of_it(
    project, toolchain, tmp_path
):
    to = ("--to", tmp_path / "site")
    assert "0607000 to" in project.native().config().commit().run("release", *to)
    shutil.rmtree(project.folder / "build")
    assert "(0 new, 1 unchanged)" in project.run("release", *to)
    shutil.rmtree(project.folder / "build")
    assert "0607001 to" in project.run("release", *to, env={"CIBW_ENVIRONMENT": "CFLAGS=-DVALUE=2"})
