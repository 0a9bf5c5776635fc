"""Builds a runtime image: a locked Python with a wheel from the published index installed."""

import os
import sys
from pathlib import Path

from packaging.utils import parse_wheel_filename

from wainwright import index, process
from wainwright.errors import WainwrightError
from wainwright.index.layout import index_folder
from wainwright.installed import Needs, dependencies_of, pin_needs
from wainwright.matrix import Cell
from wainwright.session import Session
from wainwright.toolchain.requirements import target_arguments, uv_binary


def build_runtime_image(
    session: Session, cell: Cell, site: str, channel: str, tag: str | None
) -> str:
    assert session.images
    with session.cache.scratch() as scratch:
        session.reporter.begin(cell, "fetching the wheel")
        wheel = _download(session.project.name, cell, site, channel, scratch)
        pinned, _ = pin_needs(session, cell, dependencies_of(wheel), Needs(requires=()))
        wheelhouse = session.requirements.wheelhouse(cell, pinned)
        name, version, _, _ = parse_wheel_filename(wheel.name)
        tag = tag or f"{name}:{version.public.replace('!', '.')}-{cell.name}"
        session.reporter.begin(cell, "building the image")
        context = [(session.prefixes.python(cell.python).install(), "python"), (uv_binary(), "uv")]
        for path in (wheel, *wheelhouse.glob("*.whl")):
            context.append((path, f"wheels/{path.name}"))
        session.images.runtime(tag, context)
    return tag


def _download(project: str, cell: Cell, site: str, channel: str, folder: Path) -> Path:
    if not index.published_versions(site, project):
        raise WainwrightError(f"{site} has no {project}", tip="Run `wainwright release` first.")
    # No setting of the user's may offer pip a wheel of the same name from elsewhere.
    env = os.environ | {"PIP_CONFIG_FILE": os.devnull}
    with index.served(site) as url:
        page = f"{url.rstrip('/')}/{index_folder(channel, cell.variant.name)}{project}/"
        process.capture(
            [
                *(sys.executable, "-P", "-m", "pip", "--isolated", "download", "--quiet"),
                *("--no-index", f"--find-links={page}", "--no-deps", "--no-cache-dir"),
                *("--disable-pip-version-check", *["--pre"] * (channel == "dev")),
                *(*target_arguments(cell), project),
            ],
            cwd=folder,
            env=env,
            failure=f"the {channel} channel of {site} has no wheel for {cell.name}",
            tip="An untagged commit is released to dev: pass --channel dev.",
        )
    return next(folder.glob("*.whl"))
