"""What goes where, what is refused, and what yanking and pruning do."""

import io
import json
import resource
import shutil
import tarfile
import zipfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from index_support import PURE, add_record, dead_links, listed, make_sdist

from wainwright.formats import layout
from wainwright.formats.wheel import MAX_METADATA_BYTES
from wainwright.index.changes import prune, publish, yank
from wainwright.index.published import published_files
from wainwright.util.errors import UsageError, WainwrightError


def versions(site, index="dev/cpu", project="demo"):
    return json.loads(site.contents()[f"json/{index}/{project}/index.json"])["versions"]


@pytest.mark.parametrize(
    ("label", "variant"),
    [
        ("", "cpu"),
        ("+cpu", "cpu"),
        ("+g1a2b3c", "cpu"),
        ("+cuda12.9", "cuda12.9"),
        ("+cuda13.0.g1a2b3c", "cuda13.0"),
        ("+cuda12.9.1234567", "cuda12.9"),
        ("+cuda12.cudnn89", "cuda12"),
        ("+cu129", "cu129"),
        ("+pt28cu129", "cu129"),
        ("+g1a2b3c.cu129", "cu129"),
        ("+rocm6.4.1", "rocm6.4.1"),
        ("+xpu", "xpu"),
        ("+cu.12.8.torch.2.11", "cuda12.8"),
        ("+cu.128", "cu128"),
        ("+rocm.6.1", "rocm6.1"),
        ("+gpu", "gpu"),
        ("+torch.2.11.cpu", "cpu"),
    ],
)
def test_the_label_names_the_variant(label, variant):
    assert layout.variant_of(f"1.0{label}") == variant


@settings(derandomize=True, max_examples=200)
@given(st.text("0123456789abcdef", min_size=7, max_size=40), st.sampled_from(["", "g"]))
def test_a_commit_hash_never_changes_the_variant(commit, prefix):
    assert layout.variant_of(f"1.0+{prefix}{commit}") == "cpu"
    assert layout.variant_of(f"1.0+cuda12.9.{prefix}{commit}") == "cuda12.9"


def test_each_file_is_listed_in_its_own_indexes_and_no_others(folder, wheel, tmp_path):
    pure, sdist = wheel(name="tool", tag=PURE), make_sdist(tmp_path)
    cpu, cuda, other, rocm = map(wheel, ["1.0", "1.0+cuda12.9", "1.0+cu129", "1.0+rocm6.4"])
    dev, dev_cuda = wheel("2.0.dev1"), wheel("2.0.dev1+cuda12.9")
    publish([pure, sdist, cpu], folder.to, channel=None)
    publish([cuda, other, rocm, dev, dev_cuda], folder.to, channel=None)

    held = folder.contents()
    pages = [key for key in held if key.startswith(("whl/", "wheel-"))]
    expected = {
        "whl/stable/cpu/demo/": [cpu, sdist],
        "whl/stable/cuda12.9/demo/": [cuda],
        "whl/stable/cu129/demo/": [other],
        "whl/stable/rocm6.4/demo/": [rocm],
        **{f"whl/stable/{v}/tool/": [pure] for v in ("cpu", "cuda12.9", "cu129", "rocm6.4")},
        "whl/dev/cpu/demo/": [dev],
        "whl/dev/cuda12.9/demo/": [dev_cuda],
        "wheel-cpu.html": [cpu, sdist, pure],
        "wheel-cuda.html": [other, cuda, pure],
        "wheel-cpu-dev.html": [dev],
        "wheel-cuda-dev.html": [dev_cuda],
    }
    found = {key.removesuffix("index.html"): names for key in pages if (names := listed(held, key))}
    assert found == {key: [file.name for file in files] for key, files in expected.items()}
    assert dead_links(held) == []


