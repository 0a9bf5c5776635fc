"""Where one cell's commands run, and with which compiler and Python."""

import contextlib
import logging
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

from wainwright.config.cells import Cell
from wainwright.config.fields import Container
from wainwright.config.project import Project
from wainwright.formats.lock import Pinned
from wainwright.sandbox.confine import check_public, confine
from wainwright.sandbox.images import Images, stock_image
from wainwright.sandbox.workspace import (
    TOOLS_ROOT,
    Mount,
    Sandbox,
    Workspace,
    configured_mounts,
    work_folder,
)
from wainwright.toolchain import system
from wainwright.toolchain.prefixes import Prefixes
from wainwright.toolchain.requirements import uv_binary
from wainwright.toolchain.tools import Toolchain
from wainwright.util.cache import Cache
from wainwright.util.errors import UsageError

log = logging.getLogger(__name__)

_LINK_PACKAGES = Path(__file__).with_name("link_packages.py")
Role = Literal["builder", "tester"]


@dataclass(frozen=True, kw_only=True)
class Environment:
    cell: Cell
    sandbox: Sandbox
    toolchain: Toolchain
    cache: Cache
    stock: str | None
    """The image that the project names for this cell."""

    @cached_property
    def kind(self) -> Literal["locked", "stock", "system"]:
        """Where the compiler and the Python come from."""
        if self.stock and self.sandbox.name == "docker":
            return "stock"
        if self.stock:
            log.warning("The host builder cannot use cibuildwheel's image setting, %s.", self.stock)
        return "locked" if self.toolchain.is_locked else "system"

    @cached_property
    def prefixes(self) -> Prefixes:
        return self.toolchain.prefixes(TOOLS_ROOT if self.sandbox.name == "docker" else None)

    @cached_property
    def images(self) -> Images:
        return Images(self.cache.shared, self.prefixes)

    @property
    def lacks_nvcc(self) -> bool:
        cuda = self.cell.variant.cuda
        return bool(cuda and self.kind == "system" and not system.find_cuda(cuda))

    def image(self, role: Role) -> str | None:
        if self.sandbox.name == "host":
            return None
        if self.stock:
            return stock_image(self.stock)
        return self.images.builder() if role == "builder" else self.images.tester()

    @contextlib.contextmanager
    def workspace(
        self,
        project: Project,
        name: str,
        container: Container,
        role: Role = "builder",
        *,
        image: str | None = None,
        fresh: bool = True,
    ) -> Iterator[Workspace]:
        """With uv and the configured mounts. `name` fixes its path, where a failure leaves it."""
        cell = self.cell
        with work_folder(self.cache, name, fresh=fresh) as folder:
            space = Workspace(
                sandbox=self.sandbox,
                folder=folder,
                image=stock_image(image) if image else self.image(role),
                container=container,
                # A stock image's package manager needs root.
                as_root=bool(image) or self.kind == "stock",
                confined=bool(project.untrusted),
            )
            if (mounts := allowed_mounts(project, container)) and self.sandbox.name == "host":
                log.warning("`mounts` has no effect outside a container.")
            space.mounts += mounts
            space.add_program("uv", space.mount(uv_binary(), f"{TOOLS_ROOT}/uv"))
            space.prepend("PATH", f"{space.work}/bin")
            space.env |= {"UV_CACHE_DIR": f"{space.work}/uv", "UV_NO_CONFIG": "1"}
            space.env |= {"UV_PYTHON_DOWNLOADS": "never", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
            space.env |= {"WAINWRIGHT_CELL": cell.name, "WAINWRIGHT_VARIANT": cell.variant.name}
            if cell.variant.cuda:
                space.env["WAINWRIGHT_CUDA_VERSION"] = cell.variant.cuda
            if cell.torch:
                space.env["WAINWRIGHT_TORCH_VERSION"] = str(cell.torch)
            yield space

    def mount_python(self, space: Workspace) -> str:
        """The cell's interpreter, as the workspace's commands know it."""
        python = self.cell.python
        if self.kind == "stock":
            return f"{python.manylinux_folder}/bin/python"
        if self.kind == "system":
            return str(system.find_python(python))
        prefix = self.prefixes.python(python).install()
        return f"{space.mount(prefix, f'{TOOLS_ROOT}/python')}/bin/python"

    def mount_compiler(self, space: Workspace) -> None:
        """The locked GCC, CMake and git, for commands other than a cell's build."""
        if self.kind == "locked":
            tools = space.mount(self.prefixes.tools().install(), f"{TOOLS_ROOT}/tools")
            space.prepend("PATH", f"{tools}/bin")
            space.env |= {"CC": "gcc", "CXX": "g++"}

    def mount_wheels(self, space: Workspace, pinned: Pinned, name: str = "requirements") -> str:
        """Returns the folder that holds them."""
        wheelhouse = self.toolchain.requirements.wheelhouse(self.cell, pinned)
        return space.mount(wheelhouse, f"{TOOLS_ROOT}/{name}")

    def mount_unpacked(self, space: Workspace, pinned: Pinned) -> dict[Path, str]:
        """Each large package's folder, and the path that commands know it by."""
        return {
            folder: space.mount(folder, f"{TOOLS_ROOT}/unpacked/{name.removesuffix('.whl')}")
            for name, folder in self.toolchain.requirements.unpacked(self.cell, pinned).items()
        }

    def link_unpacked(self, space: Workspace, pinned: Pinned, python: str) -> list[str]:
        """The commands that install those packages, after which uv leaves them alone."""
        if not (folders := self.mount_unpacked(space, pinned)):
            return []
        script = space.mount(_LINK_PACKAGES, f"{TOOLS_ROOT}/{_LINK_PACKAGES.name}")
        return [shlex.join([python, "-I", script, *folders.values()])]


def allowed_mounts(project: Project, container: Container) -> list[Mount]:
    mounts = configured_mounts(confine(container) if project.untrusted else container, project.root)
    for mount in mounts:
        if not mount.source.exists():
            raise UsageError(f"`mounts` lists {mount.source}, which does not exist")
        if project.untrusted:
            check_public(mount.source, project.output)
    return mounts
