"""The Cloud-Optimized GeoTIFF writer and its QGIS style, as GDAL reads them."""

from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
import rasterio
import rasterio.shutil
import tifffile
from rasterio.crs import CRS
from support.label_maps import (
    CLASSES,
    MAP_GEOMETRY,
    UTM,
    export_labels,
    make_label_raster,
    make_random_labels,
)

from napari_pixelpeaks.io.export import save_labels
from napari_pixelpeaks.raster.geometry import Geometry

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")


@pytest.mark.parametrize("transform", [MAP_GEOMETRY.transform, (8, 6, 5e5, 6, -8, 5.3e6)])
def test_georeferencing_colors_and_overviews_are_preserved(transform, tmp_path):
    labels = make_random_labels((700, 1100))
    geometry = replace(MAP_GEOMETRY, transform=transform)
    path = save_labels(make_label_raster(labels, geometry), tmp_path / "map.TIFF")
    with rasterio.open(path) as dataset:
        assert dataset.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"
        assert (dataset.crs.to_epsg(), dataset.transform[:6]) == (32633, transform)
        assert (dataset.nodata, dataset.overviews(1)) == (0, [2, 4])
        assert dataset.colormap(1)[3] == (200, 30, 40, 255)
        assert dataset.colormap(1)[0][3] == 0
        np.testing.assert_array_equal(dataset.read(1), labels)
        np.testing.assert_array_equal(dataset.read(1, out_shape=(350, 550)), labels[::2, ::2])


@pytest.mark.parametrize("bigtiff", [False, True])
def test_layout_passes_cog_validation(bigtiff, tmp_path, set_limits):
    cogeo = pytest.importorskip("rio_cogeo.cogeo")
    if bigtiff:
        set_limits(max_classic_tiff_bytes=0)
    labels = make_random_labels((700, 1100))
    path = export_labels("cog", tmp_path, labels)
    assert cogeo.cog_validate(path, strict=True) == (True, [], [])
    with tifffile.TiffFile(path) as tiff:
        assert tiff.is_bigtiff == bigtiff
        np.testing.assert_array_equal(tiff.asarray(), labels)


@pytest.mark.parametrize("crs", [UTM, None])
def test_control_points_are_preserved(crs, tmp_path):
    points = ((0, 0, 5e5, 5.3e6, 0), (0, 40, 500400, 5300020, 3), (30, 0.5, 500010, 5299700, 0))
    geometry = Geometry(crs=crs, control_points=points)
    label_raster = make_label_raster(make_random_labels((30, 40)), geometry)
    with rasterio.open(save_labels(label_raster, tmp_path / "a.tif")) as dataset:
        saved_points, saved_crs = dataset.gcps
    assert (
        tuple((point.row, point.col, point.x, point.y, point.z) for point in saved_points) == points
    )
    assert saved_crs == (crs and CRS.from_wkt(crs))


def test_crs_without_geotiff_encoding_is_preserved(tmp_path):
    crs = CRS.from_proj4("+proj=eqearth +lon_0=17 +datum=WGS84")
    label_raster = make_label_raster(
        make_random_labels((9, 9)), replace(MAP_GEOMETRY, crs=crs.to_wkt())
    )
    with rasterio.open(save_labels(label_raster, tmp_path / "a.tif")) as dataset:
        assert dataset.crs == crs


def test_gdal_reads_class_names_as_categories(tmp_path):
    path = export_labels("cog", tmp_path, make_random_labels((9, 9)))
    rasterio.shutil.copy(path, tmp_path / "a.vrt", driver="VRT")
    assert "<Category>forêt</Category>" in (tmp_path / "a.vrt").read_text("utf-8")


def test_frames_are_written_as_bands(tmp_path):
    labels = make_random_labels((3, 600, 50))
    with rasterio.open(
        export_labels("cog", tmp_path, labels, axes="TYX", chunks=(2, 99, 50))
    ) as dataset:
        assert dataset.descriptions == ("labels T=0", "labels T=1", "labels T=2")
        assert dataset.colormap(1)[1] == (0, 0, 255, 255)
        np.testing.assert_array_equal(dataset.read(), labels)
        np.testing.assert_array_equal(dataset.read(out_shape=(3, 300, 25)), labels[:, ::2, ::2])


def test_qgis_style_is_written_unless_user_saved_one(tmp_path):
    classes = (CLASSES[0], CLASSES[1]._replace(code=80))
    style_path = tmp_path / "a.qml"

    def save_output(**options):
        labels = make_random_labels((2, 9, 9), max_label=1)
        label_raster = make_label_raster(labels, MAP_GEOMETRY, axes="TYX", **options)
        save_labels(label_raster, tmp_path / "a.tif", overwrite=True)

    save_output(classes=classes)
    rows = [entry.attrib for entry in ElementTree.parse(style_path).iter("paletteEntry")]
    assert tuple((row["label"], row["color"], int(row["value"])) for row in rows) == classes
    save_output(classes=())
    assert not style_path.exists()
    style_path.write_text("<qgis/>")
    save_output(classes=classes)
    assert style_path.read_text() == "<qgis/>"
