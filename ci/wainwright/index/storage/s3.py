"""A site in an S3 bucket. There is no lock: each write is conditional on what its writer saw."""

import base64
import contextlib
import hashlib
import logging
import shutil
import tempfile
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from s3transfer.utils import ReadFileChunk

from wainwright.formats import layout
from wainwright.index.storage.base import Conflict
from wainwright.util.errors import UsageError, WainwrightError
from wainwright.util.text import PROGRESS

log = logging.getLogger(__name__)

PART_BYTES = 16 * 1024**2
_CHUNK_BYTES = 256 * 1024
_MAX_PARTS = 10_000
_PARTS_AT_ONCE = 4
_SECONDS_BETWEEN_REPORTS = 5
# R2 and others refuse the checksums that boto3 adds by default. All of them check Content-MD5.
_SETTINGS = Config(
    request_checksum_calculation="when_required",
    response_checksum_validation="when_required",
    # The signature covers Content-MD5, so hashing each part once more would add nothing.
    s3={"payload_signing_enabled": False},
    retries={"mode": "standard", "max_attempts": 8},
)
_LOST_RACE = ("PreconditionFailed", "ConditionalRequestConflict", "NoSuchKey", "NoSuchUpload")


@contextlib.contextmanager
def open_bucket(url: str) -> Iterator["Bucket"]:
    bucket, _, prefix = url.removeprefix("s3://").partition("/")
    if not bucket:
        raise UsageError(f"{url} names no bucket", tip="Write s3://BUCKET or s3://BUCKET/PREFIX.")
    try:
        with (
            tempfile.TemporaryDirectory(prefix="wainwright-s3-") as scratch,
            contextlib.closing(boto3.Session().client("s3", config=_SETTINGS)) as client,
        ):
            yield Bucket(client, bucket, f"{prefix.strip('/')}/".lstrip("/"), Path(scratch))
    except (BotoCoreError, ClientError) as error:
        raise WainwrightError(
            f"cannot use {url}: {error}",
            tip="Check the bucket, the AWS credentials and AWS_ENDPOINT_URL. Publishing needs "
            "s3:GetObject, s3:PutObject, s3:DeleteObject and s3:ListBucket.",
        ) from None


