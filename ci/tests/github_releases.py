"""A stand-in for GitHub's releases, with the traps that its documentation and users report."""

import hashlib
import itertools
import re
from urllib.parse import unquote_plus

from starlette.applications import Starlette
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.routing import Route

TOKEN = "github-token"


class GitHubReleases:
    """It has one repository, `owner/files`, whose releases are immutable once published."""

    def __init__(self):
        self.releases, self.assets, self.contents, self._ids = {}, {}, {}, itertools.count(1)
        self.private, self.broken_uploads, self.limited = False, 0, 0
        self.before_publishing = lambda: None
        routes = [
            Route("/api/v3/repos/owner/files{rest:path}", self._api, methods=_METHODS),
            Route("/uploads/{release:int}", self._upload, methods=["POST"]),
            Route("/owner/files/releases/download/{tag}/{name}", self._download),
            Route("/signed/{asset:int}", self._signed),
        ]
        self.app = Starlette(routes=routes)

    def names(self, release):
        return sorted(a["name"] for a in self.assets.values() if a["release"] == release["id"])

    def _published(self, tag):
        found = (r for r in self.releases.values() if r["tag_name"] == tag and not r["draft"])
        return next(found, None)

    async def _api(self, request):
        if request.headers.get("Authorization") != f"token {TOKEN}":
            return _refusal(401, "Bad credentials")
        rest = request.path_params["rest"]
        number = int((re.findall(r"/(\d+)", rest) or [0])[0])
        match request.method, re.sub(r"/\d+|(?<=/tags)/.*", "/_", rest):
            case "GET", "":
                return JSONResponse({"full_name": "owner/files", "private": self.private})
            case "GET", "/releases":
                return JSONResponse(list(self.releases.values()))
            case "GET", "/releases/tags/_" if found := self._published(rest.rpartition("/")[2]):
                return JSONResponse(found)
            case "POST", "/releases":
                number = next(self._ids)
                upload = f"{request.base_url}uploads/{number}{{?name,label}}"
                self.releases[number] = await request.json() | {"id": number, "upload_url": upload}
                return JSONResponse(self.releases[number], 201)
            case "GET", "/releases/_/assets":
                return JSONResponse([a for a in self.assets.values() if a["release"] == number])
            case "PATCH", "/releases/_":
                self.before_publishing()
                if self._published(self.releases[number]["tag_name"]):
                    return _refusal(422, "Validation Failed")
                self.releases[number] |= await request.json() | {"immutable": True}
                return JSONResponse(self.releases[number])
            case "DELETE", "/releases/_":
                del self.releases[number]
                self.assets = {n: a for n, a in self.assets.items() if a["release"] != number}
                return Response(status_code=204)
            case "DELETE", "/releases/assets/_":
                if self.releases[self.assets[number]["release"]].get("immutable"):
                    return _refusal(422, "Cannot delete asset from an immutable release")
                del self.assets[number]
                return Response(status_code=204)
        return _refusal(404, "Not Found")

    async def _upload(self, request):
        release, data = self.releases[request.path_params["release"]], await request.body()
        name = re.sub(r"[^\w.+-]", ".", unquote_plus(request.url.query.removeprefix("name=")))
        if self.limited:
            self.limited -= 1
            return _refusal(403, "You have exceeded a secondary rate limit", {"Retry-After": "0"})
        if release.get("immutable") or name in self.names(release):
            return _refusal(422, "Validation Failed")
        number = next(self._ids)
        asset = self.assets[number] = {"id": number, "release": release["id"], "name": name}
        if self.broken_uploads:
            self.broken_uploads -= 1
            asset |= {"state": "starter", "size": 0, "digest": None}
            return _refusal(502, "Bad Gateway")
        digest, self.contents[number] = hashlib.sha256(data).hexdigest(), data
        asset |= {"state": "uploaded", "size": len(data), "digest": f"sha256:{digest}"}
        return JSONResponse(asset, 201)

    def _download(self, request):
        release = self._published(request.path_params["tag"]) or {"id": None}
        for asset in self.assets.values():
            if (asset["release"], asset["name"]) == (release["id"], request.path_params["name"]):
                return RedirectResponse(f"/signed/{asset['id']}", 302)
        return _refusal(404, "Not Found")

    def _signed(self, request):
        return Response(self.contents[request.path_params["asset"]])


_METHODS = ["GET", "POST", "PATCH", "DELETE"]


def _refusal(status, message, headers=None):
    return JSONResponse({"message": message}, status, headers)
