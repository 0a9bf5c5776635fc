"""What the generated workflows say."""

import re
import shutil
import subprocess

import pytest
import yaml
from hosted_runners import fill
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from projects import REPOSITORY

from wainwright.config.names import DEFAULT_PYTHONS
from wainwright.config.project import load_project
from wainwright.jobs.listing import list_jobs
from wainwright.jobs.matrices import SUMMARY, with_matrix_needs
from wainwright.util.errors import UsageError, WainwrightError
from wainwright.workflow import render_workflows, stale_workflows, write_workflows
from wainwright.workflow.hosted import usual_runner
from wainwright.workflow.render import scalar

EVERYTHING = """
    variants = ["cpu", "cuda12.9"]
    platforms = ["musllinux_aarch64", "manylinux_s390x", "macosx_x86_64", "win_arm64"]
    build.git = true
    bench.suite = "speed"
    publish = { to = "s3://bucket/wheels", url = "https://wheels.example.org", pypi = true }
    ci = { gpu-cells = "*-cuda*", install = ["-r", "ci requirements.txt"], tags = ["v*", "x-*"] }
    jobs.on = { command = "true", runner = "big-box", needs = ["build", "windows"] }
    jobs.gpu.runner = ["self-hosted", "gpu"]
    jobs.publish = { runner = "uploader", timeout = 7200 }
    jobs.optional = { command = "true", required = false }

    [jobs.windows]
    os = "windows"
    requires = ["pytest>=8", "./"]
    environment = { NO = "no: # really" }
    command = '''
    echo "a: b" # {c}
    pytest'''
"""
CONFIGS = {
    "plain": "",
    "everything": EVERYTHING,
    "gitea": 'publish.files = "releases+https://example.org/me/files"',
    "git": """
        publish.to = "git+https://example.org/site.git@pages"
        ci = { secrets = "GH_TOKEN", nightly = false, bot = false }
    """,
}


def load(project, text):
    project.pyproject()
    return load_project(project.config(text).folder)


@pytest.fixture
def workflows(project):
    texts = render_workflows(load(project, EVERYTHING))
    return {name.rpartition("/")[2]: yaml.safe_load(text) for name, text in texts.items()}


def steps(job, action):
    return [step for step in job["steps"] if step.get("uses", "").startswith(f"actions/{action}@")]


def test_the_committed_workflows_are_up_to_date():
    assert stale_workflows(load_project(REPOSITORY)) == {}


