"""The pages that people read, rendered from the templates in `site/`."""

import re
import uuid
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cache

import jinja2
from markupsafe import Markup

from wainwright.formats import figures, layout
from wainwright.formats.comparison import Comparison, Finding
from wainwright.formats.manifest import File, Run, record_key
from wainwright.index import charts, install_commands, results, simple, trends
from wainwright.index.catalog import Catalog, Release, newest_in
from wainwright.util import files
from wainwright.util.errors import WainwrightError

PLACEHOLDER = "https://this-site.invalid"
"""Stands for the site's address where that was never given. `site.js` fills it in.

Left as it is, it must fail outright: uv passes over an index that is only a missing folder.
"""
_FEED_LENGTH = 50
_REVISION = 2
"""Raise this when code here, or for installers, renders the same manifest differently."""


@cache
def _sources(folder: str) -> dict[str, str]:
    paths = sorted(files.resource(f"site/{folder}").glob("[!.]*"))
    return {path.name: path.read_text(encoding="utf-8") for path in paths}


def design() -> str:
    """Changes whenever pages that were rendered earlier are out of date."""
    return files.fingerprint(_REVISION, _sources("templates"), _sources("assets"))


def pages(
    catalog: Catalog,
    changed: Collection[tuple[str, str]],
    history_of: Callable[[str], list[Comparison]],
    measured: Collection[str],
) -> Iterator[tuple[str, str]]:
    """The pages of the changed releases and their projects, then those of the whole site.

    `measured` names the projects that have a benchmark history.
    """
    site = catalog.manifest.url or PLACEHOLDER

    def render(key: str, template: str, **values: object) -> tuple[str, str]:
        shared = {"root": "../" * key.count("/"), "site": site, "docs": catalog.manifest.docs}
        values |= {"catalog": catalog, "measured": measured}
        return key, _environment().get_template(template).render(**shared, **values)

    for asset, text in _sources("assets").items():
        yield f"assets/{asset}", text
    for project in sorted({project for project, _ in changed}):
        releases, history, problem = catalog.releases[project], [], None
        try:
            history = history_of(project) if project in measured else []
        except WainwrightError as error:
            problem = f"Nothing can be shown: {error}."  # It must not hold up a yank.
        by_wheel = defaultdict(list)
        for comparison in history:
            by_wheel[comparison.head.sha256].append(comparison)
        for release in releases:
            if (project, release.version) in changed:
                yield render(
                    release.page,
                    "release.html",
                    release=release,
                    offers=catalog.offers_among(release.files),
                    matrix=_matrix(release),
                    comparisons=[each for file in release.files for each in by_wheel[file.sha256]],
                )
        key = f"projects/{project}/index.html"
        yield render(key, "project.html", project=project, releases=releases)
        yield render(
            f"benchmarks/{project}/index.html",
            "history.html",
            project=project,
            all_series=trends.series_of(history, catalog.files[project]),
            problem=problem,
            pages={f.sha256: each.page for each in releases if history for f in each.files},
        )

    live = {project: releases for project, releases in catalog.releases.items() if releases}
    health = {project: found for project in live if (found := results.health(live[project]))}
    yield render("tests/index.html", "tests.html", health=health)
    yield render("benchmarks/index.html", "benchmarks.html", projects=live)
    for key, (channel, cuda) in layout.FLAT_PAGES.items():
        links = Markup(simple.links(catalog.flat_listing(channel, cuda=cuda), ""))
        newest = (each for each in catalog.offers if cuda and each.channel == channel)
        note = min(filter(None, map(catalog.gpu_note, newest)), default=None)
        yield render(key, "flat.html", channel=channel, cuda=cuda, links=links, note=note)
    everything = (release for releases in live.values() for release in releases)
    recent = sorted(everything, key=lambda release: release.uploaded, reverse=True)[:_FEED_LENGTH]
    first = min(catalog.manifest.files, key=lambda file: file.uploaded, default=None)
    yield render("feed.xml", "feed.xml", projects=live, releases=recent, first=first)
    yield render(layout.FRONT_PAGE, "front.html", projects=live)


def not_found(catalog: Catalog) -> str:
    return _environment().get_template(layout.NOT_FOUND).render(catalog=catalog)


