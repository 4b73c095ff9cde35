"""The class table: its frames, bands and units, and the pass that it shares with an export."""

import pickle
import weakref
from types import SimpleNamespace

import dask
import dask.array as da
import numpy as np
import pytest
import tifffile
from support.synthetic import ChunkedArray, make_region_image

import napari_pixelpeaks as pp
from napari_pixelpeaks.analysis.class_statistics import predict_class_statistics
from napari_pixelpeaks.pipeline.predict import make_cluster_predictor
from napari_pixelpeaks.raster.image import Image
from napari_pixelpeaks.raster.spill import SpillFile


@pytest.mark.parametrize("is_cleaned", [False, True])
def test_time_series_has_a_row_for_each_frame_and_class(is_cleaned):
    frames, _ = make_region_image((3, 48, 64), classes=3)
    result = pp.segment(da.from_array(frames, (2, 30, 40, 3)), axes="TYXC", spacing="0.5 um")
    if is_cleaned:
        result = result.cleaned(majority=1)
    table, labels = result.table(), result.labels.compute()
    assert table.frame.tolist() == np.repeat(range(3), result.n_classes).tolist()
    for row in table.to_dict("records"):
        class_pixels = frames[row["frame"]][labels[row["frame"]] == row["label"]]
        assert (row["pixels"], row["area"]) == (len(class_pixels), len(class_pixels) / 4)
        assert row["mean_channel 1"] == pytest.approx(class_pixels[:, 1].mean())
    np.testing.assert_allclose(table.groupby("frame").share.sum(), 1)
    mean_frame_table = result.table(by_frame=False)
    assert "frame" not in mean_frame_table
    assert mean_frame_table.area.sum() == pytest.approx(48 * 64 / 4)


def test_channel_that_is_constant_in_the_sample_is_still_measured(set_limits):
    set_limits(sample_pixels=4000)
    image = np.dstack([np.zeros((200, 200)), make_region_image((200, 200))[0]]).astype(np.float32)
    image[199, 0, 0], image[0, 199, 0] = 500, np.nan
    fitted = pp.segment(image, channel_axis=-1)
    assert fitted.notes == ("Left out, as constant in the sampled pixels: channel 0.",)
    for result in (fitted, fitted.model.apply(image, channel_axis=-1), fitted.cleaned(majority=1)):
        labels, table = result.labels.compute(), result.table()
        for channel in (0, 2):
            expected_means = [
                np.nanmean(image[labels == label, channel], dtype=float) for label in table.label
            ]
            np.testing.assert_allclose(table[f"mean_channel {channel}"], expected_means)


def test_note_lists_unused_ancillary_bands():
    image = Image(make_region_image()[0], "YXC", band_names=("red", "QA", "nir"), ancillary=(1,))
    assert "Set aside, as bad or auxiliary bands: QA." in pp.segment(image).notes[0]
    assert not pp.segment(image, channels=["red", "QA"]).notes


def test_unselected_bands_are_measured_except_alpha_and_ancillary():
    pixels, _ = make_region_image(channels=5)
    band_names = ("red", "QA", "nir", "alpha", "swir")
    image = Image(pixels, "YXC", band_names=band_names, ancillary=(1,), alpha=3)
    result = pp.segment(image, channels=["nir"])
    labels, swir = result.labels.compute(), pixels[..., 4]
    for table in (result.table(), result.model.apply(image).table(), result.table(zones=labels)):
        assert list(table.filter(like="mean_")) == ["mean_nir", "mean_red", "mean_swir"]
        expected_means = [swir[labels == label].mean() for label in table.label]
        np.testing.assert_allclose(table.mean_swir, expected_means)
    objects = result.objects(classes=1, diameter=12, shape=True)
    expected_mean = swir[np.asarray(objects.labels) == 1].mean()
    assert objects.table().mean_swir[0] == pytest.approx(expected_mean)


def test_mask_band_has_no_mean_column():
    image = Image(make_region_image()[0], "YXC", band_names=("red", "flags", "nir"))
    result = pp.segment(image, channels=["twice = 2 * nir"], mask="flags")
    assert list(result.table().filter(like="mean_")) == ["mean_twice", "mean_red", "mean_nir"]


