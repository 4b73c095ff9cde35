"""Labels depend on pixel values, parameters and seed, but not on storage layout or scheduling."""

import dask
import dask.array as da
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.synthetic import ChunkedArray, compute_ari, compute_labels, make_region_image

import napari_pixelpeaks as pp
from napari_pixelpeaks.limits import override_limits
from napari_pixelpeaks.pipeline.lookup_table import should_use_lookup_table
from napari_pixelpeaks.pipeline.predict import make_class_predictor

HEIGHT, WIDTH = 70, 131

FULL_FIT_OPTIONS = {"fit_pixels": "all"}
PAPER_OPTIONS = {"preset": "paper", "fit_pixels": "all"}
FILTER_OPTIONS = {"sigma": 1.2, "texture": 1, "fit_pixels": "all"}
BLOCK_OPTIONS = {"block": 3, "position_weight": 0.5, "fit_pixels": "all"}
ALL_OPTION_SETS = [
    {},
    FULL_FIT_OPTIONS,
    {"fit_pixels": 6000},
    PAPER_OPTIONS,
    FILTER_OPTIONS,
    BLOCK_OPTIONS,
    {"normalize_brightness": True, "transform": "arcsinh", "beta": 0.1},
]


def make_noisy_image(seed=0):
    """Return an RGB image of five overlapping classes, with a rectangle of zeros as no-data."""
    image, _ = make_region_image((HEIGHT, WIDTH), classes=5, noise=25, seed=seed)
    image[20:27, 60:90] = 0
    return image


def compute_outputs(image, **options):
    """Segment `image`, and return the labels of every phase, the confidence and the histograms."""
    result = pp.segment(image, nodata=0, **{"channel_axis": -1} | options)
    return [*dask.compute(*result.phases.values(), result.confidence), result.histograms.counts]


def assert_outputs_equal(actual_outputs, expected_outputs):
    for actual, expected in zip(actual_outputs, expected_outputs, strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)


def draw_chunk_sizes(length):
    """Return a Hypothesis strategy for up to six chunk sizes that sum to `length`."""
    boundaries = st.sets(st.integers(1, length - 1), max_size=min(5, length - 1))
    return boundaries.map(lambda offsets: tuple(np.diff([0, *sorted(offsets), length]).tolist()))


@pytest.mark.parametrize("options", ALL_OPTION_SETS, ids=str)
@settings(max_examples=4)
@given(
    chunks=st.tuples(draw_chunk_sizes(HEIGHT), draw_chunk_sizes(WIDTH), draw_chunk_sizes(3)),
    seed=st.integers(0, 9),
)
def test_outputs_are_independent_of_dask_chunks(options, chunks, seed, small_limits):
    image = make_noisy_image(seed)
    actual = compute_outputs(da.from_array(image, chunks), **options)
    assert_outputs_equal(actual, compute_outputs(image, **options))


@settings(max_examples=6)
@given(chunks=st.tuples(st.integers(2, HEIGHT), st.integers(20, WIDTH), st.integers(1, 3)))
def test_outputs_are_independent_of_storage_chunks(chunks, small_limits):
    image = make_noisy_image()
    actual = compute_outputs(pp.Image(ChunkedArray(image, chunks), "YXC"), fit_pixels="all")
    assert_outputs_equal(actual, compute_outputs(image, fit_pixels="all"))


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("options", [{}, FULL_FIT_OPTIONS, FILTER_OPTIONS], ids=str)
def test_outputs_are_independent_of_channel_axis_and_memory_order(
    axis, order, options, small_limits
):
    image = make_noisy_image()
    actual = compute_outputs(np.moveaxis(image, -1, axis).copy(order), channel_axis=axis, **options)
    assert_outputs_equal(actual, compute_outputs(image, **options))


@pytest.mark.parametrize(
    "config", [{"scheduler": "synchronous"}, {"num_workers": 1}, {"num_workers": 7}], ids=str
)
def test_outputs_are_independent_of_the_local_scheduler(config, small_limits):
    image = da.from_array(make_noisy_image(), (20, 50, 2))
    with dask.config.set(config):
        actual = compute_outputs(image, fit_pixels="all")
    assert_outputs_equal(actual, compute_outputs(image, fit_pixels="all"))


@pytest.mark.parametrize(
    "dtype", ["u2", "i2", ">u2", "u4", "i4", "u8", "i8", "f2", "f4", "f8", ">f4", "g"]
)
def test_labels_are_independent_of_dtype(dtype):
    image, _ = make_region_image(classes=5, noise=25)
    np.testing.assert_array_equal(compute_labels(image.astype(dtype)), compute_labels(image))


