"""Conda packages, as rattler reads them and micromamba installs them."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from index_support import PURE, command, make_wheel

from wainwright.index.changes import prune, publish, yank
from wainwright.index.verify import verify
from wainwright.util.errors import WainwrightError

LINUX = "cp311-cp311-manylinux_2_28_x86_64"


def repodata(site, subdir="linux-64", channel="stable"):
    text = site.contents()[f"conda/{channel}/{subdir}/repodata.json"]
    return json.loads(text)["packages.conda"]


@pytest.fixture
def forge(tmp_path, monkeypatch):
    """A channel in place of conda-forge."""
    packages = {"numpy": ["python"], "typing_extensions": ["python >=3"], "cairo": ["libgcc"]}
    for subdir in ("noarch", "linux-64"):
        listed = {
            f"{name}-1-0.conda": {"name": name, "version": "1", "build": "0", "build_number": 0}
            | {"depends": depends}
            for name, depends in packages.items()
        }
        (folder := tmp_path / "forge" / subdir).mkdir(parents=True)
        (folder / "repodata.json").write_text(json.dumps({"packages.conda": listed}))
    monkeypatch.setenv("WAINWRIGHT_CONDA_CHANNEL", (tmp_path / "forge").as_uri())


def test_requirements_get_condas_names_and_those_of_other_systems_go(forge, folder, wheel):
    needs = [
        "NumPy>=1.26,!=2.0.*",
        "typing-extensions",
        "torch==2.14.*",
        "pywin32; sys_platform == 'win32'",
        "tomli; python_version < '3.11'",
        "cupy-cuda12x>=13; extra == 'cuda'",
        "pytest; extra == 'test'",
        "only-with-pip",
        "Odd.Name~=1.2",
    ]
    headers = "Provides-Extra: cuda\n" + "".join(f"Requires-Dist: {each}\n" for each in needs)
    names = {"only-with-pip": "", "odd-name": "oddity"}
    file = wheel("1.0+cuda12.9.torch2.14", tag=LINUX, headers=headers)
    publish([file], folder.to, channel="stable", conda_names=names)
    (record,) = repodata(folder).values()
    assert record["depends"] == [
        *("python 3.11.*", "python_abi 3.11.* *_cp311", "__glibc >=2.28", "__cuda >=12"),
        *("pytorch * cuda*", "cupy >=13", "numpy !=2.0.*,>=1.26", "oddity ~=1.2"),
        *("pytorch 2.14.*", "typing_extensions"),
    ]


def test_a_requirement_with_no_conda_name_is_refused_with_the_cure(forge, folder, wheel):
    file = wheel(tag=PURE, headers="Requires-Dist: cairo\nRequires-Dist: nowhere\n")
    with pytest.raises(WainwrightError, match="no Python package named cairo, nowhere") as caught:
        publish([file], folder.to, channel="stable", conda_names={})
    assert "[publish.conda-names]" in caught.value.tip
    assert folder.contents() == {}


def test_rattler_makes_the_same_index_from_the_packages_alone(folder, wheel, tmp_path):
    tags = [LINUX, "cp39-abi3-win_amd64", "py3-none-macosx_11_0_universal2", PURE]
    unwanted = [wheel(tag="cp311-cp311-musllinux_1_2_x86_64"), wheel("1.0+rocm6.4", tag=LINUX)]
    wheels = [*(wheel(tag=tag) for tag in tags), *unwanted]
    publish(wheels, folder.to, channel="stable", conda_names={})
    copy = shutil.copytree(
        Path(folder.to, "conda/stable"), tmp_path / "copy", ignore=shutil.ignore_patterns("*.json")
    )
    script = "import asyncio, os, sys, rattler.index as r; asyncio.run(r.index_fs(sys.argv[1]))"
    subprocess.run(
        [sys.executable, "-c", f"{script}; os._exit(0)", copy], check=True, capture_output=True
    )
    subdirs = ["linux-64", "noarch", "osx-64", "osx-arm64", "win-64"]
    assert sorted(os.listdir(Path(folder.to, "conda/stable"))) == subdirs  # noqa: PTH208
    for subdir in subdirs:
        ((name, ours),) = repodata(folder, subdir).items()
        theirs = json.loads((copy / subdir / "repodata.json").read_text())["packages.conda"][name]
        for field in ("name", "version", "build", "depends", "sha256", "size", "noarch", "subdir"):
            assert ours[field] == theirs[field]


def test_packages_follow_their_wheels_through_channels_yanks_and_prunes(site, wheel, tmp_path):
    old, new = wheel("1.0.dev1", tag=LINUX), wheel("1.0.dev2", tag=LINUX)
    publish([old, new], site.to, channel="dev", conda_names={})
    before = site.history()
    assert publish([old, new], site.to, channel="dev", conda_names={}).added == ()
    assert site.history() == before

    publish([old], site.to, channel="stable")
    prune(site.to, keep=1)
    held = sorted(key for key in site.contents() if key.endswith(".conda"))
    assert [key.split("/")[1] for key in held] == ["dev", "stable"]
    assert [r["version"] for r in repodata(site, channel="dev").values()] == ["1.0.dev2"]
    with site.hosted() as url:
        assert [c.problems for c in verify(url, logs=tmp_path, install=False) if c.problems] == []
    yank(site.to, "demo", "1.0.dev1", reason="broken")
    assert repodata(site) == {}


def test_a_channel_that_is_someone_elses_is_not_overwritten(folder, wheel):
    publish([wheel("1.0", tag=LINUX)], folder.to, channel="stable")
    (theirs := Path(folder.to, "conda/stable/noarch/repodata.json")).parent.mkdir(parents=True)
    theirs.write_text("{}")
    with pytest.raises(WainwrightError, match="would overwrite conda/stable/noarch"):
        publish([wheel("2.0", tag=LINUX)], folder.to, channel="stable", conda_names={})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("driver", "origin"), [("", "cpu"), ("11.8", "cpu"), ("12.4", "cuda12.9"), ("13.1", "cuda13.0")]
)
def test_micromamba_chooses_the_build_for_the_driver(folder, tmp_path, driver, origin):
    program = shutil.which("micromamba") or pytest.skip("needs micromamba on PATH")
    more = {
        "demo-{}.dist-info/entry_points.txt": b"[console_scripts]\nShow = demo:ORIGIN.upper [x]\n",
        "demo-{}.data/scripts/greet": b"#!python\nimport six; print('hello')\n",
    }
    wheels = [
        make_wheel(
            tmp_path,
            version := "1.0" + f"+{variant}" * (variant != "cpu"),
            tag="cp310-abi3-manylinux_2_28_x86_64" if variant == "cpu" else LINUX,
            origin=variant,
            headers="Requires-Dist: six\n",
            members={name.format(version): data for name, data in more.items()},
        )
        for variant in ("cpu", "cuda12.9", "cuda13.0")
    ]
    publish(wheels, folder.to, channel="stable", conda_names={})
    prefix = tmp_path / "prefix"
    env = os.environ | {"CONDA_OVERRIDE_CUDA": driver, "PATH": f"{prefix}/bin:{os.defpath}"}
    with folder.hosted() as url:
        line = command(folder.to, url, "conda").replace("conda install", f"{program} create -qy")
        subprocess.run(f"{line} python=3.11 -p {prefix}", shell=True, env=env, check=True)
    said = subprocess.run(
        "greet; Show", shell=True, env=env, capture_output=True, text=True, check=False
    )
    assert (said.stdout, said.stderr) == ("hello\n", f"{origin.upper()}\n")
