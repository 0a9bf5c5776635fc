"""Which line of a requirements file an environment takes."""

import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from packaging import tags
from packaging.requirements import Requirement
from packaging.utils import parse_wheel_filename

from wainwright.formats.manifest import File, Manifest
from wainwright.index.catalog import Catalog
from wainwright.index.install_files import pages

MACHINES = {
    ("linux", "x86_64"): ["manylinux_2_28_x86_64"],
    ("linux", "aarch64"): ["manylinux_2_28_aarch64"],
    ("darwin", "arm64"): ["macosx_11_0_arm64", "macosx_11_0_universal2"],
    ("darwin", "x86_64"): ["macosx_11_0_x86_64", "macosx_11_0_universal2"],
    ("win32", "AMD64"): ["win_amd64"],
}
PYTHONS = ["cp39-cp39", "cp311-cp311", "cp312-cp312", "cp39-abi3", "cp312-abi3", "py3-none"]
PLATFORMS = sorted({*itertools.chain(*MACHINES.values())})
TAGS = [f"{a}-{b}" for a in PYTHONS for b in PLATFORMS] + ["py2.py3-none-any", "py311-none-any"]


def listings(*wheel_tags):
    known = {"project": "demo", "version": "1.0", "sha256": "ab", "size": 1, "channels": ["stable"]}
    files = [
        File(name=f"demo-1.0-{tag}.whl", uploaded="2026-01-01T00:00:00Z", **known)
        for tag in wheel_tags
    ]
    catalog = Catalog(Manifest(format=1, url="https://example.org", files=files))
    found = pages(catalog, {("demo", "1.0")})
    return {key.removeprefix("install/stable/cpu/"): text for key, text in found}


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.sets(st.sampled_from(TAGS), min_size=1, max_size=7))
def test_each_environment_takes_one_line_and_a_wheel_whenever_one_fits(offered):
    lines = [Requirement(line) for line in listings(*offered)["demo.txt"].splitlines()[1:]]
    for ((system, machine), platforms), minor in itertools.product(MACHINES.items(), range(8, 14)):
        supported = {
            *tags.cpython_tags((3, minor), [f"cp3{minor}"], platforms),
            *tags.compatible_tags((3, minor), f"cp3{minor}", platforms),
        }
        here = {"sys_platform": system, "platform_machine": machine, "python_version": f"3.{minor}"}
        (taken,) = (line for line in lines if not line.marker or line.marker.evaluate(here))
        if any(supported & tags.parse_tag(tag) for tag in offered):
            name = taken.url.partition("#")[0].rpartition("/")[2]
            assert supported & parse_wheel_filename(name)[3]
        else:
            assert not taken.url


def test_what_no_marker_can_tell_apart_has_its_own_file():
    found = listings(
        "cp314-cp314-manylinux_2_28_x86_64",
        "cp314-cp314-musllinux_1_2_x86_64",
        "cp314-cp314t-manylinux_2_28_x86_64",
    )
    assert [text.count(" @ ") for text in found.values()] == [1] * 6
    assert "cp314-musllinux" in found["demo.musl.txt"]
    assert "cp314t" in found["1.0/demo.free-threaded.txt"]


@pytest.mark.parametrize("older", ["manylinux2014_x86_64", "manylinux_2_5_x86_64"])
def test_of_two_wheels_for_one_machine_that_for_the_older_system_is_linked(older):
    platforms = ("linux_x86_64", "manylinux_2_28_x86_64", older)
    text = listings(*(f"cp311-cp311-{each}" for each in platforms))["demo.txt"]
    assert (text.count(" @ "), older in text) == (1, True)


@pytest.mark.parametrize(
    ("system", "machine", "platform"),
    [("win32", "AMD64", "win32"), ("linux", "x86_64", "i686"), ("linux", "i686", "i686")],
)
def test_a_32_bit_python_gets_its_wheel_whatever_its_kernel(system, machine, platform):
    platforms = ("win32", "win_amd64", "manylinux2014_i686", "manylinux2014_x86_64")
    text = listings(*(f"py3-none-{each}" for each in platforms))["demo.32-bit.txt"]
    here = {"sys_platform": system, "platform_machine": machine}
    lines = map(Requirement, text.splitlines()[1:])
    (taken,) = (line for line in lines if line.marker.evaluate(here))
    assert f"{platform}.whl" in taken.url
