"""What the pages and the feed say."""

import json
import re
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import httpx
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from index_support import add_comparison, add_record

from wainwright.formats.manifest import FORMAT, File, Manifest, parse_manifest
from wainwright.index import pages, results, simple
from wainwright.index.catalog import Catalog
from wainwright.index.changes import publish, yank
from wainwright.index.links import links_in
from wainwright.util.text import one_line

ATOM = "{http://www.w3.org/2005/Atom}"


def words(page: bytes) -> str:
    return " ".join(re.sub("<[^>]*>", " ", page.decode()).split())


def flaky(name):
    return {"summary": {"flaky": 1}, "tests": [{"id": name, "verdict": "flaky", "reason": "near"}]}


def test_a_release_page_shows_the_matrix_with_sizes_hashes_and_results(folder, wheel):
    def cell(python, label, **record):
        file = wheel(f"1.0{label}", tag=f"{python}-{python}-linux_x86_64", payload=b"x" * 2_000_000)
        return add_record(file, **record) if record else file

    files = [
        cell("cp39", "", result="passed"),
        cell("cp39", "+cuda12.9", result="passed"),
        cell("cp311", "", **flaky("test_a")),
        cell("cp311", "+cuda9.2"),
    ]
    publish(files, folder.to, channel="stable")
    publish([add_record(files[1], result="failed")], folder.to, channel="stable")

    held = folder.contents()
    page = words(held["projects/demo/1.0/index.html"])
    assert (
        "linux_x86_64 Python CPU CUDA 9.2 CUDA 12.9 "
        "3.9 passed 2.0 MB not built failed 2.0 MB 3.11 flaky 2.0 MB untested 2.0 MB not built"
    ) in page.replace(" not known to have run on a GPU", "")
    assert all(file.sha256 in page for file in parse_manifest(held["manifest.json"]).files)


def test_the_tests_page_ranks_flaky_tests_and_the_newest_close_checks(folder, wheel):
    def closest(**ratios):
        return [{"location": name, "ratio": ratio} for name, ratio in ratios.items()]

    files = [
        add_record(wheel("1.0"), closest=closest(old=0.99), **flaky("test_often")),
        add_record(wheel("2.0"), closest=closest(a=0.5, b=0.1, c=None), **flaky("test_once")),
        add_record(
            wheel("2.0+cuda12.9"),
            cell="cp311-cuda12.9",
            closest=closest(b=0.9),
            **flaky("test_often"),
        ),
    ]
    publish(files, folder.to, channel="dev")

    page = words(folder.contents()["tests/index.html"])
    rows = "test_often {0} 2 times 2.0 cp311-cuda12.9 test_once {0} once 2.0 cp311-cpu"
    assert rows.format("Failed at first, then forgiven: near") in page
    assert page.endswith("Check Used Cell b 90% cp311-cuda12.9 a 50% cp311-cpu")


def test_findings_leave_the_manifest_after_ten_releases_but_the_records_stay(folder, wheel):
    files = [add_record(wheel(f"{n}.0"), **flaky(f"test_{n}_")) for n in range(results.WINDOW + 1)]
    publish(files[:-1], folder.to, channel="dev")
    assert b"test_0_" in folder.contents()["tests/index.html"]

    publish(files[-1:], folder.to, channel="dev")

    holders = [key for key, data in folder.contents().items() if b"test_0_" in data]
    assert len(holders) == 1
    assert re.fullmatch(r"tests/demo/\w+\.json", holders[0])


def test_a_report_in_a_later_format_still_shows_its_result(folder, wheel):
    publish([add_record(wheel(), version=2, tests="elsewhere")], folder.to, channel="dev")
    assert words(folder.contents()["projects/demo/1.0/index.html"]).endswith("cp311-cpu passed")


def test_stable_offers_the_newest_final_version_that_is_not_yanked(folder, wheel):
    publish([wheel("1.0"), wheel("1.1"), wheel("2.0rc1")], folder.to, channel="stable")
    yank(folder.to, "demo", "1.1", reason="broken")
    assert set(re.findall(r"demo==([\w.]+)", words(folder.contents()["index.html"]))) == {"1.0"}


