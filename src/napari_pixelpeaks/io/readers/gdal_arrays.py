"""Lazy arrays for GDAL datasets. Simple ENVI and GeoTIFF files bypass GDAL, which is slower."""

import logging
import os
import re
import threading
import time
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import reduce
from operator import methodcaller
from typing import NamedTuple, override

import numpy as np
import rasterio
from rasterio import DatasetReader
from rasterio.env import get_gdal_config, set_gdal_config
from rasterio.errors import NotGeoreferencedWarning, RasterioIOError

from napari_pixelpeaks.errors import redact_log_record
from napari_pixelpeaks.io.readers.raw import RawArray
from napari_pixelpeaks.io.retry import RETRY_POLICY
from napari_pixelpeaks.io.source_selection import is_http_url
from napari_pixelpeaks.raster.array_views import transpose_axes
from napari_pixelpeaks.raster.image import ArrayLike
from napari_pixelpeaks.raster.lazy_arrays import (
    FileHandlePool,
    LazyArray,
    get_file_signature,
    validate_chunk_size,
)
from napari_pixelpeaks.raster.windows import Window, get_window_shape

PHOTO_DRIVERS = ("PNG", "JPEG")

_MAX_GDAL_CACHE_BYTES = 1 << 27  # GDAL's default is 5% of physical memory
_PHOTO_CHUNK_PIXELS = 1 << 24
_TIFFFILE_COMPRESSIONS = {None, "DEFLATE", "LZW", "ZSTD", "PACKBITS"}
_ENVI_AXES_BY_INTERLEAVE = {"bsq": "CYX", "bil": "YCX", "bip": "YXC"}
_warning_filter_lock = threading.Lock()  # `catch_warnings` changes state that all threads share

# rasterio logs GDAL's messages, which name the URL. A filter does not apply to child loggers.
for _module_name in ("_base", "_env", "_err", "_io"):
    logging.getLogger(f"rasterio.{_module_name}").addFilter(redact_log_record)


class GdalDatasetSpec(NamedTuple):
    """A picklable description of how to open one pyramid level of a dataset."""

    gdal_path: str
    """The name that GDAL opens, which may have a virtual file system or subdataset prefix."""
    path: str
    """The file or URL, for messages and change detection."""
    config_options: Mapping[str, object]
    overview_level: int | None = None

    def with_config_options(self, **options: object) -> GdalDatasetSpec:
        return self._replace(config_options={**self.config_options, **options})

    def create_env(self) -> rasterio.Env:
        """Return the GDAL environment in which to open and read the dataset."""
        # rasterio's default session would search for cloud credentials.
        return rasterio.Env(session=rasterio.session.DummySession(), **self.config_options)

    def open_dataset(self) -> DatasetReader:
        """Open an unshared handle, and limit GDAL's block cache unless the user has sized it."""
        is_cache_size_set = "GDAL_CACHEMAX" in os.environ
        if not is_cache_size_set and get_gdal_config("GDAL_CACHEMAX") > _MAX_GDAL_CACHE_BYTES:
            set_gdal_config("GDAL_CACHEMAX", _MAX_GDAL_CACHE_BYTES)
        options = {} if self.overview_level is None else {"overview_level": self.overview_level}
        with _warning_filter_lock, warnings.catch_warnings():
            warnings.simplefilter("ignore", NotGeoreferencedWarning)
            return DatasetReader(self.gdal_path, sharing=False, **options)


def create_band_array(
    spec: GdalDatasetSpec, dataset: DatasetReader, band_shape: tuple[int, ...]
) -> ArrayLike:
    """Return the bands as a (*band_shape, Y, X) array, using the fastest applicable decoder."""
    axes = "C" * len(band_shape) + "YX"
    is_local_base_level = spec.overview_level is None and spec.gdal_path == spec.path
    if is_local_base_level and dataset.driver == "ENVI" and _is_contiguous_envi(dataset):
        return _create_envi_array(spec.path, dataset, axes)
    if is_local_base_level and dataset.driver == "GTiff" and _is_tifffile_compatible(dataset):
        return _create_geotiff_array(spec.path, dataset, axes)
    return GdalArray(spec, dataset, band_shape)


def get_envi_header(dataset: DatasetReader) -> dict[str, str]:
    """Return the ENVI header with lowercase keys. It is empty for other formats."""
    return {key.lower(): value for key, value in dataset.tags(ns="ENVI").items()}


class GdalArray(LazyArray):
    """The bands of a dataset as a (*band_shape, Y, X) array, decoded by GDAL."""

    def __init__(self, spec: GdalDatasetSpec, dataset: DatasetReader, band_shape: tuple[int, ...]):
        self._spec, self._handles = spec, FileHandlePool(spec.open_dataset)
        self._band_indexes = np.arange(1, dataset.count + 1).reshape(band_shape)
        is_pixel_interleaved = dataset.profile.get("interleave") == "pixel"
        band_chunks = band_shape if is_pixel_interleaved else (1,) * len(band_shape)
        chunks = (*band_chunks, *_get_block_shape(dataset))
        # NumPy has no complex_int16, which rasterio reads as complex64.
        dtype = np.result_type(*{name.replace("_int16", "64") for name in dataset.dtypes})
        if dataset.driver == "GTiff":
            validate_chunk_size(spec.path, chunks, dtype)
        self._has_mixed_dtypes = len(set(dataset.dtypes)) > 1
        # The pixels of a virtual raster are in other files, which may change independently.
        is_local_vrt = dataset.driver == "VRT" and not is_http_url(spec.path)
        source_paths = dataset.files if is_local_vrt else ()
        self._source_signatures = {
            path: get_file_signature(path) for path in source_paths if not path.endswith(".xml")
        }
        super().__init__((*band_shape, *dataset.shape), dtype, chunks, spec.path, cache_chunks=True)

    @override
    def has_changed(self, window: Window) -> bool:
        signatures = self._source_signatures.items()
        return any(get_file_signature(path) != signature for path, signature in signatures)

    @override
    def read_window(self, window: Window) -> np.ndarray:
        bands = self._band_indexes[window[:-2]].ravel().tolist()
        values = np.empty((len(bands), *get_window_shape(window[-2:])), self.dtype)
        # rasterio reads one dtype per call.
        batch_size = 1 if self._has_mixed_dtypes else len(bands)
        for start in range(0, len(bands), batch_size):
            batch = slice(start, start + batch_size)
            read = methodcaller("read", bands[batch], values[batch], _to_rasterio_window(window))
            _read_with_retries(self._spec, self._handles, read)
        return values.reshape(get_window_shape(window))


