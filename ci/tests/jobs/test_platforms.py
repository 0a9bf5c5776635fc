"""The platforms that stock cibuildwheel builds, in the matrix, the graph and a release."""

import contextlib
import io
import json
import platform
import shlex
import signal
import sys

import pytest
import yaml
from cibuildwheel.logger import Logger
from cibuildwheel.util.resources import read_all_configs
from hosted_runners import WorkflowRun
from packaging.tags import parse_tag
from projects import CELL, PYTHON, eventually, make_wheel, member, sbom_of

from wainwright.cli.starter_platforms import proposed_platforms
from wainwright.config.matrix import select_cells
from wainwright.config.names import PYTHONS, Python
from wainwright.config.project import load_project
from wainwright.config.targets import PLATFORMS
from wainwright.index.published import published_files
from wainwright.jobs.listing import list_jobs
from wainwright.jobs.other_platforms import seconds_of_tests
from wainwright.jobs.subgraphs import for_release
from wainwright.sandbox.images import Images
from wainwright.sandbox.workspace import TOOLS_ROOT
from wainwright.toolchain.pins import Pins
from wainwright.toolchain.prefixes import Prefixes
from wainwright.toolchain.requirements import uv_binary
from wainwright.util.cache import Cache
from wainwright.util.errors import UsageError, WainwrightError
from wainwright.workflow import render_workflows

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the names are x86_64's")
TAG, MUSL, DEV = Python.parse(PYTHON).tag, "musllinux_x86_64", "1.2.0.dev20260304050607000"


def load(project, config, cibuildwheel="", python=("3.12", "3.13")):
    project.pyproject(f"[tool.cibuildwheel]\n{cibuildwheel}")
    return load_project(project.config(config, python).folder)


def test_cibuildwheel_has_every_platform_for_every_python():
    known = {each["identifier"] for group in read_all_configs().values() for each in group}
    assert {f"{python.tag}-{each}" for python in PYTHONS for each in PLATFORMS} <= known


def test_platforms_add_cpu_cells_that_both_tools_settings_narrow(project):
    config = """
        variants = ["cpu", "cuda13.0"]
        platforms = ["win32", "manylinux_x86_64", "macosx_arm64", "musllinux_aarch64"]
        exclude = ["cp312-*-macosx*"]
    """
    loaded = load(project, config, 'windows.skip = "cp313-*"')
    own, every = select_cells(loaded), select_cells(loaded, every_platform=True)
    assert (len(own), every[:4]) == (4, own)
    assert [cell.name for cell in every[4:]] == [
        *("cp312-cpu-win32", "cp313-cpu-macosx_arm64"),
        *("cp312-cpu-musllinux_aarch64", "cp313-cpu-musllinux_aarch64"),
    ]


@pytest.mark.parametrize(
    ("config", "said"),
    [
        ('platforms = "win_x64"', "'win_x64' is not a platform. Did you mean 'win_a"),
        ('platforms = "win32"\ntorch = "2.13"', "each series of `torch`"),
        ('platforms = "win32"\nvariants = "cuda13.0"', 'only the "cpu" variant'),
        ('platforms = "musllinux_i686"', "`build` and `skip` leave it out"),
    ],
)
def test_a_platform_that_cannot_be_built_is_refused(project, config, said):
    with pytest.raises(UsageError, match=said):
        list_jobs(load(project, config, 'skip = "*_i686"'))


def test_a_cell_accepts_only_wheels_of_its_own_family(project):
    config = f'platforms = ["{MUSL}", "macosx_x86_64", "macosx_universal2", "win_amd64"]'
    cells = select_cells(load(project, config, python=["3.12"]), every_platform=True)
    for tag, takers in {
        "manylinux2014_x86_64": ["linux-x86_64"],
        "manylinux_2_28_x86_64": ["linux-x86_64"],
        "linux_x86_64": ["linux-x86_64"],
        "musllinux_1_2_x86_64": [MUSL],
        "macosx_10_13_x86_64": ["macosx_x86_64"],
        "macosx_10_13_universal2": ["macosx_x86_64", "macosx_universal2"],
        "win_amd64": ["win_amd64"],
        "android_21_x86_64": [],
    }.items():
        assert [c.platform for c in cells if c.accepts(parse_tag(f"cp39-abi3-{tag}"))] == takers


