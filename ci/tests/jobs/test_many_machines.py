"""The workflows' own commands, from a commit to a published site."""

import json
import shutil
import uuid

import pytest
from github_releases import GitHubReleases
from hosted_runners import WorkflowRun
from index_support import git, static_host
from projects import CELL, PYTHON, member

from wainwright.index.published import published_files
from wainwright.jobs.matrices import SUMMARY
from wainwright.util import files
from wainwright.util.web import serving

DEV = "1.2.0.dev20260304050607000"
TEST = "test.command = \"python -c 'import native; assert native.value() == 1'\""


@pytest.fixture
def site(project, engine, tmp_path):
    project.git("init", "--quiet", "--bare", tmp_path / "forge.git")
    return f"git+file://{tmp_path}/forge.git@wheels"


def prepare(project, config=TEST, **options):
    project.config(config, **options).run("workflow")
    return project.commit()


def published(site, project):
    return {file.name: file for file in published_files(site, project.name)}


def uploaded(run):
    paths = run.artifacts.glob("files-*/*/*")
    return {p.name: files.sha256(p) for p in paths if p.name.endswith((".whl", ".tar.gz"))}


def assert_success(run, *skipped):
    others = {name: result for name, result in run.results.items() if result != "success"}
    if run.values["github.event.repository.private"]:
        skipped += ("pages", "verify")
    assert others == dict.fromkeys(skipped, "skipped"), run.logs


@pytest.mark.slow
def test_a_nightly_run_publishes_the_tested_wheel_as_a_dev_version(project, site, tmp_path):
    prepare(project.native(), f"{TEST}\nbuild.stamp-commit = true")
    run = WorkflowRun(project, "release.yml", tmp_path / "run").run_all()
    assert_success(run, "sdist")
    assert "installed from the index" in run.logs["publish"]
    (file,) = published(site, project).values()
    assert (file.version, file.listed_in) == (DEV, ("dev",))
    assert file.sha256 == uploaded(run)[file.name]
    (wheel,) = run.artifacts.glob("files-*/*/*.whl")
    assert member(wheel, "source_commit.txt").decode() == project.git("rev-parse", "HEAD")
    assert not list(run.folder.glob("publish/temp/*cache/**/toolchains")), (
        "a build needs a toolchain"
    )
    assert not list(run.artifacts.glob("report-*/*/*.whl"))

    with wheel.open("ab") as altered:
        altered.write(b"!")
    assert run.run("publish") == "failure"
    assert "has changed since it was built" in run.logs["publish"]


@pytest.mark.slow
def test_a_tag_publishes_a_stable_release_with_its_sdist_tests_and_benchmarks(
    project, site, tmp_path
):
    project.native().write("speed/test_speed.py", "def test_sum(benchmark): benchmark(sum, [1])")
    config = f"""
        {TEST}
        bench = {{ suite = "speed", budget = 10 }}
        jobs.count = {{ command = 'test $(ls "$WAINWRIGHT_WHEELS" | wc -l) = 2', needs = "build" }}
    """
    prepare(project, config, python=sorted({PYTHON, "3.12", "3.13"})[:2]).git("tag", "v1.2.0")
    run = WorkflowRun(project, "release.yml", tmp_path / "run", ref_type="tag").run_all()
    assert_success(run)
    there = published(site, project)
    assert {name: file.sha256 for name, file in there.items()} == uploaded(run)
    assert len(there) == 3
    assert {(file.version, file.listed_in) for file in there.values()} == {("1.2.0", ("stable",))}
    stored = project.git("--git-dir", tmp_path / "forge.git", "grep", "-l", "test_sum", "wheels")
    assert ".json" in stored

    assert run.run("publish") == "success"
    assert "(0 new, 3 unchanged)" in run.logs["publish"]
    run.values["github.ref_type"] = "branch"
    assert run.run("publish") == "success"
    assert "so it has no dev build" in run.logs["publish"]
    assert published(site, project) == there


