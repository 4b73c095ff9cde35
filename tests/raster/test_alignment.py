"""Alignment of masks, bands and reference labels by georeferencing or by layer transform."""

import pickle

import numpy as np
import pytest
import tifffile
from affine import Affine
from napari import layers
from rasterio.warp import transform as transform_coordinates
from support.raster_files import (
    UTM,
    make_north_up_transform,
    make_random_array,
    read_valid_mask,
    read_values,
    write_raster,
)

import napari_pixelpeaks as pp
from napari_pixelpeaks.annotations.raster import align_annotation, read_annotation
from napari_pixelpeaks.cli import main
from napari_pixelpeaks.diagnostics.metrics import compare
from napari_pixelpeaks.pipeline.loading import load_image

CLASSES = (make_random_array(8, 10) % 3 + 1).repeat(12, 0).repeat(12, 1)
PIXELS = CLASSES * np.uint8(60) + make_random_array(96, 120) % 5
LEFT_MASK, TOP_MASK = np.indices(PIXELS.shape)[1] < 70, np.indices(PIXELS.shape)[0] < 50


def reproject_pointwise(source, source_transform, source_crs, shape, target_transform, crs):
    """Reference implementation: look up `source` at the exactly projected center of each pixel."""
    rows, columns = np.indices(shape).reshape(2, -1) + 0.5
    x, y = map(
        np.array, transform_coordinates(crs, source_crs, *(target_transform @ (columns, rows)))
    )
    column, row = np.floor(~source_transform @ (x, y)).astype(int)
    is_inside = (row >= 0) & (row < source.shape[0]) & (column >= 0) & (column < source.shape[1])
    return np.where(is_inside, source[row * is_inside, column * is_inside], 0).reshape(shape)


def sample_layer_pointwise(layer, image):
    """Reference implementation: look up `layer` at each pixel of `image` through napari."""
    values = np.zeros(image.data.shape, layer.data.dtype)
    for index in np.ndindex(values.shape):
        layer_index = np.floor(layer.world_to_data(image.data_to_world(index)) + 0.5).astype(int)
        if np.all((layer_index >= 0) & (layer_index < layer.data.shape)):
            values[index] = layer.data[tuple(layer_index)]
    return values


@pytest.fixture
def scene_path(tmp_path):
    """Return the path of a GeoTIFF of `PIXELS`, with 10 m pixels in UTM."""
    return write_raster(tmp_path / "scene.tif", PIXELS)


def test_compare_aligns_shifted_reference(scene_path, tmp_path):
    shifted = np.pad(CLASSES[:, 40:], [(0, 0), (0, 40)], constant_values=1)
    reference_path = write_raster(
        tmp_path / "truth.tif", shifted, transform=make_north_up_transform(left=500_400)
    )
    result = pp.segment(scene_path)
    for labels in (result, result.save(tmp_path / "classes.tif")):
        scores = compare(labels, reference_path)
        assert (scores.ari, scores.per_class["pixels"].sum()) == (1, 96 * 80)


@pytest.mark.parametrize(
    ("crs", "source_transform"),
    [
        ("EPSG:4326", Affine(1e-4, 0, 15.002, 0, -1e-4, 36.144)),
        ("EPSG:32634", make_north_up_transform(7, left=-40_000, top=4_016_500)),
        (UTM, make_north_up_transform(15) @ Affine.rotation(25)),
    ],
)
def test_mask_is_warped_from_other_crs_or_rotation(scene_path, tmp_path, crs, source_transform):
    classes = make_random_array(90, 100) % 4
    path = write_raster(tmp_path / "other.tif", classes, crs=crs, transform=source_transform)
    expected = reproject_pointwise(
        classes, source_transform, crs, PIXELS.shape, make_north_up_transform(), UTM
    )
    assert expected.any()
    image = pickle.loads(pickle.dumps(load_image(scene_path, mask=path, mask_values=2)))
    assert np.mean(read_valid_mask(image) != (expected == 2)) < 0.001
    np.testing.assert_array_equal(image.masks[0][13:57, 29:], read_valid_mask(image)[13:57, 29:])
    assert compare(write_raster(tmp_path / "labels.tif", expected), path).ari > 0.995


def test_stack_reprojects_band_to_finest_grid(scene_path, tmp_path):
    band, source_transform = make_random_array(60, 80), Affine(2e-4, 0, 14.999, 0, -2e-4, 36.146)
    path = write_raster(tmp_path / "other.tif", band, crs="EPSG:4326", transform=source_transform)
    expected = reproject_pointwise(
        band, source_transform, "EPSG:4326", PIXELS.shape, make_north_up_transform(), UTM
    )
    assert np.mean(read_values(load_image([path, scene_path]))[0] != expected) < 0.001


