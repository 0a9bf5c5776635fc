"""Nothing is lost, on any storage: not to a repeat, a race or a kill."""

import itertools
import json
import os
import signal
from functools import partial

import httpx
import pytest
from filelock import FileLock
from index_support import (
    BucketSite,
    GitSite,
    User,
    add_comparison,
    command,
    dead_links,
    git,
    listed,
    make_wheel,
    start,
)

from wainwright.index.app import served
from wainwright.index.changes import prune, publish, yank
from wainwright.index.published import published_files
from wainwright.util.errors import UsageError, WainwrightError

PAGE = "whl/dev/cpu/demo/index.html"


def test_publishing_the_same_bytes_again_writes_nothing(site, wheel):
    files = [wheel("1.0"), wheel("1.0+cuda12.9")]
    names = tuple(file.name for file in files)
    assert published_files(site.to, "demo") == ()
    assert publish(files, site.to, channel="dev").added == names
    before = site.history()

    again = publish(files, site.to, channel="dev")

    assert (again.added, again.unchanged) == ((), names)
    assert site.history() == before
    assert {file.version for file in published_files(site.to, "Demo")} == {"1.0", "1.0+cuda12.9"}
    with served(site.to) as url:
        assert httpx.get(f"{url}/files/demo/{names[1]}").content == files[1].read_bytes()


def test_other_bytes_under_a_published_name_refuse_the_whole_batch(site, wheel):
    publish([wheel("1.0")], site.to, channel="dev")
    before = site.history()
    changed = wheel("1.0", payload=b"rebuilt")

    with pytest.raises(WainwrightError, match=f"{changed.name} is taken by other bytes"):
        publish([wheel("2.0"), changed], site.to, channel="dev")

    assert site.history() == before


@pytest.mark.slow
def test_eight_publishers_at_once_are_all_listed(site, wheel):
    files = [wheel(f"1.{n}" + ("+cuda12.9" if n % 2 else "")) for n in range(8)]
    for file in files:
        add_comparison(None, file, {"a": "new"})

    publishers = [start(partial(publish, [file], site.to, channel="dev")) for file in files]

    assert [publisher.join() or publisher.exitcode for publisher in publishers] == [0] * 8
    held = site.contents()
    assert listed(held, PAGE) == listed(held, "wheel-cpu-dev.html") == [f.name for f in files[::2]]
    assert listed(held, "whl/dev/cuda12.9/demo/index.html") == [f.name for f in files[1::2]]
    assert held["feed.xml"].count(b"<entry>") == 8
    assert held["benchmarks/demo/history.json"].count(b'"head"') == 8
    assert held["benchmarks/demo/index.html"].count(b"B</title>") == 8
    assert dead_links(held) == []


def test_of_two_racing_files_with_one_name_exactly_one_is_published(site, tmp_path):
    rivals = [make_wheel(tmp_path / origin, origin=origin) for origin in ("left", "right")]

    publishers = [start(partial(publish, [file], site.to, channel="dev")) for file in rivals]

    codes = [publisher.join() or publisher.exitcode for publisher in publishers]
    assert sorted(codes) == [0, 1]
    winner = rivals[codes.index(0)]
    assert site.contents()[f"files/demo/{winner.name}"] == winner.read_bytes()


@pytest.mark.parametrize(
    ("new_site", "operation", "stride"),
    [
        ("folder", "publish", 5),
        *(
            pytest.param(storage, operation, 1, marks=pytest.mark.slow)
            for storage in ("folder", "git", "s3")
            for operation in ("publish", "prune", "yank")
        ),
    ],
    indirect=["new_site"],
)
def test_killed_at_any_step_the_site_works_and_a_rerun_finishes(
    new_site, wheel, tmp_path, operation, stride
):
    old, kept, new = wheel("2.0a1"), wheel("2.0"), wheel("3.0+cuda12.9")
    add_comparison(kept, new, {"a": 1.0})
    work = {
        "publish": lambda to: partial(publish, [new], to, channel="dev"),
        "prune": lambda to: partial(prune, to, keep=1),
        "yank": lambda to: partial(yank, to, "demo", "2.0a1", reason="broken"),
    }[operation]
    user = User(tmp_path / "user")

    def prepared():
        site = new_site()
        publish([old, kept], site.to, channel="dev")
        return site

    def outcome(site):
        """All that the site holds, apart from what depends on the time of publishing."""
        held = site.contents()
        return {key: len(data) for key, data in held.items()}, listed(held, PAGE)

    undisturbed = prepared()
    work(undisturbed.to)()
    expected = outcome(undisturbed)
    for step in itertools.count(0, stride):
        site = prepared()
        victim = start(work(site.to), die_at_step=step)
        victim.join()
        if victim.exitcode == 0:
            break
        assert victim.exitcode == -signal.SIGKILL
        assert dead_links(site.contents()) == [], f"after step {step}"
        with site.hosted() as url:
            user.run(command(site.to, url, "uv", channel="dev"))
        assert user.has() == ("2.0", "ours")
        work(site.to)()
        assert outcome(site) == expected, f"after step {step}"
    assert step > 5


