"""The manifest arranged as the pages need it: by project, release, channel and variant."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from packaging.requirements import Requirement

from wainwright.config.cells import Cell
from wainwright.config.torch import requirement
from wainwright.formats import layout
from wainwright.formats.layout import Channel
from wainwright.formats.manifest import File, Manifest, Run, parse_version

_NAMES_IN_TITLE = 3


@dataclass(frozen=True)
class Release:
    """The files of one version, whatever their labels, that are still on the site."""

    project: str
    version: str
    files: list[File]

    @property
    def page(self) -> str:
        return release_page(self.project, self.version)

    @cached_property
    def uploaded(self) -> str:
        return min(file.uploaded for file in self.files)

    @property
    def updated(self) -> str:
        return max(file.uploaded for file in self.files)

    @property
    def channels(self) -> list[Channel]:
        used = {channel for file in self.files for channel in file.listed_in}
        return [channel for channel in layout.CHANNELS if channel in used]

    @property
    def variants(self) -> list[str]:
        return sorted({file.variant for file in self.files}, key=layout.natural_order)

    @property
    def yanked(self) -> bool:
        return all(file.yanked for file in self.files)

    @cached_property
    def runs(self) -> list[Run]:
        return [run for file in self.files for run in file.runs]

    @cached_property
    def gpu_note(self) -> str | None:
        return gpu_note(self.files)


def gpu_note(files: Iterable[File]) -> str | None:
    """For several wheels of one variant, one pass on a GPU is enough to drop the note."""
    notes: dict[str, set[str | None]] = defaultdict(set)
    for file in files:
        notes[file.variant].add(file.gpu_note)
    return min(
        (note for each in notes.values() if None not in each for note in each if note), default=None
    )


def release_page(project: str, version: str) -> str:
    return f"projects/{project}/{version}/index.html"


def newest_in(releases: Iterable[Release], channel: str) -> Release | None:
    """The first of these that the channel lists and that is not yanked."""
    return next((r for r in releases if channel in r.channels and not r.yanked), None)


@dataclass(frozen=True)
class Offer:
    """A version that one channel and variant can install from a wheel."""

    project: str
    channel: Channel
    variant: str
    version: str
    torch: str | None = None
    flavour: str = ""

    @classmethod
    def of(cls, file: File, channel: Channel) -> "Offer":
        what = file.version, file.served_torch, file.flavour
        return cls(file.project, channel, file.variant, *what)

    def __str__(self) -> str:
        more = [self.torch and f"torch {self.torch}", *self.flavour.split(".")]
        what = ", ".join(filter(None, [self.variant, *more]))
        return f"{self.project} {self.version} from {self.channel}, for {what}"


def serves(variant: str, torch: str | None, cell: Cell) -> bool:
    """Whether a wheel that is for this variant and this torch is for the cell."""
    fits = not cell.torch or (
        torch and f"{cell.torch}.0" in Requirement(requirement(torch)).specifier
    )
    return variant == cell.variant.name and bool(fits)


class Catalog:
    def __init__(self, manifest: Manifest) -> None:
        self.manifest = manifest
        self.files: dict[str, list[File]] = defaultdict(list)
        """By project, newest first, pruned ones included."""
        for file in sorted(manifest.files, key=lambda file: (file.project, file.name)):
            self.files[file.project].append(file)
        for files in self.files.values():
            files.sort(key=lambda file: parse_version(file.version), reverse=True)
        variants = {layout.CPU, *map(layout.variant_of, {file.version for file in manifest.files})}
        self.variants = sorted(variants, key=layout.natural_order)
        self.listings = self._listings()

    def _listings(self) -> dict[tuple[Channel, str], dict[str, list[File]]]:
        """What each index lists, by channel and variant and then by project.

        A project whose files were all pruned from an index keeps an empty page there. On a 404
        uv would go on to another index, and take someone else's package of that name.
        """
        listings: dict[tuple[Channel, str], dict[str, list[File]]] = {
            (channel, variant): {} for channel in layout.CHANNELS for variant in self.variants
        }
        for project, files in self.files.items():
            for file in files:
                for variant in self.variants if file.is_pure else [file.variant]:
                    for channel in file.channels:
                        listed = listings[channel, variant].setdefault(project, [])
                        if channel in file.listed_in:
                            listed.append(file)
        return listings

    def flat_listing(self, channel: Channel, *, cuda: bool) -> list[File]:
        """What one of the four `pip -f` pages lists."""
        variants = [v for v in self.variants if layout.on_flat_page(v, cuda=cuda)]
        by_name = {
            file.name: file
            for project in self.files
            for variant in reversed(variants)
            for file in self.listings[channel, variant].get(project, ())
        }
        return list(by_name.values())

    @cached_property
    def releases(self) -> dict[str, list[Release]]:
        """By project, newest first."""
        releases = {}
        for project, files in self.files.items():
            grouped = defaultdict(list)
            for file in files:
                if file.listed_in:
                    grouped[file.release].append(file)
            releases[project] = [Release(project, *group) for group in grouped.items()]
        return releases

    @cached_property
    def offers(self) -> list[Offer]:
        """The newest version of each project in each channel and variant, for each torch."""
        return [offer for files in self.files.values() for offer in self.offers_among(files)]

    @property
    def name(self) -> str:
        """The site goes by its projects' names."""
        names = list(self.files)
        if len(names) > _NAMES_IN_TITLE:
            return f"{names[0]} and {len(names) - 1} more"
        return ", ".join(names) or "Packages"

    @cached_property
    def is_tested(self) -> bool:
        return any(file.runs and file.listed_in for file in self.manifest.files)

    @cached_property
    def has_conda(self) -> bool:
        return any(file.conda for file in self.manifest.files)

    @cached_property
    def _wheels(self) -> dict[tuple[str, str], list[File]]:
        found = defaultdict(list)
        for file in self.manifest.files:
            if file.is_wheel:
                found[file.project, file.version].append(file)
        return found

    def wheels_of(self, offer: Offer, *, yanked: bool = False) -> list[File]:
        return [
            file
            for file in self._wheels[offer.project, offer.version]
            if offer.channel in file.listed_in
            and (yanked or not file.yanked)
            and (file.served_torch, file.flavour) == (offer.torch, offer.flavour)
        ]

    def gpu_note(self, offer: Offer) -> str | None:
        return gpu_note(self.wheels_of(offer))

    def offers_among(self, files: Iterable[File], *, yanked: bool = False) -> list[Offer]:
        """The same, among these files of one project, which come newest first."""
        best: dict[tuple[Channel, str], dict[object, File]] = defaultdict(dict)
        for file in files:
            if (file.yanked and not yanked) or not file.is_wheel:
                continue
            kind = file.served_torch, file.flavour
            for channel in file.listed_in:
                by_kind = best[channel, file.variant]
                held = by_kind.setdefault(kind, file)
                if channel == "stable" and _is_preview(held) and not _is_preview(file):
                    by_kind[kind] = file
        return [
            Offer.of(newest, channel)
            for channel, variant in self.listings
            for newest in sorted(best[channel, variant].values(), key=lambda file: file.flavour)
        ]


def _is_preview(file: File) -> bool:
    return parse_version(file.version).is_prerelease
