"""The jobs that make a release of the wheels: label, publish and verify."""

import logging
import platform
import sys
from collections.abc import Sequence
from pathlib import Path

from packaging.utils import parse_wheel_filename
from packaging.version import Version
from pydantic import BaseModel

from wainwright.build import output, versions
from wainwright.build.label import without_label
from wainwright.config.cells import Cell
from wainwright.config.names import running_python
from wainwright.config.settings import Publish
from wainwright.formats.attempt import Attempt
from wainwright.formats.layout import Channel, label_of
from wainwright.formats.record import require_record
from wainwright.index import changes, pypi
from wainwright.index.catalog import Catalog, Offer, serves
from wainwright.index.conda.depends import applying, conda_names
from wainwright.index.install import check_install
from wainwright.index.published import published_files, published_manifest
from wainwright.jobs import publishing
from wainwright.jobs.context import Context
from wainwright.jobs.graph import PUBLISH
from wainwright.jobs.stages import deliver
from wainwright.jobs.subgraphs import built_cells
from wainwright.jobs.task import Outcome, Task
from wainwright.util import files
from wainwright.util.errors import UsageError, WainwrightError
from wainwright.util.text import counted, without_credentials

log = logging.getLogger(__name__)

_RECEIPT = "published.json"
_KEEP_DEV = 30


class Receipt(BaseModel):
    """What the publish job did."""

    message: str
    offers: list[Offer] = []
    commands: dict[str, str] = {}


def read_receipt(attempt: Attempt) -> Receipt:
    return Receipt.model_validate_json((attempt.folder / _RECEIPT).read_bytes())


def check_destinations(context: Context, cells: Sequence[Cell], channel: Channel) -> None:
    """Raises now, for what would otherwise stop the release after its builds."""
    settings = context.publishing
    if channel == "stable" and context.pypi:
        pypi.address_of(context.pypi)
        if all(cell.variant.name != settings.pypi_variant for cell in cells):
            raise UsageError(
                f"PyPI is to get the {settings.pypi_variant} wheels, and this release builds none",
                tip="`pypi-variant` under [publish] says which variant goes there.",
            )
    changes.check_room(context.site, settings.files)
    if settings.conda:
        subdir = "linux-64" if platform.machine() == "x86_64" else f"linux-{platform.machine()}"
        needs: set[str] = set()
        for cell in cells:
            texts = [*context.project.dependencies, *cell.variant.dependencies]
            needs.update(applying(texts, subdir, [cell.python.minor], cell.variant.cuda and "cuda"))
        conda_names(needs, subdir, settings.conda_names, [context.project.name])


def label(context: Context, task: Task) -> Outcome:
    """One name must never mean two files, which takes all the wheels and the site to tell."""
    wheels = {cell.name: task.wheel(cell) for cell in built_cells(task.jobs, task.job.needs)}
    first = next(iter(wheels.values()))
    name, labelled, _, _ = parse_wheel_filename(first.name)
    version = without_label(labelled, require_record(first).label)
    changes.check_room(context.site, context.publishing.files, wheels.values())
    if not versions.is_stable(name, version, commit := context.commit):
        if commit and commit.tags:
            edited, tags = ", ".join(commit.changes[:3]), ", ".join(commit.tags)
            why = (
                f"the tree has changes ({edited})"
                if edited
                else f"it builds {version.base_version}"
            )
            log.warning("This commit is tagged %s, but %s, so it goes to dev.", tags, why)
        version = _dev_version(context, name, version, wheels)
    for wheel in wheels.values():
        deliver(context, output.copy_as_version(wheel, version, context.cache, task.folder))
    return Outcome(summary=f"{name} {version}")


def _dev_version(context: Context, name: str, built: Version, wheels: dict[str, Path]) -> Version:
    contents = {f"{cell}.sha256": require_record(wheel).sha256 for cell, wheel in wheels.items()}
    contents["source"] = context.source.digest
    on_site = {file.name: file for file in published_files(context.site, name)}

    def clashes(candidate: Version) -> bool:
        with context.scratch.scratch() as folder:
            for wheel in wheels.values():
                copy = output.copy_as_version(wheel, candidate, context.cache, folder)
                there = on_site.get(copy.name)
                if there and (there.pruned or there.sha256 != require_record(copy).sha256):
                    return True
        return False

    path = context.project.output / "dev-versions.json"
    published = {
        without_label(Version(file.version), label_of(file.variant, file.torch))
        for file in on_site.values()
    }
    computed = versions.is_computed(context.project, built)
    with context.cache.lock(f"dev-versions-{files.fingerprint(path)}"):
        return versions.issue_dev_version(
            path, name, built, context.commit, contents, published, clashes, computed=computed
        )


