"""A read-only zarr store over HTTP, with retries and support for signed URLs."""

import asyncio
import atexit
import logging
import os
import uuid
from concurrent.futures import wait
from http import HTTPStatus
from typing import Any

import aiohttp
from fsspec.implementations.http import HTTPFileSystem
from yarl import URL
from zarr.storage import FsspecStore

from napari_pixelpeaks.errors import redact_log_record
from napari_pixelpeaks.io.directories import ZARR_METADATA_FILENAMES
from napari_pixelpeaks.io.retry import RETRY_POLICY

_TRANSIENT_STATUSES = {408, 429, 500, 502, 503, 504}
_TRANSIENT_ERRORS = (aiohttp.ClientConnectionError, aiohttp.ClientPayloadError, TimeoutError)
_SESSION_CLOSE_TIMEOUT_SECONDS = 1

logging.getLogger("fsspec.http").addFilter(redact_log_record)


def create_http_store(url: str) -> FsspecStore:
    """Return the store at `url`. Its query string, if any, is sent with every request."""
    root_url, _, query = url.partition("?")
    root_url = root_url.rstrip("/")
    file_system = _ZarrHttpFileSystem(root_url, query, asynchronous=True)
    return FsspecStore(file_system, read_only=True, path=root_url)


class _ZarrHttpFileSystem(HTTPFileSystem):
    """Retries transient failures, and distinguishes a missing key from denied access."""

    def __init__(self, root_url: str, query: str, **options: Any):
        # fsspec's own retries would multiply those of `RETRY_POLICY`.
        super().__init__(get_client=_create_session, retries=0, **options)
        self._process_id = os.getpid()
        self._root_url, self._query = root_url, query
        self._existing_key: str | None = None

    async def set_session(self) -> aiohttp.ClientSession:
        """Return the session of this process. An inherited one belongs to a stopped event loop."""
        if self._process_id != os.getpid():
            self._process_id, self._session = os.getpid(), None
        return await super().set_session()

    def encode_url(self, url: str) -> URL:
        """Append the query string verbatim, because re-encoding would invalidate a signature."""
        return URL(f"{URL(url)}?{self._query}", encoded=True) if self._query else URL(url)

    async def _cat_file(
        self, url: str, start: int | None = None, end: int | None = None, **options: object
    ) -> bytes:
        """Return a byte range, or raise `FileNotFoundError`, which zarr reads as an empty chunk."""
        try:
            return await self._fetch_with_retries(url, start, end)
        except aiohttp.ClientResponseError as error:
            if error.status == HTTPStatus.FORBIDDEN and await self._forbids_missing_keys():
                raise FileNotFoundError(url) from error
            raise OSError(f"the server returned status {error.status} for {url}") from None

    async def _fetch_with_retries(self, url: str, start: int | None, end: int | None) -> bytes:
        for delay in RETRY_POLICY.iter_delays():
            try:
                return await super()._cat_file(url, start, end)
            except aiohttp.ClientResponseError as error:
                if error.status not in _TRANSIENT_STATUSES:
                    raise
            except _TRANSIENT_ERRORS:
                pass
            await asyncio.sleep(delay)
        return await super()._cat_file(url, start, end)

    async def _forbids_missing_keys(self) -> bool:
        """Return whether status 403 means "not found", as in a bucket without list permission.

        An expired signature also gives 403, so a key that exists must still be readable.
        """
        if self._existing_key is None:
            missing_key = uuid.uuid4().hex
            if await self._fetch_status(missing_key) != HTTPStatus.FORBIDDEN:
                return False
        for key in filter(None, (self._existing_key, *ZARR_METADATA_FILENAMES)):
            if await self._fetch_status(key) == HTTPStatus.OK:
                self._existing_key = key
                return True
        return False

    async def _fetch_status(self, key: str) -> int:
        """Request the first byte of `key`, and return the error status or `HTTPStatus.OK`."""
        try:
            await self._fetch_with_retries(f"{self._root_url}/{key}", 0, 1)
        except FileNotFoundError:
            return HTTPStatus.NOT_FOUND
        except aiohttp.ClientResponseError as error:
            return error.status
        return HTTPStatus.OK


async def _create_session(**options: Any) -> aiohttp.ClientSession:
    """Return a session that is closed at exit. fsspec leaves it open, and aiohttp would warn."""
    session = aiohttp.ClientSession(**options)
    loop = asyncio.get_running_loop()

    @atexit.register
    def close_session() -> None:
        future = asyncio.run_coroutine_threadsafe(session.close(), loop)
        wait([future], _SESSION_CLOSE_TIMEOUT_SECONDS)

    return session