@pytest.mark.parametrize(
    "linter",
    [["actionlint"], ["zizmor", "--offline", "--strict-collection", "."]],
    ids=lambda c: c[0],
)
@pytest.mark.parametrize("name", CONFIGS)
def test_the_linters_find_nothing(project, linter, name):
    if not shutil.which(linter[0]):
        pytest.skip(f"{linter[0]} is not installed")
    project.git("init", "--quiet")
    write_workflows(load(project, CONFIGS[name]))
    done = subprocess.run(linter, cwd=project.folder, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


def names(job):
    cells = job.get("strategy", {}).get("matrix", {}).get("cell", [""])
    return [fill(job["name"], {"matrix.cell": cell}) for cell in cells]


def test_ci_has_each_job_under_its_own_name_and_waits_as_the_bot_expects(project):
    project.pyproject()
    loaded = load_project(project.config(EVERYTHING, python=["3.12", "3.13"]).folder)
    hosted = yaml.safe_load(render_workflows(loaded)[".github/workflows/ci.yml"])["jobs"]
    needs = {
        name: {each for key in job.get("needs", ()) for each in names(hosted[key])}
        for job in hosted.values()
        for name in names(job)
    }
    jobs = list_jobs(loaded)
    assert needs.pop(SUMMARY) == set(jobs.names) - {"optional"}
    assert needs == {job.name: set(job.needs) for job in with_matrix_needs(jobs)}
    assert [key for key, job in hosted.items() if job.get("continue-on-error")] == ["optional"]
    run = hosted["windows"]["steps"][-1]
    assert (run["run"], run["env"]["NO"]) == ('echo "a: b" # {c}\npytest', "no: # really")


def test_the_workflows_do_not_grow_with_the_matrix(project):
    def lines(variants, python):
        project.config(f'variants = {variants}\nbench.suite = "speed"', python)
        return sum(
            text.count("\n") for text in render_workflows(load_project(project.folder)).values()
        )

    project.pyproject()
    small = lines(["cpu"], ["3.12", "3.13"])
    assert small == lines(["cpu", "cuda12.9", "cuda13.0"], list(map(str, DEFAULT_PYTHONS)))
    ours = render_workflows(load_project(REPOSITORY)).values()
    assert small < sum(text.count("\n") for text in ours) <= 500


def test_with_no_runner_named_every_job_runs_on_githubs_own(project):
    config = (
        'variants = "cuda12.9"\nci.gpu-cells = "*"\njobs.last = { command = "x", needs = "all" }'
    )
    texts = render_workflows(load(project, config))
    jobs = [job for text in texts.values() for job in yaml.safe_load(text).get("jobs", {}).values()]
    assert {label for job in jobs for label in job["runs-on"]} == {
        usual_runner("linux", list_jobs(load(project, "")))
    }


def test_no_checkout_fetches_other_branches_and_artifacts_expire(workflows):
    jobs = [job for name in ("ci.yml", "release.yml") for job in workflows[name]["jobs"].values()]
    assert all(step["with"]["fetch-depth"] > 0 for job in jobs for step in steps(job, "checkout"))
    uploads = steps(workflows["action.yml"]["runs"], "upload-artifact")
    assert [step["with"]["retention-days"] for step in uploads] == [7, 7]


def test_forks_reach_no_runner_that_may_be_the_projects_own(workflows):
    guard = "github.event.pull_request.head.repo.full_name == github.repository"
    guarded = {
        j["runs-on"][-1] for j in workflows["ci.yml"]["jobs"].values() if guard in j.get("if", "")
    }
    assert guarded == {"gpu", "big-box"}
    assert set(workflows["release.yml"][True]) == {"push", "schedule", "workflow_dispatch"}


def test_a_release_restores_no_cache_and_only_its_last_job_has_secrets(workflows):
    *others, publish = workflows["release.yml"]["jobs"].values()
    assert publish["needs"] == list(workflows["release.yml"]["jobs"])[:-1]
    assert "optional" not in publish["needs"]
    assert publish["steps"][-1]["env"]["AWS_ACCESS_KEY_ID"] == "${{ secrets.AWS_ACCESS_KEY_ID }}"
    assert not any(steps(job, "cache") for job in (*others, publish))
    assert any(steps(job, "cache") for job in workflows["ci.yml"]["jobs"].values())
    for job in (*others, *workflows["ci.yml"]["jobs"].values()):
        assert "permissions" not in job
        assert "secrets." not in str(job)
    assert {str(workflows[name]["permissions"]) for name in ("ci.yml", "release.yml")} == {
        "{'contents': 'read'}"
    }
    assert not steps(workflows["action.yml"]["runs"], "cache")
    assert (publish["runs-on"], publish["timeout-minutes"]) == (["uploader"], 130)
    gpu = next(job for job in others if "gpu" in job["runs-on"])
    assert "runner.temp" in gpu["steps"][-1]["env"]["WAINWRIGHT_CACHE_DIR"]


@pytest.mark.parametrize("secrets", [[], ["UV_PUBLISH_TOKEN"]])
def test_pypi_trusts_the_publish_job_unless_that_has_a_token(project, secrets):
    project.native().config(f'publish.to = "pypi"\nci.secrets = {secrets}')
    texts = render_workflows(load_project(project.folder))
    (text,) = (text for path, text in texts.items() if str(path).endswith("release.yml"))
    publish = yaml.safe_load(text)["jobs"]["publish"]
    assert publish["permissions"] == {"contents": "write"} | (
        {} if secrets else {"id-token": "write"}
    )
    assert ("UV_PUBLISH_TOKEN" in publish["steps"][-1]["env"]) == bool(secrets)


@pytest.mark.parametrize(
    ("config", "variables", "may_write"),
    [
        ("", "WAINWRIGHT_FILES GH_TOKEN", True),
        ('publish.files = "site"', "GH_TOKEN", True),
        ('publish.files = "releases+https://example.org/a/b"', "GH_TOKEN GITEA_TOKEN", True),
        (
            'publish.files = "releases+https://github.com/a/b"\nci.secrets = "GH_TOKEN"',
            "GH_TOKEN",
            False,
        ),
        (
            'publish = { to = "s3://b", files = "releases+https://github.com/a/b" }',
            "GH_TOKEN",
            True,
        ),
        ('publish.to = "s3://b"', "", False),
    ],
)
def test_publishing_gets_the_token_that_its_files_need(project, config, variables, may_write):
    text = render_workflows(load(project, config))[".github/workflows/release.yml"]
    publish = yaml.safe_load(text)["jobs"]["publish"]
    given = [name for name in publish["steps"][-1]["env"] if name.endswith(("TOKEN", "FILES"))]
    assert (given, "permissions" in publish) == (variables.split(), may_write)


def test_the_bot_checks_out_only_the_default_branch_and_puts_no_event_text_in_a_command(workflows):
    (job,) = workflows["bot.yml"]["jobs"].values()
    assert [set(step["with"]) & {"ref", "repository"} for step in steps(job, "checkout")] == [set()]
    assert "github.event" not in str(job["steps"])


def test_wainwright_is_installed_only_from_where_the_project_says(project, workflows, tmp_path):
    def installs(text):
        return set(re.findall(r"pip install (.*?)\"?$", text, re.MULTILINE))

    texts = render_workflows(load_project(project.folder))
    assert installs(texts[".github/actions/wainwright/action.yml"]) == {"-r 'ci requirements.txt'"}
    assert installs(texts[".github/workflows/release.yml"]) == {"boto3", "'pytest>=8' ./"}
    unset = render_workflows(load(project, ""))
    assert list(map(installs, unset.values())) == [set()] * 4
    script = yaml.safe_load(unset[".github/actions/wainwright/action.yml"])["runs"]["steps"][1][
        "run"
    ]
    bare = subprocess.run(
        ["/bin/sh", "-ec", script], env={"PATH": str(tmp_path)}, capture_output=True, check=False
    )
    assert (bare.returncode, bare.stdout[:30]) == (1, b"::error::Set install under [ci")


def test_the_check_fails_until_the_files_are_written_again(project):
    loaded = load(project, 'jobs.a = { command = "true", runner = "mine" }')
    write_workflows(loaded)
    for path in project.folder.glob(".github/workflows/*"):
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert stale_workflows(loaded) == {}
    load(project, "ci.bot = false")
    assert "bot.yml" in project.run("workflow", "--check", code=1)
    written = project.run("workflow")
    assert "Removed .github/actionlint.yaml" in written
    assert "will stop on any runner that lacks wainwright" in written
    assert {path.name for path in project.folder.glob(".github/**/*.y*")} == {
        "action.yml",
        "ci.yml",
        "release.yml",
    }
    assert stale_workflows(load_project(project.folder)) == {}


def test_a_workflow_of_the_users_own_is_kept(project):
    own = project.write(".github/workflows/ci.yml", "name: Mine\n")
    other = project.write(".github/workflows/other.yml", "name: Mine too\n")
    with pytest.raises(WainwrightError, match=r"did not write \.github/workflows/ci\.yml"):
        write_workflows(load(project, ""))
    assert sorted(own.parent.iterdir()) == [own, other]
    write_workflows(load(project, ""), force=True)
    assert "name: CI" in own.read_text()
    assert other.exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('jobs.a = { os = "macos", command = "echo ${{ github.head_ref }}" }', "would evaluate"),
        ('ci.gpu-cells = "*"\njobs.gpu.required = true', "has no runner"),
        ('ci.install = "git+https://me:made-up@example.org/w"', "//example.org/w has a password"),
        ('bench.suite = "s"\npublish.to = "s3://b"', "gets no secrets"),
        ('bot.workflow = "release.yml"', "another workflow"),
    ],
)
def test_what_github_cannot_do_is_refused(project, text, message):
    with pytest.raises(UsageError, match=message):
        render_workflows(load(project, text))


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.text() | st.text("ayN:#-. \n0'") | st.sampled_from(["No", "null", "3.10", "1e3", "~"]))
def test_any_text_comes_back_from_yaml_as_itself(text):
    assume("${{" not in text)
    assert yaml.safe_load(f"key: [{scalar(text)}]") == {"key": [text]}
