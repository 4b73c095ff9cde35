"""The disk cache decodes a costly source once, stays within its budget, and is never stale."""

import collections
import os
import pickle
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cloudpickle
import dask
import dask.array as da
import numpy as np
import pytest
import rasterio.shutil
import tifffile
import zarr
from hypothesis import given
from hypothesis import strategies as st
from support.raster_files import make_random_array, read_values, write_raster
from support.synthetic import make_region_image

import napari_pixelpeaks as pp
from napari_pixelpeaks.io.readers.gdal_arrays import GdalArray
from napari_pixelpeaks.io.readers.tiff_arrays import TiffArray
from napari_pixelpeaks.io.readers.zarr import ZarrArray
from napari_pixelpeaks.raster import spill
from napari_pixelpeaks.raster.chunk_cache import CachingArray
from napari_pixelpeaks.raster.lazy_arrays import LazyArray

PIXELS = np.tile(make_region_image((160, 256))[0], (4, 3, 1))
CHUNK_SHAPE = (64, 64, 3)
CHUNK_COUNT = 10 * 12
CACHE_SIZE_KEY = spill.CACHE_SIZE_CONFIG_KEY


@pytest.fixture(autouse=True)
def isolate_cache(tmp_path, set_limits, monkeypatch):
    """Make the sample much smaller than the image, and start with the full cache budget."""
    if spill.is_memory_backed(tmp_path.stat().st_dev):
        pytest.skip("The temporary directory is memory-backed")
    set_limits(sample_pixels=60_000)
    monkeypatch.setattr(spill, "_open_spill_files", type(spill._open_spill_files)())
    with dask.config.set({"temporary-directory": str(tmp_path / "scratch")}):
        yield


