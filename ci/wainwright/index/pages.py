"""The pages that people read."""

from collections.abc import Collection, Iterator

from wainwright.index import layout, simple
from wainwright.index.catalog import Catalog


def design() -> str:
    return "1"


def pages(catalog: Catalog, changed: Collection[tuple[str, str]]) -> Iterator[tuple[str, str]]:
    for channel in layout.CHANNELS:
        for cuda in (False, True):
            files = {
                file.name: file
                for variant in catalog.variants
                if (layout.is_cuda(variant) if cuda else variant == layout.CPU)
                for listed in catalog.listings[channel, variant].values()
                for file in listed
            }
            body = simple.links(files.values(), "")
            yield layout.flat_page(channel, cuda=cuda), f"<!DOCTYPE html>\n{body}"
