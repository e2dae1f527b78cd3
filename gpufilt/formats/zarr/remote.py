"""A Zarr's files on an HTTP or S3 server.

No text of the libraries' errors is passed on, since it names the endpoint and may quote credentials.
"""

import errno
import math
import posixpath
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import Any, TypeVar

from obstore import exceptions

from gpufilt.errors import GpufiltError
from gpufilt.formats.shared.stored import Content
from gpufilt.formats.shared.urls import Url
from gpufilt.formats.zarr import NODE_FILES
from gpufilt.formats.zarr.clients import Client, client_for
from gpufilt.formats.zarr.storage import Storage, UnreachableError, require

PAUSES = (0.1, 0.3, 1, 3)
"""The seconds before each further attempt."""
_PAUSES_AFTER_REFUSAL = 2  # only the first of them, since a refusal seldom passes
_REFUSALS = (exceptions.PermissionDeniedError, exceptions.UnauthenticatedError)
_LARGEST_SINGLE_UPLOAD = 4 << 30  # S3 takes up to 5 GB. An upload in parts is billed even if it is killed
_LARGEST_GAP = 16 << 10  # between two parts of a file, which is fetched with them to save a request
_TRUSTED_SECONDS = 1  # for which an array is taken to be still there

Answer = TypeVar("Answer")
_Part = tuple[str, int, int]  # a key, an offset and a length