@pytest.fixture
def decode_counts(monkeypatch):
    """Count how often each chunk, by its row and column, is decoded or computed."""
    counts = collections.Counter()

    def count_decodes(read, spatial_axes):
        def read_and_count(array, window):
            rows, columns = (
                range(span.start // 64, -(-span.stop // 64)) for span in window[spatial_axes]
            )
            counts.update([(row, column) for row in rows for column in columns])
            return read(array, window)

        return read_and_count

    for reader, spatial_axes in (
        (TiffArray, slice(2)),
        (ZarrArray, slice(2)),
        (GdalArray, slice(1, 3)),
    ):
        monkeypatch.setattr(reader, "read_window", count_decodes(reader.read_window, spatial_axes))
    return counts


def make_counting_dask_array(decode_counts, pixels=PIXELS):
    def make_block(block_info):
        decode_counts.update([block_info[None]["chunk-location"][:2]])
        return pixels[tuple(slice(*span) for span in block_info[None]["array-location"])]

    chunks = da.core.normalize_chunks(CHUNK_SHAPE, pixels.shape)
    return da.map_blocks(make_block, chunks=chunks, meta=pixels[:0, :0])


def make_source(kind, directory, decode_counts):
    """Return `PIXELS` as an opened file of the format ``kind``, or else as a lazy dask array."""
    bands, tile_options = (
        np.moveaxis(PIXELS, -1, 0),
        {"tiled": True, "blockxsize": 64, "blockysize": 64},
    )
    match kind:
        case "deflate" | "lerc":
            write_raster(path := directory / "in.tif", bands, compress=kind, **tile_options)
        case "jpeg":
            tifffile.imwrite(
                path := directory / "in.tif", PIXELS, tile=CHUNK_SHAPE[:2], compression="jpeg"
            )
        case "zarr":
            zarr.create_array(path := directory / "in.zarr", data=PIXELS, chunks=CHUNK_SHAPE)
        case _:
            return make_counting_dask_array(decode_counts)
    image = pp.open_image(path)
    decode_counts.clear()
    return image


def compute_labels(source, **options):
    return pp.segment(source, **options).labels.compute()


@pytest.fixture(scope="module")
def model():
    return pp.fit(PIXELS[:160, :256])


@pytest.mark.parametrize(
    ("kind", "sample_pixels"),
    [("deflate", 60_000), ("zarr", 60_000), ("jpeg", 6000), ("lerc", 6000), ("dask", 6000)],
)
def test_full_job_decodes_each_chunk_once(kind, sample_pixels, decode_counts, tmp_path, set_limits):
    set_limits(sample_pixels=sample_pixels)
    source = make_source(kind, tmp_path, decode_counts)
    result = pp.segment(source, sigma=1, n_classes=4)
    output_path = result.save(tmp_path / "out.ome.tif")
    result.table()
    result.with_classes(2).labels.compute()
    result.save(tmp_path / "again.png")
    assert (len(decode_counts), max(decode_counts.values())) == (CHUNK_COUNT, 1)
    with dask.config.set({CACHE_SIZE_KEY: 0}):
        reopened_source = source if kind == "dask" else source.files[0]
        expected = compute_labels(reopened_source, sigma=1, n_classes=4)
    assert decode_counts.total() > 2 * CHUNK_COUNT
    np.testing.assert_array_equal(tifffile.imread(output_path), expected)


@pytest.mark.parametrize("kind", ["deflate", "dask"])
@pytest.mark.parametrize("as_is", [False, True])
def test_lazy_labels_use_chunks_cached_after_their_creation(
    kind, as_is, model, decode_counts, tmp_path
):
    labels = model.apply(make_source(kind, tmp_path, decode_counts), as_is=as_is).labels
    expected = model.apply(PIXELS).labels.compute()
    for _ in range(2):
        np.testing.assert_array_equal(labels, expected)
    assert decode_counts.total() == CHUNK_COUNT


@pytest.mark.parametrize("kind", ["deflate", "dask"])
def test_sparse_sample_decodes_few_chunks_and_caches_none(kind, decode_counts, tmp_path):
    result = pp.segment(make_source(kind, tmp_path, decode_counts), fit_pixels=700)
    assert decode_counts.total() < CHUNK_COUNT / 8
    assert spill.get_spilled_bytes() == 0
    result.table()
    assert spill.get_spilled_bytes() >= PIXELS.nbytes


def test_sources_that_are_cheap_to_read_are_not_cached(tmp_path):
    tifffile.imwrite(tmp_path / "raw.tif", PIXELS, tile=CHUNK_SHAPE[:2])
    sources = [PIXELS, tmp_path / "raw.tif", da.from_array(PIXELS, CHUNK_SHAPE)]
    sources.append(zarr.create_array({}, data=PIXELS, chunks=(256, 256, 3)))
    for source in sources:
        result = pp.segment(source)
        assert spill.get_spilled_bytes() == 0
        del result  # Only now, since its cache is freed with it.


@pytest.mark.parametrize("kind", ["deflate", "dask"])
def test_cache_budget_is_shared_and_freed_with_the_results(kind, decode_counts, tmp_path):
    with dask.config.set({CACHE_SIZE_KEY: int(1.5 * PIXELS.nbytes)}):
        results = [pp.segment(make_source(kind, tmp_path, decode_counts))]
        expected = results[0].labels.compute()
        results.append(pp.segment(make_source(kind, tmp_path, decode_counts)))
        np.testing.assert_array_equal(results[1].labels, expected)
    assert PIXELS.nbytes < spill.get_spilled_bytes() < 1.51 * PIXELS.nbytes
    assert not list((tmp_path / "scratch").iterdir())
    results.clear()
    assert spill.get_spilled_bytes() == 0


@pytest.mark.parametrize("cause", ["small disk", "memory", "no directory", "setting"])
def test_nothing_is_cached_without_usable_disk_space(cause, decode_counts, tmp_path, monkeypatch):
    usage, settings = shutil.disk_usage(tmp_path), {}
    match cause:
        case "small disk":
            monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=PIXELS.size))
        case "memory":
            monkeypatch.setattr(spill, "is_memory_backed", lambda _: True)
        case "no directory":
            (tmp_path / "scratch").touch()
        case "setting":
            settings[CACHE_SIZE_KEY] = "1 MB"
    with dask.config.set(settings):
        result = pp.segment(make_source("deflate", tmp_path, decode_counts))
        np.testing.assert_array_equal(result.labels, compute_labels(PIXELS))
    assert spill.get_spilled_bytes() == 0


@pytest.mark.skipif(not Path("/dev/shm").is_mount(), reason="Needs the tmpfs at /dev/shm")
def test_tmpfs_is_detected_as_memory_backed():
    assert spill.is_memory_backed(Path("/dev/shm").stat().st_dev)


