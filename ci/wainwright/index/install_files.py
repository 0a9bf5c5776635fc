"""The requirements files under `install/`, which link straight to the wheels.

No index is asked for the package, so none can offer a namesake, whatever the user's settings.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cache
from typing import NamedTuple
from urllib.parse import quote

from packaging.tags import Tag, parse_tag

from wainwright.formats import layout
from wainwright.formats.manifest import File
from wainwright.index.catalog import Catalog, Offer

VARIABLE = "SITE_URL"
ADDRESS = f"${{{VARIABLE}}}"
"""Stands for the site's address where that was never given. pip and uv both fill it in."""
_NO_FIT = "==0+no.wheel.for.this.python.or.platform,<0"
"""Nothing can satisfy it, and the installer's error repeats it."""
_OPPOSITE = {"==": "!=", ">=": "<"}
_WINDOWS = {"win_amd64": "AMD64", "win_arm64": "ARM64"}
_WIDER = {"_i686": "_x86_64", "_armv7l": "_aarch64"}
"""A 32-bit Python reports its kernel's machine, which may be this one."""
_IMPLEMENTATIONS = {"cp": "cpython", "pp": "pypy", "graalpy": "graalpy"}


class _Test(NamedTuple):
    name: str
    operator: str
    value: str

    def __str__(self) -> str:
        return f'{self.name} {self.operator} "{self.value}"'

    def __invert__(self) -> "_Test":
        return self._replace(operator=_OPPOSITE[self.operator])


class _Target(NamedTuple):
    """The environments that a tag is for."""

    system: tuple[_Test, ...]
    minor: int
    and_later: bool

    @property
    def python(self) -> _Test:
        return _Test("python_version", ">=" if self.and_later else "==", f"3.{self.minor}")

    @property
    def tests(self) -> tuple[_Test, ...]:
        return self.system if self.and_later and not self.minor else (*self.system, self.python)

    @property
    def rank(self) -> tuple[int, bool, int]:
        """As with installers, the most specific comes first."""
        return -len(self.system), self.and_later, -self.minor

    def overlaps(self, other: "_Target") -> bool:
        values = {test.name: test.value for test in self.system}
        low, high = sorted((self, other), key=lambda each: each.minor)
        return (low.and_later or low.minor == high.minor) and all(
            values.get(test.name, test.value) == test.value for test in other.system
        )


def key_of(offer: Offer, *, pinned: bool) -> str:
    """The pinned file stays with its release. The other follows the newest."""
    release = f"{offer.version.partition('+')[0]}/" * pinned
    torch = offer.torch and f"torch{offer.torch.replace('+', '-plus')}"
    name = ".".join(filter(None, [offer.project, torch, offer.flavour]))
    return f"install/{offer.channel}/{offer.variant}/{release}{name}.txt"


def pages(catalog: Catalog, changed: Collection[tuple[str, str]]) -> Iterator[tuple[str, str]]:
    """Those of these projects and releases. As on an index, a pin outlasts a yank."""
    address = catalog.manifest.url
    root = f"{quoted(address) if address else ADDRESS}/"
    for project in sorted({project for project, _ in changed}):
        for release in catalog.releases[project]:
            if (project, release.version) in changed:
                for offer in catalog.offers_among(release.files, yanked=True):
                    wheels = catalog.wheels_of(offer) or catalog.wheels_of(offer, yanked=True)
                    yield key_of(offer, pinned=True), _text(offer, wheels, root)
        for offer in catalog.offers_among(catalog.files[project]):
            yield key_of(offer, pinned=False), _text(offer, catalog.wheels_of(offer), root)


def quoted(url: str) -> str:
    """In a requirements file, a space would end it and `${` name a variable."""
    return quote(url, safe=":/@%[]+!~")


def keys_of(file: File) -> Iterator[str]:
    """Each file that may ever have linked to it."""
    for channel in file.channels if file.is_wheel else ():
        yield from (key_of(Offer.of(file, channel), pinned=each) for each in (True, False))


def _text(offer: Offer, wheels: Sequence[File], root: str) -> str:
    # Of two that only an installer could tell apart, the one for the older system serves both.
    by_target: dict[_Target, File] = {}
    for wheel in sorted(wheels, key=_system_needed):
        for target in _targets(wheel.name.removesuffix(".whl").split("-", 2)[2]):
            by_target.setdefault(target, wheel)
    lines, targets = (
        [f"# {offer.project} {offer.version}"],
        sorted(by_target, key=lambda t: (t.rank, t.system)),
    )
    for place, target in enumerate(targets):
        wheel = by_target[target]
        before = [each for each in targets[:place] if each.overlaps(target)]
        marker = " and ".join([*map(str, target.tests), *_none_of(before)])
        link = f"{wheel.link(root)}#sha256={wheel.sha256}"
        lines.append(f"{wheel.requirement} @ {link}{marker and ' ; '}{marker}")
    if all(target.tests for target in targets):
        marker = " and ".join(_none_of(targets))
        lines.append(f"{offer.project}{_NO_FIT}{marker and ' ; '}{marker}")
    return "".join(f"{line}\n" for line in lines)


def _system_needed(wheel: File) -> list[str | int]:
    aliases = {"1": "_2_5", "2010": "_2_12", "2014": "_2_17"}
    platforms = re.sub(r"(?<=manylinux)\d+", lambda m: aliases.get(m[0], m[0]), wheel.name)
    tags = platforms.rpartition("-")[2].split(".")
    # A plain linux tag promises nothing.
    return min(layout.natural_order(re.sub("^linux", "unknown", tag)) for tag in tags)


def _none_of(targets: Iterable[_Target]) -> list[str]:
    """Markers have no `not`."""
    by_system = defaultdict(list)
    for target in targets:
        by_system[target.system].append(target)
    found = []
    for system, group in by_system.items():
        ways = [str(~test) for test in system]
        if all(each.tests != system for each in group):
            ways.append(" and ".join(str(~each.python) for each in group))
        found.append(f"({' or '.join(ways)})")
    return found


@cache
def _targets(tags: str) -> frozenset[_Target]:
    """`tags` may have a build number before them."""
    own = "-".join(tags.split("-")[-3:])
    spellings = {own.replace(*pair) for pair in _WIDER.items()} | {own}
    return frozenset(filter(None, (_target(tag) for each in spellings for tag in parse_tag(each))))


def _target(tag: Tag) -> _Target | None:
    python = re.fullmatch(r"(py|cp|pp|graalpy)3(\d*)", tag.interpreter)
    if python is None or (system := _system(tag.platform)) is None:
        return None
    if python[1] != "py":
        system["implementation_name"] = _IMPLEMENTATIONS[python[1]]
    tests = tuple(_Test(name, "==", value) for name, value in system.items())
    and_later = python[1] == "py" or not python[2] or tag.abi.startswith("abi3")
    return _Target(tests, int(python[2] or 0), and_later)


def _system(platform: str) -> dict[str, str] | None:
    if platform == "win32":
        return {"sys_platform": "win32"}
    if platform in _WINDOWS:
        return {"sys_platform": "win32", "platform_machine": _WINDOWS[platform]}
    if found := re.fullmatch(r"(?:many|musl)?linux\d*(?:_\d+_\d+)?_(\w+)", platform):
        return {"sys_platform": "linux", "platform_machine": found[1]}
    if found := re.fullmatch(r"macosx_\d+_\d+_(?:(arm64|x86_64)|\w+)", platform):
        return {"sys_platform": "darwin"} | ({"platform_machine": found[1]} if found[1] else {})
    return {} if platform == "any" else None