def test_a_release_takes_a_platform_whole_or_not_at_all(project, monkeypatch):
    monkeypatch.setattr("wainwright.jobs.planning.has_container_engine", lambda: True)
    loaded = load(project, f'platforms = ["{MUSL}", "win_amd64"]')
    jobs, cells = list_jobs(loaded), select_cells(loaded, ["3.12"], every_platform=True)
    graph, names = for_release(loaded.config, jobs, cells[:2], "dev")
    assert names == [
        *("build-cp312-cpu", f"cibuildwheel-{MUSL}", f"collect-{MUSL}", "label-wheels"),
        *("test-cp312-cpu", "publish", "verify-cp312-cpu"),
    ]
    assert graph[f"cibuildwheel-{MUSL}"].cells == cells[1:2]
    with pytest.raises(WainwrightError, match="cibuildwheel-win_amd64, which cannot run here"):
        for_release(loaded.config, jobs, cells, "stable")


def test_each_platform_gets_its_runner_and_is_collected_on_linux(project):
    runners = {
        "musllinux_aarch64": "ubuntu-24.04-arm",
        "manylinux_i686": "ubuntu-24.04",
        "manylinux_s390x": "ubuntu-24.04",
        "macosx_x86_64": "macos-15-intel",
        "macosx_universal2": "macos-15",
        "win32": "windows-2025",
        "win_arm64": "windows-11-arm",
    }
    texts = render_workflows(load(project, f"platforms = {list(runners)}"))
    jobs = yaml.safe_load(texts[".github/workflows/release.yml"])["jobs"]
    named = {job["name"]: job for job in jobs.values()}
    for name, runner in runners.items():
        builds, collects = named[f"cibuildwheel-{name}"], named[f"collect-{name}"]
        assert (builds["runs-on"], collects["runs-on"]) == ([runner], ["ubuntu-24.04"])
        assert builds["steps"][-1]["with"]["build"] == f"cp312-{name} cp313-{name}"
        assert ("qemu" in str(builds)) == name.endswith("s390x")
        assert f"cibuildwheel-{name}-attempt-*" in collects["steps"][-1]["with"]["needs"]


@pytest.mark.parametrize(
    ("settings", "workflow", "proposed"),
    [
        ("", "runs-on: windows-latest", []),
        ('skip = "*musl*"\nmacos.archs = "universal2"', "", ["macosx_universal2"]),
        (
            "",
            """
            os: [ubuntu-latest, windows-2022, macos-13, macos-latest]
            # os: [windows-11-arm]
            uses: pypa/cibuildwheel@v4
            CIBW_SKIP: "*-win32 *musllinux*"  # too slow
            CIBW_ARCHS_LINUX: ${{ matrix.arch }}
            arch: [x86_64, aarch64]
            """,
            ["manylinux_aarch64", "macosx_x86_64", "macosx_arm64", "win_amd64"],
        ),
    ],
    ids=["none", "settings", "workflow"],
)
def test_init_proposes_what_cibuildwheel_builds_today(project, settings, workflow, proposed):
    project.write(".github/workflows/wheels.yml", workflow)
    assert list(map(str, proposed_platforms(load(project, "", settings)))) == proposed


def logged(tested, untested=()):
    """By cibuildwheel's own logger."""
    with contextlib.redirect_stdout(io.StringIO()) as output:
        logger = Logger()
        for identifier in (*tested, *untested):
            logger.build_start(identifier)
            logger.step("Building wheel...")
            if identifier in tested:
                logger.step("Testing wheel...")
            logger.build_end(None)
    return output.getvalue()


@pytest.mark.parametrize("hosted", [False, True])
def test_the_log_tells_which_cells_were_tested(monkeypatch, hosted):
    monkeypatch.setenv("GITHUB_ACTIONS", "1") if hosted else monkeypatch.delenv("GITHUB_ACTIONS", 0)
    said = logged(["cp314t-win32"], ["cp314-win32"])
    assert [len(seconds_of_tests(said, f"{p}-win32")) for p in ("cp314t", "cp314")] == [1, 0]
    with pytest.raises(WainwrightError, match="does not say that cp313-win32 finished"):
        seconds_of_tests(said, "cp313-win32")


