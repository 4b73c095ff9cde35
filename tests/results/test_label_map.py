"""Background classes, cleanup and imported labels, with and without a model."""

import numpy as np
import pytest
import tifffile
from support.synthetic import make_region_image

import napari_pixelpeaks as pp
from napari_pixelpeaks.results.label_map import LabelMap, open_label_map
from napari_pixelpeaks.results.sources import CleanupStep

IMAGE, TRUTH = make_region_image(classes=5)


@pytest.fixture(scope="module")
def result():
    return pp.segment(IMAGE, n_classes=5, spacing="2 um")


def assert_table_matches_labels(label_map):
    labels, table = label_map.labels.compute(), label_map.table()
    counts = np.bincount(labels.ravel(), minlength=table.label.max() + 1)
    assert table.label.tolist() == [info.code for info in label_map.classes]
    assert table.pixels.tolist() == counts[table.label].tolist()
    np.testing.assert_allclose(table.share, counts[table.label] / counts[1:].sum())
    for label, mean in zip(table.label, table["mean_channel 2"], strict=True):
        assert not counts[label] or mean == pytest.approx(IMAGE[labels == label, 2].mean())


@pytest.mark.parametrize(
    "edit",
    [
        lambda result: result,
        lambda result: result.merged(1, 3),
        lambda result: result.styled(3, code=300).styled(1, code=2),
        lambda result: result.with_classes(1),
        lambda result: result.with_classes(2),
        lambda result: result.refit(seed=1),
    ],
)
def test_background_persists_through_edit(edit, result):
    edited = edit(result.without(2))
    np.testing.assert_array_equal(edited.labels == 0, result.labels == 2)
    assert_table_matches_labels(edited)


@pytest.mark.parametrize("class_count", [1, 2, 3, 4])
def test_class_count_excludes_background(class_count, result):
    assert result.without(2).with_classes(class_count).n_classes == class_count


def test_background_and_cleanup_commute(result, tmp_path):
    cleaned = result.cleaned(min_size=200)
    expected = np.where(cleaned.labels == 2, 0, cleaned.labels).compute()
    for edited in (cleaned.without(2), result.without(2).cleaned(min_size=200)):
        np.testing.assert_array_equal(edited.labels, expected)
        assert_table_matches_labels(edited)
    np.testing.assert_array_equal(tifffile.imread(edited.save(tmp_path / "labels.tif")), expected)


def test_cleanup_is_repeated_for_new_classes(result):
    cleaned = result.cleaned(min_size=30).with_classes(8)
    assert list(cleaned.phases)[-1] == "cleaned"
    expected = result.with_classes(8).cleaned(min_size=30)
    np.testing.assert_array_equal(cleaned.labels, expected.labels)


def test_cleanup_accepts_sizes_with_units():
    noisy = pp.segment(make_region_image(noise=40)[0], n_classes=5, denoise="off", spacing="2 um")
    cleaned = noisy.cleaned(majority="2.4 um", min_size="98 µm²")
    assert cleaned.source.cleanup_steps == (CleanupStep(majority=1, min_size=25),)
    np.testing.assert_array_equal(cleaned.labels, noisy.cleaned(1, 25).labels)
    for size, message in [("5 um", "not an area"), ("5 um3", "These sizes are areas")]:
        with pytest.raises(pp.InputError, match=message):
            noisy.cleaned(min_size=size)
    with pytest.raises(pp.InputError, match="spacing"):
        pp.segment(IMAGE).cleaned(min_size="1 ha")


def test_edited_labels_are_copied_measured_edited_and_saved(result, tmp_path):
    labels = result.labels.compute().astype(int)
    labels[:10] = 900
    labels[10:20] = 0
    labels[labels == 5] = 1
    imported, expected = result.renamed(1, "stroma").with_labels(labels), labels.copy()
    labels[:] = 1
    np.testing.assert_array_equal(imported.labels, expected)
    assert imported.table().name.tolist()[::5] == ["stroma", "Class 900"]
    assert imported.objects(classes=900).table().pixels.tolist() == [1280]

    edited = imported.renamed(900, "fold").merged(2, 3).without("fold").cleaned(majority=1)
    assert not edited.labels[:9].any()
    assert_table_matches_labels(imported)
    assert_table_matches_labels(edited)

    path = imported.save(tmp_path / "edited.tif")
    reloaded = result.with_labels(path)
    np.testing.assert_array_equal(reloaded.labels, expected)
    with pytest.raises(pp.InputError, match="input"):
        reloaded.save(path, overwrite=True)


def test_label_file_is_edited_and_measured_without_model(result, tmp_path):
    styled = result.renamed(1, "stroma").styled(2, code=80)
    label_map = open_label_map(str(styled.save(tmp_path / "labels.tif")), result.image)
    assert type(label_map) is LabelMap
    assert label_map.classes == styled.classes
    assert [info.code for info in label_map.classes if info.has_user_code] == [80]
    np.testing.assert_array_equal(label_map.labels, styled.labels)
    assert_table_matches_labels(label_map.merged(3, 4).without("stroma").cleaned(majority=1))


@pytest.mark.parametrize(
    "edit",
    [
        lambda result: result,
        lambda result: result.cleaned(majority=1),
        lambda result: result.with_labels(TRUTH),
    ],
    ids=["predicted", "cleaned", "imported"],
)
def test_labels_are_codes_of_source_clusters(edit, result):
    label_map = edit(result)
    clusters = label_map.source.to_dask().compute()
    assert clusters.dtype == np.uint8
    codes = label_map.cluster_codes[clusters[0, 0] - 1]
    np.testing.assert_array_equal(codes, label_map.labels)


def test_accuracy_scores_edited_labels_and_includes_background(result):
    labels = result.labels.compute()
    edited_labels = np.where(np.indices(labels.shape)[0] < 10, 1, labels)
    expected_accuracy = (edited_labels == labels).mean()
    assert result.with_labels(edited_labels).accuracy(labels).overall == expected_accuracy
    accuracy = result.without(1).accuracy(6 - labels)
    assert accuracy.overall == 1
    assert accuracy.per_class.mapped_area.sum() == 4 * labels.size
    trained = result.with_training_coordinates(np.array([[0, 0, 3, 4]]))
    assert "overlaps the examples" in repr(trained.accuracy(labels))


def test_means_ignore_nodata_under_edited_labels():
    image = IMAGE.astype(np.float32)
    image[:5] = np.nan
    table = pp.segment(image, channel_axis=-1).with_labels(np.ones(TRUTH.shape, int)).table()
    assert table["mean_channel 0"][0] == pytest.approx(IMAGE[5:, :, 0].mean())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda result: result.without(), "at least one"),
        (lambda result: result.without(1, 2, 3, 4, 5), "Not every class"),
        (lambda result: result.without(1).within(1), "is background"),
        (lambda result: result.within("sky"), "does not name"),
        (lambda result: result.with_labels(TRUTH[::2, ::2]), "does not fit"),
        (lambda result: result.with_labels(-TRUTH), "value of -5"),
        (lambda result: result.with_labels(np.arange(TRUTH.size).reshape(TRUTH.shape)), "zones"),
        (lambda result: result.with_labels(TRUTH).with_classes(2), "would undo"),
        (lambda result: result.save("labels.tif", zones=TRUTH), "is for a table"),
    ],
)
def test_invalid_call_is_rejected(call, message, result):
    with pytest.raises(pp.InputError, match=message):
        call(result)
