"""Exported labels open correctly in Bio-Formats (which QuPath uses), ImageJ, GDAL and QGIS."""

from dataclasses import replace

import numpy as np
import pytest
from support.label_maps import (
    CLASSES,
    MAP_GEOMETRY,
    MICROSCOPE_GEOMETRY,
    make_label_raster,
    make_random_labels,
)

from napari_pixelpeaks.analysis.objects import find_objects
from napari_pixelpeaks.io.export import save_labels
from napari_pixelpeaks.raster.geometry import Geometry

HYPERSTACK = make_random_labels((2, 3, 600, 700))
UNITLESS_GEOMETRY = Geometry(spacing=(1, 0.25, 0.25, 0.25))
MAP_CRS = "EPSG:32633"
MAP_BOUNDS = [500_000, 5_294_000, 507_000, 5_300_000]


def compute_checksum(plane):
    """Return the checksum that Probe.java writes: the sum of each value times its flat index."""
    return str(plane.ravel().astype(np.int64) @ np.arange(plane.size))


def export_labels(path, labels, geometry, **options):
    """Save YX, TYX or TZYX `labels`, and return the path."""
    axes = "TZYX" if labels.ndim == 4 else "TYX"[-labels.ndim :]
    return save_labels(make_label_raster(labels, geometry, axes=axes, **options), path)


@pytest.mark.parametrize(
    ("geometry", "expected_width"),
    [
        (MICROSCOPE_GEOMETRY, "0.25 µm"),
        (replace(MICROSCOPE_GEOMETRY, unit="angstrom", time_unit="microsecond"), "0.25 Å"),
        (UNITLESS_GEOMETRY, "0.25 reference frame"),
    ],
)
def test_bio_formats_reads_ome_tiff(probe_java, tmp_path, geometry, expected_width):
    path = export_labels(tmp_path / "a.ome.tif", HYPERSTACK, geometry)
    assert probe_java("bioformats", path) == {
        "format": "OME-TIFF",
        "shape": "2 3 600 700",
        "levels": "2",
        "width": expected_width,
        "name": "forêt",
        "checksum": compute_checksum(HYPERSTACK[-1, -1]),
    }


def test_bio_formats_reads_class_name_with_unicode_and_markup(probe_java, tmp_path):
    name = "森林 & <b> &#181; 🌲"
    classes = (CLASSES[0], CLASSES[1]._replace(name=name), CLASSES[2])
    path = export_labels(tmp_path / "a.ome.tif", HYPERSTACK, MICROSCOPE_GEOMETRY, classes=classes)
    properties = probe_java("bioformats", path)
    assert properties["levels"] == "2"
    assert properties["name"][:8] == name[:8]


def test_bio_formats_reads_32_bit_object_ids(probe_java, tmp_path):
    object_ids = make_random_labels((600, 700), np.uint32, max_label=100_000)
    path = export_labels(tmp_path / "a.tif", object_ids, MICROSCOPE_GEOMETRY, classes=())
    properties = probe_java("bioformats", path)
    assert properties["width"] == "0.25 µm"
    assert properties["checksum"] == compute_checksum(object_ids)


def test_imagej_and_bio_formats_read_hyperstack(probe_java, tmp_path):
    path = export_labels(tmp_path / "a.tif", HYPERSTACK, MICROSCOPE_GEOMETRY)
    pixels = {"shape": "2 3 600 700", "checksum": compute_checksum(HYPERSTACK[-1, -1])}
    calibration = {"spacing": "2.0 0.5 0.25", "unit": "micron"}
    legend = {"name": "forêt", "color": "#00a010"}
    assert probe_java("imagej", path) == pixels | calibration | legend
    assert probe_java("bioformats", path).items() >= (pixels | {"width": "0.25 µm"}).items()


def test_imagej_reads_spacing_without_unit(probe_java, tmp_path):
    path = export_labels(tmp_path / "a.tif", HYPERSTACK, UNITLESS_GEOMETRY)
    properties = probe_java("imagej", path)
    assert (properties["spacing"], properties["unit"]) == ("0.25 0.25 0.25", "unit")


def test_gdal_reads_cog_with_categories_and_colors(probe_gdal, tmp_path):
    properties = probe_gdal(export_labels(tmp_path / "a.tif", HYPERSTACK[0, 0], MAP_GEOMETRY))
    (band,) = properties["bands"]
    assert properties["metadata"]["IMAGE_STRUCTURE"]["LAYOUT"] == "COG"
    assert properties["geoTransform"] == [500_000, 10, 0, 5_300_000, 0, -10]
    assert (band["noDataValue"], len(band["overviews"])) == (0, 1)
    assert band["categories"] == ["no data", "water", "forêt", "town"]
    assert band["colorTable"]["entries"][2:] == [[0, 160, 16, 255], [200, 30, 40, 255]]


def test_gdal_reads_ome_zarr_04_as_zarr_2(probe_gdal, tmp_path):
    store_path = export_labels(tmp_path / "a.v04.ome.zarr", HYPERSTACK, MICROSCOPE_GEOMETRY)
    geotiff_path = export_labels(tmp_path / "a.tif", HYPERSTACK[-1, -1], MAP_GEOMETRY)
    last_plane = probe_gdal(f'ZARR:"{store_path}":/0:1:0:2')["bands"][0]
    assert last_plane["checksum"] == probe_gdal(geotiff_path)["bands"][0]["checksum"]


@pytest.mark.parametrize("frame_count", [1, 3])
@pytest.mark.parametrize("codes", [(1, 2, 3), (10, 80, 3000)])
def test_qgis_legend_has_one_row_per_class(probe_qgis, tmp_path, frame_count, codes):
    classes = tuple(style._replace(code=code) for style, code in zip(CLASSES, codes, strict=True))
    labels = np.array([0, *codes], np.min_scalar_type(codes[-1]))[HYPERSTACK[0, :frame_count]]
    path = export_labels(tmp_path / "a.b.tif", labels, MAP_GEOMETRY, classes=classes)
    assert probe_qgis(path, MAP_CRS) == {
        "renderer": "paletted",
        "legend": [[style.name, style.color] for style in classes],
        "bands": frame_count,
        "bounds": MAP_BOUNDS,
    }


@pytest.mark.parametrize("suffix", [".geojson", ".gpkg"])
def test_qgis_aligns_object_outlines_with_the_raster(probe_qgis, tmp_path, suffix):
    labels = (make_random_labels((6, 7), max_label=2) + 1).repeat(100, 0).repeat(100, 1)
    # The style file of this raster has the same stem as the outlines, and must not apply to them.
    export_labels(tmp_path / "a.tif", labels, MAP_GEOMETRY)
    path = find_objects(make_label_raster(labels, MAP_GEOMETRY)).save(tmp_path / f"a{suffix}")
    properties = probe_qgis(path, MAP_CRS)
    assert properties["bounds"] == pytest.approx(MAP_BOUNDS, abs=10)
    assert (properties["names"], properties["area"]) == (["forêt", "town", "water"], 42e6)
    assert properties["renderer"] == "singleSymbol"
