"""Gathers all that can alter a cell's wheel, without installing any of it."""

import functools
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from wainwright.build.source import Source
from wainwright.config import torch
from wainwright.config.cells import Cell
from wainwright.config.project import Project
from wainwright.config.recipes import BuildRecipe, Recipes
from wainwright.formats.lock import Pinned
from wainwright.sandbox.environment import Environment, allowed_mounts
from wainwright.toolchain import system
from wainwright.toolchain.prefixes import Prefix, is_compiler
from wainwright.util import files


@dataclass(frozen=True, kw_only=True)
class Inputs:
    """All but the source."""

    project: Project
    environment: Environment
    recipe: BuildRecipe
    prefixes: dict[str, Prefix]
    """By role: tools, python, cuda and libraries, as far as the cell has them."""
    requirements: Pinned

    @property
    def cell(self) -> Cell:
        return self.environment.cell

    @property
    def is_repeatable(self) -> bool:
        """Whether every input is named here. If not, an old wheel cannot be trusted."""
        return self.environment.kind != "system" and not self.project.config.build.container.network

    def cache_key(self, source: Source) -> str:
        variant, config = self.cell.variant, self.project.config
        mounts = allowed_mounts(self.project, config.build.container)
        return files.fingerprint(
            self.cell.name,
            (variant.environment, variant.architectures, variant.libraries),
            (source.digest, source.epoch, config.package),
            asdict(self.recipe),
            {role: prefix.key for role, prefix in self.prefixes.items()},
            self.requirements.files,
            (self.environment.sandbox.name, self.environment.image("builder")),
            config.build.container.gpus,
            [(mount.target, files.stamp(mount.source)) for mount in mounts],
            own_digest(),
        )

    def describe_toolchain(self) -> dict[str, str]:
        kind = self.environment.kind
        described: dict[str, str] = {"kind": kind}
        for role, package, label in (
            ("tools", "gcc", "gcc"),
            ("tools", "gfortran", "gfortran"),
            ("tools", "rust", "rust"),
            ("python", "python", "python"),
            ("cuda", "cuda-nvcc-impl", "nvcc"),
        ):
            if role in self.prefixes and package in self.prefixes[role].versions:
                described[label] = self.prefixes[role].versions[package]
        if self.prefixes:
            described["packages"] = files.fingerprint([p.packages for p in self.prefixes.values()])
        if kind == "stock":
            described["image"] = f"{self.recipe.image} ({self.environment.image('builder')})"
        if kind == "system":
            described["compiler"] = system.compiler() or "unknown"
        return described


def gather_inputs(project: Project, environment: Environment, late: Sequence[str] = ()) -> Inputs:
    """`late` is what the backend has asked for beyond its declared requirements."""
    cell, kind, available = environment.cell, environment.kind, environment.prefixes
    variant, prefixes = cell.variant, {}
    packages = [*variant.conda_packages]
    if project.needs_rust and not any(spec.startswith("rust") for spec in packages):
        packages.append("rust")
    if kind == "locked":
        prefixes["tools"] = available.tools(variant.cuda, packages)
        prefixes["python"] = available.python(cell.python)
    if variant.cuda and kind != "system":
        prefixes["cuda"] = available.cuda(variant.cuda)
    if rest := [s for s in variant.conda_packages if kind != "locked" or not is_compiler(s)]:
        prefixes["libraries"] = available.libraries(rest, variant.cuda)
    frontend = ("build", "pip") if kind == "system" else ()
    requires = (*project.build_requires, *project.config.build.requires, *frontend)
    if cell.torch:
        requires += (torch.NAME,)
    return Inputs(
        project=project,
        environment=environment,
        recipe=Recipes(project).build(cell),
        prefixes=prefixes,
        requirements=environment.toolchain.requirements.pin(cell, requires, late),
    )


@functools.cache
def own_digest(*more: str) -> str:
    """A change to the way that wainwright builds is a change to the wheel."""
    package = Path(__file__).parents[1]
    paths = list(files.resource("docker").glob("*.Dockerfile"))
    paths.append(Path(torch.__file__))
    for folder in ("build", "sandbox", "toolchain", *more):
        paths += (package / folder).rglob("*.py")
    return files.fingerprint(sorted(map(files.sha256, paths)))