def test_pages_use_the_spellings_that_every_installer_reads(folder, wheel):
    file = wheel("1.0+cuda12.9", headers="Requires-Python: >=3.11\nSummary: naïve\r\n")
    publish([file], folder.to, channel="stable")

    held = folder.contents()
    page = held["whl/stable/cuda12.9/demo/index.html"].decode()
    assert f'href="../../../../files/demo/{file.name.replace("+", "%2B")}#sha256=' in page
    assert f">{file.name}</a>" in page
    assert 'data-requires-python="&gt;=3.11"' in page
    (entry,) = json.loads(held["json/stable/cuda12.9/demo/index.json"])["files"]
    assert [key for key in entry if "metadata" in key] == ["core-metadata"]
    assert entry["size"] == file.stat().st_size
    with zipfile.ZipFile(file) as archive:
        metadata = archive.read("demo-1.0+cuda12.9.dist-info/METADATA")
    assert held[f"files/demo/{file.name}.metadata"] == metadata


def truncated(path):
    path.write_bytes(path.read_bytes()[:-6])
    return path


def renamed(path, old, new):
    return path.rename(path.with_name(path.name.replace(old, new)))


def flipped(path):
    path.write_bytes(path.read_bytes().replace(b"ours", b"OURS"))
    return path


def labelled_in_name_and_metadata_only(wheel):
    source = wheel("1.0+cuda12.9")
    target = source.parent / "relabelled" / source.name
    target.parent.mkdir()
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w") as new:
        for name in old.namelist():
            new.writestr(name.replace("+cuda12.9", ""), old.read(name))
    return target


def with_stale_record(wheel):
    add_record(wheel())
    return wheel(payload=b"rebuilt")


def sdist_that_claims_to_be_huge(folder):
    member, path = tarfile.TarInfo("demo-1.0/PKG-INFO"), folder / "demo-1.0.tar.gz"
    member.size = 1 << 32
    with tarfile.open(path, "w:gz") as archive:
        archive.fileobj.write(member.tobuf() + io.DEFAULT_BUFFER_SIZE * b"x")
    return path


BAD_FILES = {
    "is truncated or is not a zip": lambda wheel, _: truncated(wheel()),
    "is damaged: Bad CRC": lambda wheel, _: flipped(wheel()),
    "METADATA says '1.0'": lambda wheel, _: renamed(wheel(), "1.0", "1.0+cuda12.9"),
    "METADATA says 'demo'": lambda wheel, _: renamed(wheel(), "demo", "other"),
    "the folder demo-1.0.dist-info": lambda wheel, _: labelled_in_name_and_metadata_only(wheel),
    "letters, digits and": lambda wheel, _: wheel(tag="py3-none-<b>"),
    "not a version specifier": lambda wheel, _: wheel(headers="Requires-Python: new\n"),
    "the limit is 4,194,304": lambda wheel, _: wheel(headers="\n" + "x" * MAX_METADATA_BYTES),
    "the limit is 1,000": lambda wheel, _: wheel(headers=f"Requires-Python: {'>=3,' * 300}\n"),
    "the record of other bytes": lambda wheel, _: with_stale_record(wheel),
    "is not a file": lambda _, folder: folder / "absent.whl",
    "neither a wheel": lambda wheel, _: renamed(wheel(), ".whl", ".egg"),
    "is truncated or damaged": lambda _, folder: truncated(make_sdist(folder)),
    "PKG-INFO says": lambda _, folder: renamed(make_sdist(folder), "1.0", "2.0"),
    "PKG-INFO is 4,294,967,296 bytes": lambda _, folder: sdist_that_claims_to_be_huge(folder),
    "cannot have a variant's label": lambda _, folder: make_sdist(folder, "1.0+cu129"),
}


@pytest.mark.parametrize("problem", BAD_FILES)
def test_a_bad_file_is_refused_by_name_before_anything_is_written(folder, wheel, tmp_path, problem):
    bad = BAD_FILES[problem](wheel, tmp_path)

    with pytest.raises(WainwrightError, match=problem) as caught:
        publish([wheel(name="good"), bad], folder.to, channel="stable")

    assert bad.name in str(caught.value)
    assert not Path(folder.to).exists()