def test_the_feed_has_an_entry_per_release_whose_id_never_changes(folder, wheel):
    def entries():
        feed = ElementTree.fromstring(folder.contents()["feed.xml"])
        assert all(feed.findtext(ATOM + name) for name in ("id", "title", "updated"))
        return {
            entry.findtext(f"{ATOM}title"): (
                entry.findtext(f"{ATOM}id"),
                entry.find(f"{ATOM}link").get("href"),
            )
            for entry in feed.iter(f"{ATOM}entry")
        }

    publish([wheel("1.0")], folder.to, channel="stable", url="https://example.org/wheels/")
    first = entries()["demo 1.0"]
    publish([wheel("1.0+cuda12.9"), wheel("2.0")], folder.to, channel="stable")
    yank(folder.to, "demo", "1.0", reason="broken")

    assert entries().keys() == {"demo 2.0", "demo 1.0 (yanked)"}
    assert entries()["demo 1.0 (yanked)"] == first
    assert first[1] == "https://example.org/wheels/projects/demo/1.0/index.html"


def test_a_new_design_reaches_the_pages_of_old_releases(folder, wheel, monkeypatch):
    publish([wheel("1.0")], folder.to, channel="stable")
    old_page = Path(folder.to, "projects/demo/1.0/index.html")
    rendered = old_page.read_text()
    old_page.write_text("as an earlier wainwright drew it")
    monkeypatch.setattr(pages, "_REVISION", 0)

    publish([wheel("2.0")], folder.to, channel="stable")

    assert old_page.read_text() == rendered


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.text(st.characters(), min_size=1).filter(str.strip))
@example('"><a href="x">]]>&amp; {{ 1 }} \x00\x1b\udc80\uffff')
def test_any_reason_reads_back_the_same_from_html_json_and_xml(text):
    reason = one_line(text)
    file = File(
        name="demo-1.0.tar.gz",
        project="demo",
        version="1.0",
        sha256="0",
        size=1,
        uploaded="2026-01-01T00:00:00Z",
        channels=("dev",),
        yanked=reason,
    )
    catalog = Catalog(parse_manifest(Manifest(format=FORMAT, files=(file,)).to_bytes()))
    site = dict(
        [*simple.pages(catalog, ["demo"]), *pages.pages(catalog, [("demo", "1.0")], list, ())]
    )

    (link,) = links_in(site["whl/dev/cpu/demo/index.html"])
    assert link["data-yanked"] == reason
    assert json.loads(site["json/dev/cpu/demo/index.json"])["files"][0]["yanked"] == reason
    summary = ElementTree.fromstring(site["feed.xml"].encode()).findtext(f".//{ATOM}summary")
    assert summary.endswith(f"\nYanked: {reason}")


@pytest.mark.parametrize("text", ["plain", "naïve 日本語 <b> & 'quotes'"])
def test_printable_text_is_stored_as_given(text):
    assert one_line(text) == text


_SUITE = """
from pytest_leeway import assert_close

def test_misses_once():
    with open("turns", "a") as file:  # leeway would distrust a process that read it.
        is_first = file.tell() < file.write(".")
    assert_close(1.11 if is_first else 1.0, 1, rtol=0, atol=0.1)

def test_nearly_misses():
    assert_close(1.09, 1.0, rtol=0, atol=0.1)
"""


def test_a_real_leeway_report_reaches_the_tests_page(folder, wheel, tmp_path):
    pytest.importorskip("pytest_leeway", reason="needs pytest-leeway installed")
    (tmp_path / "test_it.py").write_text(_SUITE)
    options = ["--leeway", "--leeway-report=report.json", "test_it.py"]
    subprocess.run([sys.executable, "-m", "pytest", *options], cwd=tmp_path, check=True)
    report = json.loads((tmp_path / "report.json").read_text())

    publish([add_record(wheel(), **report)], folder.to, channel="dev")

    page = words(folder.contents()["tests/index.html"])
    assert "test_it.py::test_misses_once" in page
    assert "test_it.py:10 90%" in page


