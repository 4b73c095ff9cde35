"""Read NetCDF files, using GDAL for the projection and xarray for the dimensions."""

import re
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path

import h5py
import xarray as xr
from scipy.io import netcdf_file

from napari_pixelpeaks.io.readers.gdal import read_gdal, read_raster
from napari_pixelpeaks.io.readers.gdal_arrays import GdalDatasetSpec
from napari_pixelpeaks.io.readers.xarray import apply_z_spacing, infer_xarray_axes, read_xarray
from napari_pixelpeaks.io.source_selection import SceneSelector
from napari_pixelpeaks.raster.image import Image

_ENGINE_BY_MAGIC_NUMBER = {b"CDF\x01": "scipy", b"CDF\x02": "scipy", b"\x89HDF": "h5netcdf"}
# The axis orders that GDAL reads correctly: it usually takes the last two dimensions as Y and X.
_GDAL_AXIS_ORDER_PATTERN = re.compile(r"[TZC?]*YX|[TZC]*[Y?][X?]")


def read_netcdf(path: str, scene: SceneSelector) -> Image:
    """Read the variable that `scene` selects, or all 2D variables of one shape as bands."""
    with Path(path).open("rb") as file:
        engine = _ENGINE_BY_MAGIC_NUMBER.get(file.read(4))
    if engine is None:
        return read_gdal(path, scene)
    if engine == "scipy":
        _validate_classic_file(path)
    with ExitStack() as exit_stack:

        @cache
        def open_group(group_path: str) -> xr.Dataset:
            group = xr.open_dataset(
                path,
                engine=engine,
                group=group_path or None,
                cache=False,
                decode_times=False,
                decode_coords="all",
            )
            return exit_stack.enter_context(group)

        return read_gdal(path, scene, partial(_read_variable, open_group))


def _validate_classic_file(path: str) -> None:
    """Reject a truncated file, which libnetcdf would pad with zeros but SciPy cannot map."""
    with Path(path).open("rb") as file:
        try:
            netcdf_file(file, mmap=True).close()
        except ValueError:
            raise EOFError("it is truncated") from None


def _read_variable(open_group: Callable[[str], xr.Dataset], spec: GdalDatasetSpec) -> Image:
    """Read one variable through GDAL, or through xarray if GDAL would confuse its axes."""
    with spec.create_env(), spec.open_dataset() as dataset:
        name, crs = dataset.tags(1).get("NETCDF_VARNAME"), dataset.crs
    if name is None:  # HDF5 without NetCDF metadata
        return read_raster(spec)
    variable = open_group(_find_group_path(spec, name))[name]
    if _GDAL_AXIS_ORDER_PATTERN.fullmatch(infer_xarray_axes(variable)):
        image = read_raster(spec)
        return image.with_geometry(apply_z_spacing(variable, image.geometry))
    if crs and "grid_mapping" in variable.encoding:
        variable.attrs["crs"] = crs.to_wkt()
    return read_xarray(variable, spec.path)


def _find_group_path(spec: GdalDatasetSpec, variable_name: str) -> str:
    """Return the path of a variable's group, or "" for the root.

    It is part of GDAL's subdataset name, except in a file with only one variable.
    """

    def match_variable(node_path: str) -> str | None:
        return node_path if node_path.rpartition("/")[2] == variable_name else None

    is_subdataset = spec.gdal_path != spec.path
    variable_path = spec.gdal_path.rpartition(":")[2].strip('"') if is_subdataset else ""
    if not variable_path and h5py.is_hdf5(spec.path):
        with h5py.File(spec.path, "r") as file:
            variable_path = file.visit(match_variable) or ""
    return variable_path.rpartition("/")[0]
