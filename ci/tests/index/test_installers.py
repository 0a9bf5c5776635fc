"""Real pip and real uv, against what the site serves and the commands that it prints."""

import html
import json
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
from index_support import PURE, BucketSite, User, command, make_sdist, make_wheel, static_host
from torch_support import list_on, torch_files

from wainwright.index.app import served
from wainwright.index.catalog import Catalog
from wainwright.index.changes import prune, publish, yank
from wainwright.index.install import check_install
from wainwright.index.install_commands import install_command
from wainwright.index.published import published_manifest
from wainwright.util.errors import WainwrightError

NEEDS_HELPER = "Requires-Dist: helper\n"
both_tools = pytest.mark.parametrize("tool", ["pip", "uv"])


def from_index(tool, url):
    """The plain way to use an index, which takes dependencies from it too."""
    return {"pip": "pip install --index-url", "uv": "uv pip install --default-index"}[
        tool
    ] + f" {url}"


@pytest.fixture
def user(tmp_path, elsewhere):
    return User(tmp_path / "user", elsewhere)


@pytest.fixture
def trusting_user(user, elsewhere):
    """Has the settings under which an outsider's package most easily wins."""
    user.environment.update(
        PIP_EXTRA_INDEX_URL=elsewhere,
        PIP_FIND_LINKS=f"{elsewhere}demo/",
        PIP_UPGRADE="1",
        UV_INDEX=elsewhere,
        UV_FIND_LINKS=f"{elsewhere}demo/",
        UV_INDEX_STRATEGY="unsafe-best-match",
    )
    return user


@pytest.fixture(scope="module")
def ours(tmp_path_factory):
    """A site whose every version the second index matches and exceeds."""
    root = tmp_path_factory.mktemp("ours")
    wheels = [
        make_wheel(root / "dist", version + label, headers=NEEDS_HELPER)
        for version in ("1.0", "1.1.dev1")
        for label in ("", "+cuda12.9", "+cuda13.0")
    ]
    with served(str(root / "site")) as url:
        publish(wheels, str(root / "site"), channel=None, url=url)
        yield root / "site", url


def printed_commands(site):
    """Each with the version that its caption promises."""
    text = "".join(page.read_text() for page in sorted(site.rglob("*.html")))
    found = re.findall(r"<b>demo (\S+)</b>.*\n.*<pre><code>((?s:.*?))</code>", text)
    return list({html.unescape(line): version for version, line in found}.items())


def test_the_second_index_does_win_against_a_naive_command(ours, user):
    user.run(f"pip install --extra-index-url {ours[1]}/whl/stable/cpu/ demo")
    assert user.has() == ("9.0", "outsider")


@pytest.mark.parametrize("stride", [7, pytest.param(1, marks=pytest.mark.slow)])
def test_every_command_in_the_pages_installs_ours(ours, trusting_user, stride):
    lines = printed_commands(ours[0])
    assert len(lines) == 2 * 3 * 6, "channels, by variants, by newest and pinned ways to install"
    for line, version in lines[::stride]:
        trusting_user.run("uv pip uninstall demo helper")
        (trusting_user.folder / "requirements.txt").write_text(line)
        settings, _, adding = line.partition("# Then run: ")
        project = f'[project]\nname="a"\nversion="1"\n{adding and settings}'
        (trusting_user.folder / "pyproject.toml").write_text(project)
        (trusting_user.folder / "uv.lock").unlink(missing_ok=True)
        typed = f"{adding} --active" if adding else line
        trusting_user.run("pip install -r requirements.txt" if line.startswith("-r") else typed)
        assert trusting_user.has() == (version, "ours"), line
        assert trusting_user.has("helper") == ("1.0", "elsewhere"), line


def test_a_uv_project_takes_no_other_package_from_the_site(folder, wheel, user):
    publish([wheel(headers=NEEDS_HELPER), wheel(name="helper")], folder.to, channel="stable")
    with folder.hosted() as url:
        settings = command(folder.to, url, "uv project")
        (user.folder / "pyproject.toml").write_text(f'[project]\nname="a"\nversion="1"\n{settings}')
        user.run(f"{settings.partition('run: ')[2]} --active")
    assert (user.has(), user.has("helper")) == (("1.0", "ours"), ("1.0", "elsewhere"))