class GdalMask(LazyArray):
    """A (Y, X) uint8 array that is 0 where the mask band of any of the 1-based `bands` is 0.

    With `is_mask_file`, the dataset is a .msk file, whose bands are the masks themselves.
    """

    def __init__(
        self,
        spec: GdalDatasetSpec,
        dataset: DatasetReader,
        bands: list[int],
        *,
        is_mask_file: bool = False,
    ):
        self._spec, self._bands = spec, bands
        self._method_name = "read" if is_mask_file else "read_masks"
        self._handles = FileHandlePool(spec.open_dataset)
        chunks = _get_block_shape(dataset)
        cache_chunks = dataset.driver != "VRT"
        super().__init__(dataset.shape, np.uint8, chunks, spec.path, cache_chunks=cache_chunks)

    @override
    def read_window(self, window: Window) -> np.ndarray:
        read = methodcaller(self._method_name, self._bands, window=_to_rasterio_window(window))
        return reduce(np.minimum, _read_with_retries(self._spec, self._handles, read))


def _read_with_retries(
    spec: GdalDatasetSpec, handles: FileHandlePool, read: Callable[[DatasetReader], np.ndarray]
) -> np.ndarray:
    """Return `read(dataset)`, with retries for a URL.

    GDAL itself retries after an HTTP error status, but not after a truncated response.
    """

    def read_once() -> np.ndarray:
        with spec.create_env(), handles.acquire_handle() as dataset:
            return read(dataset)

    delays = RETRY_POLICY.iter_delays() if is_http_url(spec.path) else ()
    for delay in delays:
        with suppress(RasterioIOError):
            return read_once()
        time.sleep(delay)
        _clear_http_cache(spec)
    return read_once()


def _clear_http_cache(spec: GdalDatasetSpec) -> None:
    """Evict a URL's cached responses. GDAL does so only on closing a non-cached handle."""
    uncached_spec = spec.with_config_options(CPL_VSIL_CURL_NON_CACHED="/vsicurl/")
    with suppress(RasterioIOError), uncached_spec.create_env():
        uncached_spec.open_dataset().close()


def _to_rasterio_window(window: Window) -> tuple[tuple[int, int], ...]:
    return tuple((span.start, span.stop) for span in window[-2:])


def _get_block_shape(dataset: DatasetReader) -> tuple[int, int]:
    """Return the chunk shape in YX. It is large for PNG and JPEG, which decode from row 0."""
    if dataset.driver in PHOTO_DRIVERS:
        return max(_PHOTO_CHUNK_PIXELS // dataset.width, 1), dataset.width
    return dataset.block_shapes[0]


def _is_contiguous_envi(dataset: DatasetReader) -> bool:
    """Return whether the data file is neither compressed nor padded between frames."""
    header = get_envi_header(dataset)
    is_padded = re.search("[1-9]", header.get("major_frame_offsets", ""))
    return header.get("file_compression") != "1" and not is_padded


def _create_envi_array(path: str, dataset: DatasetReader, axes: str) -> ArrayLike:
    """Memory-map an ENVI file. This rejects a truncated file, which GDAL would pad with zeros."""
    header = get_envi_header(dataset)
    file_axes = _ENVI_AXES_BY_INTERLEAVE[header.get("interleave", "bsq").strip().lower()]
    sizes = {"C": dataset.count, "Y": dataset.height, "X": dataset.width}
    is_big_endian = int(header.get("byte_order", 0))
    dtype = np.dtype(dataset.dtypes[0]).newbyteorder(">" if is_big_endian else "<")
    offset = int(header.get("header_offset", 0))
    array = RawArray(path, offset, [sizes[axis] for axis in file_axes], dtype)
    return transpose_axes(array, file_axes, axes)


def _is_tifffile_compatible(dataset: DatasetReader) -> bool:
    """Return whether tifffile decodes a GeoTIFF to the same values as GDAL."""
    structure = dataset.tags(ns="IMAGE_STRUCTURE") | dataset.tags(1, ns="IMAGE_STRUCTURE")
    needs_conversion = (
        "NBITS" in structure or "SOURCE_COLOR_SPACE" in structure or "complex" in dataset.dtypes[0]
    )
    return structure.get("COMPRESSION") in _TIFFFILE_COMPRESSIONS and not needs_conversion


def _create_geotiff_array(path: str, dataset: DatasetReader, axes: str) -> ArrayLike:
    # Imported here so that the other GDAL formats do not load tifffile.
    from napari_pixelpeaks.io.readers.tiff_arrays import create_tiff_array
    from napari_pixelpeaks.io.readers.tiff_files import open_tiff

    with open_tiff(path) as tiff:
        array = create_tiff_array(tiff, None, fill_value=dataset.nodata)
        file_axes = tiff.pages.first.axes.replace("S", "C")
    return transpose_axes(array, file_axes, axes)
