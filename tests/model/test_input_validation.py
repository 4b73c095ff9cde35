"""How a model reads and labels an image that differs from the fitted ones."""

import pickle

import dask.array as da
import numpy as np
import pytest
import tifffile
from support.synthetic import compute_ari, make_region_image

import napari_pixelpeaks as pp

IMAGE, TRUTH = make_region_image(classes=4, channels=4)
CHANNELS_LAST = {"channel_axis": -1}


@pytest.fixture
def fit_and_reload(tmp_path):
    """Return a function that fits a model, saves it and loads it again."""

    def fit_model(image, **options):
        model = pp.fit(image, **CHANNELS_LAST, **options)
        return pp.load_model(model.save(tmp_path / "model.json", overwrite=True))

    return fit_model


def apply_model(model, image, **options):
    return model.apply(image, **CHANNELS_LAST, **options)


@pytest.mark.parametrize(
    ("image", "factor"), [(IMAGE / np.float32(255), 10_000), (IMAGE.astype(np.uint16), 4)]
)
def test_rescaled_image_gets_same_labels(image, factor, fit_and_reload):
    model = fit_and_reload(image, levelling=True)
    expected, result = apply_model(model, image).labels, apply_model(model, image * factor)
    np.testing.assert_array_equal(result.labels, expected)
    assert f"a gain of {1 / factor:g}" in result.notes[0]
    updated_model = model.updated(image * factor, **CHANNELS_LAST)
    np.testing.assert_array_equal(apply_model(updated_model, image).labels, expected)
    assert apply_model(model, image * factor, as_is=True).image.preprocessing.is_identity


@pytest.mark.parametrize("factor", [1e-4, 1e4])
def test_other_units_without_matching_gain_are_rejected(factor, fit_and_reload):
    model = fit_and_reload(IMAGE.astype(np.float32))
    other_image = make_region_image(classes=2, channels=4, seed=5)[0] ** 2.0
    for method in (model.apply, model.updated):
        with pytest.raises(pp.InputError, match="fitted to values in other units"):
            method(other_image.astype(np.float32) / 200 * factor, **CHANNELS_LAST)


@pytest.mark.parametrize("factor", [1 / 255, 16, 257])
def test_other_units_are_rejected_without_levelling(factor, fit_and_reload):
    image = IMAGE.astype(np.float32)
    with pytest.raises(pp.InputError, match=r"in other units.*levelling=True"):
        fit_and_reload(image).apply(image * np.float32(factor))


def test_gain_is_reported_and_not_applied(fit_and_reload):
    image = IMAGE.astype(np.uint16)
    model = fit_and_reload(image)
    result = model.apply(image * 2)
    assert result.image.preprocessing.normalization is None
    assert "levelling=True" in result.notes[0]
    assert model.updated(image * 2).n_classes > model.n_classes


def test_dark_scene_in_same_units_is_not_rejected(fit_and_reload):
    land = IMAGE.astype(np.uint16) * np.array([1, 5, 10, 20], np.uint16)
    water = np.random.default_rng(0).normal([250, 200, 100, 50], 5, (64, 64, 4))
    assert not fit_and_reload(land).apply(water.astype(np.uint16)).labels.any()