def test_int8_and_boolean_images_are_segmented():
    image, truth = make_region_image(classes=2, channels=1)
    assert compute_ari(compute_labels((image - 128.0).astype(np.int8)), truth) == 1
    assert compute_ari(compute_labels(image > 128), truth) == 1


@pytest.mark.parametrize(
    ("scale", "offset"),
    [(1, 30000), (1, -1e12), (256, 0), (1e-4, 0), (3.7, -50), (1e-200, 0), (1e200, 0)],
)
def test_labels_are_invariant_to_affine_intensity_changes(scale, offset):
    image, _ = make_region_image(classes=5, noise=25)
    assert (compute_labels(image * float(scale) + offset) == compute_labels(image)).mean() > 0.999


@pytest.mark.parametrize("options", [{}, PAPER_OPTIONS, FILTER_OPTIONS, BLOCK_OPTIONS], ids=str)
@settings(max_examples=5)
@given(heights=draw_chunk_sizes(HEIGHT), widths=draw_chunk_sizes(WIDTH))
def test_window_prediction_matches_the_full_image(options, heights, widths):
    result = pp.segment(make_noisy_image(), nodata=0, **options)
    top, left = heights[0] % HEIGHT, widths[0] % WIDTH
    rows, columns = slice(top, top + heights[-1]), slice(left, left + widths[-1])
    window = (slice(0, 1), slice(0, 1), rows, columns)
    window_labels = make_class_predictor(result.model).predict_window(result.image, window)
    np.testing.assert_array_equal(window_labels[0, 0], result.labels.compute()[rows, columns])


@pytest.mark.parametrize("axes", ["TZYXC", "ZCTYX", "XYZCT"])
def test_labels_are_independent_of_axis_order(axes, small_limits):
    image, _ = make_region_image((2, 5, 30, 41), noise=20)
    options = {"sigma": 0.8, "fit_pixels": "all", "channel_axis": "auto"}
    expected = compute_labels(image, axes="TZYXC", **options)
    transposed_image = da.from_array(image.transpose(["TZYXC".index(axis) for axis in axes]), 17)
    labels = compute_labels(transposed_image, axes=axes, **options)
    label_axes = axes.replace("C", "")
    actual = labels.transpose([label_axes.index(axis) for axis in "TZYX"])
    np.testing.assert_array_equal(actual, expected)


def test_lazy_outputs_have_their_declared_chunks_and_dtype(small_limits):
    result = pp.segment(da.from_array(make_noisy_image(), (2, 60, 3)), nodata=0)
    for array in (*result.phases.values(), result.confidence):
        da.assert_eq(array, array.compute())
    assert result.labels.dtype == np.uint8


@pytest.mark.parametrize("channel_count", [3, 4, 5, 13])
@pytest.mark.parametrize("dtype", ["u1", "i2", "f4", "u4", "f8"])
def test_interleaved_and_planar_channels_give_equal_confidence(dtype, channel_count):
    image, _ = make_region_image((40, 171), channels=channel_count + 2, noise=20, dtype=dtype)
    strided_view = image[..., :channel_count]
    planar_result = pp.segment(np.moveaxis(strided_view, -1, 0).copy(), channel_axis=0)
    for interleaved_image in (strided_view, strided_view.copy()):
        result = planar_result.model.apply(interleaved_image, channel_axis=-1)
        np.testing.assert_array_equal(result.confidence, planar_result.confidence)


@pytest.mark.parametrize(("dtype", "channel_count"), [("u1", 1), ("u1", 2), ("u1", 3), ("u2", 1)])
def test_lookup_table_matches_direct_prediction(dtype, channel_count):
    training_image, _ = make_region_image(channels=channel_count, dtype=dtype)
    model = pp.fit(training_image, channel_axis=-1, denoise="off")
    rng = np.random.default_rng(0)
    image = rng.integers(0, 256, (300, 400, channel_count), dtype)
    mask = rng.random((300, 400)) < 0.9

    def apply_model(*, use_lookup_table):
        with override_limits(lookup_table_pixels_per_entry=0 if use_lookup_table else image.size):
            result = model.apply(image, as_is=True, channel_axis=-1, nodata=7, mask=mask)
            assert should_use_lookup_table(result.image) == use_lookup_table
            return [result.labels.compute(), result.table().pixels.to_numpy()]

    assert_outputs_equal(apply_model(use_lookup_table=True), apply_model(use_lookup_table=False))
