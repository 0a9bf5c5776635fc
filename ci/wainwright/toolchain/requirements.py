"""Resolves Python requirements with uv, and gathers the wheels that a sandbox installs offline."""

import contextlib
import os
import re
import shutil
import sys
import tomllib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import uv
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name, parse_wheel_filename

from wainwright.config import torch
from wainwright.config.cells import Cell
from wainwright.config.names import Python, project_of
from wainwright.formats.lock import Pinned, Request
from wainwright.toolchain.pins import Pins
from wainwright.util import files, process
from wainwright.util.cache import Cache
from wainwright.util.errors import UsageError, WainwrightError

_FROM_AN_INDEX = re.compile(r"[\w-]+(\[[\w.,-]*\])?([<>=!~][\w.*+!<>=~,-]*)?", re.ASCII)


def uv_binary() -> Path:
    return Path(uv.find_uv_bin())


def platform_tags(machine: str) -> list[str]:
    """Every platform that a glibc 2.28 machine accepts, the newest first."""
    current = [f"manylinux_2_{minor}" for minor in range(28, 4, -1)]
    return [
        f"{name}_{machine}" for name in (*current, "manylinux2014", "manylinux2010", "manylinux1")
    ]


def target_arguments(cell: Cell) -> list[str]:
    """Makes `pip download` choose for the cell, not for the Python that runs it."""
    return [
        *("--only-binary=:all:", "--implementation=cp", f"--abi={cell.python.tag}"),
        f"--python-version=3.{cell.python.minor}",
        *(f"--platform={tag}" for tag in platform_tags(cell.machine)),
    ]


def applicable(texts: Iterable[str], cell: Cell, extras: Sequence[str] = ()) -> tuple[str, ...]:
    """The requirements that hold in this cell, spelled one way so that a lock can find them."""
    version = f"3.{cell.python.minor}"
    environment = {
        "python_version": version,
        "python_full_version": f"{version}.0",
        "implementation_version": f"{version}.0",
        "platform_machine": cell.machine,
    }
    found = set()
    for text in texts:
        try:
            requirement = Requirement(text)
        except InvalidRequirement:
            raise UsageError(f"{text!r} is not a requirement, such as 'numpy>=2'") from None
        marker, requirement.marker = requirement.marker, None
        if not marker or any(marker.evaluate(environment | {"extra": e}) for e in ("", *extras)):
            requirement.name = canonicalize_name(requirement.name)
            requirement.specifier = SpecifierSet(str(requirement.specifier))
            found.add(str(requirement))
    return tuple(sorted(found))


def large_wheels(pinned: Pinned) -> list[str]:
    return [name for name in pinned.files if pinned.torch and torch.is_large(project_of(name))]


def pin_of(file_name: str) -> str:
    name, version, _, _ = parse_wheel_filename(file_name)
    return f"{name}=={version}"


class _Offer(NamedTuple):
    url: str
    sha256: str