def publish(context: Context, task: Task) -> Outcome:
    commit, asked = context.commit, context.options.channel
    release = publishing.identify(task, commit)
    if (asked, release.channel) == ("stable", "dev"):
        tags = ", ".join(commit.tags if commit else ()) or "none"
        raise WainwrightError(
            f"this commit builds {release.version.base_version}, and has no tag for that version",
            tip=f"Its tags are: {tags}. Nothing was published.",
        )
    if (asked, release.channel) == ("dev", "stable"):
        receipt = Receipt(message=f"This commit is the release {release}, so it has no dev build.")
    else:
        with context.scratch.scratch() as folder:
            paths = publishing.gather(task, release.channel, commit, folder)
            receipt = _publish_everywhere(context, release, paths)
    files.write_text(task.folder / _RECEIPT, receipt.model_dump_json())
    return Outcome(summary=f"{release} on {release.channel}")


def _publish_everywhere(
    context: Context, release: publishing.Release, paths: list[Path]
) -> Receipt:
    """Both places' checks come before the first write to either."""
    settings, batch = context.publishing, None
    with context.scratch.scratch() as unlabelled:
        if context.pypi and release.channel == "stable":
            batch = pypi.prepare(paths, context.pypi, settings, unlabelled)
        if release.channel == "dev" and not versions.is_computed(context.project, release.version):
            _require_newer(release, context.site)
        receipt = _upload(release, paths, context.site, settings)
        if batch:
            batch.upload()
            receipt.message += f" {batch.place} has {counted(len(batch.paths), 'file')} of it."
        elif context.pypi:
            receipt.message += " Only a stable release goes to PyPI."
    return receipt


def _require_newer(release: publishing.Release, site: str) -> None:
    """Under `run`, a wheel got its version from git alone."""
    follows = Version(str(release.version).rpartition(".dev")[0])
    if any(Version(file.release) == follows for file in published_files(site, release.project)):
        raise WainwrightError(
            f"{release} would sort below {follows}, which is published",
            tip=f"Tag that release's commit v{follows}, or raise the project's version. Run again.",
        )


def _upload(
    release: publishing.Release, paths: list[Path], site: str, settings: Publish
) -> Receipt:
    news = paths
    if release.channel == "dev":
        # A nightly build of an unchanged commit is no news, even if its bytes came out otherwise.
        there = {f.name: not f.pruned and f.sha256 for f in published_files(site, release.project)}
        news = [p for p in paths if p.name not in there or there[p.name] == files.sha256(p)]
    if not news:
        return Receipt(message=f"{release} is published already.")
    log.info("uploading")
    done = changes.publish(
        news,
        site,
        channel=release.channel,
        url=settings.url,
        files_at=settings.files,
        conda_names=settings.conda_names if settings.conda else None,
    )
    message = (
        f"Published {release} to the {release.channel} channel of {without_credentials(site)}"
        f" ({len(done.added)} new, {len(paths) - len(news) + len(done.unchanged)} unchanged)."
    )
    if release.channel == "dev" and settings.keep_dev is not False:
        # Unless asked, it leaves alone what is on the site itself.
        keep, is_default = settings.keep_dev or _KEEP_DEV, not settings.keep_dev
        if pruned := changes.prune(
            site, keep=keep, project=release.project, only_assets=is_default
        ):
            message += f" Pruned {counted(len(pruned), 'older file')}."
    if done.gpu_notes:
        message += f" {counted(len(done.gpu_notes), 'CUDA wheel')} {min(done.gpu_notes.values())}."
    offers = [offer for offer in done.offers if offer.channel == release.channel]
    commands = {k: v for k, v in done.commands.items() if f" from {release.channel}" in k}
    return Receipt(message=message, offers=offers, commands=commands)


def verify(context: Context, task: Task) -> Outcome:
    """Installs one variant over HTTP, with the command that users are given."""
    from wainwright.index.app import served  # No other job should wait for the web server.

    receipt, cell = read_receipt(task.attempts[PUBLISH]), task.cell
    catalog = Catalog(published_manifest(context.site))
    fitting = (
        offer
        for offer in receipt.offers
        for wheel in catalog.wheels_of(offer)
        if serves(offer.variant, offer.torch, cell)
        and cell.accepts(parse_wheel_filename(wheel.name)[3])
    )
    offer = next(fitting, None)
    if not offer:
        return Outcome(state="skipped", summary="nothing was published for it")
    is_own = cell.python == running_python()
    with served(context.site) as url:
        check_install(
            url,
            catalog,
            offer,
            python=Path(sys.executable) if is_own else context.toolchain.interpreter(cell.python),
            log=task.attempt.log,
            own_pip=not is_own,
            wheels_only=True,
        )
    return Outcome(summary="installed from the index")