def test_one_refusal_names_every_bad_file(folder, wheel):
    with pytest.raises(WainwrightError, match=r"(?s)demo-1.0.*demo-2.0"):
        publish([truncated(wheel("1.0")), truncated(wheel("2.0"))], folder.to, channel="stable")


@pytest.mark.parametrize("twin", [{"version": "1.0.0"}, {"name": "Demo"}])
def test_another_spelling_of_a_published_name_is_refused(folder, wheel, twin):
    publish([wheel("1.0")], folder.to, channel="stable")
    with pytest.raises(WainwrightError, match=r"the same to an installer as demo-1\.0-"):
        publish([wheel(**twin)], folder.to, channel="dev")


def test_two_files_of_one_name_in_a_batch_must_agree(folder, wheel, tmp_path):
    copy = Path(shutil.copy(wheel(), tmp_path))
    with pytest.raises(WainwrightError, match="other bytes"):
        publish([copy, wheel(payload=b"rebuilt")], folder.to, channel="stable")
    assert publish([copy, wheel()], folder.to, channel="stable").added == (copy.name,)


def test_a_newer_record_changes_the_site_only_when_it_has_news(folder, wheel):
    file, page = wheel(), "projects/demo/1.0/index.html"
    with pytest.raises(WainwrightError, match=f"{file.name} failed its tests"):
        publish([add_record(file, result="failed")], folder.to, channel="dev")
    for result in ("passed", "failed"):
        publish([add_record(file, result=result)], folder.to, channel="dev")
    assert b"cp311-cpu</a> failed" in folder.contents()[page]
    before = folder.history()
    with pytest.raises(WainwrightError, match="failed its tests in cp311-cpu"):
        publish([add_record(file, result="skipped")], folder.to, channel="stable")

    for no_news in ({"result": "failed", "seconds": 2.0}, {"result": "skipped"}):
        assert publish([add_record(file, **no_news)], folder.to, channel="dev").added == ()
        assert folder.history() == before

    publish([add_record(file, cell="cp312-cpu")], folder.to, channel="dev")
    publish([add_record(file, result="passed")], folder.to, channel="dev")
    held = folder.contents()
    assert b"cp311-cpu</a> passed" in held[page]
    assert b"cp312-cpu</a> passed" in held[page]
    assert dead_links(held) == []


def test_lost_pages_and_files_come_back_with_the_same_bytes(folder, wheel):
    files = [add_record(wheel("1.0")), wheel("2.0+cuda12.9"), wheel(name="tool", tag=PURE)]
    for file in files:
        publish([file], folder.to, channel="dev")
    yank(folder.to, "demo", "1.0", reason="broken")
    before = folder.contents()
    for key in before.keys() - {"manifest.json"}:
        Path(folder.to, key).unlink()

    publish(files, folder.to, channel="dev")

    assert folder.contents() == before


@pytest.mark.parametrize(
    ("version", "variant", "labels"),
    [
        ("1.0.0", None, ["+cuda12.9", ""]),
        ("1.0+cuda12.9", None, ["+cuda12.9"]),
        ("1.0", "cpu", [""]),
    ],
)
def test_yanking_marks_the_chosen_files_and_undoing_restores_the_pages(
    folder, wheel, version, variant, labels
):
    publish([wheel("1.0"), wheel("1.0+cuda12.9"), wheel("1.1")], folder.to, channel="stable")
    before = folder.contents()

    yanked = yank(folder.to, "Demo", version, reason="broken", variant=variant)

    assert yanked == tuple(wheel(f"1.0{label}").name for label in labels)
    pages = folder.contents()["wheel-cpu.html"] + folder.contents()["wheel-cuda.html"]
    assert pages.count(b'data-yanked="broken"') == len(labels)
    yank(folder.to, "demo", "1.0", reason=None)
    changed = {key for key, data in folder.contents().items() if data != before[key]}
    assert changed == {"manifest.json", "rendered.json"}


