"""The web application that serves a site, with content negotiation for installers (PEP 691)."""

import contextlib
import hashlib
from collections.abc import Iterator
from urllib.parse import quote

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import FileResponse, HTMLResponse, RedirectResponse, Response
from starlette.routing import Route

from wainwright.formats import layout
from wainwright.index.install_files import ADDRESS, quoted
from wainwright.index.storage import Storage, open_storage, read
from wainwright.util.web import serving

_HTML_TYPE = "application/vnd.pypi.simple.v1+html"
_OFFERED = ("text/html", _HTML_TYPE, layout.JSON_TYPE)


def negotiate(accept: str) -> str | None:
    """The offered type that the client likes best; the earliest of those that it likes equally."""
    qualities = {}
    for item in (accept or "*/*").lower().replace(".latest+", ".v1+").split(","):
        name, *parameters = (part.strip() for part in item.split(";"))
        try:
            qualities[name] = next((float(p[2:]) for p in parameters if p.startswith("q=")), 1.0)
        except ValueError:
            continue

    def liking(offer: str) -> tuple[float, int]:
        for vagueness, name in enumerate((offer, f"{offer.partition('/')[0]}/*", "*/*")):
            if name in qualities:
                return qualities[name], -vagueness
        return 0, 0

    best = max(_OFFERED, key=liking)
    return best if liking(best)[0] > 0 else None


def make_app(storage: Storage) -> Starlette:
    def respond(request: Request) -> Response:
        asked: str = request.path_params["path"]
        if "\0" in asked or "//" in f"/{asked}" or "/." in f"/{asked}":
            raise HTTPException(404)
        key = _index_of(asked) if asked.endswith("/") or not asked else asked
        headers = {"Cache-Control": layout.cache_control(key), "X-Content-Type-Options": "nosniff"}
        media_type: str | None = layout.content_type(key)
        if asked.startswith("whl/") and asked.endswith("/"):
            headers["Vary"] = "Accept"
            media_type = negotiate(request.headers.get("Accept", ""))
            if media_type == layout.JSON_TYPE:
                key = _index_of(f"json/{asked.removeprefix('whl/')}")

        if (path := storage.fetch(key)) is None:
            if key == asked and storage.fetch(_index_of(f"{asked}/")):
                # Relative, so that it holds behind a proxy that adds a prefix.
                return RedirectResponse(f"./{quote(asked.rpartition('/')[2])}/", 301)
            raise HTTPException(404)
        if media_type is None:
            raise HTTPException(406, f"This page comes as {', '.join(_OFFERED)}.")
        if layout.is_package(key):
            return FileResponse(path, headers=headers, media_type=media_type)
        # Read at once, since a publisher may replace a page between a stat and an open.
        body = path.read_bytes()
        if key.startswith("install/"):
            body = body.replace(ADDRESS.encode(), quoted(str(request.base_url)[:-1]).encode())
        headers["ETag"] = f'"{hashlib.sha256(media_type.encode() + body).hexdigest()[:32]}"'
        if headers["ETag"] in request.headers.get("If-None-Match", ""):
            return Response(status_code=304, headers=headers)
        return Response(body, headers=headers, media_type=media_type)

    def not_found(request: Request, error: Exception) -> Response:
        return HTMLResponse(read(storage, layout.NOT_FOUND) or "Not found", 404)

    return Starlette(routes=[Route("/{path:path}", respond)], exception_handlers={404: not_found})


def _index_of(folder: str) -> str:
    return folder + ("index.json" if folder.startswith("json/") else "index.html")


@contextlib.contextmanager
def served(to: str, *, host: str = "127.0.0.1", port: int = 0) -> Iterator[str]:
    """Serves a site from any storage, by default on a free loopback port, and yields its URL."""
    with open_storage(to) as storage, serving(make_app(storage), host=host, port=port) as url:
        yield url