def test_a_cuda_wheel_is_marked_on_every_page_until_it_has_run_on_a_gpu(folder, wheel):
    def marked(gpu, note):
        cuda = add_record(wheel("1.0+cuda12.9"), cell="cp311-cuda12.9", gpu=gpu)
        publish([add_record(wheel(), gpu=False), cuda], folder.to, channel="stable")
        return {key for key, page in folder.contents().items() if note.encode() in page}

    everywhere = {"index.html", "wheel-cuda.html", "tests/index.html"}
    everywhere |= {"projects/demo/index.html", "projects/demo/1.0/index.html"}
    assert marked(None, "not known to have run on a GPU") == everywhere
    assert marked(False, "not run on a GPU") == everywhere
    assert marked(True, "run on a GPU") == marked(False, "run on a GPU") == set()


def test_the_picker_says_where_each_build_runs_and_how_to_choose(folder, wheel):
    tags = [
        "cp39-cp39-manylinux_2_28_x86_64",
        "cp312-abi3-manylinux2014_x86_64",
        "cp313-cp313-win_amd64",
    ]
    publish([wheel(tag=tag) for tag in tags], folder.to, channel="stable")
    page = words(folder.contents()["index.html"])
    assert "For Python 3.9, 3.12+ on Linux x86_64; Python 3.13 on Windows amd64." in page
    assert ("demo Feed Install" in page, "nvidia-smi" in page) == (True, False)

    pure = wheel(name="tool", tag="py3-none-any", headers="Requires-Python: >=3.11\n")
    publish([wheel("1.0+cuda12.9"), pure], folder.to, channel="stable")
    held = folder.contents()
    assert "For Python &gt;=3.11 on any platform." in words(held["index.html"])
    assert "nvidia-smi" in words(held["index.html"])
    assert "demo, tool Feed" in words(held["projects/demo/index.html"])


def test_a_flaky_test_shows_its_command_and_how_far_its_check_missed(folder, wheel):
    test = {"id": "test_a", "verdict": "flaky", "reproduce": "pytest test_a --leeway-seed=1:2"}
    test["checks"] = [{"location": "a.py:3", "ratio": 1.3}]
    closest = [{"location": "b.py:1", "ratio": 0.9}, {"location": "a.py:3", "ratio": 0.8}]
    publish([add_record(wheel(), tests=[test], closest=closest)], folder.to, channel="dev")
    page = words(folder.contents()["tests/index.html"])
    assert test["reproduce"] in page
    assert "a.py:3 130% cp311-cpu b.py:1 90%" in page


def test_the_benchmarks_are_linked_once_there_are_some_and_one_point_is_no_chart(folder, wheel):
    old, first = "projects/other/1.0/index.html", add_comparison(None, wheel(), {"a": "new"})
    publish([wheel(name="other"), wheel("0.9")], folder.to, channel="stable")
    assert b"benchmarks/" not in folder.contents()[old]
    publish([first], folder.to, channel="stable")
    publish([wheel("2.0", name="other")], folder.to, channel="stable")
    held = folder.contents()
    assert b"benchmarks/index.html" in held[old]
    assert b'href="demo/' in held["benchmarks/index.html"]
    assert b'href="other/' not in held["benchmarks/index.html"]
    assert "takes 1 ms" in words(held["benchmarks/demo/index.html"])
    assert b'class="plot"' not in held["benchmarks/demo/index.html"]


def test_a_wrong_address_gets_a_page_unless_the_owner_has_their_own(folder, wheel):
    publish([wheel()], folder.to, channel="stable", url="https://example.org/wheels")
    with folder.hosted() as url:
        answer = httpx.get(f"{url}/projects/typo/")
    assert (answer.status_code, 'href="https://example.org/wheels/"' in answer.text) == (404, True)

    Path(folder.to, "404.html").write_text("mine")
    publish([], folder.to, channel=None, url="https://example.org/moved")
    assert folder.contents()["404.html"] == b"mine"