@both_tools
def test_one_line_follows_the_newest_and_a_pinned_one_outlasts_it_and_a_yank(
    folder, wheel, trusting_user, tool
):
    publish([wheel("1.0+cuda12.9")], folder.to, channel="stable")
    with folder.hosted() as url:
        newest = f"{'uv ' * (tool == 'uv')}pip install -r {url}/install/stable/cuda12.9/demo.txt"
        pinned = command(folder.to, url, tool, pinned="1.0", variant="cuda12.9")
        publish([wheel("2.0+cuda12.9"), wheel("3.0rc1+cuda12.9")], folder.to, channel="stable")
        yank(folder.to, "demo", "1.0", reason="broken")
        trusting_user.run(newest)
        assert trusting_user.has() == ("2.0+cuda12.9", "ours")
        trusting_user.run(pinned)
        assert trusting_user.has() == ("1.0+cuda12.9", "ours")


@both_tools
def test_the_cpu_command_replaces_a_cuda_build_and_an_outsiders(ours, user, tool):
    site, url = str(ours[0]), ours[1]
    for earlier in (command(site, url, "uv", variant="cuda13.0"), "uv pip install -U demo"):
        user.run(earlier)
        assert user.has() != ("1.0", "ours")
        user.run(command(site, url, tool))
        assert user.has() == ("1.0", "ours")


@both_tools
def test_a_dependency_that_cannot_be_met_never_lets_the_outsider_in(
    folder, wheel, trusting_user, tool
):
    publish([wheel(headers="Requires-Dist: helper>5\n")], folder.to, channel="stable")
    with folder.hosted() as url:
        trusting_user.run(command(folder.to, url, tool), succeeds=False)
    assert not (trusting_user.packages / "demo.py").exists()


@both_tools
def test_where_no_wheel_fits_the_command_fails_and_says_so(folder, wheel, trusting_user, tool):
    tags = ["cp38-cp38-manylinux2014_x86_64", "cp38-abi3-win_amd64"]
    publish([wheel(tag=tag) for tag in tags], folder.to, channel="stable")
    with folder.hosted() as url:
        said = trusting_user.run(command(folder.to, url, tool), succeeds=False)
    assert "no.wheel.for.this.python.or.platform" in said
    assert not (trusting_user.packages / "demo.py").exists()


@both_tools
def test_a_variant_that_was_pruned_away_never_lets_the_outsider_in(folder, wheel, user, tool):
    publish([wheel("1.0+cuda12.9"), wheel("2.0")], folder.to, channel="dev")
    with folder.hosted() as url:
        line = command(folder.to, url, tool, variant="cuda12.9", channel="dev")
        yank(folder.to, "demo", "1.0", reason="broken")
        prune(folder.to, keep=1)
        user.run(line, succeeds=False)
        user.run(f"uv pip install --index {url}/whl/dev/cuda12.9/ demo", succeeds=False)
    assert not (user.packages / "demo.py").exists()
    assert not [key for key in folder.contents() if key.startswith("install/dev/cuda12.9")]


@both_tools
def test_each_storage_installs_as_its_own_host_serves_it(site, wheel, user, tool):
    headers = "Provides-Extra: cuda\nRequires-Dist: helper; extra == 'cuda'\n"
    publish([wheel(v, headers=headers) for v in ("1.0+cu129", "1.0")], site.to, channel="stable")
    with site.hosted() as url:
        assert b"[cuda]" not in site.contents()["install/stable/cpu/demo.txt"]
        user.run(command(site.to, url, tool, variant="cu129"))
    assert (user.has(), user.has("helper")) == (("1.0+cu129", "ours"), ("1.0", "elsewhere"))


@both_tools
def test_the_json_tree_on_s3_is_an_index_too(s3, wheel, user, tool):
    site = BucketSite(s3)
    publish([wheel("1.0+cuda12.9")], site.to, channel="stable")
    user.run(from_index(tool, f"{site.url}/json/stable/cuda12.9/") + " demo")
    assert user.has() == ("1.0+cuda12.9", "ours")


