"""Files as release assets: on a real Gitea, and on a stand-in for GitHub."""

import itertools
import os
import shutil
import uuid
from functools import partial
from pathlib import Path

import httpx
import pytest
from bot_gitea import local_gitea
from github_releases import TOKEN, GitHubReleases
from index_support import User, command, git, make_sdist, start

from wainwright.config.settings import parse_files
from wainwright.index import forge_releases
from wainwright.index.changes import check_room, prune, publish
from wainwright.index.published import download, published_files
from wainwright.index.verify import verify
from wainwright.util.errors import WainwrightError
from wainwright.util.web import serving


@pytest.fixture(scope="module")
def gitea():
    with local_gitea(shutil.which("gitea") or pytest.skip("Gitea is not installed")) as server:
        yield server


class Repository:
    def __init__(self, gitea, **settings):
        self.name, self._owner = f"owner/r{uuid.uuid4().hex}", gitea.owner
        gitea.as_owner("user/repos", {"name": self.name[6:], "auto_init": True, **settings})
        self.place = f"releases+{gitea.url}/{self.name}"

    def get(self, path):
        return self._owner.call("GET", f"repos/{self.name}/{path}")

    def assets(self):
        return sorted(asset["name"] for each in self.get("releases") for asset in each["assets"])


@pytest.fixture
def repository(gitea, monkeypatch):
    monkeypatch.setenv("GITEA_TOKEN", gitea.owner.token)
    return Repository(gitea)


@pytest.fixture
def github(tmp_path, monkeypatch):
    server = GitHubReleases()
    git("init", "--bare", "--template=", tmp_path / "files.git")
    with serving(server.app, host="127.0.0.1", port=0) as url:
        for name, value in {
            "GH_TOKEN": TOKEN,
            "GIT_CONFIG_COUNT": "1",
            "GIT_CONFIG_KEY_0": f"url.{tmp_path.as_uri()}/.insteadOf",
            "GIT_CONFIG_VALUE_0": f"{url}/owner/",
        }.items():
            monkeypatch.setenv(name, value)
        server.place = f"releases+{url}/owner/files"
        yield server


def with_metadata(*wheels):
    return sorted(wheel.name + suffix for wheel in wheels for suffix in ("", ".metadata"))


def problems(url, logs):
    return [each for check in verify(url, logs=logs, install=False) for each in check.problems]


def test_wheels_install_from_the_forge_and_earlier_ones_keep_their_place(
    repository, folder, wheel, tmp_path
):
    old, new = wheel("1.0"), [wheel("2.0"), wheel("2.0+cuda12.9"), make_sdist(tmp_path, "2.0")]
    publish([old], folder.to, channel="stable")
    publish([old, *new], folder.to, channel="stable", files_at=repository.place)

    assert repository.assets() == sorted([*with_metadata(*new[:2]), new[2].name])
    assert sorted(os.listdir(Path(folder.to, "files/demo"))) == with_metadata(old)  # noqa: PTH208
    (release,), (tag,) = repository.get("releases"), repository.get("tags")
    assert (release["draft"], release["prerelease"]) == (False, True)
    assert repository.get(f"git/commits/{tag['commit']['sha']}")["parents"] == []
    user = User(tmp_path / "user")
    with folder.hosted() as url:
        assert problems(url, tmp_path) == []
        user.run(line := command(folder.to, url, variant="cuda12.9"))
        assert (user.has(), line[:3]) == (("2.0+cuda12.9", "ours"), "pip")
        user.run(f"uv pip install --default-index {url}/whl/stable/cpu/ --reinstall demo")
        assert user.has() == ("2.0", "ours")
    entry = next(each for each in published_files(folder.to, "demo") if each.name == new[1].name)
    assert download(folder.to, entry, tmp_path).read_bytes() == new[1].read_bytes()