def test_a_yank_that_matches_nothing_says_what_there_is(folder, wheel):
    with pytest.raises(WainwrightError, match="there is no site"):
        yank(folder.to, "demo", "1.0", reason="broken")
    assert not Path(folder.to).exists()
    publish([wheel("1.0")], folder.to, channel="stable")
    with pytest.raises(WainwrightError, match="no project 'dome'"):
        yank(folder.to, "dome", "1.0", reason="broken")
    with pytest.raises(WainwrightError, match=r"has no demo 2\.0") as caught:
        yank(folder.to, "demo", "2.0", reason="broken")
    assert caught.value.tip == "Its newest versions are 1.0."
    for reason in (" ", "x" * 1001):
        with pytest.raises(UsageError, match="a reason has"):
            yank(folder.to, "demo", "1.0", reason=reason)


def test_prune_keeps_the_newest_dev_versions_and_never_touches_stable(site, wheel):
    promoted = wheel("1.0.dev1")
    publish([promoted, wheel("0.1"), wheel("0.2")], site.to, channel="stable")
    nightly = [wheel(f"1.0.dev{n}{label}") for n in (2, 9, 10) for label in ("", "+cuda12.9")]
    publish([promoted, *nightly, wheel(name="other")], site.to, channel="dev")
    before = site.contents()
    planned = prune(site.to, keep=2, dry_run=True)
    assert site.contents() == before

    pruned = prune(site.to, keep=2)

    assert [file.name for file in pruned] == [file.name for file in planned]
    held = site.contents()
    assert listed(held, "whl/dev/cpu/demo/index.html") == [nightly[4].name, nightly[2].name]
    assert before.keys() - held.keys() == {
        *(f"files/demo/{file.name}{end}" for file in nightly[:2] for end in ("", ".metadata")),
        "projects/demo/1.0.dev2/index.html",
        *(
            f"install/dev/{each}/demo.txt"
            for each in ("cpu/1.0.dev1", "cpu/1.0.dev2", "cuda12.9/1.0.dev2")
        ),
    }
    assert all(held[key] == before[key] for key in before if "/stable/" in key)
    assert dead_links(held) == []


def test_prune_does_not_count_yanked_versions_or_touch_other_projects(folder, wheel):
    files = [wheel(f"1.0.{n}", name=name) for n in (1, 2, 3) for name in ("demo", "other")]
    publish(files, folder.to, channel="dev")
    yank(folder.to, "demo", "1.0.3", reason="broken")

    prune(folder.to, keep=1, project="demo")

    assert versions(folder) == ["1.0.3", "1.0.2"]
    assert versions(folder, project="other") == ["1.0.3", "1.0.2", "1.0.1"]
    with pytest.raises(UsageError, match="at least one"):
        prune(folder.to, keep=0)


def test_a_pruned_name_is_never_used_again(folder, wheel):
    publish([wheel("1.0"), wheel("1.0.1")], folder.to, channel="dev")
    prune(folder.to, keep=1)

    assert {file.version for file in published_files(folder.to, "demo")} == {"1.0", "1.0.1"}
    with pytest.raises(WainwrightError, match="was pruned"):
        publish([wheel("1.0")], folder.to, channel="stable")


def test_a_manual_replaces_the_last_one_and_survives_other_publishes(site, wheel, tmp_path):
    docs = tmp_path / "docs"
    for name in ("index.html", "old.html", "_static/a.css", ".doctrees/cache"):
        (docs / name).parent.mkdir(parents=True, exist_ok=True)
        (docs / name).write_text("first")
    publish([], site.to, channel=None, docs=docs)
    publish([wheel()], site.to, channel=None)
    before = site.history()
    publish([], site.to, channel=None, docs=docs)
    assert site.history() == before
    (docs / "old.html").unlink()
    (docs / "index.html").write_text("second")

    publish([], site.to, channel=None, docs=docs)

    held = site.contents()
    assert {key: data for key, data in held.items() if key.startswith("docs/")} == {
        "docs/index.html": b"second",
        "docs/_static/a.css": b"first",
    }
    assert b'href="../../../docs/index.html"' in held["projects/demo/1.0/index.html"]


