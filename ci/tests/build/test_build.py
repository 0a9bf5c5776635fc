"""`wainwright build` on tiny real projects, with the real toolchain."""

import functools
import http.server
import io
import shutil
import sys
import tarfile
import threading
import zipfile

import pytest
from elftools.elf.elffile import ELFFile
from projects import CELL, MODULE, PYTHON, Project, member, sbom_of

OTHER = "3.12" if PYTHON != "3.12" else "3.13"
CPP = """
#include <sstream>
#include <stdexcept>
static long from_cpp() {
  try { throw std::runtime_error("42"); } catch (const std::exception& error) {
    long value; std::istringstream(error.what()) >> value; return value;
  }
}
#define VALUE from_cpp()
"""


def elf(data):
    return ELFFile(io.BytesIO(data))


def test_cpp_becomes_a_stripped_manylinux_wheel_with_its_symbols_beside_it(project, builder):
    project.native(options='extra_link_args=["-Wl,-rpath,/opt/leak"]').config()
    project.write("setup.py", (project.folder / "setup.py").read_text().replace(".c", ".cpp"))
    project.write("native.cpp", CPP + MODULE)
    project.commit().run("build", "--builder", builder)

    assert project.wheel.name.endswith("-manylinux_2_28_x86_64.whl")
    assert project.evaluate() == "42"
    module = elf(member(project.wheel, ".so"))
    tags = list(module.get_section_by_name(".dynamic").iter_tags())
    assert not [tag for tag in tags if tag.entry.d_tag in ("DT_RPATH", "DT_RUNPATH")]
    assert "libstdc++.so.6" in [getattr(tag, "needed", "") for tag in tags]
    assert module.get_section_by_name(".symtab") is None
    symbols = elf(member(f"{project.wheel}.symbols.zip", ".so.debug"))
    assert symbols.get_section_by_name(".symtab").get_symbol_by_name("PyInit_native")

    record = project.record()
    assert record["commit"] == project.git("rev-parse", "HEAD").strip()
    assert (record["builder"], record["dirty"], record["cells"]) == (builder, False, [CELL])
    assert record["toolchain"]["gcc"].startswith("14.")


def test_cibuildwheels_settings_are_honoured(project, builder):
    project.native(f"""
        [tool.cibuildwheel]
        before-all = "echo '#define ONES 1' > value.h"
        before-build = 'cd / && echo "#define VALUE $SUM + $PASSED + ONES" >> {{package}}/value.h'
        environment = {{ SUM = "$(expr 10 + 10)", TEXT = "overridden" }}
        environment-pass = ["PASSED"]
        container-engine = {{ name = "docker", create-args = ["--hostname=chosen"] }}
        [[tool.cibuildwheel.overrides]]
        select = "{CELL.partition("-")[0]}-*"
        inherit.before-all = "append"
        before-all = 'printf "<%s>\\n" "$TEXT" "$HIDDEN" "$CIBUILDWHEEL" && uname -n'
    """)
    text = "a  b; $(false) 'c' \\\"d\\\" #e"
    project.config(f'[build.environment]\nTEXT = "{text}"')
    project.run("build", "--builder", builder, env={"PASSED": "300", "HIDDEN": "leaked"})
    assert project.evaluate() == "321"
    assert """<a  b; $(false) 'c' "d" #e>\n<>\n<1>\n""" in project.log()
    assert ("<1>\nchosen\n" in project.log()) == (builder == "docker")


def test_a_cell_is_rebuilt_when_an_input_changes_and_only_then(project, toolchain):
    def value_after_build(expected):
        assert expected in project.run("build", "--builder", "host")
        return project.evaluate()

    project.native(options='include_dirs=["near", "far"]').config()
    (project.folder / "value.h").unlink()
    project.write("far/value.h", "#define VALUE 1")
    assert value_after_build("built in") == "1"
    shutil.rmtree(project.folder / "build")
    assert value_after_build("unchanged") == "1"
    # A new header that hides an old one is what a compile cache misses by default.
    project.write("near/value.h", "#ifndef VALUE\n#define VALUE 2\n#endif")
    assert value_after_build("built in") == "2"
    project.config('[build.environment]\nCFLAGS = "-DVALUE=3"')
    assert value_after_build("built in") == "3"


def test_a_failed_compile_shows_the_error_and_can_be_entered(project, builder):
    project.native().config().write("value.h", "\nint broken = ;\n")
    run = project.run("build", "--builder", builder, code=1)
    assert "value.h:2:14: error: expected expression" in run
    assert f"build/jobs/build-{CELL}/1/job.log" in run
    assert "expected expression" in project.log()
    assert f"wainwright shell {CELL}" in run
    assert project.wheels == []

    script = "cat value.h; gcc -dumpversion; python -c 'import setuptools'; exit 7"
    shell = project.run("shell", CELL, "--builder", builder, given=script, code=7)
    assert "the failed build" in shell
    assert "int broken = ;\n14." in shell