def test_the_place_is_remembered_and_a_repeat_changes_nothing_but_mends_a_loss(
    repository, gitea, folder, wheel
):
    publish([wheel("1.0")], folder.to, channel="stable", files_at=repository.place)
    publish([wheel("2.0")], folder.to, channel="stable")
    before, held = folder.history(), repository.assets()
    assert held == with_metadata(wheel("1.0"), wheel("2.0"))
    release = repository.get("releases")[0]
    lost = f"repos/{repository.name}/releases/{release['id']}/assets/{release['assets'][0]['id']}"
    gitea.owner.call("DELETE", lost)

    publish([wheel("1.0"), wheel("2.0")], folder.to, channel="stable")
    assert (folder.history(), repository.assets()) == (before, held)

    publish([wheel("3.0")], folder.to, channel="stable", files_at="site")
    publish([wheel("4.0")], folder.to, channel="stable")
    assert repository.assets() == held


def test_prune_deletes_the_assets_that_nothing_lists_even_after_a_failure(
    repository, folder, wheel, monkeypatch
):
    publish([wheel("1.0.dev0")], folder.to, channel="dev")
    kept = [wheel("1.0.dev2+cuda12.9"), wheel("1.0.dev3")]
    wheels = [wheel("1.0.dev1"), wheel("1.0.dev2"), *kept]
    publish(wheels, folder.to, channel="dev", files_at=repository.place)
    with monkeypatch.context() as patch:
        patch.delenv("GITEA_TOKEN")
        with pytest.raises(WainwrightError, match="need a token in GITEA_TOKEN"):
            prune(folder.to, keep=1, only_assets=True)

    assert prune(folder.to, keep=1, only_assets=True) == ()
    assert repository.assets() == with_metadata(*kept)
    assert len(repository.get("tags")) == 2
    assert f"files/demo/{wheel('1.0.dev0').name}" in folder.contents()
    monkeypatch.delenv("GITEA_TOKEN")
    assert len(prune(folder.to, keep=1)) == 1, "nothing is owed to the forge any more"


def test_prune_clears_what_a_killed_nightly_left_but_no_other_sites_files(
    repository, folder, wheel, tmp_path
):
    options = {"channel": "dev", "files_at": repository.place}
    others, running = wheel("1.0.dev1+cu129"), wheel("1.0.dev4")
    publish([others], str(tmp_path / "other site"), **options)
    for file in (wheel("1.0.dev1"), running):
        publish([file], folder.to, **options)
        shutil.rmtree(folder.to)
    publish([wheel("1.0.dev2"), wheel("1.0.dev3")], folder.to, **options)
    prune(folder.to, keep=1)
    assert repository.assets() == with_metadata(others, wheel("1.0.dev3"), running)


def test_a_place_is_not_remembered_unchecked(repository, folder, wheel):
    publish([wheel()], folder.to, channel="stable")
    with pytest.raises(WainwrightError, match="got 404"):
        publish([wheel()], folder.to, channel="stable", files_at=f"{repository.place}-typo")


def test_what_the_forge_would_refuse_is_found_before_any_write(
    repository, gitea, folder, wheel, monkeypatch
):
    def refused(place, why):
        for attempt in (
            partial(check_room, folder.to, place, [wheel()]),
            partial(publish, [wheel()], folder.to, channel="stable", files_at=place),
        ):
            with pytest.raises(WainwrightError, match=why):
                attempt()

    refused(Repository(gitea, private=True).place, "is not public")
    refused(Repository(gitea, auto_init=False).place, "is empty")
    refused(f"{repository.place}-typo", "got 404")
    refused(repository.place.replace("://", "://me:secret@"), "with no user in it")
    with monkeypatch.context() as patch:
        patch.setattr(forge_releases.Releases, "max_file_bytes", 100)
        refused(repository.place, "takes 100")
    monkeypatch.setenv("GITEA_TOKEN", gitea.outsider.token)
    refused(repository.place, "cannot write to")
    assert (folder.contents(), repository.get("releases"), repository.get("tags")) == ({}, [], [])


def test_giteas_own_limit_is_read(repository):
    with forge_releases.open_releases(parse_files(repository.place)) as releases:
        assert releases.max_file_bytes == 2048 * 1024**2


def test_a_file_that_changes_on_its_way_is_not_stored(repository, wheel):
    asset = forge_releases.Asset("a.whl", wheel(payload=bytes(3_000_000)), "0" * 64)
    with (
        forge_releases.open_releases(parse_files(repository.place)) as releases,
        pytest.raises(WainwrightError, match="changed after it was checked"),
    ):
        releases.store("wheels-a", "A", [asset])
    assert repository.assets() == []