@pytest.mark.slow
def test_a_tag_for_another_version_publishes_nothing(project, site, tmp_path):
    prepare(project.native()).git("tag", "v1.3.0")
    run = WorkflowRun(project, "release.yml", tmp_path / "run", ref_type="tag").run_all()
    assert run.results["publish"] == "failure"
    assert "builds 1.2.0, and has no tag for that version" in run.logs["publish"]
    assert published(site, project) == {}


@pytest.mark.slow
def test_an_abi3_wheel_from_two_machines_is_published_once(project, site, tmp_path):
    project.native(options='py_limited_api=True, define_macros=[("Py_LIMITED_API", "0x030b0000")]')
    project.write("setup.cfg", "[bdist_wheel]\npy_limited_api = cp311\n")
    prepare(project, python=["3.11", "3.12"])
    run = WorkflowRun(project, "release.yml", tmp_path / "run").run_all()
    assert_success(run, "sdist")
    (name,) = published(site, project)
    assert "-cp311-abi3-" in name
    assert run.run("publish") == "success"
    assert "(0 new, 1 unchanged)" in run.logs["publish"]


@pytest.mark.slow
def test_ci_reports_a_failed_test_and_stale_workflows(project, site, tmp_path):
    prepare(project.native(), 'test.command = "echo error: wrong; false"')
    text = (project.folder / "wainwright.toml").read_text()
    project.write("wainwright.toml", f'{text}\njobs.new.command = "true"')
    run = WorkflowRun(project.commit(), "ci.yml", tmp_path / "run").run_all()
    test = f"test-{CELL}"
    assert run.results == {
        f"build-{CELL}": "success",
        test: "failure",
        "sdist": "failure",
        SUMMARY: "failure",
    }
    assert "out of date: .github/workflows/ci.yml" in run.logs["sdist"]
    report = run.artifacts / f"report-{test}-attempt-1" / test
    assert json.loads((report / "attempt.json").read_text())["state"] == "failed"
    assert "error: wrong" in (report / "job.log").read_text()


@pytest.mark.slow
def test_one_machine_promotes_only_what_passed_at_this_commit(project, toolchain, tmp_path):
    project.native().config(TEST).commit()
    to = ("promote", "--to", tmp_path / "site")
    project.run("run", "build", "sdist")
    assert f"test-{CELL} has not run" in project.run(*to, code=1)
    project.run("run")
    assert "(1 new, 0 unchanged).\npip installed each variant" in project.run(*to)
    project.run("build")
    assert "has no dev version" in project.run(*to, code=1)
    project.write("value.h", "#define VALUE 2\n")
    assert "value.h changed" in project.run(*to, code=1)
    assert "ran on another commit" in project.commit().run(*to, code=1)


def test_after_a_rerun_a_job_takes_the_newest_attempt_of_its_need(project, tmp_path):
    project.pyproject()
    config = f"""
        jobs.first.command = "test -e {tmp_path}/mended"
        jobs.second = {{ command = "true", needs = "first" }}
    """
    run = WorkflowRun(prepare(project, config), "ci.yml", tmp_path / "run")
    assert run.run("first") == "failure"
    (tmp_path / "mended").touch()
    assert (run.rerun("first"), run.run("second")) == ("success", "success")
    assert len(list(run.folder.glob("second/temp/needs/report-first-*"))) == 2


@pytest.mark.slow
def test_one_cells_failure_holds_back_no_other_and_an_optional_job_turns_nothing_red(
    project, site, tmp_path
):
    guard = "#if PY_MINOR_VERSION == 12\n#error not this one\n#endif\n#define VALUE 1"
    project.native().write("value.h", guard)
    optional = 'jobs."*-cp312-*".required = false\njobs.sdist.required = false'
    run = WorkflowRun(
        prepare(project, optional, python=["3.11", "3.12", "3.13"]), "ci.yml", tmp_path / "a"
    )
    assert run.run_all().results[SUMMARY] == "success"
    assert run.results["build-cp312-cpu"] == "failure"

    run = WorkflowRun(prepare(project, python=["3.11", "3.12"]), "ci.yml", tmp_path / "b").run_all()
    assert (run.results["test-cp311-cpu"], run.results[SUMMARY]) == ("success", "failure")
    assert "build-cp312-cpu did not pass" in run.logs["test-cp312-cpu"]


