"""The manual's build, with this repository's configuration."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from index_support import contents, dead_links

from wainwright.index.links import links_in

pytest.importorskip("myst_parser", reason="needs the manual's tools")

ROOT = Path(__file__).parents[3]


def build(source, out, *options):
    command = [sys.executable, "-m", "sphinx", "-W", "-E", "-q", "-c", ROOT / "site/manual"]
    return subprocess.run(
        [*command, *options, source, out], capture_output=True, text=True, check=False
    )


def test_the_build_fails_and_names_each_fault(tmp_path):
    faults = {
        "[a](absent.md)": "absent",
        "[b](index.md#nowhere)": "nowhere",
        "[c](../gone.py)": "gone.py",
        "![d](missing.png)": "missing.png",
        '<img src="lost.png">': "lost.png",
        "![e](https://example.org/far.png)": "image from another site",
        "<<<<<<< HEAD": "merge-conflict marker",
    }
    (tmp_path / "index.md").write_text("\n\n".join(["# Title", *faults]))
    (tmp_path / "unlisted.md").write_text("# Unlisted")

    done = build(tmp_path, tmp_path / "out")

    assert done.returncode == 1
    assert [word for word in [*faults.values(), "unlisted.md"] if word not in done.stderr] == []


@pytest.mark.slow
def test_the_manual_is_whole_self_contained_and_the_same_each_time(tmp_path):
    pytest.importorskip("ferrule", reason="the API reference needs ferrule installed")
    for out in ("first", "second"):
        done = build(ROOT / "docs", tmp_path / out, "-d", tmp_path / f"{out}.cache")
        assert done.returncode == 0, done.stderr

    held = contents(tmp_path / "first")
    assert held == contents(tmp_path / "second")
    site = {f"docs/{key}": page for key, page in held.items()}
    assert dead_links(site | {"index.html": b'<a href="docs/index.html">'}) == []
    assert b'href="../../index.html">\xe2\x86\x90 Install' in held["api/ferrule.nn.html"]
    assert b'id="ferrule.nn.Conv2d"' in held["api/ferrule.nn.html"]
    source = ROOT / "framework/src"
    written = [*source.rglob("*.py"), *source.rglob("*.pyi")]
    paths = [path.relative_to(source).with_suffix("") for path in written]
    modules = {".".join(path.parts).removesuffix(".__init__") for path in paths}
    reference = b"".join(page for key, page in held.items() if key.startswith("api/ferrule"))
    documented = set(re.findall(r'id="module-([\w.]+)"', reference.decode()))
    assert documented == {name for name in modules if "._" not in name}
    assert b'id="pytest_leeway.assert_close"' in held["api/pytest-leeway.html"]
    links = [link for key in held if key.endswith(".html") for link in links_in(held[key].decode())]
    loaded = [
        link["href"] for link in links if link.get("rel") == "stylesheet" or ".js" in link["href"]
    ]
    assert loaded
    assert [url for url in loaded if "//" in url] == []


@pytest.mark.slow
def test_the_docs_session_installs_all_that_the_manual_imports(tmp_path):
    command = [sys.executable, "-m", "nox", "--envdir", tmp_path, "-s", "docs"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