@pytest.mark.slow
def test_a_kill_at_any_step_loses_nothing_and_a_repeat_finishes(
    gitea, repository, folder, wheel, tmp_path
):
    for step in itertools.count():
        wheels = [wheel(f"1.{step}"), wheel(f"1.{step}+cuda12.9")]
        work = partial(publish, wheels, folder.to, channel="stable", files_at=repository.place)
        (process := start(work, die_at_step=step)).join()
        for file in published_files(folder.to, "demo"):
            assert httpx.get(f"{file.url}.metadata", follow_redirects=True).is_success
        work()
        if process.exitcode == 0:
            break
    assert step > 15
    with folder.hosted() as url:
        assert problems(url, tmp_path) == []
    releases = [each for page in (1, 2, 3) for each in repository.get(f"releases?page={page}")]
    assert [(len(each["assets"]), each["draft"]) for each in releases] == [(4, False)] * (step + 1)


@pytest.mark.slow
def test_publishers_that_race_lose_nothing(repository, site, wheel, tmp_path):
    batches = [[wheel("1.0"), wheel("1.0+cu129")]] * 3 + [[wheel("1.0")], [wheel("2.0")]]
    options = {"channel": "stable", "files_at": repository.place}
    processes = [start(partial(publish, batch, site.to, **options)) for batch in batches]
    assert [process.join() or process.exitcode for process in processes] == [0] * 5
    assert len(published_files(site.to, "demo")) == 3
    with site.hosted() as url:
        assert problems(url, tmp_path) == []


def test_on_github_a_broken_upload_and_a_rate_limit_are_got_over(github, folder, wheel, tmp_path):
    github.broken_uploads = github.limited = 1
    wheels = [wheel("1.0+cuda12.9"), wheel("1.0")]
    publish(wheels[:1], folder.to, channel="stable", files_at=github.place)
    publish(wheels, folder.to, channel="stable")

    held = [github.names(release) for release in github.releases.values()]
    assert held == [with_metadata(each) for each in wheels], "a late wheel has a new release"
    assert {release["make_latest"] for release in github.releases.values()} == {"false"}
    with folder.hosted() as url:
        assert problems(url, tmp_path) == []


def test_on_github_the_loser_of_two_drafts_goes_on_in_the_winners(github, folder, wheel, tmp_path):
    def win():
        github.releases[99] = github.releases[1] | {"id": 99, "draft": False}
        github.releases[99]["upload_url"] = github.releases[1]["upload_url"].replace("/1{", "/99{")
        github.before_publishing = lambda: None

    github.before_publishing = win
    publish([wheel()], folder.to, channel="stable", files_at=github.place)
    assert list(github.releases) == [99]
    assert github.names(github.releases[99]) == with_metadata(wheel())


def test_on_github_an_immutable_release_goes_with_its_last_file(github, folder, wheel, tmp_path):
    for batch in (["1.0.dev1", "1.0.dev1+cu129"], ["1.0.dev2"], ["1.0.dev2+cu129"]):
        assert len(github.assets) in (0, 4, 6)
        publish([wheel(v) for v in batch], folder.to, channel="dev", files_at=github.place)
        prune(folder.to, keep=1)
    assert [a["name"] for a in github.assets.values() if "dev1" in a["name"]] == []
    assert git("-C", tmp_path / "files.git", "tag").count(b"wheels-demo-") == 2


def test_on_github_a_name_that_it_would_change_is_refused(github, folder, wheel):
    with pytest.raises(WainwrightError, match=r"stored demo-1!2.* as demo-1\.2"):
        publish([wheel("1!2")], folder.to, channel="stable", files_at=github.place)
    assert (github.assets, folder.contents()) == ({}, {})


@pytest.mark.parametrize("end", ["", "/", ".git", "/releases", "/releases/", " "])
def test_a_repository_is_taken_as_people_copy_it(end):
    assert (
        parse_files(f"releases+https://example.org/git/me/it{end}")
        == "https://example.org/git/me/it"
    )