def leave(artifacts, project, tag, log, **attempt):
    """What a Windows runner uploads."""
    job = "cibuildwheel-win_amd64"
    (folder := artifacts / f"files-{job}-attempt-1" / job).mkdir(parents=True, exist_ok=True)
    metadata = f"Metadata-Version: 2.1\r\nName: {project.name}\r\nVersion: 1.2.0\r\n"
    make_wheel(folder, f"{project.name}-1.2.0-{tag}.whl", {"native.pyd": b"MZ"}, metadata)
    (folder / "cibuildwheel.log").write_text(log, newline="\r\n")
    commit = project.git("rev-parse", "HEAD").strip()
    record = {"job": job, "number": 1, "run": "9", "state": "passed", "commit": commit} | attempt
    (folder / "attempt.json").write_text(json.dumps(record))


@pytest.mark.slow
def test_one_abi3_wheel_serves_its_cells_each_with_its_own_result(project, tmp_path):
    project.pyproject('requires-python = ">=3.14"\n[tool.cibuildwheel]\nskip = "*t-* *musl*"')
    project.write(".github/workflows/old.yml", "run: cibuildwheel  # on windows-2025")
    project.write("noxfile.py", "import wainwright.nox; wainwright.nox.add_sessions()")
    project.run("init")
    assert "\ncp315-cpu-win_amd64\ncp314-cpu-win32\n" in project.run("matrix")
    assert "collect-win32 [collect]" in project.run("--list", command=[sys.executable, "-m", "nox"])
    log = logged(["cp314-win_amd64"], ["cp315-win_amd64"])
    leave(tmp_path / "needs", project.commit(), "cp312-abi3-win_amd64", log)
    collect = ("run", "collect-win_amd64", "--needs-from", tmp_path / "needs")
    assert "1 of 2 cells tested" in project.run(*collect)
    assert {cell: tests["result"] for cell, tests in project.record()["tests"].items()} == {
        "cp314-cpu-win_amd64": "passed",
        "cp315-cpu-win_amd64": "skipped",
    }
    project.config('platforms = "win_amd64"\nbuild.max-size = "100 B"', python=["3.14"])
    leave(tmp_path / "needs", project.commit(), "cp312-abi3-win_amd64", log)
    assert "over the budget of 100" in project.run(*collect, code=1)


@pytest.fixture
def musl(project, engine):
    """A project that real cibuildwheel builds as musllinux. The image has glibc, so it retags."""
    cache = Cache()
    prefixes = Prefixes(cache, Pins(cache, None), "linux-x86_64", TOOLS_ROOT)
    python = prefixes.python(Python.parse(PYTHON)).install()
    mounts = {f"{TOOLS_ROOT}/tools": prefixes.tools().install(), "/usr/local/bin/uv": uv_binary()}
    mounts |= {f"{TOOLS_ROOT}/python": python, "/work/venv": python}
    arguments = ["--network=none", f"--env=PATH={TOOLS_ROOT}/tools/bin:/usr/local/bin:/usr/bin"]
    arguments += [f"--label=test={project.name}"]
    arguments += [f"--volume={source}:{target}:ro" for target, source in mounts.items()]
    retag = "python -m wheel tags --remove --platform-tag musllinux_1_2_x86_64 {wheel}"
    project.write("uv.toml", '[pip]\npython-platform = "x86_64-unknown-linux-musl"')
    return project.native(f"""
        [tool.cibuildwheel]
        test-command = "python -c 'import native; assert native.value() == 1'"
        windows.before-all = "echo this is not Windows; exit 1"
        [[tool.cibuildwheel.overrides]]
        select = "*musllinux*"
        musllinux-x86_64-image = "{Images(cache, prefixes).builder()}"
        container-engine = "docker; disable_host_mount: true; create_args: {shlex.join(arguments)}"
        build-frontend = "build[uv]; args: --no-isolation"
        before-build = "test ! -e slow || (echo waiting; sleep 600)"
        environment = {{ CC = "gcc", UV_CONFIG_FILE = "/project/uv.toml" }}
        repair-wheel-command = "{retag} && mv $(dirname {{wheel}})/*.whl {{dest_dir}}"
    """)


def runs_by_platform(site, project):
    return {
        file.name.removesuffix(".whl").rpartition("-")[2]: {r.cell: r.result for r in file.runs}
        for file in published_files(str(site), project.name)
        if file.is_wheel
    }


