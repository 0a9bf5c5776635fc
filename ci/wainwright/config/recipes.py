"""Reads a project's `[tool.cibuildwheel]` settings, with cibuildwheel's own rules.

This is the only module that imports cibuildwheel, which promises no Python interface.
"""

import contextlib
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import cibuildwheel
from cibuildwheel.environment import EnvironmentAssignmentRaw, ParsedEnvironment
from cibuildwheel.errors import FatalError
from cibuildwheel.options import (
    CommandLineArguments,
    ListFormat,
    OptionFormat,
    Options,
    ShlexTableFormat,
)
from cibuildwheel.platforms.linux import get_python_configurations
from cibuildwheel.util.helpers import prepare_command

from wainwright.config.cells import Cell
from wainwright.config.names import PYTHONS
from wainwright.config.project import Project
from wainwright.config.targets import PLATFORMS, Platform, System
from wainwright.util.errors import UsageError

REQUIREMENT = f"cibuildwheel[uv]=={'.'.join(cibuildwheel.__version__.split('.')[:2])}.*"
"""For other machines: the series whose settings and log wainwright can read."""
_MAX_NESTING = 8
_DEFAULT_IMAGE = "manylinux_2_28"
_TABLE = ShlexTableFormat(sep="; ", pair_sep=":", allow_merge=False)
_UNUSED: dict[str, OptionFormat] = {
    "build-frontend": _TABLE,
    "dependency-versions": _TABLE,
    "audit-command": ListFormat(sep=" && "),
}


@dataclass(frozen=True, kw_only=True)
class Variables:
    literal: dict[str, str]
    evaluated: tuple[tuple[str, str], ...]
    """Names with values in shell syntax, such as `"$PATH:/opt/bin"`."""

    def under(self, own: Mapping[str, str]) -> "Variables":
        """With wainwright's own `environment` table winning over cibuildwheel's."""
        evaluated = tuple(pair for pair in self.evaluated if pair[0] not in own)
        return Variables(literal={**self.literal, **own}, evaluated=evaluated)


@dataclass(frozen=True, kw_only=True)
class BuildRecipe:
    variables: Variables
    before_all: str
    before_build: str
    repair: str
    config_settings: tuple[tuple[str, str], ...]
    verbosity: int
    image: str | None
    engine_arguments: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class TestRecipe:
    __test__ = False

    enabled: bool
    variables: Variables
    before: str
    command: str | None
    requires: tuple[str, ...]
    extras: tuple[str, ...]
    sources: tuple[str, ...]


def expand(command: str, **places: str) -> str:
    """Fills in `{project}` and its like, and leaves other braces alone."""
    return prepare_command(command, **places)


