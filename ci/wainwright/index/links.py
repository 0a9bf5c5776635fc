"""Reads the links out of a page."""

from html.parser import HTMLParser

Attributes = dict[str, str]


class _Collector(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.found: list[Attributes] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        attributes = {name: value or "" for name, value in attrs}
        if target := attributes.pop("src", None) or attributes.get("href"):
            self.found.append({**attributes, "href": target})


def links_in(html: str) -> list[Attributes]:
    """The attributes of each element that refers to a URL, which is under `href`."""
    collector = _Collector()
    collector.feed(html)
    return collector.found
