"""Training examples are a bounded sample of exactly the pixels that the user annotated."""

import json

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import shapely
import zarr
from scipy import ndimage
from support.vector_files import make_blank_image, make_georeferenced_image, write_shapes

import napari_pixelpeaks as pp
from napari_pixelpeaks.annotations.examples import MAX_PIXELS_PER_CLASS
from napari_pixelpeaks.annotations.sampling import read_examples
from napari_pixelpeaks.annotations.vector.sources import rasterize_shapes, read_shapes
from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.raster.class_info import ClassInfo

INSIDE_AND_OUTSIDE_POINTS = shapely.points([(5, 5), (500, 5)])


def to_label_array(examples, shape):
    """Return an array with the 1-based class index at each example pixel, and 0 elsewhere."""
    labels = np.zeros((1,) * (4 - len(shape)) + shape, int)
    labels[tuple(examples.coordinates.T)] = examples.class_indices + 1
    return labels.reshape(shape)


def make_features(geometries, **columns):
    """Return GeoJSON features whose properties are the rows of ``columns``."""
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    return [
        {"type": "Feature", "geometry": geometry.__geo_interface__, "properties": row}
        for geometry, row in zip(geometries, rows, strict=True)
    ]


@pytest.mark.parametrize("shape", [(70, 91), (5, 30, 43)])
def test_sparse_labels_are_fully_sampled_with_stroke_ids(shape):
    rng = np.random.default_rng(0)
    labels = rng.choice([0, 3, 80], shape, p=[0.8, 0.1, 0.1])
    examples = read_examples(labels, make_blank_image(*shape))
    assert [entry.code for entry in examples.classes] == [3, 80]
    np.testing.assert_array_equal(np.array([0, 3, 80])[to_label_array(examples, shape)], labels)
    footprint = np.ones((3,) * len(shape))
    components = sum(
        ndimage.label(labels == code, footprint)[0] * 100 + (labels == code) * code
        for code in (3, 80)
    )
    pairs = set(zip(components[labels > 0], examples.stroke_ids, strict=True))
    assert len(pairs) == len(np.unique(components)) - 1 == examples.stroke_ids.max() + 1
    assert read_examples(examples, make_blank_image(*shape)) is examples


def test_subsampling_is_chunk_independent_and_keeps_isolated_pixel():
    labels = np.zeros((900, 1100), np.uint8)
    labels[:700, 3:800] = 1
    labels[850, 1000] = 1
    labels[800:803, 20:90] = 2
    unchunked = read_examples(labels, make_blank_image(900, 1100))
    assert MAX_PIXELS_PER_CLASS / 4 < np.sum(unchunked.class_indices == 0) <= MAX_PIXELS_PER_CLASS
    assert np.sum(unchunked.class_indices == 1) == 210
    assert [0, 0, 850, 1000] in unchunked.coordinates.tolist()
    assert unchunked.stroke_ids.max() == 2
    np.testing.assert_array_equal(
        labels[tuple(unchunked.coordinates[:, 2:].T)], unchunked.class_indices + 1
    )
    chunked = read_examples(da.from_array(labels, (333, 205)), make_blank_image(900, 1100))
    np.testing.assert_array_equal(chunked.coordinates, unchunked.coordinates)
    np.testing.assert_array_equal(chunked.stroke_ids, unchunked.stroke_ids)


def test_only_written_chunks_of_huge_zarr_array_are_read(tmp_path):
    shape = (1_000_000, 1_000_000)
    labels = zarr.create_array(
        tmp_path / "strokes.zarr", shape=shape, chunks=(512, 512), dtype="u1"
    )
    labels[900_000, 510:514] = 4
    coordinates = read_examples(labels, make_blank_image(*shape)).coordinates
    assert coordinates.tolist() == [[0, 0, 900_000, x] for x in range(510, 514)]


def test_labels_layer_provides_names_colors_and_position():
    from napari.layers import Labels

    layer = Labels(
        np.array([[1, 0, 2]]),
        translate=(70_000, 50),
        features={"index": [1, 2], "name": ["water", "Class 2"]},
        colormap={1: "blue", 2: "red", None: "white"},
    )
    examples = read_examples(layer, make_blank_image(100_000, 100_000))
    assert examples.classes == (ClassInfo("water", "#0000ff", 1), ClassInfo(None, "#ff0000", 2))
    assert examples.coordinates[:, 2:].tolist() == [[70_000, 50], [70_000, 52]]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("shape", [(60, 80), (3, 60, 80)])
