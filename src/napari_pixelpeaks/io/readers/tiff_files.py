"""Open a TIFF file or multi-file dataset with strict error handling, and look up its series."""

import logging
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from pathlib import Path

from tifffile import TiffFile, TiffPageSeries

from napari_pixelpeaks.io.readers.ome_multifile import (
    COMPANION_SUFFIX,
    find_metadata_file,
    open_multifile_tiff,
)

ALL_SERIES = -1
"""A series index that stands for every series, stacked along a new first axis."""

_CLASSIC_TIFF_HEADER = b"II*\0\x08\0\0\0"  # little-endian, with the first page at byte 8

# An invalid tag, a description that predates a crop, and a Philips slide with no pyramid.
_BENIGN_ERROR_PATTERN = re.compile("TiffTag|shape does not match page shape|Philips series len")

_captured_records: ContextVar[list[logging.LogRecord] | None] = ContextVar(
    "captured_records", default=None
)


@contextmanager
def open_tiff(path: str) -> Iterator[TiffFile]:
    """Open a TIFF, and raise `OSError` on exit if tifffile logged an error in the meantime.

    For a broken page chain, tifffile only logs an error and continues with the pages it has.
    """
    records: list[logging.LogRecord] = []
    token = _captured_records.set(records)
    try:
        with _open_dataset(path) as tiff:
            yield tiff
    finally:
        _captured_records.reset(token)
    for record in records:
        message = record.getMessage()
        if record.levelno >= logging.ERROR and not _BENIGN_ERROR_PATTERN.search(message):
            raise OSError(f"it is truncated or damaged ({message})")


def get_series_level(tiff: TiffFile, series_index: int | None, level: int) -> TiffPageSeries:
    """Return one pyramid level of a series, or the first page if `series_index` is None."""
    if series_index is None:
        return TiffPageSeries([tiff.pages.first])
    if series_index != ALL_SERIES:
        return tiff.series[series_index].levels[level]
    first_series = tiff.series[0]
    pages = [page for series in tiff.series for page in series]
    shape = (len(tiff.series), *first_series.shape)
    return TiffPageSeries(pages, shape, first_series.dtype, "Q" + first_series.axes)


def _open_dataset(path: str) -> TiffFile:
    """Open `path`, or the multi-file OME-TIFF dataset that it belongs to."""
    if path.lower().endswith(COMPANION_SUFFIX):
        return open_multifile_tiff(Path(path))
    with ExitStack() as exit_stack:
        tiff = TiffFile(path, is_ndpi=False) if _is_misnamed_ndpi(path) else TiffFile(path)
        exit_stack.enter_context(tiff)
        if metadata_file := find_metadata_file(path, tiff.ome_metadata):
            return open_multifile_tiff(metadata_file)
        exit_stack.pop_all()
        return tiff


def _is_misnamed_ndpi(path: str) -> bool:
    """Return whether an .ndpi file is a classic TIFF, which tifffile would misread by its suffix.

    An NDPI header is longer than 8 bytes, so a page at byte 8 rules the format out.
    """
    if not path.lower().endswith(".ndpi"):
        return False
    with Path(path).open("rb") as file:
        return file.read(len(_CLASSIC_TIFF_HEADER)) == _CLASSIC_TIFF_HEADER


def _capture_log_record(record: logging.LogRecord) -> bool:
    """Collect and suppress tifffile's log records inside `open_tiff`. Let all others through."""
    records = _captured_records.get()
    if records is None:
        return True
    records.append(record)
    return False


logging.getLogger("tifffile").addFilter(_capture_log_record)