def test_global_raster_is_reprojected_with_wrapped_longitudes(tmp_path):
    globe, source_transform = make_random_array(90, 180), Affine(2, 0, 0, 0, -2, 90)
    path = write_raster(tmp_path / "globe.tif", globe, crs="EPSG:4326", transform=source_transform)
    centered_globe = np.roll(globe, 90, axis=1)
    centered_transform = Affine(2, 0, -180, 0, -2, 90)
    for crs, target_transform in (
        ("EPSG:3413", make_north_up_transform(6e4, -3.01e6, 3e6)),
        ("EPSG:4326", centered_transform),
    ):
        target = load_image(
            write_raster(tmp_path / "a.tif", globe, crs=crs, transform=target_transform)
        )
        aligned = align_annotation(read_annotation(path, "zones", target), target)
        expected = reproject_pointwise(
            centered_globe, centered_transform, "EPSG:4326", globe.shape, target_transform, crs
        )
        assert np.mean(aligned.data[:] != expected) < 0.005


def test_alignment_rejects_disjoint_images(scene_path, tmp_path):
    distant_path = write_raster(tmp_path / "far.tif", CLASSES, crs="EPSG:32620")
    with pytest.raises(pp.InputError, match="do not overlap"):
        compare(scene_path, distant_path)
    with pytest.raises(pp.InputError, match="do not overlap"):
        load_image(layers.Image(PIXELS), mask=layers.Labels(CLASSES, translate=(500, 0)))


@pytest.mark.parametrize(
    ("shape", "layer_transform"),
    [
        ((20, 24), {"scale": (2, 3), "translate": (16, 11)}),
        ((10, 12), {"scale": (2, 3), "translate": (14, 8)}),
        ((7, 9), {"scale": (4.1, 5.3), "translate": (7, 9)}),
        ((30, 30), {"rotate": 20, "translate": (20, 10), "shear": [0.2]}),
        ((3, 20, 24), {"scale": (2.1, 2, 3), "translate": (1, 10, 5)}),
        ((9, 30, 30), {"rotate": (10, 20, 30), "translate": (0, 10, 5)}),
    ],
)
def test_layer_alignment_matches_napari_transforms(shape, layer_transform):
    leading_shape = (6,) * (len(shape) - 2)
    image = layers.Image(make_random_array(*leading_shape, 20, 24), scale=(2, 3), translate=(10, 5))
    mask_layer = layers.Labels(make_random_array(*shape) % 3, **layer_transform)
    expected = sample_layer_pointwise(mask_layer, image)
    np.testing.assert_array_equal(read_valid_mask(load_image(image, mask=mask_layer)), expected > 0)
    assert compare(layers.Labels(expected, scale=(2, 3), translate=(10, 5)), mask_layer).ari == 1


def test_layer_in_other_unit_is_aligned_on_every_level():
    image = layers.Image([PIXELS, PIXELS[::2, ::2]], multiscale=True, units="um")
    mask_layer = layers.Labels(np.ones((50, 70), int), scale=(1e3, 1e3), units="nm")
    finest, coarser = load_image(image, mask=mask_layer).levels
    np.testing.assert_array_equal(read_valid_mask(finest), LEFT_MASK & TOP_MASK)
    np.testing.assert_array_equal(read_valid_mask(coarser), (LEFT_MASK & TOP_MASK)[::2, ::2])


def test_layer_with_default_transform_is_aligned_by_index():
    default_layer, scaled_layer = (
        layers.Labels(LEFT_MASK.astype(int), scale=(step, step)) for step in (1, 0.25)
    )
    for image, mask_layer in (
        (layers.Image(PIXELS, scale=(3, 3)), default_layer),
        (PIXELS, scaled_layer),
    ):
        np.testing.assert_array_equal(
            read_valid_mask(load_image(image, mask=mask_layer)), LEFT_MASK
        )


def test_multiple_masks_are_intersected(scene_path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, mask in {"left": LEFT_MASK, "top": TOP_MASK, "classes": CLASSES}.items():
        tifffile.imwrite(f"{name}.tif", mask.astype(np.uint8))
    expected = LEFT_MASK & TOP_MASK & (CLASSES != 2)
    masks = ["left.tif", pp.Mask(CLASSES, values=[1, 3]), TOP_MASK]
    np.testing.assert_array_equal(read_valid_mask(load_image(scene_path, mask=masks)), expected)
    np.testing.assert_array_equal(
        read_valid_mask(load_image(scene_path, mask=LEFT_MASK.tolist())), LEFT_MASK
    )
    flags = "--mask left.tif --mask classes.tif --mask-values 1,3 --mask top.tif -q"
    assert main(f"segment scene.tif out.tif {flags}".split()) == 0
    np.testing.assert_array_equal(tifffile.imread("out.tif") > 0, expected)
    with pytest.raises(pp.InputError, match="which mask"):
        load_image(scene_path, mask=[LEFT_MASK, CLASSES], mask_values=1)


def test_fit_applies_one_mask_per_image():
    masks = [CLASSES == 1, CLASSES == 2]
    assert pp.fit([PIXELS, PIXELS], mask_each=masks).n_classes == 2
    assert pp.fit([PIXELS, PIXELS], fit_mask_each=[masks[0], None]).n_classes == 3