class Bucket:
    max_file_bytes: int | None = PART_BYTES * _MAX_PARTS

    def __init__(self, client: Any, bucket: str, prefix: str, scratch: Path) -> None:
        self._client = client
        self._bucket = bucket
        self._prefix = prefix
        self._scratch = scratch
        self._etags: dict[str, str | None] = {}
        """By watched object; None for one that was absent."""

    def fetch(self, key: str) -> Path | None:
        found = self._ask(self._client.get_object, key)
        self._etags[key] = found.get("ETag")
        if not found:
            return None
        with tempfile.NamedTemporaryFile(dir=self._scratch, delete=False) as file:
            shutil.copyfileobj(found["Body"], file)
        return Path(file.name)

    def watch(self, keys: Iterable[str]) -> None:
        names = [name for key in keys for name in _objects(key)]
        with ThreadPoolExecutor(8) as pool:
            self._etags.update(zip(names, pool.map(self._etag, names), strict=True))

    def confirm(self, key: str) -> None:
        if self._etag(key) != self._etags[key]:
            raise Conflict

    def write(self, key: str, data: bytes) -> None:
        etag = f'"{hashlib.md5(data, usedforsecurity=False).hexdigest()}"'
        for name in _objects(key):
            seen = self._etags[name] if name in self._etags else self._etag(name)
            if seen != etag:
                self._etags[name] = self._put(name, key, seen, data)

    def upload(self, key: str, source: Path, sha256: str) -> bool:
        if found := self._ask(self._client.head_object, key):
            return bool(found["Metadata"].get("sha256") == sha256)
        if source.stat().st_size > PART_BYTES:
            self._put_in_parts(key, source, sha256)
        elif hashlib.sha256(data := source.read_bytes()).hexdigest() == sha256:
            self._put(key, key, None, data, Metadata={"sha256": sha256})
        else:
            raise _changed(source)
        return True

    def _put_in_parts(self, key: str, source: Path, sha256: str) -> None:
        """The object appears whole or not at all. boto3's own helper cannot add the condition."""
        digests = _part_digests(source, sha256)
        place = {"Bucket": self._bucket, "Key": self._prefix + key}
        begun = self._client.create_multipart_upload(
            **place, **_headers(key), Metadata={"sha256": sha256}
        )
        ours = place | {"UploadId": begun["UploadId"]}

        def send(number: int, digest: str) -> dict[str, object]:
            start = (number - 1) * PART_BYTES
            with ReadFileChunk.from_filename(source, start, PART_BYTES) as part:
                sent = self._client.upload_part(
                    **ours, PartNumber=number, Body=part, ContentMD5=digest
                )
            return {"PartNumber": number, "ETag": sent["ETag"]}

        pool, parts, reported = ThreadPoolExecutor(_PARTS_AT_ONCE), [], time.monotonic()
        try:
            with _racing():
                for part in pool.map(send, range(1, len(digests) + 1), digests):
                    parts.append(part)
                    if time.monotonic() - reported > _SECONDS_BETWEEN_REPORTS:
                        reported, share = time.monotonic(), len(parts) / len(digests)
                        log.log(PROGRESS, "uploading %s, %.0f%%", source.name, 100 * share)
                self._client.complete_multipart_upload(
                    **ours, MultipartUpload={"Parts": parts}, IfNoneMatch="*"
                )
        except BaseException:
            pool.shutdown(cancel_futures=True)
            with contextlib.suppress(BotoCoreError, ClientError):
                self._client.abort_multipart_upload(**ours)
            raise
        pool.shutdown()
        # A publisher that was killed has left parts, which are billed. No other can complete now.
        with contextlib.suppress(ClientError):
            listed = self._client.list_multipart_uploads(Bucket=self._bucket, Prefix=place["Key"])
            for left in listed.get("Uploads", ()):
                if left["Key"] == place["Key"]:
                    self._client.abort_multipart_upload(**place, UploadId=left["UploadId"])

    def delete(self, key: str) -> None:
        for name in _objects(key):
            self._client.delete_object(Bucket=self._bucket, Key=self._prefix + name)

    def _etag(self, name: str) -> str | None:
        return self._ask(self._client.head_object, name).get("ETag")

    def _ask(self, operation: Any, name: str) -> dict[str, Any]:
        """The answer about an object, which is empty where there is none."""
        try:
            return dict(operation(Bucket=self._bucket, Key=self._prefix + name))
        except ClientError as error:
            if error.response["Error"]["Code"] in ("404", "NoSuchKey"):
                return {}
            raise

    def _put(self, name: str, key: str, replaces: str | None, data: bytes, **more: object) -> str:
        with _racing():
            answer = self._client.put_object(
                Bucket=self._bucket,
                Key=self._prefix + name,
                Body=data,
                ContentMD5=_md5(data),
                **_headers(key),
                **({"IfMatch": replaces} if replaces else {"IfNoneMatch": "*"}),
                **more,
            )
        return str(answer["ETag"])


@contextlib.contextmanager
def _racing() -> Iterator[None]:
    try:
        yield
    except ClientError as error:
        if error.response["Error"]["Code"] in _LOST_RACE:
            raise Conflict from None
        raise


def _headers(key: str) -> dict[str, str]:
    return {"ContentType": layout.content_type(key), "CacheControl": layout.cache_control(key)}


def _md5(data: bytes) -> str:
    return base64.b64encode(hashlib.md5(data, usedforsecurity=False).digest()).decode()


def _part_digests(source: Path, sha256: str) -> list[str]:
    """The server checks each part against its digest, so it stores no other bytes than these."""
    whole, digests = hashlib.sha256(), []
    with source.open("rb") as file:
        while file.peek(1):
            part = hashlib.md5(usedforsecurity=False)
            for _ in range(PART_BYTES // _CHUNK_BYTES):
                part.update(chunk := file.read(_CHUNK_BYTES))
                whole.update(chunk)
            digests.append(base64.b64encode(part.digest()).decode())
    if whole.hexdigest() != sha256:
        raise _changed(source)
    return digests


def _changed(source: Path) -> WainwrightError:
    return WainwrightError(f"{source} changed after it was checked", tip="Publish it again.")


def _objects(key: str) -> list[str]:
    """S3's REST endpoint does not map `folder/` to its index, so installers' pages go at both."""
    if key.startswith(("whl/", "json/")):
        return [key, key.rpartition("/")[0] + "/"]
    return [key]
