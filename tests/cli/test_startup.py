"""Commands start quickly, because they import only the libraries that they need."""

import subprocess
import sys

import numpy as np
import pytest
import tifffile
from support.raster_files import write_raster
from support.synthetic import make_region_image

HEAVY_MODULES = {
    *("xarray", "h5py", "zarr", "distributed"),
    *("shapely", "pyogrio", "pyproj", "matplotlib", "sklearn", "skimage", "napari", "qtpy"),
    *("scipy.ndimage", "scipy.optimize", "scipy.spatial", "scipy.stats"),
}
"""Not listed are pandas, which prints the summary, and the SciPy modules of dask and numba."""

LIST_MODULES_SCRIPT = """
import sys
from napari_pixelpeaks.cli import main
assert main(sys.argv[1:]) == 0
print(*sys.modules)
"""


@pytest.mark.parametrize("is_georeferenced", [False, True])
def test_default_segmentation_imports_no_heavy_module(is_georeferenced):
    pixels = make_region_image((64, 64))[0]
    if is_georeferenced:
        write_raster("in.tif", np.moveaxis(pixels, -1, 0), compress="deflate")
        forbidden_modules = HEAVY_MODULES
    else:
        tifffile.imwrite("in.tif", pixels, compression="zlib")
        forbidden_modules = HEAVY_MODULES | {"rasterio"}

    command = [sys.executable, "-c", LIST_MODULES_SCRIPT, "segment", "in.tif", "out.tif"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    imported_modules = set(process.stdout.splitlines()[-1].split())
    assert imported_modules & forbidden_modules == set()


@pytest.mark.parametrize(
    ("command_line", "forbidden_modules"),
    [
        ("segment --help", {"numba", "dask", "pandas", "scipy", "rasterio"}),
        ("segment a.tif out.tif", {"napari", "qtpy", "PySide6", "sklearn", "skimage"}),
        ("segment a.tif out.tif --quiet", {"distributed", "pandas"}),
    ],
)
def test_command_imports_no_unused_module(command_line, forbidden_modules):
    command = [sys.executable, "-X", "importtime", "-m", "napari_pixelpeaks", *command_line.split()]
    import_log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported_modules = {line.rpartition("|")[2].strip() for line in import_log.splitlines()}
    assert "argparse" in imported_modules
    assert imported_modules & forbidden_modules == set()
