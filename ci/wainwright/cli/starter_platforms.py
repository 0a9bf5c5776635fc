"""Finds the platforms that a project builds with cibuildwheel today, for `init` to propose."""

import platform
import re
from collections.abc import Iterator

from wainwright.config.project import Project
from wainwright.config.recipes import Recipes
from wainwright.config.targets import PLATFORMS, Platform, System, manylinux

_RUNNER = re.compile(r"\b(ubuntu|windows|macos)-(latest|[\d.]+)(-\w+)?", re.IGNORECASE)
_VARIABLE = re.compile(r"^\s*(CIBW_(?:BUILD|SKIP|ARCHS\w*)):[ \t]*(\S.*?)(?:\s+#.*)?$", re.M)


def proposed_platforms(project: Project) -> list[Platform]:
    """By the workflows that run cibuildwheel, or else by the systems that it has settings for."""
    found: set[Platform] = set()
    paths = project.root.glob(".github/workflows/*.y*ml")
    texts = [re.sub(r"(?m)^\s*#.*", "", path.read_text(errors="replace")) for path in paths]
    if texts := [text for text in texts if "cibuildwheel" in text]:
        for text in texts:
            for system, arch in set(_runners(text)):
                found |= Recipes(project, system, _variables(text, system)).platforms(arch)
    else:
        usual: dict[System, str] = {"linux": "x86_64", "macos": "arm64", "windows": "AMD64"}
        for system, arch in usual.items():
            if (recipes := Recipes(project, system)).has_settings:
                found |= recipes.platforms(arch)
    return [each for each in PLATFORMS if each in found - {manylinux(platform.machine())}]


def _runners(workflow: str) -> Iterator[tuple[System, str]]:
    for name, version, suffix in _RUNNER.findall(workflow.lower()):
        if name == "macos":
            is_old = version[0].isdigit() and int(version.partition(".")[0]) < 14
            is_intel = suffix in ("-intel", "-large") or (is_old and suffix != "-xlarge")
            yield "macos", "x86_64" if is_intel else "arm64"
        elif name == "windows":
            yield "windows", "ARM64" if suffix == "-arm" else "AMD64"
        else:
            yield "linux", "aarch64" if suffix == "-arm" else "x86_64"


def _variables(workflow: str, system: System) -> dict[str, str]:
    """An architecture that comes from a matrix may be any that the file names."""
    found: dict[str, str] = {}
    words = set(re.findall(r"\w+", workflow))
    named = [each.arch for each in PLATFORMS if each.system == system and each.arch in words]
    for name, value in _VARIABLE.findall(workflow):
        is_literal = "${{" not in value and value[0] not in "|>"
        if is_literal or "ARCHS" in name:
            more = [value.strip("'\"")] if is_literal else ["native", *named]
            found[name] = " ".join([*found.get(name, "").split(), *more])
    return found
