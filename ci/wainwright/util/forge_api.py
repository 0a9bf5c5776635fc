"""A client for the REST dialect that GitHub and Gitea share."""

import contextlib
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import httpx

from wainwright.util.errors import ForgeError, TryLaterError
from wainwright.util.text import one_line

Query = Mapping[str, str | int]
_REMEMBERED_PAGES = 256
_PAGE_SIZE = 30
# What GitHub asks for when it gives no time.
_DEFAULT_PAUSE = 60
GITHUB_HEADERS = {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"}


class Api:
    def __init__(self, address: str, headers: Mapping[str, str], variable: str) -> None:
        """`variable` is the one that the token came from."""
        self._variable = variable
        self._client = httpx.Client(
            base_url=address,
            headers={"User-Agent": "wainwright", **headers},
            follow_redirects=True,
            timeout=30,
        )
        self._pages: dict[httpx.URL, httpx.Response] = {}
        self._lock = threading.Lock()
        self._paused_until = 0.0

    def close(self) -> None:
        self._client.close()

    def get(self, path: str, query: Query | None = None) -> Any:
        return _json(self._get(path, query))

    def each(self, path: str, query: Query, key: str | None = None) -> Iterator[Any]:
        """The items of every page. Only the query of a `Link` is followed, never its host."""
        while True:
            response = self._get(path, query)
            items = _json(response)[key] if key else _json(response)
            yield from items
            if "next" in response.links:
                query = dict(httpx.URL(response.links["next"]["url"]).params)
                continue
            # A full last page stays the same when the list grows, so "not modified" would hide
            # the link to the next.
            if len(items) >= int(query.get("per_page", _PAGE_SIZE)):
                with self._lock:
                    self._pages.pop(self._client.build_request("GET", path, params=query).url, None)
            return

    def send(self, method: str, path: str, body: Mapping[str, Any] | None = None) -> Any:
        with self._reaching():
            response = self._checked(self._client.request(method, path, json=body))
        if response.request.method != method:
            tip = "Give the address that it redirects to."
            raise ForgeError(f"a redirect turned {method} {path} into a GET", 301, tip=tip)
        return _json(response) if response.content else None

    def upload(self, path: str, query: Query, content: Iterable[bytes], size: int) -> Any:
        headers = {"Content-Type": "application/octet-stream", "Content-Length": str(size)}
        # The answer comes only once the forge has stored all of it.
        request = self._client.build_request(
            "POST", path, params=query, content=content, headers=headers, timeout=600
        )
        with self._reaching():
            return _json(self._checked(self._client.send(request, follow_redirects=False)))

    def download(
        self, path: str, limit: int, query: Query | None = None, accept: str = "*/*"
    ) -> bytes:
        """Raises a `ForgeError` with status 413 as soon as more than `limit` bytes have come."""
        with (
            self._reaching(),
            self._client.stream("GET", path, params=query, headers={"Accept": accept}) as response,
        ):
            data = bytearray()
            for chunk in self._checked(response).iter_bytes():
                data += chunk
                if len(data) > limit:
                    raise ForgeError(f"{path} is larger than the limit of {limit:,} bytes", 413)
            return bytes(data)

    def _get(self, path: str, query: Query | None) -> httpx.Response:
        """An answer of "not modified" does not count against GitHub's rate limit."""
        request = self._client.build_request("GET", path, params=query)
        with self._lock:
            known = self._pages.pop(request.url, None)
        if known is not None:
            request.headers["If-None-Match"] = known.headers["ETag"]
        with self._reaching():
            response = self._client.send(request)
        response = known if known and response.status_code == 304 else self._checked(response)
        if "ETag" in response.headers:
            with self._lock:
                self._pages[request.url] = response
                if len(self._pages) > _REMEMBERED_PAGES:
                    del self._pages[next(iter(self._pages))]
        return response

    @contextlib.contextmanager
    def _reaching(self) -> Iterator[None]:
        if (left := self._paused_until - time.monotonic()) > 0:
            raise TryLaterError("the forge's rate limit has not been lifted yet", left)
        try:
            yield
        except httpx.RequestError as error:
            raise TryLaterError(f"cannot reach {self._client.base_url.host}: {error}") from None

    def _checked(self, response: httpx.Response) -> httpx.Response:
        if response.is_success:
            return response
        response.read()
        status, message = response.status_code, _message(response)
        said = f"{response.request.method} {response.request.url.path} got {status}: {message}"
        if status in (403, 429) and (pause := _pause(response, message)) is not None:
            self._paused_until = time.monotonic() + pause
            raise TryLaterError(said, pause)
        if response.is_server_error:
            raise TryLaterError(said)
        raise ForgeError(said, status, tip=f"Check {self._variable}." if status == 401 else None)


def _json(response: httpx.Response) -> Any:
    try:
        return response.json()
    except ValueError:
        raise ForgeError(
            f"{response.request.url.path} did not answer with JSON",
            response.status_code,
            tip="Check the forge's address.",
        ) from None


def _message(response: httpx.Response) -> str:
    try:
        return one_line(str(response.json()["message"]))
    except (ValueError, LookupError, TypeError):
        return response.reason_phrase


def _pause(response: httpx.Response, message: str) -> float | None:
    """How long a rate limit lasts, or None if the refusal has another cause."""
    headers = response.headers
    if (after := headers.get("Retry-After", "")).isdecimal():
        return float(after)
    reset = headers.get("X-RateLimit-Reset", "")
    if headers.get("X-RateLimit-Remaining") == "0" and reset.isdecimal():
        return max(int(reset) - time.time(), 1)
    return _DEFAULT_PAUSE if response.status_code == 429 or "rate limit" in message else None
