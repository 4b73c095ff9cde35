"""Baselines for speed: fit a clusterer to a sample of a (Y, X, C) image, then predict by chunk.

Each ``fit_*`` function returns a function from (n, C) float32 points to their n labels.
"""

import contextlib
import functools
import itertools
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import dask
import dask.array as da
import faiss
import numpy as np
from dask.system import CPU_COUNT
from dask.task_spec import Task
from harness import time_call
from scipy import ndimage
from sklearn.cluster import KMeans, MiniBatchKMeans
from sklearn.mixture import GaussianMixture
from threadpoolctl import threadpool_limits

CLUSTER_COUNT = 10
SAMPLE_PIXEL_COUNT = 100_000
CHUNK_SIDES = (256, 512, 1024)
_BLUR_RADIUS_PIXELS = 3


def sample_pixels(image, pixel_count=SAMPLE_PIXEL_COUNT):
    """Return (pixel_count, C) float32 pixels, drawn uniformly with replacement."""
    rows, columns = np.random.default_rng(0).integers(0, image.shape[:2], (pixel_count, 2)).T
    return image[rows, columns].astype(np.float32)


def sample_pixels_by_chunk(image, chunk_side):
    """Sample a lazy `image` like `sample_pixels`, but read each chunk once, in parallel."""
    windows = da.core.slices_from_chunks(da.core.normalize_chunks(chunk_side, image.shape[:2]))

    def sample_window(window):
        return sample_pixels(image[*window, :], SAMPLE_PIXEL_COUNT // len(windows))

    with ThreadPoolExecutor(CPU_COUNT) as pool:
        return np.concatenate(list(pool.map(sample_window, windows)))


def fit_k_means(sample):
    return KMeans(CLUSTER_COUNT, random_state=0).fit(sample).predict


def fit_faiss_k_means(sample):
    model = faiss.Kmeans(
        sample.shape[1], CLUSTER_COUNT, seed=0, max_points_per_centroid=SAMPLE_PIXEL_COUNT
    )
    model.train(sample)
    return lambda points: model.index.search(points, 1)[1][:, 0]


def fit_gaussian_mixture(sample):
    model = GaussianMixture(CLUSTER_COUNT, random_state=0, reg_covar=0.1)
    return model.fit(sample[:20_000]).predict


def fit_mini_batch_k_means(image, batch_side):
    """Initialize on a sample, then fit every pixel of `image` in square batches."""
    model = MiniBatchKMeans(CLUSTER_COUNT, random_state=0).partial_fit(sample_pixels(image))
    height, width, _ = image.shape
    for top, left in itertools.product(range(0, height, batch_side), range(0, width, batch_side)):
        model.partial_fit(_to_points(image[top : top + batch_side, left : left + batch_side]))
    return model.predict


def predict_lazily(image, predict, chunk_side, blur=False):
    """Return the (Y, X) uint8 dask array of the labels of `image`, optionally after a blur.

    Each task slices `image` itself, because `dask.array.from_array` would first copy it.
    """
    chunks = da.core.normalize_chunks(chunk_side, image.shape[:2])
    name = f"baseline-{uuid.uuid4().hex}"

    def predict_window(window):
        block = _read_blurred_window(image, window) if blur else image[*window, :]
        return predict(_to_points(block)).astype(np.uint8).reshape(block.shape[:2])

    keys = [(name, *index) for index in np.ndindex(*map(len, chunks))]
    windows = da.core.slices_from_chunks(chunks)
    graph = {
        key: Task(key, predict_window, window) for key, window in zip(keys, windows, strict=True)
    }
    return da.Array(graph, name, chunks, meta=np.empty((0, 0), np.uint8))


@contextlib.contextmanager
def use_dask_threads(worker_count=CPU_COUNT):
    """Run tasks in `worker_count` threads, with OpenMP and BLAS limited to one thread each."""
    # OpenMP's limit applies only to the thread that sets it.
    limit_openmp = functools.partial(threadpool_limits, 1, "openmp")
    with (
        ThreadPoolExecutor(worker_count, initializer=limit_openmp) as pool,
        threadpool_limits(1, "blas"),
        dask.config.set(pool=pool),
    ):
        yield


def use_library_threads():
    """Return a context in which tasks run serially, and OpenMP and BLAS use every core."""
    return dask.config.set(scheduler="synchronous")


def time_baseline(image, output, fit, blur=False, pixel_budget=None):
    """Return the seconds to `fit` a sample and store every label in `output`.

    Prediction uses the chunk size and threading that are fastest on a crop. With `pixel_budget`,
    only about that many pixels (at least 1,024 rows) are labeled, and the time is extrapolated.
    """
    start_time = time.perf_counter()
    predict = fit(sample_pixels(image))
    fit_seconds = time.perf_counter() - start_time

    chunk_side, use_threads = _tune_prediction(image[:1024, :2048], predict, blur)
    height = len(image)
    row_count = height if pixel_budget is None else min(height, max(1024, pixel_budget // height))

    def store_labels():
        labels = predict_lazily(image[:row_count], predict, chunk_side, blur)
        da.store(labels, output[:row_count], lock=False)

    with use_threads():
        return fit_seconds + time_call(store_labels) * height / row_count


def _tune_prediction(image, predict, blur):
    """Return the chunk side and the threading context manager that label `image` fastest."""

    def time_configuration(configuration):
        chunk_side, use_threads = configuration
        with use_threads():
            return time_call(predict_lazily(image, predict, chunk_side, blur).compute)

    configurations = itertools.product(CHUNK_SIDES, (use_dask_threads, use_library_threads))
    return min(configurations, key=time_configuration)


def _read_blurred_window(image, window):
    """Return a window of `image` after a Gaussian blur of 1 pixel, reading a halo around it."""
    padded_window, interior = [], []
    for span in window:
        padded_start = max(0, span.start - _BLUR_RADIUS_PIXELS)
        padded_window.append(slice(padded_start, span.stop + _BLUR_RADIUS_PIXELS))
        interior.append(slice(span.start - padded_start, span.stop - padded_start))
    blurred = ndimage.gaussian_filter(
        image[*padded_window], 1, output=np.float32, radius=_BLUR_RADIUS_PIXELS, axes=(0, 1)
    )
    return blurred[*interior]


def _to_points(block):
    return np.ascontiguousarray(block, np.float32).reshape(-1, block.shape[-1])