def test_a_manual_cannot_bring_in_a_file_from_outside_its_folder(folder, tmp_path, wheel):
    docs = tmp_path / "docs"
    docs.mkdir()
    with pytest.raises(UsageError, match=r"has no index\.html"):
        publish([], folder.to, channel=None, docs=docs)
    (docs / "index.html").symlink_to(wheel())
    with pytest.raises(UsageError, match="is not a file inside"):
        publish([], folder.to, channel=None, docs=docs)


@pytest.mark.parametrize(
    "url", ["example.org", "https://me:pw@example.org", "https://a/?b", "http://["]
)
def test_an_address_that_commands_could_not_use_is_refused(folder, wheel, url):
    with pytest.raises(UsageError, match="must be an http or https URL"):
        publish([wheel()], folder.to, channel=None, url=url)


def test_prune_keeps_the_newest_wheel_of_each_cell_and_series(folder, wheel):
    old, new = "cp39-cp39-manylinux_2_17_x86_64", "cp39-cp39-manylinux_2_28_x86_64"
    doomed = [wheel("1.9.dev1"), wheel("2.0.dev1"), wheel("2.0.dev1+g1a", tag=old)]
    doomed.append(wheel("2.0.dev1", tag="cp39-abi3-macosx_10_13_x86_64"))
    last = [
        wheel("2.0.dev2", tag="cp39-abi3-macosx_11_0_x86_64"),
        *(wheel("1.9.dev2"), wheel("2.0.dev1+cuda12.9"), wheel("2.0.dev2", tag=new)),
        *(wheel("2.0.dev1+cu128torch2.9"), wheel("2.0.dev2+cu128torch2.10")),
    ]
    publish([*doomed, *last, wheel("2.0.dev3")], folder.to, channel="dev")
    assert {file.name for file in prune(folder.to, keep=1)} == {path.name for path in doomed}


@pytest.mark.parametrize(
    "key", ["feed.xml", "assets/site.css", "whl/stable/cpu/demo/index.html", "docs/index.html"]
)
def test_a_first_publish_overwrites_nothing(folder, wheel, tmp_path, key):
    for path in (Path(folder.to, key), tmp_path / "manual/index.html"):
        path.parent.mkdir(parents=True)
        path.write_text(str(path))
    before = folder.contents()
    with pytest.raises(WainwrightError, match=f"would overwrite {key}"):
        publish([wheel()], folder.to, channel="stable", docs=tmp_path / "manual")
    assert folder.contents() == before


def test_a_write_that_runs_out_of_room_leaves_no_part_of_a_file(project, wheel):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    big = wheel(payload=bytes(200_000))
    assert "too large" in project.run("publish", big, "--to=site", code=1, preexec_fn=limit)
    assert [path.name for path in project.folder.rglob("*") if path.is_file()] == [".lock"]


def test_an_old_spelling_of_requires_python_is_listed_as_installers_read_it(folder, wheel):
    publish([wheel(headers="Requires-Python: >=3.6.*, !=3.7*\n")], folder.to, channel="stable")
    assert b'"&gt;=3.6, !=3.7.*"' in folder.contents()["whl/stable/cpu/demo/index.html"]


def test_a_new_project_overwrites_no_page_that_is_someone_elses(folder, wheel):
    publish([wheel(name="other")], folder.to, channel="dev")
    (own := Path(folder.to, "projects/demo/index.html")).parent.mkdir()
    own.write_text("mine")
    with pytest.raises(WainwrightError, match=r"would overwrite projects/demo/index\.html"):
        publish([wheel()], folder.to, channel="dev")
    assert own.read_text() == "mine"