def test_one_failing_cell_does_not_stop_the_others(project, toolchain):
    first, second = sorted([PYTHON, OTHER])
    guard = f"#if PY_MINOR_VERSION == {first[2:]}\n#error not this one\n#endif\n#define VALUE 1"
    project.native().config(python=[first, second]).write("value.h", guard)
    assert "2 jobs: 1 failed, 1 passed" in project.run("build", code=1)
    assert f"-cp3{second[2:]}-" in project.wheel.name


@pytest.mark.parametrize(
    ("command", "setting"),
    [
        ("yum install -y zlib-devel", "`conda-packages` under [build]"),
        ("pip install cython", "`requires` under [build]"),
        ("git clone https://git.invalid/library", "`network = true` under [build.container]"),
    ],
    ids=["yum", "pip", "git"],
)
def test_a_build_that_wants_the_network_is_told_the_setting(project, engine, command, setting):
    interfaces = "grep -c : /proc/net/route"
    project.native(f'[tool.cibuildwheel]\nbefore-all = "! {interfaces} && {command}"').config()
    assert setting in project.run("build", "--builder", "docker", code=1)


@pytest.mark.slow
def test_a_requirement_that_the_backend_asks_for_late_is_fetched_and_locked(project, builder):
    project.native().config()
    project.pyproject(requires=["setuptools", "iniconfig"])
    text = (project.folder / "pyproject.toml").read_text()
    backend = 'build-backend = "backend"\nbackend-path = ["."]\n[project]'
    project.write("pyproject.toml", text.replace("[project]", backend))
    project.write(
        "backend.py",
        """
        from setuptools import build_meta
        def get_requires_for_build_wheel(config_settings=None):
            return ["six"]
        def build_wheel(*arguments, **options):
            import six
            return build_meta.build_wheel(*arguments, **options)
        """,
    )
    project.run("lock" if builder == "host" else "build", "--builder", builder)
    if builder == "host":
        assert 'late = ["six"]' in (project.folder / "wainwright.lock").read_text()
        assert "note" not in project.run("build", "--builder", builder)
    assert any(pin.startswith("six==") for pin in project.record()["build_requirements"])


def test_an_abi3_wheel_is_built_once_and_tested_on_each_python(project, toolchain):
    first, second = sorted([PYTHON, OTHER])
    project.native(options='py_limited_api=True, define_macros=[("Py_LIMITED_API", "0x030B0000")]')
    project.write("setup.cfg", "[bdist_wheel]\npy_limited_api = cp311")
    project.config("[test]\ncommand = \"python -V && python -c 'import native'\"", [first, second])
    assert f"shares cp3{first[2:]}-cpu" in project.run("build")
    project.run("test")
    assert "-cp311-abi3-" in project.wheel.name
    for python in (first, second):
        cell = f"cp3{python[2:]}-cpu"
        assert project.record()["tests"][cell]["result"] == "passed"
        assert f"Python {python}." in project.log("test", cell)


def test_a_pure_wheel_with_its_version_from_git(project, builder):
    extra = "[tool.setuptools]\npy-modules = ['pure']\n[tool.setuptools_scm]"
    project.pyproject(
        extra, requires=["setuptools", "setuptools-scm"], version='dynamic = ["version"]'
    )
    project.config(python=[PYTHON, "3.15"]).write("pure.py", "")
    project.commit().git("tag", "v4.5")
    project.run("build", "--builder", builder)
    assert project.wheel.name == f"{project.name}-4.5-py3-none-any.whl"


def test_two_builds_in_different_folders_give_the_same_bytes(project, builder, tmp_path):
    project.native(options='extra_compile_args=["-g"]').config().commit()
    other = Project(tmp_path / "elsewhere", project.name)
    project.git("clone", "--quiet", ".", other.folder)
    project.run("build", "--builder", builder)
    assert "built in" in other.run("build", "--builder", builder, "--rebuild", umask=0o077)
    assert project.wheel.read_bytes() == other.wheel.read_bytes()


@pytest.mark.slow
def test_the_reproducibility_check_names_the_file_that_differs(project, toolchain):
    hook = 'before-build = "echo \\"#define VALUE $(date +%s%N)\\" > value.h"'
    project.native(f"[tool.cibuildwheel]\n{hook}").config()
    run = project.run("build", "--check-reproducible", code=1)
    assert f"two builds of {CELL} differ:\n  native.cpython-" in run