@pytest.mark.parametrize(("dtype", "factor"), [(np.uint8, 1), (np.uint16, 16)])
def test_dark_frame_is_unclassified_and_not_rejected(dtype, factor, fit_and_reload):
    model = fit_and_reload((IMAGE // 2 + 100).astype(dtype) * factor)
    result = model.apply(np.random.default_rng(0).integers(0, 4, IMAGE.shape, dtype))
    assert not result.labels.any()
    assert "are unclassified" in result.notes[-1]


def test_dim_8_bit_image_is_not_rejected(fit_and_reload):
    image = (IMAGE // 2 + 100).astype(np.uint8)
    assert "are unclassified" in fit_and_reload(image).apply(image // 12).notes[-1]


def make_mostly_foreign_image():
    """Return `IMAGE` with a new class in 3/4 of its columns, and the mask of that class."""
    is_foreign = np.broadcast_to(np.arange(IMAGE.shape[1]) >= IMAGE.shape[1] // 4, TRUTH.shape)
    foreign_values = np.random.default_rng(0).normal([245, 5, 245, 5], 1, IMAGE.shape)
    return np.where(is_foreign[..., None], foreign_values, IMAGE).astype(IMAGE.dtype), is_foreign


@pytest.mark.parametrize("options", [{}, {"context": 4}, {"examples": [TRUTH]}], ids=list("pce"))
def test_out_of_range_pixels_are_unclassified_and_counted(options, fit_and_reload):
    model = fit_and_reload([IMAGE], **options)
    image, is_foreign = make_mostly_foreign_image()
    result = model.apply(image)
    labels = result.labels.compute()
    np.testing.assert_array_equal(labels == 0, is_foreign)
    nearest_labels = model.apply(image, as_is=True).labels.compute()
    np.testing.assert_array_equal(labels, np.where(is_foreign, 0, nearest_labels))
    assert f"{is_foreign.sum():,} pixels (75%)" in result.notes[-1]
    last_row = result.table().iloc[-1]
    assert last_row[["label", "name", "pixels"]].tolist() == [0, "unclassified", is_foreign.sum()]
    assert last_row["share"] == pytest.approx(is_foreign.mean())
    assert result.outliers == is_foreign.sum()
    chunked_result = model.apply(da.from_array(image, (37, 41, -1)))
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(chunked_result)).labels, labels)


def test_repr_fractions_include_unclassified_pixels(fit_and_reload):
    result = fit_and_reload(IMAGE).apply(make_mostly_foreign_image()[0])
    for row in result.table().itertuples():
        assert f"{row.name} {row.share:.1%}" in repr(result)


def test_tables_distinguish_unclassified_from_masked_pixels(fit_and_reload):
    image, is_foreign = make_mostly_foreign_image()
    rows = np.indices(TRUTH.shape)[0]
    result = fit_and_reload(IMAGE).apply(image, mask=rows >= 10)
    expected_counts = [is_foreign[10:30].sum(), is_foreign[30:].sum()]
    table = result.table(zones=1 + (rows >= 30))
    assert table.query("label == 0")["pixels"].tolist() == expected_counts
    wide_table = result.table(zones=1 + (rows >= 30), wide=True)
    np.testing.assert_allclose(wide_table["share_unclassified"], is_foreign.mean())
    cleaned_table = result.cleaned(majority=1).table(means=False)
    assert cleaned_table["pixels"].iloc[-1] == sum(expected_counts)
    assert cleaned_table["pixels"].sum() == (rows >= 10).sum()
    assert result.accuracy(TRUTH).overall is not None


def test_updated_model_classifies_out_of_range_image(fit_and_reload):
    model = fit_and_reload(IMAGE)
    other_image, truth = make_region_image(classes=3, channels=4, seed=3)
    assert "are unclassified" in apply_model(model, other_image).notes[-1]
    updated_model = model.updated(other_image, **CHANNELS_LAST)
    assert compute_ari(apply_model(updated_model, other_image).labels, truth) > 0.99


def test_scene_of_another_season_is_mostly_unclassified(data):
    first_path, second_path = sorted((data / "studies/chiapas").glob("*.gtif"))
    model = pp.fit(first_path, channels=range(7))
    clear_sky_mask = pp.Mask(pp.open_image(second_path).data[7:8, :, :][0], [0, 1])
    table = model.apply(second_path, mask=clear_sky_mask).table()
    assert table.set_index("name")["share"]["unclassified"] > 0.5


def test_background_offset_is_labeled_and_reported(data):
    image = tifffile.imread(data / "images/human_ht29_cc0/d0.tif").astype(np.int16)
    model = pp.fit([image], n_classes=2)
    assert (model.apply(image - 5).labels == model.apply(image).labels).mean() > 0.95
    assert "offset" in model.apply(image + 10).notes[0]


def test_model_remembers_axes(tmp_path):
    planes = np.moveaxis(IMAGE, -1, 0)
    path = tmp_path / "planes.tif"
    tifffile.imwrite(path, planes, imagej=True, metadata={"axes": "ZYX"})
    model = pp.load_model(pp.fit([path], channel_axis=0).save(tmp_path / "model.json"))
    for source in (path, planes, pp.Image(IMAGE, "YXC")):
        assert compute_ari(model.apply(source).labels, TRUTH) > 0.99
    assert model.updated(path).n_classes == model.n_classes


@pytest.mark.parametrize("band_names", [None, ("a", "b", "c", "d", "SCL")])
def test_model_remembers_band_mask(band_names, tmp_path):
    rows, columns = np.indices(TRUTH.shape)

    def make_scene(is_clear):
        bands = np.dstack([IMAGE, np.where(is_clear, 4, 9).astype(IMAGE.dtype)])
        return pp.Image(bands, "YXC", band_names=band_names)

    band = "SCL" if band_names else 4
    model = pp.fit([make_scene(rows > 5)], mask=band, mask_values=np.array([4, 5]))
    model = pp.load_model(model.save(tmp_path / "model.json"))
    scene = make_scene(rows < 40)
    for mask, expected in (
        (None, rows < 40),
        (columns < 30, (rows < 40) & (columns < 30)),
        (pp.Mask(band, 9), rows >= 40),
        ([], rows >= 0),
    ):
        np.testing.assert_array_equal(model.apply(scene, mask=mask).labels > 0, expected)
    result = model.apply(pp.Image(IMAGE, "YXC", band_names=band_names and band_names[:4]))
    assert result.labels.all()
    assert f"masked by the band {band!r}" in result.notes[0]


def test_gray_rgb_model_accepts_one_channel():
    gray = IMAGE[..., 0].astype(np.uint8)
    result = pp.segment(np.dstack([gray] * 3))
    np.testing.assert_array_equal(result.model.apply(gray).labels, result.labels)
    assert not result.model.apply(gray, nodata=gray[0, 0]).labels[0, 0]


def test_gray_model_accepts_only_gray_rgb():
    gray = IMAGE[..., 0].astype(np.uint8)
    result = pp.segment(gray)
    np.testing.assert_array_equal(result.model.apply(np.dstack([gray] * 3)).labels, result.labels)
    with pytest.raises(pp.InputError, match="has 3 channels"):
        result.model.apply(IMAGE[..., :3].astype(np.uint8))


def test_apply_accepts_more_noise_or_small_offset(fit_and_reload):
    model = fit_and_reload(IMAGE)
    for image in (make_region_image(classes=4, channels=4, noise=12)[0], IMAGE + 6):
        assert compute_ari(apply_model(model, image).labels, TRUTH) > 0.95


def test_crop_is_labeled_without_normalization(fit_and_reload):
    model = fit_and_reload(IMAGE)
    labels = apply_model(model, IMAGE).labels.compute()
    for window in (np.s_[:20, :20], np.s_[40:, 90:], np.s_[:, :40]):
        result = apply_model(model, IMAGE[window])
        assert not result.notes
        np.testing.assert_array_equal(result.labels, labels[window])


def test_model_remembers_nodata_value(fit_and_reload):
    image = np.where(TRUTH[..., None] == 1, 0, IMAGE)
    model = fit_and_reload(image, nodata=0)
    for variant in (image, image.astype(np.float32)):
        np.testing.assert_array_equal(apply_model(model, variant).labels == 0, TRUTH == 1)
    assert model.updated(image, **CHANNELS_LAST).n_classes == model.n_classes
    assert apply_model(model, image, nodata=255).labels.all()


def test_filter_radii_keep_their_physical_size(fit_and_reload):
    model = fit_and_reload(IMAGE, sigma=2, spacing="0.25 um")

    def compute_x_halo(spacing):
        image = apply_model(model, IMAGE, spacing=spacing).image
        return model.classifier.embedding.features.compute_halo(image)[-1]

    assert list(map(compute_x_halo, ("250 nm", "0.5 um", "0.125 um", None))) == [6, 3, 12, 6]
    result = apply_model(model, IMAGE[::2, ::2], spacing="0.5 um")
    assert "Radii keep their physical size" in result.notes[0]
    assert (result.labels == apply_model(model, IMAGE).labels[::2, ::2]).mean() > 0.95
    with pytest.raises(pp.InputError, match="filters would span 500 pixels"):
        compute_x_halo("1 nm")