def test_areas_use_the_requested_unit_and_appear_in_repr_once_counted():
    result = pp.segment(pp.samples.landscape((100, 100)).image, n_classes=1)
    assert " ha" not in repr(result)
    assert result.table()[["area", "unit"]].values.tolist() == [[1e6, "meter^2"]]
    assert result.table(unit="km2")[["area", "unit"]].values.tolist() == [[1, "km²"]]
    assert "100.0% or 100 ha" in repr(result)


def test_batch_table_disambiguates_file_names_and_retains_no_result(tmp_path):
    paths = [tmp_path / name for name in ("day1/a.tif", "day2/a.tif", "day2/b.tif")]
    for index, path in enumerate(paths):
        path.parent.mkdir(exist_ok=True)
        tifffile.imwrite(path, make_region_image((20 + index, 50))[0])
    model = pp.fit(paths)
    live_results = weakref.WeakSet()

    def apply_model(path):
        assert not live_results
        result = model.apply(path, spacing="1 mm", as_is=True)
        live_results.add(result)
        return result

    table = pp.batch_table(map(apply_model, [*paths, paths[2]]), unit="auto")
    expected_areas = {"day1/a.tif": 10, "day2/a.tif": 10.5, "b.tif": 11, "b.tif (2)": 11}
    units_per_square_centimeter = {"mm²": 100, "cm²": 1}[table.attrs["unit"]]
    areas = table.groupby("image").area.sum() / units_per_square_centimeter
    assert areas.to_dict() == pytest.approx(expected_areas)
    assert set(pp.batch_table({"control": apply_model(paths[0])}).image) == {"control"}


def test_statistics_are_equal_with_and_without_a_local_kernel():
    result = pp.segment(make_region_image()[0])
    image, max_label = result.image, result.model.max_classes
    predictor = make_cluster_predictor(result.model)
    unfused_predictor = SimpleNamespace(
        to_dask=predictor.to_dask, make_local_kernel=lambda image: None
    )
    np.testing.assert_array_equal(
        predict_class_statistics(image, image, predictor, max_label),
        predict_class_statistics(image, image, unfused_predictor, max_label),
    )


@pytest.mark.parametrize("sigma", [0, 1])
def test_tables_and_other_class_counts_read_no_pixels_after_an_export(
    sigma, tmp_path, set_limits, monkeypatch
):
    set_limits(min_tile_pixels=2000)
    source = ChunkedArray(make_region_image()[0], (32, 32, 3))
    result = pp.segment(Image(source, "YXC"), sigma=sigma)
    labels, two_class_labels = result.labels.compute(), result.with_classes(2).labels.compute()
    np.testing.assert_array_equal(tifffile.imread(result.save(tmp_path / "a.tif")), labels)
    unpickled_labels = pickle.loads(pickle.dumps(result.with_classes(2).labels))
    np.testing.assert_array_equal(unpickled_labels, two_class_labels)
    assert result.is_counted

    monkeypatch.delattr(Image, "read_window")
    assert result.table().pixels.tolist() == np.bincount(labels.ravel())[1:].tolist()
    two_class_path = result.with_classes(2).save(tmp_path / "b.tif")
    np.testing.assert_array_equal(tifffile.imread(two_class_path), two_class_labels)


@pytest.mark.parametrize("cache_size", [0, "1 GB"], ids=["disabled", "disk-full"])
def test_export_predicts_again_if_labels_cannot_be_cached(cache_size, tmp_path, monkeypatch):
    result = pp.segment(Image(ChunkedArray(make_region_image()[0], (32, 32, 3)), "YXC"))
    labels = result.labels.compute()
    monkeypatch.setattr(SpillFile, "write_array", lambda *_: None)
    with dask.config.set({"pixelpeaks.cache-size": cache_size}):
        np.testing.assert_array_equal(tifffile.imread(result.save(tmp_path / "a.tif")), labels)
    assert result.table().pixels.sum() == labels.size