class Server(Storage):
    is_remote = True

    def __init__(self, url: Url, error: type[GpufiltError] = UnreachableError) -> None:
        """A failure is raised as that `error`."""
        self._url, self._error = url, error
        self._metadata: dict[str, Content | None] = {}  # by key. It is asked for many times
        self._sizes: dict[str, int] = {}  # of the files of which a part was read
        self._confirmed = -math.inf  # when an array was last seen to be there
        self._has_ranges = True if url.scheme == "s3" else None
        self._tried: dict[_Part, memoryview] = {}  # what came when ranges were tried, until it is read

    def __reduce__(self) -> tuple[object, ...]:
        return Server, (self._url, self._error)  # a worker has credentials of its own

    @cached_property
    def _connection(self) -> tuple[Client, str]:
        try:
            return client_for(self._url)
        except Exception as error:  # they have no common base class
            kind = type(error).__name__
        hint = "Check the AWS_ variables and files" if self._url.scheme == "s3" else "Check the URL"
        raise self._error(f"{self._url} cannot be reached with these settings ({kind})", hint)

    def _ask(self, key: str, request: Callable[[Any, str], Answer]) -> Answer:
        """The request is given the client, and the key as that knows it."""
        client, prefix = self._connection
        pauses = list(PAUSES)
        while True:
            try:
                return request(client, posixpath.join(prefix, key).rstrip("/"))
            except (FileNotFoundError, exceptions.NotFoundError):
                raise FileNotFoundError(errno.ENOENT, "the server has no such file or bucket") from None
            except (exceptions.BaseError, OSError, ValueError) as error:
                problem = self._error(*self._explained(key, error))
                is_refusal = isinstance(error, _REFUSALS)
            if not pauses or (is_refusal and len(PAUSES) - len(pauses) >= _PAUSES_AFTER_REFUSAL):
                raise problem from (PermissionError() if is_refusal else None)
            time.sleep(pauses.pop(0))

    def _explained(self, key: str, error: Exception) -> tuple[str, str]:
        """A cause and a hint."""
        name, is_s3 = self.name(key), self._url.scheme == "s3"
        if isinstance(error, _REFUSALS):
            hint = (
                "Check the credentials in the AWS_ variables and files"
                if is_s3
                else "Check that it is public"
            )
            return f"The server refuses access to {name}", hint
        if re.search("InvalidCertificate|invalid peer certificate", str(error)):
            hint = "If you trust the authority that signed it, name that one's file in SSL_CERT_FILE"
            return f"The certificate of the server of {name} is not trusted", hint
        hint = "Check the bucket, AWS_REGION and AWS_ENDPOINT_URL" if is_s3 else "Check the URL"
        hint += ", or try again later"
        if status := re.search(r"status code: ([0-9]{3})", str(error)):
            return f"The server answers with error {status[1]} for {name}", hint
        return f"The server gives no answer for {name}, or an incomplete one", hint

    def name(self, key: str) -> str:
        return str(self._url / key)

    def exists(self, key: str) -> bool:
        folder, name = posixpath.split(key)
        return self._node_file(folder) == name if name in NODE_FILES else self._is_there(key)

    def _is_there(self, key: str) -> bool:
        with suppress(FileNotFoundError):
            return bool(self._ask(key, lambda client, path: client.head(path)))
        return False

    def has_shard(self, key: str, index_offset: int, index_length: int) -> bool:
        """One request tells that and whether the server sends parts, and brings the index."""
        try:
            self._try_part((key, index_offset, index_length))
        except FileNotFoundError:
            return False
        return True

    def _try_part(self, part: _Part) -> None:
        def attempt(client: Client, path: str) -> bool:
            with suppress(exceptions.NotSupportedError):
                self._tried[part] = self._download_part(part, client, path)
            return part in self._tried

        self._has_ranges = self._ask(part[0], attempt)

    def _node_file(self, folder: str) -> str | None:
        """The one that makes it an array or a group. A bucket that may not be listed refuses the others."""
        keys = {name: posixpath.join(folder, name) for name in NODE_FILES}
        if known := next((name for name, key in keys.items() if self._metadata.get(key) is not None), None):
            return known
        refusal = None
        for name, key in keys.items():
            try:
                self.read(key)
                return name
            except FileNotFoundError:
                continue
            except self._error as error:
                if not isinstance(error.__cause__, PermissionError):
                    raise
                refusal = refusal or error
        if refusal:
            raise refusal
        return None

    def is_still_node(self, key: str) -> bool:
        if time.monotonic() < self._confirmed + _TRUSTED_SECONDS:
            return True  # or a sparse array would take twice the requests
        if not self._is_there(posixpath.join(key, self._node_file(key) or NODE_FILES[0])):
            return False
        self._confirmed = time.monotonic()
        return True

    def read(self, key: str) -> Content:
        if not key.endswith((*NODE_FILES, ".zattrs")):
            return self._download(key)
        if key not in self._metadata:
            try:
                self._metadata[key] = self._download(key)
            except FileNotFoundError:
                self._metadata[key] = None
        if (content := self._metadata[key]) is None:
            raise FileNotFoundError(errno.ENOENT, "the server has no such file")
        return content

    def _download(self, key: str) -> memoryview:
        return memoryview(self._ask(key, lambda client, path: client.get(path).bytes()))

    def read_part(self, key: str, offset: int, length: int) -> Content:
        part = key, offset, length
        content = self._tried.pop(part, None) or self._ask(key, partial(self._download_part, part))
        require(self.name(key), max(0, offset) + len(content), max(0, offset) + length)
        return content[:length]

    def _download_part(self, part: _Part, client: Client, path: str) -> memoryview:
        key, offset, length = part
        wanted: Any = {"suffix": -offset} if offset < 0 else (offset, offset + length)
        answer = client.get(path, options={"range": wanted})
        self._sizes[key] = answer.meta["size"]
        return memoryview(answer.bytes())

    def read_parts(self, key: str, spans: Sequence[range]) -> list[Content]:
        """Those that lie near each other come in one answer. Another part, the index, was read before."""
        name = self.name(key)
        require(name, self._sizes[key], max(span.stop for span in spans))  # or obstore would panic
        ends = {"starts": [span.start for span in spans], "ends": [span.stop for span in spans]}
        parts = self._ask(key, lambda client, path: client.get_ranges(path, **ends, coalesce=_LARGEST_GAP))
        for span, part in zip(spans, parts, strict=True):
            require(name, span.start + len(part), span.stop)
        return [memoryview(part) for part in parts]

    def has_cheap_parts(self, key: str) -> bool:
        """The simplest HTTP servers only send whole files."""
        if self._has_ranges is None:
            self._try_part((key, -1, 1))
        return bool(self._has_ranges)

    def subfolders(self, key: str) -> list[str] | None:
        if self._url.scheme != "s3":
            return None
        listing = self._ask(key, lambda client, path: client.list_with_delimiter(path or None))
        return [posixpath.basename(path) for path in listing["common_prefixes"]]

    # What follows is for S3 alone.

    def write(self, key: str, parts: Sequence[Content]) -> None:
        content = parts[0] if len(parts) == 1 else b"".join(parts)
        in_parts = len(content) > _LARGEST_SINGLE_UPLOAD
        self._ask(key, lambda client, path: client.put(path, content, use_multipart=in_parts))

    def keys(self) -> list[str]:
        """Of all files, however deep."""

        def listed(client: Client, prefix: str) -> Iterator[tuple[str, int]]:
            for page in client.list(prefix, chunk_size=1000):
                yield from ((each["path"].removeprefix(prefix).lstrip("/"), each["size"]) for each in page)

        sizes = self._ask("", lambda client, prefix: dict(listed(client, prefix)))
        folders = {key[: slash.start()] for key in sizes for slash in re.finditer("/", key)}
        # Some programs stand an empty file in for each folder.
        return [key for key, size in sizes.items() if key and (size or key not in folders)]

    def copy(self, key: str, to: str) -> None:
        self._ask(to, lambda client, path: client.copy(posixpath.join(self._url.key, key), path))

    def delete(self, keys: Sequence[str]) -> None:
        if paths := [posixpath.join(self._url.key, key) for key in keys]:
            self._ask("", lambda client, prefix: client.delete(paths))
