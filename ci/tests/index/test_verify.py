"""`verify` passes a sound site, and names the fault in each kind of broken one."""

import shutil
from pathlib import Path

import pytest
from index_support import PURE, make_sdist, static_host

from wainwright.config.cells import Cell, Variant
from wainwright.config.names import Python
from wainwright.index.changes import publish, yank
from wainwright.index.verify import verify
from wainwright.util.errors import WainwrightError


@pytest.fixture
def problems(folder, tmp_path):
    def problems(*, host=None, **options):
        with static_host(Path(folder.to), **host or {}) as url:
            checks = list(verify(url, logs=tmp_path / "logs", install=False, **options))
        return {check.name: "\n".join(check.problems) for check in checks if check.problems}

    return problems


def test_a_sound_site_passes_on_each_storage(site, wheel, tmp_path):
    files = [
        wheel("1.0"),
        wheel("1.0+cuda12.9"),
        wheel(name="tool", tag=PURE),
        make_sdist(tmp_path),
    ]
    publish(files, site.to, channel="stable")
    yank(site.to, "tool", "1.0", reason="<broken> & more")

    with site.hosted() as url:
        checks = list(verify(url, logs=tmp_path, install=False))

    assert {check.name: check.problems for check in checks} == {
        name: [] for name in ("indexes", "links", "files", "unknown names")
    }
    assert checks[2].about == "hashes and metadata of 4 files"


@pytest.mark.parametrize(
    ("pattern", "content", "check", "message"),
    [
        ("files/demo/demo-1.0-*.whl", None, "files", "answers 404"),
        ("files/demo/demo-1.0-*.whl", "other", "files", "does not have its listed hash"),
        ("files/demo/demo-1.0-*.metadata", "Name: demo", "files", "is not the wheel's METADATA"),
        ("whl/stable/cpu/demo/index.html", "<html>", "indexes", "does not list what the manifest"),
        ("json/stable/cpu/demo/index.json", "{", "indexes", "does not list what the manifest"),
        ("wheel-cpu.html", "<html>", "indexes", "wheel-cpu.html does not list"),
        ("assets/site.css", None, "links", "404, not 200 (linked from index.html)"),
        ("projects/demo/1.0/index.html", None, "links", "linked from projects/demo/index.html"),
    ],
)
def test_damage_is_found_and_named(folder, wheel, problems, pattern, content, check, message):
    publish([wheel("1.0"), wheel("2.0")], folder.to, channel="stable")
    (path,) = Path(folder.to).glob(pattern)
    if content is None:
        path.unlink()
    else:
        path.write_text(content)

    assert message in problems()[check]


def test_old_files_and_the_other_channel_can_be_left_out(folder, wheel, problems):
    old = wheel("1.0")
    publish([old, wheel("2.0")], folder.to, channel="stable")
    Path(folder.to, "files/demo", old.name).write_text("other")

    assert problems().keys() == {"files"}
    assert problems(old_files=False) == problems(channels=["dev"]) == {}


def test_a_host_that_answers_403_for_unknown_names_fails(folder, wheel, problems):
    publish([wheel()], folder.to, channel="stable")
    assert "answers 403, not 404" in problems(host={"missing": 403})["unknown names"]


def test_a_host_that_gives_pages_the_wrong_type_fails(folder, wheel, problems):
    publish([wheel()], folder.to, channel="stable")
    assert "is served as text/plain" in problems(host={"html": "text/plain"})["indexes"]


def test_the_newest_release_must_fill_the_matrix(folder, wheel, problems):
    cells = [
        Cell(python=Python.parse(python), variant=Variant(name=name), machine="x86_64")
        for python in ("3.11", "3.12")
        for name in ("cpu", "cuda12.9")
    ]
    platform = "manylinux_2_28_x86_64"
    files = [
        wheel(tag=f"cp311-abi3-{platform}"),
        wheel("1.0+cuda12.9", tag=f"cp311-cp311-{platform}"),
    ]
    publish(files, folder.to, channel="dev")

    assert problems(matrix=("demo", cells)) == {"matrix": "demo 1.0 on dev lacks cp312-cuda12.9"}
    assert problems(matrix=("other", cells)) == {"matrix": "the site has no release of other"}
    publish([wheel("1.0+cuda12.9", tag=f"cp312-cp312-{platform}")], folder.to, channel="dev")
    assert problems(matrix=("demo", cells)) == {}


@pytest.mark.usefixtures("pip_looks_elsewhere")
def test_each_variant_is_installed_or_reported_as_skipped(folder, wheel, tmp_path):
    files = [
        wheel("1.0"),
        wheel("1.0+cuda12.9", headers="Requires-Dist: absent\n"),
        wheel("1.0+cuda13.0", tag="cp311-cp311-win_amd64"),
    ]
    publish(files, folder.to, channel="stable")

    with folder.hosted() as url:
        cpu, broken, foreign = (c for c in verify(url, logs=tmp_path) if c.name == "install")

    assert (cpu.about, cpu.problems, cpu.skipped) == ("demo 1.0 from stable/cpu", (), False)
    assert "No matching distribution found for absent" in broken.problems[0]
    assert foreign.skipped


def test_an_address_with_no_site_is_one_clear_error(problems):
    with pytest.raises(WainwrightError, match=r"found no site at .*manifest.json answers 404"):
        problems()


def test_a_site_whose_pages_are_from_before_install_files_still_passes(folder, wheel, tmp_path):
    publish([wheel()], folder.to, channel="stable")
    shutil.rmtree(Path(folder.to, "install"))

    def outcomes():
        with folder.hosted() as url:
            return {c.name: c.skipped or bool(c.problems) for c in verify(url, logs=tmp_path)}

    assert outcomes()["indexes"]
    Path(folder.to, "index.html").write_text("<code>pip install --no-index -f …</code>")
    assert [name for name, is_odd in outcomes().items() if is_odd] == ["install"]