def test_the_next_publisher_finishes_the_pages_of_one_that_was_killed(folder, wheel):
    publish([wheel("1.0")], folder.to, channel="dev")
    second = wheel("2.0")
    start(partial(publish, [second], folder.to, channel="dev"), die_at_step=3).join()
    held = folder.contents()
    assert second.name.encode() in held["manifest.json"]
    assert second.name not in listed(held, PAGE)

    publish([wheel(name="other")], folder.to, channel="stable")

    assert second.name in listed(folder.contents(), PAGE)


def test_a_file_left_by_a_killed_publisher_is_never_overwritten(folder, wheel):
    start(partial(publish, [wheel()], folder.to, channel="dev"), die_at_step=1).join()
    before = folder.contents()

    with pytest.raises(WainwrightError, match="already holds other bytes"):
        publish([wheel(payload=b"rebuilt")], folder.to, channel="dev")

    assert folder.contents() == before


def test_a_wheel_rebuilt_while_its_publisher_waits_is_refused(folder, wheel, monkeypatch):
    file, acquire = wheel(), FileLock.acquire

    def slowly(lock):
        os.utime(wheel(payload=b"rebuilt"), (1, 1))
        return acquire(lock)

    monkeypatch.setattr(FileLock, "acquire", slowly)
    with pytest.raises(WainwrightError, match="changed after it was checked"):
        publish([file], folder.to, channel="dev")
    assert folder.contents() == {}


@pytest.mark.parametrize("pause", ["watch", "write"])
def test_a_slow_publisher_never_puts_an_older_page_over_a_newer(s3, wheel, monkeypatch, pause):
    from wainwright.index.storage.s3 import Bucket

    site = BucketSite(s3)
    first, slow, fast = wheel("1.0"), wheel("2.0"), wheel("3.0")
    publish([first], site.to, channel="dev")
    original = getattr(Bucket, pause)

    def overtaken(self, keys, *data):
        if PAGE in keys:
            monkeypatch.setattr(Bucket, pause, original)
            publish([fast], site.to, channel="dev")
        return original(self, keys, *data)

    monkeypatch.setattr(Bucket, pause, overtaken)
    publish([slow], site.to, channel="dev")

    versions = s3.list_object_versions(Bucket=site.bucket, Prefix=f"some/prefix/{PAGE}")
    assert len(versions["Versions"]) == 2, "the first page, then only the newest"
    assert listed(site.contents(), PAGE) == [first.name, slow.name, fast.name]


def test_s3_objects_have_their_types_and_cache_lifetimes(s3, wheel):
    site, file = BucketSite(s3), wheel("1.0+cuda12.9")
    publish([file], site.to, channel="stable")

    def headers(path):
        response = httpx.head(f"{site.url}/{path}").raise_for_status()
        return response.headers["Content-Type"], response.headers["Cache-Control"]

    assert f"files/demo/{file.name}" in site.contents()
    assert "immutable" in headers(f"files/demo/{file.name.replace('+', '%2B')}")[1]
    page = "public, max-age=600"
    assert headers("whl/stable/cuda12.9/demo/") == ("text/html; charset=utf-8", page)
    assert headers("json/stable/cuda12.9/demo/") == ("application/vnd.pypi.simple.v1+json", page)
    assert httpx.get(f"{site.url}/whl/stable/cpu/unknown/").status_code == 404


def test_a_missing_bucket_is_an_error_and_not_an_empty_site(s3):
    with pytest.raises(WainwrightError, match=r"cannot use s3://absent: .*NoSuchBucket"):
        published_files("s3://absent", "demo")


@pytest.mark.parametrize("new_site", ["folder", "s3"], indirect=True)
def test_one_more_wheel_rewrites_only_the_pages_that_it_changes(site, wheel):
    files = [wheel("1.0"), wheel("1.0+cuda12.9"), wheel(name="other")]
    publish(files, site.to, channel="stable")
    before, new = site.history(), wheel("2.0")

    publish([new], site.to, channel="stable")

    written = {key for key, stamp in site.history().items() if before.get(key) != stamp}
    assert {key for key in written if not key.endswith("/")} == {
        f"files/demo/{new.name}",
        f"files/demo/{new.name}.metadata",
        "whl/stable/cpu/demo/index.html",
        "json/stable/cpu/demo/index.json",
        *("install/stable/cpu/demo.txt", "install/stable/cpu/2.0/demo.txt"),
        "projects/demo/2.0/index.html",
        "projects/demo/index.html",
        *("wheel-cpu.html", "index.html", "feed.xml", "manifest.json", "rendered.json"),
    }


def test_one_more_wheel_needs_no_other_wheel(site, wheel, tmp_path):
    old, new = wheel("1.0"), wheel("2.0")
    publish([old], site.to, channel="dev")
    key = f"files/demo/{old.name}"
    if isinstance(site, GitSite):
        blob = git("hash-object", old).decode().strip()
        (site.repository / "objects" / blob[:2] / blob[2:]).unlink()
    elif isinstance(site, BucketSite):
        site.client.delete_object(Bucket=site.bucket, Key=f"some/prefix/{key}")
    else:
        (tmp_path / site.to / key).unlink()

    publish([new], site.to, channel="dev")

    with served(site.to) as url:
        assert listed({PAGE: httpx.get(f"{url}/{PAGE}").content}, PAGE) == [old.name, new.name]