@both_tools
def test_the_mixed_page_gives_the_last_label_unless_pinned(ours, user, tool):
    install = (
        f"{'uv ' * (tool == 'uv')}pip install --no-index --no-deps -f {ours[1]}/wheel-cuda.html"
    )
    user.run(f"{install} demo==1.0")
    assert user.has() == ("1.0+cuda13.0", "ours")
    user.run(f"{install} demo==1.0+cuda12.9")
    assert user.has() == ("1.0+cuda12.9", "ours")
    assert "mixes CUDA versions" in (ours[0] / "wheel-cuda.html").read_text()


def test_a_name_is_normalised_in_its_folder_but_not_in_its_file(folder, wheel, user):
    file = wheel("1.0", name="My_Tool", tag=PURE)
    publish([file, wheel("1.0+cuda12.9")], folder.to, channel="stable")
    assert f"files/my-tool/{file.name}" in folder.contents()
    with folder.hosted() as url:
        user.run(f"pip install --index-url {url}/whl/stable/cuda12.9/ my.tool")
    assert user.has("My_Tool") == ("1.0", "ours")


def test_a_newer_sdist_does_not_shadow_a_cuda_wheel(folder, wheel, user, tmp_path):
    publish([wheel("1.0+cuda12.9"), make_sdist(tmp_path, "2.0")], folder.to, channel="stable")
    user.run(from_index("uv", f"{Path(folder.to).as_uri()}/whl/stable/cuda12.9/") + " demo")
    assert user.has() == ("1.0+cuda12.9", "ours")


@pytest.fixture(params=["html", "json"])
def index_url(request, folder):
    """A plain host serves the HTML pages. Ours gives both installers JSON, which they ask for."""
    with static_host(Path(folder.to)) if request.param == "html" else folder.hosted() as url:
        yield f"{url}/whl/stable/cpu/"


@both_tools
def test_yanks_and_requires_python_steer_the_choice(folder, wheel, user, index_url, tool):
    files = [wheel("1.0"), wheel("2.0"), wheel("3.0", headers="Requires-Python: >=4\n")]
    publish(files, folder.to, channel="stable")
    yank(folder.to, "demo", "2.0", reason='leaks <b>"memory"</b> & more')
    # With the wheel gone, only the page can tell an installer that it needs another Python.
    for path in Path(folder.to).glob("files/demo/demo-3.0*"):
        path.unlink()
    install = from_index(tool, index_url)

    user.run(f"{install} demo")
    assert user.has() == ("1.0", "ours")
    assert 'leaks <b>"memory"</b> & more' in user.run(f"{install} demo==2.0")
    assert user.has() == ("2.0", "ours")


@both_tools
def test_resolving_needs_only_the_metadata_file(folder, wheel, user, index_url, tool):
    file = wheel(headers=NEEDS_HELPER)
    publish([file, wheel(name="helper")], folder.to, channel="stable")
    Path(folder.to, "files/demo", file.name).unlink()

    assert "helper" in user.run(f"{from_index(tool, index_url)} --dry-run demo")


@pytest.mark.parametrize(
    ("index_url", "tool", "option"),
    [
        ("html", "uv", "--exclude-newer"),
        ("json", "uv", "--exclude-newer"),
        ("json", "pip", "--uploaded-prior-to"),
    ],
    indirect=["index_url"],
)
def test_installers_read_the_stored_upload_time(folder, wheel, user, index_url, tool, option):
    publish([wheel("1.0")], folder.to, channel="stable")
    path = Path(folder.to, "manifest.json")
    manifest = json.loads(path.read_text())
    manifest["files"][0]["uploaded"] = "2020-01-01T00:00:00Z"
    path.write_text(json.dumps(manifest))
    publish([wheel("2.0")], folder.to, channel="stable")

    user.run(f"{from_index(tool, index_url)} {option} 2021-01-01T00:00:00Z demo")

    assert user.has() == ("1.0", "ours")