def is_ours(not_found: bytes | None) -> bool:
    """A site's owner may have a page of their own."""
    return not_found is None or b'<meta name="generator" content="wainwright">' in not_found


def _by_group(findings: Iterable[Finding]) -> Iterable[tuple[str | None, list[Finding]]]:
    groups: dict[str | None, list[Finding]] = {}
    for finding in findings:
        groups.setdefault(finding.group, []).append(finding)
    return groups.items()


def _matrix(release: Release) -> dict[str, dict[str, dict[str, list[File]]]]:
    """The release's wheels by platform, Python and variant."""
    tables: dict[str, dict[str, dict[str, list[File]]]] = {}
    for file in release.files:
        if file.is_wheel:
            platform, python = _place(file)
            rows = tables.setdefault(platform, {})
            rows.setdefault(python, {}).setdefault(file.variant, []).append(file)
    return tables


def _place(wheel: File) -> tuple[str, str]:
    """Its last platform tag, and the title of its Python."""
    *_, python, abi, platforms = wheel.name.removesuffix(".whl").split("-")
    return platforms.rpartition(".")[2], _python_title(python, abi)


def _runs_on(wheels: Iterable[File]) -> str:
    """Such as `Python 3.11, 3.12 on Linux x86_64`."""
    pythons: dict[str, set[str]] = {}
    for wheel in wheels:
        platform, title = _place(wheel)
        if title == "3" and wheel.requires_python:
            title = wheel.requires_python
        pythons.setdefault(_platform_title(platform), set()).add(title)
    return "; ".join(
        f"Python {', '.join(sorted(each, key=layout.natural_order))} on {platform}"
        for platform, each in sorted(pythons.items())
    )


def _platform_title(tag: str) -> str:
    systems = {
        "many": "Linux",
        "linu": "Linux",
        "musl": "musl Linux",
        "maco": "macOS",
        "win_": "Windows",
    }
    if found := re.fullmatch(r"[a-z]+\d*(?:_\d+)*_(\w+)", tag):
        return f"{systems.get(tag[:4], tag.partition('_')[0])} {found[1]}"
    return "any platform" if tag == "any" else tag


def _python_title(python: str, abi: str) -> str:
    if found := re.fullmatch(r"cp3(\d+)", python):
        suffix = "+" if abi == "abi3" else "t" if abi.endswith("t") else ""
        return f"3.{found[1]}{suffix}"
    return "3" if python in ("py3", "py2.py3") else python


def _variant_title(variant: str) -> str:
    if found := re.fullmatch(r"(cuda|rocm)([\d.]+)", variant):
        return f"{'CUDA' if found[1] == 'cuda' else 'ROCm'} {found[2]}"
    return variant if variant.startswith("cu") else variant.upper()


def _least_driver(variant: str) -> int | None:
    """Within one major version of CUDA, the oldest driver runs what any later one compiled."""
    major, _ = layout.cuda_of(variant) or (0, 0)
    return {11: 450, 12: 525, 13: 580}.get(major)


def _outcome(runs: Iterable[Run]) -> str:
    """One word for several runs: the worst."""
    seen = {"flaky" if r.result == "passed" and r.counts.get("flaky") else r.result for r in runs}
    return next((word for word in ("failed", "flaky", "passed") if word in seen), "untested")


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.DictLoader(_sources("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(
        by_group=_by_group,
        least_driver=_least_driver,
        newest_in=newest_in,
        outcome=_outcome,
        runs_on=_runs_on,
        variant_title=_variant_title,
        by_nature=lambda names: sorted(names, key=layout.natural_order),
        urn=lambda name: uuid.uuid5(uuid.NAMESPACE_URL, name).urn,
    )
    environment.globals.update(
        CHANGES=("error", "slower", "larger", "missing", "noisy", "faster"),
        CHANNELS=layout.CHANNELS,
        CHART_HEIGHT=charts.HEIGHT,
        chart=charts.chart,
        figures=figures,
        multiple=lambda ratio: f"{ratio:.3g}\N{MULTIPLICATION SIGN}",
        FLAT_PAGES=layout.FLAT_PAGES,
        PLACEHOLDER=PLACEHOLDER,
        index_folder=layout.index_folder,
        install_command=install_commands.install_command,
        needs_address=install_commands.needs_address,
        tools_for=install_commands.tools_for,
        record_key=record_key,
    )
    return environment