@dataclass
class Requirements:
    cache: Cache
    pins: Pins
    interpreter: Callable[[Python], Path]
    """uv has no flag for a free-threaded target, so it must be given a real one."""
    torch_index: str | None = None

    def pin(self, cell: Cell, requires: Iterable[str], late: Iterable[str] = ()) -> Pinned:
        wanted = applicable(requires, cell)
        has_torch = cell.torch and any(Requirement(text).name == torch.NAME for text in wanted)
        if has_torch:  # The request says the series itself, so a lock finds it with any of these.
            own = {torch.requirement(str(cell.torch)), *(t for t in wanted if _is_floor(t, cell))}
            wanted = tuple(sorted({torch.NAME, *wanted} - own))
        request = Request(
            platform=cell.platform,
            python=str(cell.python),
            torch=f"{cell.torch}+{torch.build_name(cell.variant.cuda)}" if has_torch else None,
            requires=wanted,
        )
        resolve = self._resolve_with_torch if has_torch else self._resolve
        return self.pins.get(request, partial(resolve, cell), applicable(late, cell))

    def wheelhouse(self, cell: Cell, pinned: Pinned) -> Path:
        """A folder that holds the pinned wheels and no others."""

        def fill(folder: Path) -> None:
            self._download(cell, pinned.files)
            for name, sha256 in pinned.files.items():
                os.link(self.cache.root / "downloads" / sha256 / name, folder / name)

        return self.cache.entry("requirements", files.fingerprint(pinned.files), fill)

    def unpacked(self, cell: Cell, pinned: Pinned) -> dict[str, Path]:
        """torch's large wheels by name, each installed once for all environments to link to."""

        def fill(name: str, folder: Path) -> None:
            with self.cache.scratch() as scratch:
                process.capture(
                    [
                        *(uv_binary(), "pip", "install", "--no-config", "--no-index", "--no-deps"),
                        *(f"--python={self.interpreter(cell.python)}", "--compile-bytecode"),
                        *(f"--find-links={self.wheelhouse(cell, pinned)}", pin_of(name)),
                        *(f"--target={folder / 'site'}", f"--cache-dir={scratch}"),
                        "--link-mode=hardlink",
                    ],
                    failure=f"could not unpack {name}",
                )

        return {
            name: self.cache.entry("unpacked", pinned.files[name], partial(fill, name)) / "site"
            for name in large_wheels(pinned)
        }

    def _resolve(self, cell: Cell, requires: Sequence[str]) -> dict[str, str]:
        _require_names(requires)
        found = self._compile(cell, requires) if requires else {}
        return {name: offer.sha256 for name, offer in found.items()}

    def _resolve_with_torch(self, cell: Cell, requires: Sequence[str]) -> dict[str, str]:
        """From the usual index if its build fits the variant, and otherwise from PyTorch's."""
        _require_names(requires)
        asked = [text for text in requires if Requirement(text).name == torch.NAME]
        asked.append(torch.requirement(str(cell.torch)))
        usual: dict[str, _Offer] = {}
        with contextlib.suppress(WainwrightError):
            usual = self._compile(cell, asked)
        if usual and torch.build_among(usual) == torch.build_name(cell.variant.cuda):
            return self._resolve(cell, [*requires, *asked])
        own = self._from_torch_index(cell, asked)
        (offer,) = own.values()
        wanted = [*requires, f"{torch.NAME} @ {offer.url}#sha256={offer.sha256}"]
        for name, other in self._compile(cell, wanted, f"--no-emit-package={torch.NAME}").items():
            is_family = project_of(name) in torch.FAMILY
            own |= self._from_torch_index(cell, [pin_of(name)]) if is_family else {name: other}
        return {name: offer.sha256 for name, offer in own.items()}

    def _from_torch_index(self, cell: Cell, requires: Sequence[str]) -> dict[str, _Offer]:
        build = torch.build_name(cell.variant.cuda)
        place = f"--torch-backend={build}"
        if self.torch_index:
            place = f"--index={self.torch_index.rstrip('/')}/{build}/"
        tip = (
            f"If torch has no {build} build of that, list the cell under `exclude`. If PyTorch's"
            " own index is out of reach, set `torch-index` to a mirror of it."
        )
        options = ("--no-deps", "--index-strategy=first-index", place)
        found = self._compile(cell, requires, *options, tip=tip)
        if not all(f"+{build}" in name for name in found):  # uv went on to the usual index.
            raise WainwrightError(f"no index has {requires[-1]} for {cell.name}", tip=tip)
        return found

    def _compile(
        self,
        cell: Cell,
        requires: Sequence[str],
        *options: str,
        tip: str = "Change the requirement, give it a marker, or list the cell under `exclude`.",
    ) -> dict[str, _Offer]:
        """The best wheel of each package, by its file's name."""
        python = cell.python
        interpreter = self.interpreter(python) if python.free_threaded else sys.executable
        with self.cache.scratch() as scratch:
            (scratch / "requirements.in").write_text("\n".join(requires), encoding="utf-8")
            answer = process.capture(
                [
                    *(uv_binary(), "pip", "compile", "--quiet", "requirements.in"),
                    *options,
                    *("--format=pylock.toml", "--only-binary=:all:", f"--python={interpreter}"),
                    f"--python-version=3.{python.minor}",
                    f"--python-platform={cell.machine}-manylinux_2_28",
                ],
                cwd=scratch,
                failure=f"could not resolve {', '.join(requires)} to wheels for Python {python}",
                tip=tip,
            )
        supported = cell.supported_tags(platform_tags(cell.machine))
        rank = {tag: place for place, tag in enumerate(supported)}
        chosen = {}
        for package in tomllib.loads(answer).get("packages", ()):
            offers = []
            for wheel in package.get("wheels", ()):
                url = wheel.get("url") or (scratch / wheel["path"]).resolve().as_uri()
                name = wheel.get("name") or unquote(url.rpartition("/")[2])
                places = [rank[tag] for tag in parse_wheel_filename(name)[3] if tag in rank]
                if places and "sha256" in wheel["hashes"]:
                    offers.append((min(places), name, _Offer(url, wheel["hashes"]["sha256"])))
            if not offers:
                raise WainwrightError(
                    f"no index offers a wheel of {package['name']}, with a hash, for {cell.name}",
                    tip="Requirements are installed offline, so each must be a published wheel.",
                )
            _, name, chosen[name] = min(offers)
        return chosen

    def _download(self, cell: Cell, wanted: dict[str, str]) -> None:
        # Cells that start together would each fetch the same gigabytes.
        with self.cache.lock("torch-download") if cell.torch else contextlib.nullcontext():
            missing = {n: h for n, h in wanted.items() if not self.cache.find("downloads", h)}
            if missing:
                self._fetch(cell, missing)

    def _fetch(self, cell: Cell, missing: dict[str, str]) -> None:
        with self.cache.scratch() as scratch:
            lines = (f"{self._source(cell, n)} --hash=sha256:{h}" for n, h in missing.items())
            (scratch / "requirements.txt").write_text("\n".join(lines), encoding="utf-8")
            process.capture(
                [
                    *(sys.executable, "-P", "-m", "pip", "download", "--quiet", "--no-deps"),
                    *("--require-hashes", "--ignore-requires-python", "-r", "requirements.txt"),
                    *target_arguments(cell),
                    *["--no-cache-dir"] * bool(cell.torch),
                ],
                cwd=scratch,
                failure=f"could not download the pinned wheels for {cell.name}",
            )
            for name, sha256 in missing.items():
                self.cache.entry("downloads", sha256, partial(shutil.move, scratch / name))

    def _source(self, cell: Cell, name: str) -> str:
        """A lock holds no address, so a build that only PyTorch's index has is looked up again."""
        if cell.torch and project_of(name) in torch.FAMILY and "+" in name:
            try:
                self._compile(cell, [pin_of(name)], "--no-deps")
            except WainwrightError:
                (offer,) = self._from_torch_index(cell, [pin_of(name)]).values()
                return f"{project_of(name)} @ {offer.url}"
        return pin_of(name)


def _is_floor(text: str, cell: Cell) -> bool:
    floor = re.fullmatch(rf"{torch.NAME}>=(\d+)\.(\d+)", text)
    return bool(floor and cell.torch and torch.Torch(*map(int, floor.groups())) <= cell.torch)


def _require_names(requires: Iterable[str]) -> None:
    """uv would fetch an address or a path, and run the build backend that it found there."""
    for text in requires:
        if not _FROM_AN_INDEX.fullmatch(text):
            raise WainwrightError(
                f"{text!r} does not name a package on an index",
                tip="Requirements are installed offline, so each must be a published wheel.",
            )