@pytest.mark.slow
def test_a_conda_package_is_found_and_bundled(project, builder):
    project.native(options='libraries=["yaml"]').config('[build]\nconda-packages = ["yaml"]')
    project.write("value.h", "#include <yaml.h>\n#define VALUE yaml_get_version_string()[0]")
    project.run("build", "--builder", builder)
    with zipfile.ZipFile(project.wheel) as archive:
        assert any(".libs/libyaml-" in name for name in archive.namelist())
    assert project.evaluate("chr(native.value())") == "0"
    (bundled,) = sbom_of(project.wheel)["components"]
    assert bundled["purl"].startswith(f"pkg:conda/yaml@{bundled['version']}?build=")


@pytest.mark.slow
def test_container_options_apply_and_a_mount_is_an_input(project, engine, tmp_path):
    (data := tmp_path / "da,ta").mkdir()
    (data / "value.h").write_text("#define VALUE 5")
    limit = "cat /sys/fs/cgroup/memory.max || cat /sys/fs/cgroup/memory/memory.limit_in_bytes"
    hook = f"cp /data/value.h . && ! touch /data/new && ({limit})"
    project.native(f'[tool.cibuildwheel]\nbefore-all = "{hook}"')
    project.config(f'[build.container]\nmounts = ["{data}:/data"]\nmemory = "1 GiB"')
    project.run("build", "--builder", "docker")
    assert project.evaluate() == "5"
    assert f"\n{2**30}\n" in project.log()
    (data / "value.h").write_text("#define VALUE 6")
    project.run("build", "--builder", "docker")
    assert project.evaluate() == "6"


@pytest.mark.slow
def test_a_build_that_is_given_a_network_can_use_it_and_is_never_reused(project, engine, tmp_path):
    (site := tmp_path / "site").mkdir()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=site)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/value.h"
        project.native('[tool.cibuildwheel]\nbefore-all = "python fetch.py"')
        project.write("fetch.py", f"import urllib.request as r; r.urlretrieve('{url}', 'value.h')")
        project.config('[build.container]\nnetwork = "host"')
        for value in "78":
            (site / "value.h").write_text(f"#define VALUE {value}")
            project.run("build", "--sdist", "--builder", "docker")
            assert project.evaluate() == value
            with tarfile.open(next(project.wheel.parent.glob("*.tar.gz"))) as sdist:
                header = sdist.extractfile(f"{project.name}-1.2.0/value.h")
                assert header.read().decode() == f"#define VALUE {value}"
        server.shutdown()


@pytest.mark.slow
@pytest.mark.skipif(bool(shutil.which("nvidia-smi")), reason="this machine may have a GPU")
def test_asking_for_gpus_that_the_engine_lacks_fails_with_its_reason(project, engine):
    project.native().config('[test.container]\ngpus = "all"').run("build", "--builder", "docker")
    assert "[[gpu]]" in project.run("test", "--builder", "docker", code=1)


def test_with_no_engine_the_host_builds_unless_docker_was_asked_for(project, toolchain, tmp_path):
    env = {"DOCKER_HOST": f"unix://{tmp_path}/none.sock"}
    project.native().config()
    refused = project.run("build", "--builder", "docker", env=env, code=1)
    assert "error: no Docker engine answers" in refused
    assert project.wheels == []
    run = project.run("build", env=env)
    assert run.text.count("Docker") == 1
    assert "building on the host with the locked toolchain" in run
    assert "manylinux_2_28" in project.wheel.name


@pytest.mark.skipif(not shutil.which("cc"), reason="there is no system compiler")
def test_with_nothing_locked_for_the_platform_the_systems_compiler_builds(project):
    project.native().config('variants = ["cpu", "cuda10.1"]')
    project.write("wainwright.lock", "version = 1")
    assert "nothing to make a builder image from" in project.run(
        "build", "--builder", "docker", code=1
    )
    run = project.run("build")
    assert "The lock has no toolchain for linux-" in run
    assert "no nvcc 10.1, so cuda10.1 is left out" in run
    assert project.record()["toolchain"]["kind"] == "system"
    # This module uses nothing of a newer glibc, and auditwheel can prove it.
    assert "manylinux_2_28" not in project.wheel.name
    assert "manylinux" in project.wheel.name
    assert project.evaluate("native.value(), __import__('sys').executable") == f"1 {sys.executable}"
    project.run("test")


def test_a_wheel_that_fails_its_audit_is_not_delivered(project, toolchain):
    project.native().config('[build]\nmax-size = "100 B"')
    assert "over the budget of 100" in project.run("build", code=1)
    assert project.wheels == []
