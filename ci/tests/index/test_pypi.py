"""Uploads to a real pypiserver, and what is refused before PyPI itself is asked."""

import subprocess
import sys

import httpx
import pytest
from bot_support import free_port
from index_support import PURE, User, add_record, make_sdist
from projects import eventually

from wainwright.config.settings import Publish
from wainwright.index import pypi
from wainwright.util.errors import WainwrightError

MANYLINUX = "py3-none-manylinux_2_28_x86_64"


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Its address, and the folder that holds what it was sent."""
    pytest.importorskip("pypiserver")
    (folder := tmp_path / "uploaded").mkdir()
    monkeypatch.setenv("UV_PUBLISH_TOKEN", "made-up")
    url = f"http://127.0.0.1:{(port := free_port())}/"
    command = [sys.executable, "-m", "pypiserver", "run", "-i", "127.0.0.1", "-p", str(port)]
    command += ["-a", ".", "-P", ".", "--disable-fallback", "--hash-algo=sha256", folder]

    def answers():
        try:
            return httpx.get(url).is_success
        except httpx.TransportError:
            return False

    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        try:
            eventually(answers)
            yield url, folder
        finally:
            process.kill()


def names(paths):
    return sorted(path.name for path in paths)


def test_one_variant_goes_unlabelled_and_a_repeat_changes_nothing(project, server, wheel, tmp_path):
    url, folder = server
    project.pyproject()
    project.config('publish.pypi-variant = "cuda13.0"')
    files = [wheel(f"1.0{label}", origin=label) for label in ("", "+cuda12.9", "+cuda13.0")]
    sdist, to = make_sdist(tmp_path), ("--to", f"pypi+{url}")
    for _ in range(2):
        assert f"left out  {files[0].name}" in project.run("publish", *files, sdist, *to)
        assert names(folder.iterdir()) == names([files[0], sdist])
    user = User(tmp_path / "user")
    user.run(f"pip install --index-url {url}simple/ demo")
    assert user.has() == ("1.0", "+cuda13.0")

    other = wheel("1.0+cuda13.0", payload=b"rebuilt")
    assert "did not take every file" in project.run("publish", other, *to, code=1)


def test_of_several_series_of_torch_the_newest_goes(wheel, tmp_path):
    files = [wheel(f"1.0+cpu.torch{each}", tag=MANYLINUX, origin=each) for each in ("2.14", "2.9")]
    batch = pypi.prepare([*files, wheel(name="tool", tag=PURE)], "pypi", Publish(), tmp_path)
    assert names(batch.paths) == [f"demo-1.0-{MANYLINUX}.whl", f"tool-1.0-{PURE}.whl"]
    assert batch.left_out == [files[1].name]


REFUSED = {
    "a plain linux tag": lambda wheel: wheel(),
    "the local version .g1a2b": lambda wheel: wheel("1.0+g1a2b", tag=PURE),
    "none of the wheels is for cpu": lambda wheel: wheel("1.0+cuda12.9", tag=MANYLINUX),
    "failed its tests": lambda wheel: add_record(wheel(tag=PURE), result="failed"),
    "over PyPI's limit of 2,000 bytes": lambda wheel: wheel(tag=PURE, payload=bytes(2000)),
}


@pytest.mark.parametrize("problem", REFUSED)
def test_what_pypi_would_refuse_is_refused_before_any_upload(wheel, tmp_path, problem):
    settings = Publish.model_validate({"pypi-max-size": "2 kB"})
    with pytest.raises(WainwrightError, match=problem):
        pypi.prepare([REFUSED[problem](wheel)], "pypi", settings, tmp_path)


def test_an_address_that_is_left_empty_does_not_mean_pypi_itself():
    with pytest.raises(WainwrightError, match="must be followed by"):
        pypi.address_of("pypi+")


def test_pypi_is_never_taken_for_a_folder(project):
    assert "a site cannot be kept at" in project.run("prune", "--keep=1", "--to=pypi", code=2)


@pytest.mark.slow
def test_a_stable_release_goes_to_the_site_and_to_pypi(project, toolchain, server):
    url, folder = server
    project.native().config(f'publish.pypi = "{url}"').commit()
    assert "Only a stable release goes to PyPI" in project.run("release")
    assert not list(folder.iterdir())
    project.git("tag", "v1.2.0")
    for _ in range(2):
        assert "has 2 files of it" in project.run("release")
    for path in folder.iterdir():
        there = project.folder / "build/site/files" / project.name / path.name
        assert path.read_bytes() == there.read_bytes()
    assert "yanked" in project.run("yank", project.name, "1.2.0", "--reason", "wrong")
    assert "Nothing to prune" in project.run("prune", "--keep", "1")
    project.run("verify", "--channel", "dev")

    project.config(f'publish = {{ pypi = "{url}", pypi-variant = "cuda13.0" }}').commit()
    project.git("tag", "--force", "v1.2.0")
    assert "this release builds none" in project.run("release", code=2)


@pytest.mark.parametrize("to", ["testpypi", "test-pypi", "pypi+http://127.0.0.1:1/simple/"])
def test_what_only_looks_like_a_place_for_uploads_is_refused(project, wheel, to):
    project.pyproject()
    said = project.run("publish", wheel(), "--to", to, code=2)
    assert "pypi+URL" in said or "without /simple" in said
    assert not (project.folder / to).exists()