def test_small_shapes_sample_their_rasterized_pixels(seed, shape):
    rng = np.random.default_rng(seed)
    centers = shapely.points(rng.uniform(0, 60, (9, 2)))
    rings = shapely.difference(shapely.buffer(centers[:6], 13), shapely.buffer(centers[:6], 4))
    geometries = [*rings, shapely.box(10.5, 20.5, 30.5, 25.5), *centers[6:]]
    codes = np.arange(10) % 3 + 1
    source, image = make_features(geometries, kind=codes.tolist()), make_blank_image(*shape)
    expected = rasterize_shapes(read_shapes(source, image), image, codes).data
    np.testing.assert_array_equal(to_label_array(read_examples(source, image), shape), expected)


def test_huge_shapes_are_sampled_uniformly_in_runs():
    disc, small_box = shapely.Point(5e4, 5e4).buffer(4e4), shapely.box(5, 5, 7, 7)
    line = shapely.LineString([(0, 99_000), (99_000, 95_000)])
    source = make_features([disc, small_box, line], cover=["a", "a", "b"])
    examples = read_examples(source, make_blank_image(100_000, 100_000))
    assert np.bincount(examples.class_indices).tolist() == pytest.approx(
        [MAX_PIXELS_PER_CLASS] * 2, rel=0.05
    )
    assert np.sum(examples.stroke_ids == 1) == 4
    disc_pixels = examples.coordinates[examples.stroke_ids == 0, :1:-1] + 0.5
    assert shapely.contains_xy(disc, disc_pixels).all()
    assert disc_pixels.mean(axis=0) == pytest.approx([5e4, 5e4], rel=0.02)
    assert np.mean(np.diff(disc_pixels[:, 0]) == 1) > 0.8


def test_numeric_values_become_codes_and_text_becomes_names(tmp_path):
    points = shapely.points(np.arange(6) + 0.5, 0.5)
    path = write_shapes(tmp_path / "p.gpkg", points, cover=[" Water", "7", "water", "0", "2,0", ""])
    examples = read_examples(path, make_georeferenced_image())
    assert [(entry.code or None, entry.custom_name) for entry in examples.classes] == [
        (2, None),
        (7, None),
        (None, "Water"),
        (None, "0"),
    ]
    assert examples.class_indices.tolist() == [2, 1, 2, 3, 0]
    assert examples.files == (str(path),)


def test_qupath_classes_need_no_class_field(tmp_path):
    classifications = [
        {"name": "Tumor", "color": [200, 0, 0]},
        {"name": "Stroma", "colorRGB": -6895466},
        None,
    ]
    boxes = [shapely.box(x, 0, x + 2, 2) for x in (0, 10, 20)]
    (path := tmp_path / "a.geojson").write_text(
        json.dumps(make_features(boxes, classification=classifications))
    )
    examples = read_examples(path, make_blank_image())
    assert examples.classes == (ClassInfo("Tumor", "#c80000"), ClassInfo("Stroma", "#96c896"))
    assert len(examples.coordinates) == 8


def test_points_layer_classes_come_from_feature_or_color():
    from napari.layers import Points

    coordinates = [[1, 1], [2, 2], [3, 3]]
    by_color = read_examples(
        Points(coordinates, face_color=["red", "blue", "red"]), make_blank_image()
    )
    assert [entry.color for entry in by_color.classes] == ["#ff0000", "#0000ff"]
    by_name = read_examples(
        Points(coordinates, features={"kind": ["a", "a", "b"]}), make_blank_image()
    )
    assert by_name.classes == (ClassInfo("a"), ClassInfo("b"))
    assert by_color.class_indices.tolist() == [0, 1, 0]
    assert by_name.class_indices.tolist() == [0, 0, 1]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (
            make_features(INSIDE_AND_OUTSIDE_POINTS, cover=["wood", "lake"]),
            "no pixel of the class 'lake'",
        ),
        (make_features(INSIDE_AND_OUTSIDE_POINTS[1:], cover=["lake"]), "outside the image"),
        (
            make_features(INSIDE_AND_OUTSIDE_POINTS, a=["x", "y"], b=["u", "v"]),
            "class_field.*'a', 'b'",
        ),
        (np.full((40, 60), 0.5), "0.5"),
        (np.full((40, 60), -1), "-1"),
        (np.zeros((40, 60)), "no example"),
        (np.ones((41, 60)), r"\(41, 60\), does not fit"),
    ],
)
def test_invalid_examples_error_names_cause(source, message):
    with pytest.raises(InputError, match=message):
        read_examples(source, make_blank_image())


def test_class_name_keeps_leading_zeros():
    image = np.tile(np.repeat([10.0, 90.0], 20), (30, 1))
    points = pd.DataFrame({"row": 5, "col": [5, 35], "cover": ["007", "water"]})
    result = pp.segment(image, examples=points)
    assert {style.name: style.code for style in result.classes} == {"water": 1, "007": 7}
    assert result.renamed("007", "spy").accuracy(points).overall == 1