@pytest.mark.slow
def test_a_build_that_ran_out_of_time_goes_on_from_its_objects(project, site, tmp_path):
    """It waits for ever after any object that it had to compile."""
    project.native('[tool.cibuildwheel]\nbefore-build = "sh slow.sh"')
    project.write("slow.c", f"int slow = {uuid.uuid4().int % 10**9};")
    project.write(
        "slow.sh", 'gcc -c slow.c; if grep -q miss "$CCACHE_STATSLOG"; then sleep 999; fi'
    )
    prepare(project, f"{TEST}\nbuild.timeout = 40")
    run, job = WorkflowRun(project, "release.yml", tmp_path / "run"), f"build-{CELL}"
    assert run.run(job) == "failure"
    assert "it goes on from the objects" in run.logs[job]
    assert run.rerun(job) == "success", run.logs[job]


@pytest.mark.slow
def test_a_public_repository_keeps_wheels_in_its_releases_and_the_site_on_pages(
    project, site, tmp_path, monkeypatch
):
    prepare(project.native(), f"{TEST}\npublish.keep-dev = 1")
    github, theirs = GitHubReleases(), tmp_path / "pages/project/index.html"
    theirs.parent.mkdir(parents=True)
    theirs.write_text("The project's own manual")
    # As GitHub does, it takes only a real commit, and passes over one that it has deployed.
    (tools := tmp_path / "bin").mkdir()
    (tools / "jq").write_text("#!/bin/sh\ncut -d'\"' -f4")
    (tools / "gh").write_text(
        f"""#!/bin/sh -e
        test "$2 $4 $6" = "repos/owner/files/pages/deployments artifact_id=7 oidc_token=signed"
        git cat-file -e "${{8#*=}}" && cd {tmp_path} && mkdir "$8" || exit 0
        rm -rf pages/project; mv artifact-7 pages/project"""
    )
    for tool in tools.iterdir():
        tool.chmod(0o755)
    (tmp_path / "pages/oidc").write_text('{"value":"signed"}')
    monkeypatch.setenv("PATH", str(tools), prepend=":")
    monkeypatch.setenv("GITHUB_REPOSITORY", "owner/files")
    with (
        serving(github.app, host="127.0.0.1", port=0) as url,
        static_host(tmp_path / "pages") as top,
    ):
        settings = "".join(f"insteadOf = {url}/owner/files{end}\n" for end in ("", ".git"))
        (tmp_path / "gitconfig").write_text(f'[url "file://{tmp_path}/forge.git"]\n{settings}')
        monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))

        monkeypatch.setenv("ACTIONS_ID_TOKEN_REQUEST_URL", f"{top}/oidc")

        def night(name):
            run = WorkflowRun(project, "release.yml", tmp_path / name)
            run.values |= {
                "github.server_url": url,
                "github.repository": "owner/files",
                "github.event.repository.private": False,
                "steps.upload.outputs.artifact_id": 7,
                "steps.pages.outputs.base_url": f"{top}/project",
            }
            return run.run_all()

        first = night("first")
        assert (first.results["publish"], first.results["pages"]) == ("success", "failure")
        assert "shows another site" in first.logs["pages"]
        shutil.rmtree(theirs.parent)
        shutil.rmtree(tmp_path / "artifact-7")
        author = ("-c", "user.name=Test", "-c", "user.email=test@example.org")
        git("-C", project.folder, *author, "commit", "--allow-empty", "--message=A later night")
        second = night("second")
    assert_success(second, "sdist")
    assert "Pruned 1 older file" in second.logs["publish"]
    assert "ok        install" in second.logs["verify"]
    (file,) = (file for file in published(site, project).values() if file.listed_in)
    assert [github.names(each) for each in github.releases.values()] == [
        [file.name, f"{file.name}.metadata"]
    ]
    assert not list(theirs.parent.rglob("*.whl"))