@both_tools
def test_a_file_that_no_longer_has_its_listed_hash_is_refused(folder, wheel, user, tool):
    publish([wheel()], folder.to, channel="stable")
    make_wheel(Path(folder.to, "files/demo"), origin="swapped")
    with folder.hosted() as url:
        assert "hash" in user.run(command(folder.to, url, tool), succeeds=False).lower()


@pytest.mark.usefixtures("pip_looks_elsewhere")
class TestCheckInstall:
    @pytest.fixture
    def check(self, tmp_path):
        def check(site, url, variant="cpu"):
            catalog, log = Catalog(published_manifest(str(site))), tmp_path / f"{variant}.log"
            offer = next(each for each in catalog.offers if each.variant == variant)
            check_install(url, catalog, offer, python=Path(sys.executable), log=log)
            return log.read_text()

        return check

    def test_runs_the_printed_command_from_two_threads(self, check, ours):
        with ThreadPoolExecutor() as pool:
            cpu, cuda = pool.map(partial(check, *ours), ["cpu", "cuda12.9"])
        assert cpu.startswith(f"$ {command(str(ours[0]), ours[1])}\n")
        assert "Successfully installed demo-1.0+cuda12.9 helper-1.0" in cuda

    def test_a_preview_is_installed_from_and_not_the_public_address(self, check, folder, wheel):
        publish([wheel()], folder.to, channel="stable", url="https://not-yet.invalid/a b")
        with folder.hosted() as url:
            assert "Successfully installed demo-1.0" in check(folder.to, url)

    def test_a_dependencys_build_sees_no_token(self, check, folder, wheel, tmp_path, monkeypatch):
        source, seen = tmp_path / "needed", tmp_path / "seen"
        source.mkdir()
        backend = '[build-system]\nrequires = []\nbuild-backend = "look"\nbackend-path = ["."]'
        (source / "pyproject.toml").write_text(backend)
        (source / "look.py").write_text(
            f"import os; open({str(seen)!r}, 'w').write(str(os.environ))"
        )
        needs = f"Requires-Dist: needed @ {source.as_uri()}\n"
        publish([wheel(headers=needs)], folder.to, channel="stable")
        monkeypatch.setenv("GH_TOKEN", "s3cret")
        with folder.hosted() as url, pytest.raises(WainwrightError, match="could not install"):
            check(folder.to, url)
        assert ("PATH" in seen.read_text(), "s3cret" in seen.read_text()) == (True, False)

    def test_a_listing_that_leads_to_another_file_fails(self, check, folder, wheel):
        publish([wheel()], folder.to, channel="stable")
        Path(folder.to, "install/stable/cpu/demo.txt").write_text("demo==1.0\n")
        with folder.hosted() as url, pytest.raises(WainwrightError, match=r"another file, of 1\.0"):
            check(folder.to, url)


@both_tools
def test_the_command_keeps_the_users_torch_or_says_that_it_does_not_fit(
    folder, wheel, user, tool, tmp_path
):
    version = "1.0+cuda13.0.torch2.14"
    publish([wheel(version, headers="Requires-Dist: torch==2.14.*\n")], folder.to, channel="stable")

    def beside(torch, cuda, served="2.14", **expected):
        own = list_on(tmp_path / "index", "torch", torch, torch_files(torch, cuda))
        user.run(f"uv pip install {own}")
        catalog = Catalog(published_manifest(folder.to))
        offer = replace(catalog.offers[0], torch=served)
        line = install_command(Path(folder.to).as_uri(), catalog, offer, tool)
        said = user.run(line, **expected)
        assert [path.name for path in user.packages.glob("torch-*")] == [f"torch-{torch}.dist-info"]
        return said

    refusal = "This build needs torch 2.14 for CUDA 13, and you have 2.14.0+cu126"
    assert refusal in beside("2.14.0+cu126", "12.6", succeeds=False)
    assert "you have 2.15.0" in beside("2.15.0", "13.0", succeeds=False)
    assert "2.10 or later" in beside("2.9.1", "13.0", "2.10+", succeeds=False)
    assert not list(user.packages.glob("demo*"))
    beside("2.14.0+cu132", "13.2")
    assert user.has() == (version, "ours")