def test_a_git_site_is_one_commit_per_change_and_keeps_other_files(tmp_path, wheel):
    site, clone = GitSite(tmp_path / "remote"), tmp_path / "clone"
    git("init", clone)
    (clone / "CNAME").write_text("wheels.example.org")
    git("-C", clone, "add", "CNAME")
    git("-C", clone, "-c", "user.name=A", "-c", "user.email=a@b", "commit", "-m", "Start")
    git("-C", clone, "push", site.repository, "HEAD:refs/heads/pages")

    publish([wheel("1.0"), wheel("1.0+cuda12.9")], site.to, channel="stable")
    yank(site.to, "demo", "1.0", reason="broken")

    log = git("-C", site.repository, "log", "--format=%s", "pages").decode()
    assert log.splitlines() == ["Yank demo 1.0", "Publish demo 1.0", "Start"]
    assert {"CNAME", ".nojekyll"} < site.contents().keys()
    git("-C", site.repository, "fsck", "--strict")


def test_a_refused_push_shows_the_remotes_reason(tmp_path, wheel):
    site = GitSite(tmp_path / "remote")
    hook = site.repository / "hooks/pre-receive"
    hook.parent.mkdir()
    hook.write_text("#!/bin/sh\necho this branch is protected\nexit 1\n")
    hook.chmod(0o755)

    with pytest.raises(WainwrightError, match="this branch is protected"):
        publish([wheel()], site.to, channel="dev")


def test_a_git_error_hides_the_password(folder):
    with (
        folder.hosted() as url,
        pytest.raises(WainwrightError, match="ls-remote` failed") as caught,
    ):
        published_files(f"git+{url.replace('//', '//me:hunter2@')}/site.git@pages", "demo")
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    "to", ["", "ftp://host/site", "git+ssh://git@host/site.git", "git+file:///site.git"]
)
def test_an_address_that_names_no_storage_is_bad_usage(to, wheel):
    with pytest.raises(UsageError, match=r"cannot be kept at|does not end in a branch"):
        publish([wheel()], to, channel="dev")


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("manifest.json", json.dumps({"format": 2, "shards": []}), "has format 2"),
        ("manifest.json", json.dumps({"format": 2}), "has format 2"),
        ("manifest.json", '{"format": 1, "files": [', "is damaged"),
        ("manifest.json", json.dumps({"name": "a web app"}), "is not wainwright's"),
        ("manifest.json", json.dumps({"format": 1, "docs": ["../../x"]}), "docs.0"),
        ("index.html", "someone's home page", "would overwrite"),
    ],
)
def test_a_destination_that_cannot_be_understood_is_left_alone(
    folder, wheel, tmp_path, name, text, message
):
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / name).write_text(text)

    with pytest.raises(WainwrightError, match=message):
        publish([wheel()], folder.to, channel="dev")

    assert folder.contents() == {name: text.encode()}


def test_a_large_file_goes_to_s3_in_parts_and_a_kill_leaves_none_behind(s3, wheel):
    site, large = BucketSite(s3), wheel(payload=os.urandom(40 * 1024**2))
    start(partial(publish, [large], site.to, channel="dev"), die_at_step=2).join()
    key = {"Bucket": site.bucket, "Prefix": f"some/prefix/files/demo/{large.name}"}
    assert (site.contents(), len(s3.list_multipart_uploads(**key)["Uploads"])) == ({}, 1)

    publish([large], site.to, channel="dev")

    assert site.contents()[f"files/demo/{large.name}"] == large.read_bytes()
    assert "Uploads" not in s3.list_multipart_uploads(**key)


@pytest.mark.slow
def test_of_two_large_files_that_race_for_one_name_on_s3_one_is_published(s3, tmp_path):
    site = BucketSite(s3)
    rivals = [make_wheel(tmp_path / each, payload=os.urandom(40 * 1024**2)) for each in "ab"]
    publishers = [start(partial(publish, [file], site.to, channel="dev")) for file in rivals]
    codes = [publisher.join() or publisher.exitcode for publisher in publishers]
    assert sorted(codes) == [0, 1]
    winner = rivals[codes.index(0)]
    assert site.contents()[f"files/demo/{winner.name}"] == winner.read_bytes()


def test_a_file_that_github_would_refuse_is_refused_before_any_write(wheel, tmp_path, monkeypatch):
    site, address = GitSite(tmp_path / "site"), "https://github.com/me/site.git"
    rewriting = {"COUNT": "1", "KEY_0": f"url.{site.repository}.insteadOf", "VALUE_0": address}
    for name, value in rewriting.items():
        monkeypatch.setenv(f"GIT_CONFIG_{name}", value)
    large = wheel(payload=bytes(100 * 1024**2))
    with pytest.raises(WainwrightError, match="this host takes 104,857,600"):
        publish([wheel(name="small"), large], f"git+{address}@pages", channel="dev")
    assert site.contents() == {}
