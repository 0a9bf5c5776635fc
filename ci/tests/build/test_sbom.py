import hashlib
import json
from types import SimpleNamespace

import pytest
from auditwheel import sboms
from packaging.version import Version
from projects import PYTHON, make_wheel, member, sbom_of

from wainwright.audit import audit
from wainwright.audit.expectations import Expectations
from wainwright.build.label import relabel
from wainwright.build.sbom import describe, unpinned
from wainwright.util import files


def tools(wheel):
    return {tool["name"]: tool for tool in sbom_of(wheel)["formulation"][0]["components"]}


@pytest.mark.slow
def test_it_lists_what_each_repair_tool_bundles(tmp_path):
    bundled = {
        "demo.libs/libz-0a1b2c3d.so.1.3": b"auditwheel",
        "demo.libs/msvcp140-0123456789abcdef0123456789abcdef.dll": b"delvewheel",
        "demo/.dylibs/libomp.dylib": b"delocate",
    }
    wheel = make_wheel(tmp_path, files=bundled | {"demo/own.so": b"", "demo.libs/.order": b""})
    document = describe(wheel, unpinned(["NumPy>=2", "numpy<3; python_version < '3.12'"]))
    wheel = relabel(wheel, tmp_path, Version("2"), (), sbom=document)
    found = sbom_of(wheel)["components"]
    assert [each["name"] for each in found] == ["libz.so.1.3", "msvcp140.dll", "libomp.dylib"]
    assert {each["bom-ref"]: each["hashes"][0]["content"] for each in found} == {
        place: hashlib.sha256(data).hexdigest() for place, data in bundled.items()
    }
    assert list(tools(wheel)) == ["numpy"]


def test_its_version_and_auditwheels_follow_each_new_label(tmp_path, monkeypatch):
    owner = SimpleNamespace(purl="pkg:rpm/zlib@1.0", package_name="zlib", package_version="1.0")
    monkeypatch.setattr(sboms, "whichprovides", lambda _: {"libz.so": owner})
    theirs = sboms.create_sbom_for_wheel("demo-1.0-py3-none-any.whl", [tmp_path])
    inside = {"demo-1.0.dist-info/sboms/auditwheel.cdx.json": json.dumps(theirs).encode()}
    built = make_wheel(tmp_path, files=inside)

    def labelled(wheel, version, folder, sbom=None):
        (tmp_path / folder).mkdir()
        return relabel(wheel, tmp_path / folder, Version(version), (), "c0ffee", sbom)

    direct = labelled(built, "2.0+cuda13.0", "direct", describe(built, []))
    first = labelled(built, "1.0.dev1", "first", describe(built, []))
    assert files.sha256(labelled(first, "2.0+cuda13.0", "again")) == files.sha256(direct)
    assert audit(direct, Expectations()) == []
    ours, theirs = (json.loads(member(direct, f"{n}.cdx.json")) for n in ("wright", "wheel"))
    assert ours["metadata"]["component"]["purl"] == "pkg:pypi/demo@2.0%2Bcuda13.0"
    assert ours["dependencies"][0]["ref"] == ours["metadata"]["component"]["bom-ref"]
    assert [each["version"] for each in theirs["components"]] == ["2.0+cuda13.0", "1.0"]
    assert theirs["dependencies"][0]["ref"].endswith("=demo-2.0%2Bcuda13.0-py3-none-any.whl")


@pytest.mark.slow
def test_a_built_wheel_names_its_toolchain_and_nothing_of_the_machine(project, builder, tmp_path):
    project.native().config().run("build", "--builder", builder)
    listed, record = tools(project.wheel), project.record()
    assert listed["gcc"]["version"] == record["toolchain"]["gcc"]
    assert listed["python"]["version"].startswith(f"{PYTHON}.")
    assert f"setuptools=={listed['setuptools']['version']}" in record["build_requirements"]
    assert sbom_of(project.wheel)["metadata"]["component"]["version"] == "1.2.0"
    assert b'"/' not in member(project.wheel, ".cdx.json")
    project.run("build", "--builder", builder, "--rebuild")
    assert project.record()["sha256"] == record["sha256"]


@pytest.mark.slow
@pytest.mark.parametrize("platform", ["any", "linux_x86_64"])
def test_each_python_makes_the_same_bytes_of_a_wheel_with_no_abi(project, engine, platform):
    project.pyproject(requires=["setuptools", "iniconfig; python_version < '3.12'"])
    project.write("setup.cfg", f"[bdist_wheel]\nplat_name = {platform}\n")
    project.write("plain.py", "")
    project.config(python=["3.11", "3.12"])
    hashes = set()
    for python in ("3.11", "3.12"):
        project.run("build", "--python", python, env={"CIBW_REPAIR_WHEEL_COMMAND": ""})
        hashes.add(project.record()["sha256"])
    assert len(hashes) == 1
    assert ("gcc" in tools(project.wheel)) == (platform != "any")
    assert "setuptools" in tools(project.wheel)