@pytest.mark.slow
def test_a_local_release_runs_cibuildwheel_where_it_can(musl, tmp_path):
    musl.config(f'platforms = ["{MUSL}", "win_amd64"]').commit()
    to = ("--to", site := tmp_path / "site")
    run = musl.run("release", *to)
    assert "win_amd64 is left out of this dev release, because it needs Windows" in run
    assert runs_by_platform(site, musl) == {
        "manylinux_2_28_x86_64": {CELL: "passed"},
        "musllinux_1_2_x86_64": {f"{CELL}-{MUSL}": "passed"},
    }
    assert sbom_of(musl.wheels[-1])["metadata"]["component"]["version"] == DEV
    assert musl.record(musl.wheels[-1])["toolchain"]["cibuildwheel"].startswith("4.")
    again = musl.run("release", *to)
    assert "1 wheel, reused" in again
    assert "(0 new, 2 unchanged)" in again
    assert f"lacks {CELL}-win_amd64" in musl.run("verify", site, "--skip", "install", code=1)

    musl.git("tag", "v1.2.0")
    assert 'required = false under [jobs."*-win_amd64"]' in musl.run("release", *to, code=1)
    musl.write("value.h", "#define VALUE 2")
    run = musl.run("run", f"collect-{MUSL}", code=1)
    assert "AssertionError" in run
    assert f"cibuildwheel-{MUSL} did not pass" in run


@pytest.mark.slow
def test_an_interrupted_cibuildwheel_leaves_no_container(musl, engine):
    musl.write("slow", "")
    started = musl.config(f'platforms = "{MUSL}"').start("run", "cibuildwheel")
    eventually(lambda: "\nwaiting" in musl.log("cibuildwheel", MUSL))
    started.send_signal(signal.SIGINT)
    started.communicate()
    assert engine.containers.list(all=True, filters={"label": f"test={musl.name}"}) == []


@pytest.mark.slow
def test_untrusted_code_never_reaches_cibuildwheel(musl, tmp_path):
    musl.config(f'platforms = "{MUSL}"').commit().git("clone", "--quiet", ".", tmp_path / "head")
    run = musl.run("run", "collect", "--untrusted", tmp_path / "head", "--state", tmp_path / "s")
    assert "does not confine untrusted code" in run
    assert not list((tmp_path / "s").rglob("*.whl"))


@pytest.mark.slow
def test_the_workflow_publishes_every_platform_or_nothing(musl, tmp_path):
    musl.git("init", "--quiet", "--bare", tmp_path / "forge.git")
    site, windows = f"git+file://{tmp_path}/forge.git@wheels", f"{TAG}-win_amd64"
    config = f'platforms = ["{MUSL}", "win_amd64"]\nvariant.cpu.dependencies = "iniconfig"'
    musl.config(config).run("workflow")
    run = WorkflowRun(musl.commit(), "release.yml", tmp_path / "run").run_all()
    assert run.results == {
        **dict.fromkeys([f"build-{CELL}", f"test-{CELL}"], "success"),
        **dict.fromkeys([f"cibuildwheel-{MUSL}", f"collect-{MUSL}"], "success"),
        **dict.fromkeys(["collect-win_amd64", "sdist", "publish", "pages", "verify"], "skipped"),
        "cibuildwheel-win_amd64": "failure",
    }, run.logs
    assert run.run("publish") == "failure"
    assert "cibuildwheel-win_amd64 failed" in run.logs["publish"]

    for tag, commit, said in (
        (f"{TAG}-{windows}", {"commit": "0" * 40}, "ran on another commit"),
        (f"{TAG}-{TAG}-win32", {}, f"left no wheel for {CELL}-win_amd64"),
    ):
        for wheel in run.artifacts.glob("*-win_amd64-*/*/*.whl"):
            wheel.unlink()
        leave(run.artifacts, musl, tag, logged([], [windows]), **commit)
        assert run.rerun("collect-win_amd64") == "failure"
        assert said in run.logs["collect-win_amd64"]
    leave(run.artifacts, musl, "cp39-abi3-win_amd64", logged([], [windows]))
    assert run.rerun("collect-win_amd64") == "success", run.logs["collect-win_amd64"]
    assert f"did not test {CELL}-win_amd64" in run.logs["collect-win_amd64"]
    assert run.run("publish") == "success", run.logs["publish"]
    assert {file.version for file in published_files(site, musl.name)} == {DEV}
    assert runs_by_platform(site, musl) == {
        "manylinux_2_28_x86_64": {CELL: "passed"},
        "musllinux_1_2_x86_64": {f"{CELL}-{MUSL}": "passed"},
        "win_amd64": {f"{CELL}-win_amd64": "skipped"},
    }
    (wheel,) = run.artifacts.glob("files-collect-win_amd64-*/*/*.whl")
    assert b"Requires-Dist: iniconfig\r\n" in member(wheel, "METADATA")