class Recipes:
    def __init__(
        self, project: Project, system: System = "linux", variables: Mapping[str, str] | None = None
    ) -> None:
        trusted = project.root / project.config.package
        arguments = replace(CommandLineArguments.defaults(), package_dir=trusted)
        self._root = project.root
        self._platforms = {each.name for each in project.config.platforms}
        self._image = project.config.build.image
        # `environment-pass` must find nothing to hand to untrusted code.
        env = {} if project.untrusted else {**os.environ, **(variables or {})}
        if self._image:
            # Lets cibuildwheel turn a short name, such as manylinux2014, into its pinned image.
            env[f"CIBW_MANYLINUX_{os.uname().machine.upper()}_IMAGE"] = self._image
        in_file = "cibuildwheel" in project.pyproject.get("tool", {})
        self._is_configured = in_file or any(name.startswith("CIBW_") for name in os.environ)
        with self._reading():
            self._options = Options(system, arguments, env)

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (FatalError, ValueError, LookupError) as error:
            raise UsageError(f"in the package's cibuildwheel settings: {error}") from None

    def selects(self, cell: Cell) -> bool:
        with self._reading():
            return self._options.globals.build_selector(cell.identifier)

    @property
    def has_settings(self) -> bool:
        """Whether its file has settings for this system. Any count as being for Linux."""
        reader = self._options.reader
        own = (
            reader.config_options if reader.platform == "linux" else reader.config_platform_options
        )
        return bool(own)

    def platforms(self, arch: str) -> set[Platform]:
        """Those for which it builds some CPython, on a machine of this architecture."""
        ours = [each for each in PLATFORMS if each.system == self._options.platform]
        with self._reading():
            archs = self._options.reader.get("archs", option_format=ListFormat(sep=" "))
            selects = self._options.globals.build_selector
        meanings = {"auto": [arch, *["x86"] * (arch == "AMD64")], "native": [arch]}
        meanings |= {"auto64": [arch], "auto32": ["x86", *["i686"] * (arch == "x86_64")]}
        meanings["all"] = [each.arch for each in ours]
        words = re.split(r"[\s,]+", archs or "auto")
        wanted = {each.lower() for word in words for each in meanings.get(word, [word])}
        return {
            each
            for each in ours
            if each.arch.lower() in wanted and any(selects(f"{p.tag}-{each}") for p in PYTHONS)
        }

    def unused(self) -> list[str]:
        """A sentence on each thing that these settings ask for and wainwright does not do."""
        if not self._is_configured:
            return []
        with self._reading():
            options, default = self._options.globals, self._options.defaults.reader
            wanted = get_python_configurations(options.build_selector, options.architectures)
            changed = [
                name
                for name, form in _UNUSED.items()
                if self._options.reader.get(name, option_format=form)
                != default.get(name, option_format=form)
            ]
        made = re.compile(rf"cp\d+t?-manylinux_{os.uname().machine}")
        others = (each.identifier for each in wanted if not made.fullmatch(each.identifier))
        said = [f"wainwright does not use cibuildwheel's `{name}`." for name in changed]
        kinds = {re.sub(r"^cp\w+-|\d[\d_]*(?=-)", "", each) for each in others} - self._platforms
        if kinds:
            said.append(
                f"cibuildwheel's settings also ask for {', '.join(sorted(kinds))}, which are not"
                " built. List those for CPython under `platforms`, or leave them out with `skip`"
                " or `archs`."
            )
        return said

    def build(self, cell: Cell) -> BuildRecipe:
        with self._reading():
            options = self._options.build_options(cell.identifier)
            images = options.manylinux_images or {}
            with self._options.reader.identifier(cell.identifier):
                named = cell.machine in images and self._options.reader.get(
                    f"manylinux-{cell.machine}-image"
                )
        # The locked toolchain stands in for cibuildwheel's default image.
        stock = self._image or (named and named != _DEFAULT_IMAGE)
        return BuildRecipe(
            variables=_variables(options.environment),
            before_all=options.before_all,
            before_build=options.before_build or "",
            repair=options.repair_command,
            config_settings=tuple(
                (key, value)
                for key, values in options.config_settings.items()
                for value in ([values] if isinstance(values, str) else values)
            ),
            verbosity=options.build_verbosity,
            image=images[cell.machine] if stock else None,
            engine_arguments=options.container_engine.create_args,
        )

    def test(self, cell: Cell) -> TestRecipe:
        with self._reading():
            options = self._options.build_options(cell.identifier)
        shared, own = _variables(options.environment), _variables(options.test_environment)
        return TestRecipe(
            enabled=options.test_selector(cell.identifier),
            variables=Variables(
                literal=shared.literal | own.literal, evaluated=shared.evaluated + own.evaluated
            ),
            before=options.before_test or "",
            command=options.test_command or None,
            requires=tuple(_requirements(options.test_requires, self._root)),
            extras=tuple(filter(None, options.test_extras.strip("[]").split(","))),
            sources=tuple(options.test_sources),
        )


def _requirements(words: Sequence[str], folder: Path, depth: int = 0) -> Iterator[str]:
    """cibuildwheel hands `test-requires` to pip, so it may name a requirements file."""
    remaining = iter(words)
    for word in remaining:
        if named := re.fullmatch(r"(?:-r|--requirement)[= ]?\s*(.*)", word):
            path = folder / (named[1] or next(remaining, ""))
            if not path.is_file() or depth > _MAX_NESTING:
                raise UsageError(
                    f"`test-requires` names {path}, which is missing or includes itself"
                )
            lines = path.read_text(encoding="utf-8-sig", errors="replace").splitlines()
            entries = (re.sub(r"(^|\s)#.*", "", line).strip() for line in lines)
            yield from _requirements(list(filter(None, entries)), path.parent, depth + 1)
        elif word.startswith("-"):
            raise UsageError(
                f"cibuildwheel's `test-requires` has the pip option {word!r}",
                tip="wainwright pins requirements itself, so it takes only those, and -r FILE.",
            )
        else:
            yield word


def _variables(environment: ParsedEnvironment) -> Variables:
    literal, evaluated = {}, []
    for assignment in environment.assignments:
        if isinstance(assignment, EnvironmentAssignmentRaw):
            literal[assignment.name] = assignment.value
        else:
            evaluated.append((assignment.name, repr(assignment).partition("=")[2]))
    return Variables(literal=literal, evaluated=tuple(evaluated))
