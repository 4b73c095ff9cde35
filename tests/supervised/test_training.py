"""Supervised classes, trained on a few strokes through the ``examples`` option."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from support.synthetic import ChunkedArray, compute_ari, make_texture_image

import napari_pixelpeaks as pp
from napari_pixelpeaks.clustering.classifier import Stage
from napari_pixelpeaks.pipeline.loading import load_image
from napari_pixelpeaks.raster.windows import make_full_window
from napari_pixelpeaks.results.preview import make_preview_predictor

STRIPE_COLORS = np.array(
    [[30, 30, 30], [220, 40, 40], [125, 125, 125], [40, 40, 220], [230, 230, 230]]
)
TEXTURE_CODES = np.array([0, 7, 300, 2])
"""The class code that the ``strokes`` fixture gives each texture, by its id in ``truth``."""


def make_stripe_image(seed=0):
    """Return five noisy horizontal stripes of 50 rows each, and the stripe index of each pixel."""
    truth = np.arange(250)[:, None].repeat(200, axis=1) // 50
    return np.random.default_rng(seed).normal(STRIPE_COLORS[truth], 4).astype(np.uint8), truth


def draw_strokes(shape, *strokes):
    """Return a label image with a stroke of 2 × 24 pixels for each (code, y, x)."""
    labels = np.zeros(shape, np.uint16)
    for code, y, x in strokes:
        labels[y : y + 2, x : x + 24] = code
    return labels


@pytest.fixture(scope="module")
def image():
    """Three textures with the same pixel colors, as 8-bit RGB."""
    return make_texture_image()[0]


@pytest.fixture(scope="module")
def truth():
    return make_texture_image()[1]


@pytest.fixture(scope="module")
def strokes(truth):
    return draw_strokes(truth.shape, (7, 40, 50), (300, 40, 300), (2, 210, 180))


@pytest.fixture(scope="module")
def result(image, strokes):
    return pp.segment(image, examples=strokes)


def test_one_stroke_per_class_labels_textures_with_its_code(truth, result):
    assert [style.code for style in result.classes] == [2, 7, 300]
    assert (result.labels.compute() == TEXTURE_CODES[truth]).mean() > 0.93
    assert result.model.context.radius > 0


def test_context_is_dropped_if_colors_suffice_unless_requested():
    truth = np.random.default_rng(0).integers(5, size=(120, 120))
    image = np.random.default_rng(1).normal(STRIPE_COLORS[truth], 4).astype(np.uint8)
    # Class 3 is a gray between the two shades of class 1, so they are not linearly separable.
    expected_labels = np.array([1, 2, 3, 2, 1])[truth]
    result = pp.segment(image, examples=np.where(np.arange(120) < 2, expected_labels, 0))
    assert result.model.context.radius == 0
    assert_array_equal(result.labels, expected_labels)
    assert result.refit(context=8).model.context.radius == 8


def test_saved_model_labels_other_images_without_examples(image, result, tmp_path):
    model = pp.load_model(result.model.save(tmp_path / "model.json"))
    assert_array_equal(model.apply(image).labels, result.labels)
    other_image, other_truth = make_texture_image(seed=1)
    labels = model.apply(other_image[::-1, ::-1]).labels
    assert compute_ari(labels, other_truth[::-1, ::-1]) > 0.8


def test_training_is_independent_of_chunks(image, strokes, result, set_limits):
    set_limits(neighborhood_block_bytes=1 << 17)
    chunked_result = pp.segment(
        da.from_array(image, (70, 90, 3)), channel_axis=-1, examples=da.from_array(strokes, 41)
    )
    assert_array_equal(chunked_result.confidence, result.confidence)


def test_refit_with_other_examples_equals_a_new_fit(image, strokes, result):
    more_strokes = strokes + draw_strokes(strokes.shape, (7, 360, 20))
    expected = pp.segment(image, examples=more_strokes)
    assert_array_equal(result.refit(examples=more_strokes).confidence, expected.confidence)
    assert_array_equal(result.refit(examples=None).labels, pp.segment(image).labels)


def test_refit_reads_only_the_chunks_around_a_new_stroke(image, strokes):
    source_array = ChunkedArray(image, (64, 64, 3))
    result = pp.segment(pp.Image(source_array, "YXC"), examples=strokes, context=16)
    source_array.reads[:] = 0
    result.refit(discover=True)
    assert not source_array.reads.any()

    result.refit(examples=strokes + draw_strokes(strokes.shape, (7, 350, 20)))
    assert 0 < source_array.reads[-2:, :2].sum() == source_array.reads.sum() <= 4


def test_refit_returns_a_public_model(result):
    assert type(result.model) is type(result.refit(examples=None).model) is pp.Model


def test_small_stroke_corrects_a_misclassified_region():
    image, truth = make_stripe_image()
    strokes = np.select([truth == 0, truth == 4], [1, 2])
    other_code = 3 - int(pp.segment(image, examples=strokes).labels[75, 100])
    strokes[75, 100:104] = other_code
    labels = pp.segment(image, examples=strokes).labels.compute()
    assert (labels[truth == 1] == other_code).mean() > 0.95
    assert (labels == strokes)[strokes > 0].mean() > 0.99


def test_where_to_mark_points_to_the_unlabeled_stripe():
    image, truth = make_stripe_image()
    strokes = draw_strokes(truth.shape, (1, 20, 50), (2, 70, 50), (3, 170, 50), (4, 220, 50))
    assert truth[pp.segment(image, examples=strokes).where_to_mark] == 2
    assert pp.segment(image).where_to_mark is None


def test_unlabeled_classes_are_discovered_only_on_request():
    image, truth = make_stripe_image()
    strokes = draw_strokes(truth.shape, (2, 20, 50), (4, 70, 50))
    assert np.unique(pp.segment(image, examples=strokes).labels.compute()).tolist() == [2, 4]
    labels = pp.segment(image, examples=strokes, discover=True).labels.compute()
    assert compute_ari(labels, truth) > 0.99
    assert (labels[20, 0], labels[70, 0]) == (2, 4)


def test_single_class_implies_discovery():
    image, truth = make_stripe_image()
    labels = pp.segment(image, examples=draw_strokes(truth.shape, (9, 120, 50))).labels.compute()
    assert compute_ari(labels, truth) > 0.99
    assert labels[120, 0] == 9


def test_unlabeled_texture_is_discovered_although_its_colors_are_labeled(image, truth, strokes):
    examples = np.where(truth == 3, 0, strokes)
    labels = pp.segment(image, examples=examples, discover=True).labels.compute()
    assert (labels[20, 20], labels[20, 360]) == (7, 300)
    assert np.isin(labels[truth == 3], [7, 300]).mean() < 0.1


def test_text_class_field_names_the_classes_of_several_images(tmp_path):
    first_image, second_image = make_stripe_image()[0][:150], make_stripe_image(1)[0][100:]
    points = {"first.csv": [(9, 20, "Dark"), (9, 70, "red")], "second.csv": [(9, 70, "blue")]}
    for name, rows in points.items():
        pd.DataFrame(rows, columns=["x", "y", "cover"]).to_csv(tmp_path / name, index=False)
    model = pp.fit(
        [first_image, second_image, first_image],
        examples=[tmp_path / "first.csv", tmp_path / "second.csv", None],
        class_field="cover",
    )
    names = {style.code: style.name for style in model.classes}
    labels = model.apply(make_stripe_image(2)[0]).labels.compute()
    assert [names[code] for code in labels[[20, 70, 170], 150]] == ["Dark", "red", "blue"]


def test_refit_with_another_stroke_keeps_names_and_merges(strokes, result):
    edited_result = result.renamed(2, "sparse").styled(7, color="#123456").merged(7, 300)
    more_strokes = strokes + draw_strokes(strokes.shape, (2, 250, 180))
    assert edited_result.refit(examples=more_strokes).classes == edited_result.classes


def test_table_and_cleanup_support_examples(result):
    _, expected_counts = np.unique(result.labels.compute(), return_counts=True)
    assert result.table().pixels.tolist() == expected_counts.tolist()
    assert len(result.cleaned(min_size=500).objects()) == 3


def test_confidence_is_higher_where_labels_are_correct(truth, result):
    confidence = result.confidence.compute()
    is_correct = result.labels.compute() == TEXTURE_CODES[truth]
    assert confidence[is_correct].mean() > confidence[~is_correct].mean() + 0.2
    assert confidence.min() >= 0
    assert confidence.max() <= 1


def test_strokes_in_one_slice_label_a_volume():
    truth = np.where(np.indices((40, 48, 48)).sum(axis=0) > 66, 2, 1)
    volume = np.random.default_rng(0).normal(truth, 1).astype(np.float32)
    strokes = np.zeros_like(truth)
    strokes[20, 8:12, 4:20] = 1
    strokes[20, 36:40, 28:44] = 2
    labels = pp.segment(volume, channel_axis=None, examples=strokes).labels.compute()
    assert (labels == truth).mean() > 0.9


def test_preview_of_a_pyramid_level_agrees_with_full_resolution(image, strokes):
    downsampled_image = image.reshape(96, 4, 96, 4, 3).mean(axis=(1, 3)).astype(np.uint8)
    pyramid = load_image(image).with_pyramid([load_image(downsampled_image)])
    result = pp.segment(pyramid, examples=strokes)
    level = result.image.pyramid[0]
    predictor = make_preview_predictor(result, Stage.EXPANDED, level)
    preview = predictor.predict_window(level, make_full_window(level.grid_shape))
    assert (preview[0, 0] == result.phases["expanded"][2::4, 2::4].compute()).mean() > 0.9


def test_class_without_a_valid_pixel_is_rejected(image, truth, strokes):
    with pytest.raises(pp.InputError, match="class 300 have no valid pixel"):
        pp.segment(image, examples=strokes, mask=truth != 2)


@pytest.mark.parametrize("options", [{"discover": True}, {"class_field": "cover"}])
def test_supervised_options_require_examples(options):
    with pytest.raises(pp.InputError, match="Pass `examples` too"):
        pp.segment(np.eye(20), **options)


def test_examples_list_must_match_the_image_count(image, strokes):
    with pytest.raises(pp.InputError, match="3 images and 2 sets of examples"):
        pp.fit([image] * 3, examples=[strokes, None])


@pytest.mark.parametrize("source_type", ["array", "table", "layer"])
def test_examples_and_zones_of_the_uncropped_image_align_with_a_crop(source_type, tmp_path):
    image, truth = make_stripe_image()
    mask = np.zeros(truth.shape, bool)
    mask[125:, 100:] = True
    table = pd.DataFrame({"row": [130, 170, 220], "col": 150, "class": [3, 4, 5]})
    if source_type == "array":
        examples = np.zeros(truth.shape, int)
        examples[table["row"], table["col"]] = table["class"]
    elif source_type == "table":
        examples = tmp_path / "points.csv"
        table.to_csv(examples, index=False)
    else:
        from napari.layers import Points

        examples = Points(table[["row", "col"]].to_numpy(), features=table[["class"]])
    result = pp.segment(image, mask=mask, crop=True, examples=examples)
    assert_array_equal(result.labels, truth[125:, 100:] + 1)
    zonal_table = result.table(zones=truth + 1)
    assert zonal_table.zone.tolist() == zonal_table.label.tolist() == [3, 4, 5]
