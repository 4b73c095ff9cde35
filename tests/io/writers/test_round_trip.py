"""Every raster writer preserves labels and metadata, as read back by third-party libraries."""

import json

import numpy as np
import pytest
import rasterio
import tifffile
import zarr
from support.label_maps import (
    CLASSES,
    MAP_GEOMETRY,
    PROVENANCE,
    WRITERS,
    export_labels,
    make_label_raster,
    make_random_labels,
    read_ome_metadata,
    read_pyramid_levels,
)

from napari_pixelpeaks.diagnostics.metrics import compare
from napari_pixelpeaks.io.export import save_labels
from napari_pixelpeaks.io.open import open_image
from napari_pixelpeaks.io.readers.labels import read_saved_labels
from napari_pixelpeaks.raster.class_info import ClassInfo
from napari_pixelpeaks.raster.geometry import Geometry

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

LOSSLESS_WRITERS = [writer for writer in WRITERS if writer != "png"]
SPECIAL_CHARACTER_NAMES = ("</Item><x a='1'>", '&amp; & "]]>', "=1+1 森林", "a\x00b\nc")
MANY_CLASSES = tuple(CLASSES[code % 3]._replace(code=code) for code in range(1, 301))


def read_names_and_provenance(writer, path):
    if writer == "ome-zarr":
        attributes = zarr.open_group(path / "labels/pixelpeaks", mode="r").attrs
        names = [row["name"] for row in attributes["ome"]["image-label"]["properties"]]
        return names, attributes["pixelpeaks"]
    if writer == "cog":
        with rasterio.open(path) as dataset:
            metadata = {key.lower().replace("_", " "): text for key, text in dataset.tags().items()}
    elif writer == "imagej":
        with tifffile.TiffFile(path) as tiff:
            lines = tiff.imagej_metadata["Info"].split("\n")
        metadata = dict(line.split(" = ", 1) for line in lines)
    else:
        entries = read_ome_metadata(path).structured_annotations[0].value.ms
        metadata = {entry.k: entry.value for entry in entries}
    names = [text for key, text in metadata.items() if key.startswith("class ")]
    return names, json.loads(metadata["pixelpeaks"])


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize(
    ("shape", "chunks"),
    [
        ((1, 1), 1),
        ((37, 53), 20),
        ((1101, 1303), ((1, 700, 13, 387), (600, 1, 702))),
        ((1101, 1303), (37, -1)),
    ],
    ids=["pixel", "small", "uneven", "strips"],
)
def test_labels_and_pyramid_round_trip(writer, shape, chunks, tmp_path):
    labels = make_random_labels(shape) | 1
    levels = read_pyramid_levels(writer, export_labels(writer, tmp_path, labels, chunks=chunks))
    has_pyramid = shape[0] > 512 and writer not in ("imagej", "png")
    assert len(levels) == (3 if has_pyramid else 1)
    for level, pixels in enumerate(levels):
        np.testing.assert_array_equal(pixels, labels[:: 2**level, :: 2**level], strict=True)


@pytest.mark.parametrize("writer", LOSSLESS_WRITERS)
@pytest.mark.parametrize("dtype", [np.uint16, np.uint32, np.uint64])
def test_wide_dtypes_preserve_label_values(writer, dtype, tmp_path):
    has_classes = dtype == np.uint16
    labels = make_random_labels((600, 70), dtype, max_label=300 if has_classes else 2**32 - 1)
    path = export_labels(writer, tmp_path, labels, classes=MANY_CLASSES if has_classes else ())
    np.testing.assert_array_equal(read_pyramid_levels(writer, path)[0], labels)
    if writer != "ome-zarr":
        with rasterio.open(path) as dataset:
            np.testing.assert_array_equal(dataset.read(1), labels)


@pytest.mark.parametrize("writer", ["imagej", "ome-tiff", "ome-zarr"])
@pytest.mark.parametrize("axes", ["ZYX", "TYX", "TZYX", "ZTYX", "XY", "YXZ", "XTY"])
def test_axis_order_is_preserved_where_format_allows(writer, axes, tmp_path):
    labels = make_random_labels([{"T": 2, "Z": 3, "Y": 530, "X": 41}[axis] for axis in axes])
    chunks = [2 if axis in "TZ" else 200 for axis in axes]
    path = export_labels(writer, tmp_path, labels, axes=axes, chunks=chunks)
    if writer == "ome-zarr":
        expected_axes = {"ZTYX": "TZYX", "XTY": "TXY"}.get(axes, axes)
        names = zarr.open_array(path / "labels/pixelpeaks/0").metadata.dimension_names
        assert "".join(names).upper() == expected_axes
    else:
        expected_axes = {"XY": "YX", "YXZ": "ZYX", "XTY": "TYX"}.get(axes, axes)
        with tifffile.TiffFile(path) as tiff:
            assert tiff.series[0].axes == expected_axes
    for level, pixels in enumerate(read_pyramid_levels(writer, path)):
        expected = labels[
            tuple(slice(None, None, 2**level if axis in "YX" else 1) for axis in axes)
        ]
        np.testing.assert_array_equal(
            pixels, expected.transpose([axes.index(axis) for axis in expected_axes])
        )


@pytest.mark.parametrize("writer", LOSSLESS_WRITERS)
def test_class_names_are_escaped_and_provenance_is_recorded(writer, tmp_path):
    classes = tuple(
        ClassInfo(name, "#102030", code) for code, name in enumerate(SPECIAL_CHARACTER_NAMES, 1)
    )
    path = export_labels(writer, tmp_path, make_random_labels((9, 9)), classes=classes)
    names, provenance = read_names_and_provenance(writer, path)
    assert names == [
        *SPECIAL_CHARACTER_NAMES[:3],
        SPECIAL_CHARACTER_NAMES[3] if writer == "ome-zarr" else "a b c",
    ]
    assert provenance == PROVENANCE


@pytest.mark.parametrize("writer", WRITERS)
def test_output_contains_no_path_or_credential(writer, tmp_path):
    url = "https://user:hunter2@example.invalid/scene.tif"
    export_labels(writer, tmp_path, make_random_labels((9, 9)), name=url, files=(url,))
    content = b"".join(file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())
    assert b"hunter2" not in content
    assert tmp_path.name.encode() not in content


@pytest.mark.parametrize("name", ["a.tif", "a.ome.tif"])
def test_spacing_without_unit_is_not_labeled_as_pixels(name, tmp_path):
    geometry = Geometry(spacing=(1, 0.25, 0.25, 0.25))
    path = save_labels(make_label_raster(make_random_labels((9, 9)), geometry), tmp_path / name)
    description = tifffile.tiffcomment(path)
    assert "pixel\n" not in description
    assert '"pixel"' not in description
    assert open_image(path).geometry == geometry


@pytest.mark.parametrize("axes", ["YX", "TYX", "TZYX"])
@pytest.mark.parametrize(
    ("name", "geometry"),
    [*map(WRITERS.get, LOSSLESS_WRITERS), ("out.v04.zarr", MAP_GEOMETRY)],
    ids=[*LOSSLESS_WRITERS, "04"],
)
def test_saved_labels_are_read_back_with_classes(name, geometry, axes, tmp_path):
    labels = make_random_labels((2, 3, 600, 20)[-len(axes) :])
    path = save_labels(make_label_raster(labels, geometry, axes=axes), tmp_path / name)
    image, classes, _ = read_saved_labels(open_image(path))
    assert (image.axes, classes) == (axes, CLASSES)
    np.testing.assert_array_equal(image.data[...], labels)
    np.testing.assert_array_equal(compare(path, labels).per_class["f1"], 1)
