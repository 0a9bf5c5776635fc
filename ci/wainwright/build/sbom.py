"""A wheel's bill of materials (PEP 770), in CycloneDX: what it bundles, and what built it.

It has no time, serial number or path of the machine, so that the wheel stays reproducible.
"""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename

from wainwright.build.inputs import Inputs
from wainwright.formats.wheel import Wheel, open_wheel
from wainwright.toolchain import system
from wainwright.toolchain.prefixes import Prefix
from wainwright.util import files

Component = dict[str, Any]
SBOM = "sboms/wainwright.cdx.json"
NAMES_THE_WHEEL = (SBOM, "sboms/auditwheel.cdx.json")

# Where auditwheel, delvewheel and delocate put what they bundle.
_BUNDLED = re.compile(r"([^/]+\.libs|(.+/)?[^/]*\.dylibs)/[^/]+\.(so[\d.]*|dll|dylib)", re.I)
_SHAPES_THE_WHEEL = re.compile(
    r"(gcc|gxx|gfortran|rust|binutils|cmake|ninja|make|patchelf|python|python-build|auditwheel)"
    r"|sysroot_.*|cuda-(nvcc-impl|cudart-static|cccl_.*)"
)


def for_build(inputs: Inputs, path: Path) -> bytes:
    """Each Python's job makes a wheel with no ABI alike, so that names nothing of one Python."""
    platforms = {(tag.abi, tag.platform) for tag in parse_wheel_filename(path.name)[3]}
    is_shared = any(abi == "none" for abi, _ in platforms)
    is_compiled = bool(inputs.cell.variant.cuda) or ("none", "any") not in platforms
    tools = [
        _conda(file, sha256)
        for role, prefix in inputs.prefixes.items()
        if is_compiled and not (is_shared and role == "python")
        for file, sha256 in prefix.packages.items()
        if role == "libraries" or _SHAPES_THE_WHEEL.fullmatch(_conda(file, sha256)["name"])
    ]
    if is_compiled and inputs.environment.kind == "stock":
        tools.append({"type": "container", "name": inputs.recipe.image})
    if is_compiled and inputs.environment.kind == "system":
        tools.append({"type": "application", "name": system.compiler() or "cc"})
        if cuda := inputs.cell.variant.cuda:
            tools.append({"type": "application", "name": "nvcc", "version": cuda})
    if is_shared:
        tools += unpinned(inputs.project.build_requires)
    else:
        for file, sha256 in inputs.requirements.files.items():
            name, version, _, _ = parse_wheel_filename(file)
            tools.append(python_package(name, str(version)) | _hashes(sha256))
    return describe(path, tools, list(inputs.prefixes.values()))


def describe(path: Path, tools: Iterable[Component], prefixes: Sequence[Prefix] = ()) -> bytes:
    """`prefixes` are where its bundled libraries may have come from."""
    with open_wheel(path) as wheel:
        own = python_package(wheel.name, str(wheel.version))
        bundled = list(_bundled(wheel, prefixes))
    distinct = {json.dumps(tool, sort_keys=True): tool for tool in tools}
    return _encoded(
        {
            "bomFormat": "CycloneDX",
            "specVersion": "1.6",
            "version": 1,
            "metadata": {
                "tools": {"components": [{"type": "application", "name": "wainwright"}]},
                "component": own | {"bom-ref": own["purl"]},
            },
            "components": bundled,
            "dependencies": [{"ref": own["purl"], "dependsOn": [c["bom-ref"] for c in bundled]}],
            # Apart from the components, which a scanner takes to be in the wheel.
            "formulation": [{"components": sorted(distinct.values(), key=lambda c: c["name"])}],
        }
    )


def renamed(document: bytes, file_name: str) -> bytes:
    """For the wheel's new name. A document that does not name the wheel stays as it is."""
    name, version, _, _ = parse_wheel_filename(file_name)
    try:
        old = str(json.loads(document)["metadata"]["component"]["purl"])
    except (ValueError, LookupError, TypeError):
        return document
    new = python_package(name, str(version))["purl"]
    new += f"?file_name={quote(file_name)}" * ("?file_name=" in old)

    def versioned(table: Component) -> Component:
        return table | {"version": str(version)} if table.get("purl") == new else table

    text = document.replace(json.dumps(old).encode(), json.dumps(new).encode())
    return _encoded(json.loads(text, object_hook=versioned))


def python_package(name: str, version: str | None = None) -> Component:
    known = {"type": "library", "name": name, "purl": f"pkg:pypi/{name}"}
    if version:
        known |= {"version": version, "purl": f"pkg:pypi/{name}@{quote(version)}"}
    return known


def unpinned(requirements: Iterable[str]) -> list[Component]:
    return [python_package(canonicalize_name(Requirement(text).name)) for text in requirements]


def _bundled(wheel: Wheel, prefixes: Sequence[Prefix]) -> Iterator[Component]:
    for member in sorted(wheel.members, key=lambda member: member.filename):
        if _BUNDLED.fullmatch(place := member.filename):
            file = place.rpartition("/")[2]
            plain = re.sub(r"-[0-9a-f]{8,}(?=\.)", "", file)
            yield {
                **(_owner(file, plain, prefixes) or {"name": plain}),
                **_hashes(wheel.digest(member).hex()),
                "type": "library",
                "bom-ref": place,
                "evidence": {"occurrences": [{"location": place}]},
            }


def _owner(file: str, plain: str, prefixes: Sequence[Prefix]) -> Component | None:
    """auditwheel puts the start of the original's hash into a copy's name, which proves it."""
    for prefix in prefixes:
        folder = prefix.install()
        for path in (*folder.glob(f"lib/{plain}"), *folder.glob(f"targets/*/lib/{plain}")):
            if f"-{files.sha256(path)[:8]}." in file:
                for package, sha256 in prefix.packages.items():
                    stem = re.sub(r".*/|\.(conda|tar\.bz2)$", "", package)
                    listing = (folder / f"conda-meta/{stem}.json").read_bytes()
                    if f'"{path.relative_to(folder)}"'.encode() in listing:
                        return _conda(package, sha256)
    return None


def _conda(file: str, sha256: str) -> Component:
    subdir, _, stem = re.sub(r"\.(conda|tar\.bz2)$", "", file).partition("/")
    name, version, build = stem.rsplit("-", 2)
    purl = f"pkg:conda/{name}@{quote(version)}?build={build}&channel=conda-forge&subdir={subdir}"
    return {"type": "library", "name": name, "version": version, "purl": purl} | _hashes(sha256)


def _hashes(sha256: str) -> Component:
    return {"hashes": [{"alg": "SHA-256", "content": sha256}]}


def _encoded(document: object) -> bytes:
    return json.dumps(document, indent=1).encode() + b"\n"