@pytest.mark.parametrize("kind", ["deflate", "dask"])
def test_disk_that_fills_midway_gives_the_same_labels(kind, decode_counts, tmp_path):
    resource = pytest.importorskip("resource")
    expected, source = compute_labels(PIXELS), make_source(kind, tmp_path, decode_counts)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (PIXELS.nbytes * 2 // 3, limits[1]))
    try:
        labels = compute_labels(source)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    np.testing.assert_array_equal(labels, expected)
    assert CHUNK_COUNT < decode_counts.total() < 2 * CHUNK_COUNT


@pytest.mark.parametrize("setting", ["plenty", ["1 GB"]])
def test_invalid_cache_size_error_names_the_setting(setting, decode_counts):
    with (
        dask.config.set({CACHE_SIZE_KEY: setting}),
        pytest.raises(pp.InputError, match="cache-size"),
    ):
        pp.segment(make_counting_dask_array(decode_counts))


@pytest.mark.parametrize("kind", ["deflate", "zarr"])
def test_changed_file_is_rejected_even_if_cached(kind, decode_counts, tmp_path):
    result = pp.segment(make_source(kind, tmp_path, decode_counts))
    result.labels.compute()
    time.sleep(0.02)  # Modification times have a coarse resolution.
    if kind == "zarr":
        zarr.open_array(tmp_path / "in.zarr")[:9, :9] = 7
    else:
        os.utime(tmp_path / "in.tif")
    with pytest.raises(pp.InputError, match="has changed"):
        result.labels.compute()


def test_virtual_raster_with_changed_source_is_rejected(tmp_path):
    write_raster(tmp_path / "a.tif", make_random_array(40, 40), compress="deflate")
    rasterio.shutil.copy(tmp_path / "a.tif", tmp_path / "a.vrt", driver="VRT")
    image = pp.open_image(tmp_path / "a.vrt")
    pp.fit(image)
    assert spill.get_spilled_bytes()
    write_raster(tmp_path / "a.tif", make_random_array(40, 40, seed=1))
    with pytest.raises(pp.InputError, match="has changed"):
        read_values(image)


def test_each_result_sees_the_dask_array_as_it_was_at_creation(model, decode_counts):
    source = make_counting_dask_array(decode_counts, pixels := PIXELS.copy())
    first_result = model.apply(source)
    first_labels = first_result.labels.compute()
    pixels[:] = PIXELS[::-1]
    np.testing.assert_array_equal(model.apply(source).labels, model.apply(pixels).labels)
    source[:] = PIXELS[0, 0]
    np.testing.assert_array_equal(first_result.labels, first_labels)
    assert len(np.unique(first_result.with_classes(3).labels.compute())) == 1


@pytest.mark.parametrize("kind", ["deflate", "dask"])
def test_graph_built_on_cached_chunks_runs_without_the_cache(kind, model, decode_counts, tmp_path):
    labels = model.apply(make_source(kind, tmp_path, decode_counts)).labels
    expected = labels.compute()
    for array in (labels, *dask.optimize(labels)):
        np.testing.assert_array_equal(pickle.loads(cloudpickle.dumps(array)), expected)


class CountingDecoder(LazyArray):
    """A chunked array that counts how often each element is decoded."""

    def __init__(self, array, chunks):
        super().__init__(array.shape, array.dtype, chunks, cache_chunks=True)
        self._array, self.decoded = array, np.zeros(array.shape, int)

    def read_window(self, window):
        self.decoded[window] += 1
        return self._array[window].copy()


SPANS = st.lists(st.integers(0, 11), min_size=2, max_size=2, unique=True).map(
    lambda bounds: slice(*sorted(bounds))
)


@given(
    st.tuples(*[st.integers(1, 6)] * 3),
    st.lists(st.tuples(SPANS, SPANS, SPANS), min_size=2, max_size=12),
    st.sampled_from([">u2", "?", "f8"]),
)
def test_cached_reads_are_correct_for_any_windows_in_any_order(chunks, windows, dtype):
    array = make_random_array(11, 11, 11).astype(dtype)
    serial_array, threaded_array = (
        CountingDecoder(array, chunks),
        CachingArray(CountingDecoder(array, chunks)),
    )
    with ThreadPoolExecutor(3) as pool:
        for window, threaded_values in zip(
            windows, pool.map(threaded_array.__getitem__, windows), strict=True
        ):
            np.testing.assert_array_equal(threaded_values, array[window])
            values = CachingArray(serial_array)[window]
            np.testing.assert_array_equal(values, array[window])
            values[:] = 0  # This must not reach the cache.
    assert serial_array.decoded.max() == 1
    np.testing.assert_array_equal(serial_array, array)


def test_pickled_block_cache_is_empty_and_stores_nothing():
    cache, block = spill.BlockCache(), np.arange(6).reshape(2, 3)
    assert cache.put_block("key", block)
    np.testing.assert_array_equal(cache.get_block("key", (slice(1, 2),)), block[1:])
    copied_cache = pickle.loads(pickle.dumps(cache))
    assert "key" not in copied_cache
    assert not copied_cache.put_block("key", block)
