"""``segment`` with default options on real files of each format, from PIXELPEAKS_DATA."""

import os
from pathlib import Path

import numpy as np
import pytest
import rasterio
from support.command_line import SILENT_SUCCESS

import napari_pixelpeaks as pp

FORMATS = ["envi", "geotiff", "imagej", "jp2", "netcdf", "ometiff", "omezarr", "slide", "vendor"]
SIDECAR_SUFFIXES = (".msk", ".ovr", ".geojson")
EXPECTED_ERRORS = {
    "all-nodata.tif": "no valid pixel",
    "bcsd_obs_1999.nc": "--scene",
    "wavelength-sweep.lif": "--scene",
    "xz-example.lif": "--scene",
}


def list_image_paths():
    """Return the images of all `FORMATS`. Fixtures are not available to `parametrize`."""
    data_directory = os.environ.get("PIXELPEAKS_DATA")
    if not data_directory:
        return []
    return [
        path
        for format_name in FORMATS
        for path in sorted(Path(data_directory, "formats", format_name).iterdir())
        if path.suffix not in SIDECAR_SUFFIXES
    ]


@pytest.mark.parametrize("path", list_image_paths(), ids=lambda path: path.name)
def test_segment_needs_no_options(run_command, path):
    if path.suffix == ".czi":
        pytest.importorskip("czifile")
    outcome = run_command("segment --quiet", path, "out.ome.zarr")
    if path.name in EXPECTED_ERRORS:
        assert outcome.has_error(EXPECTED_ERRORS[path.name]), outcome
    else:
        assert outcome == SILENT_SUCCESS
        labels = pp.open_image("out.ome.zarr")
        assert labels.grid_shape == pp.open_image(path).grid_shape
        assert np.asarray(labels.levels[-1].data).any()


def test_segment_preserves_georeferencing_and_nodata(check_command, data):
    path = data / "images/landsat7_bahamas_RGB.byte.tif"
    check_command("segment", path, "out.tif")
    with rasterio.open(path) as source, rasterio.open("out.tif") as labels:
        assert (labels.crs, labels.transform, labels.nodata) == (source.crs, source.transform, 0)
        np.testing.assert_array_equal(labels.read(1) == 0, source.dataset_mask() == 0)
