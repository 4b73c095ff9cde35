"""Read an xarray DataArray, with its rioxarray or CF georeferencing, without importing xarray."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, override

import numpy as np

from napari_pixelpeaks.raster.axes import UNKNOWN_AXIS, parse_axis_names
from napari_pixelpeaks.raster.calibration import unify_fill_values
from napari_pixelpeaks.raster.geometry import Geometry
from napari_pixelpeaks.raster.image import Image
from napari_pixelpeaks.raster.lazy_arrays import LazyArray, translate_read_errors
from napari_pixelpeaks.raster.metadata import build_geometry, make_unique_band_names
from napari_pixelpeaks.raster.units import convert_lengths
from napari_pixelpeaks.raster.windows import Window

if TYPE_CHECKING:
    import xarray as xr

_NODATA_ATTRIBUTES = ("_FillValue", "missing_value", "nodata")


def read_xarray(array: "xr.DataArray", path: str | None = None) -> Image:
    """Wrap `array` without loading it.

    `path` is a file to check for changes on each read. It is not taken from the array's encoding,
    because an array that is already in memory does not need its file.
    """
    coordinates = _get_coordinates(array)
    data, nodata = unify_fill_values(
        _VariableArray(array.variable, path) if array.chunks is None else array.data,
        map(array.attrs.get, _NODATA_ATTRIBUTES),
    )
    source_path = array.encoding.get("source")
    image = Image(
        data,
        infer_xarray_axes(array),
        name=Image.name if array.name is None else str(array.name),
        nodata=nodata,
        geometry=_read_geometry(array, coordinates),
        files=(source_path,) if source_path else (),
    )
    band_names = make_unique_band_names(_read_band_names(array, coordinates), image.band_count)
    return replace(image, band_names=band_names)


def infer_xarray_axes(array: "xr.DataArray") -> str:
    """Return one letter per dimension, from its name or else its coordinate's `axis` attribute."""
    axes_from_names = parse_axis_names(array.dims)
    return parse_axis_names(
        array[dimension].attrs.get("axis") if letter == UNKNOWN_AXIS else letter
        for dimension, letter in zip(array.dims, axes_from_names, strict=True)
    )


def apply_z_spacing(array: "xr.DataArray", geometry: Geometry) -> Geometry:
    """Return `geometry` with the Z step of `array`, in the map's unit or, for degrees, meters."""
    coordinates = _get_coordinates(array)
    z_step = _compute_steps(coordinates).get("Z")
    if not z_step:
        return geometry
    unit = "meter" if geometry.unit == "degree" else geometry.unit
    z_unit = coordinates["Z"].attrs.get("units")
    z_spacing = convert_lengths(unit, {"Z": abs(z_step)}, {"Z": z_unit})["Z"]
    spacing = (geometry.spacing[0], z_spacing, *geometry.spacing[2:])
    return replace(geometry, spacing=spacing, is_z_step_assumed=False)


class _VariableArray(LazyArray):
    """A variable that may still be on disk, in which case its `data` would load all of it."""

    def __init__(self, variable: "xr.Variable", path: str | None):
        chunks = None
        if preferred_chunks := variable.encoding.get("preferred_chunks"):
            chunks = [preferred_chunks.get(dimension, 1) for dimension in variable.dims]
        super().__init__(variable.shape, variable.dtype, chunks, path, cache_chunks=bool(path))
        self._variable = variable

    @override
    def read_window(self, window: Window) -> np.ndarray:
        with translate_read_errors(self._variable.encoding.get("source", "the xarray")):
            return self._variable[window].values


def _get_coordinates(array: "xr.DataArray") -> dict[str, "xr.DataArray"]:
    """Return the dimension coordinates by axis letter."""
    dimensions = zip(infer_xarray_axes(array), array.dims, strict=True)
    return {axis: array[dimension] for axis, dimension in dimensions if dimension in array.coords}


def _compute_steps(coordinates: Mapping[str, "xr.DataArray"]) -> dict[str, float]:
    """Return the signed mean step of each numeric coordinate that has at least two values."""
    steps = {}
    for axis, coordinate in coordinates.items():
        if coordinate.dtype.kind in "iuf" and coordinate.size > 1:
            values = coordinate.values
            steps[axis] = (float(values[-1]) - float(values[0])) / (len(values) - 1)
    return steps


def _read_band_names(
    array: "xr.DataArray", coordinates: Mapping[str, "xr.DataArray"]
) -> Iterable[str]:
    """Return the channel coordinate unless it is integer, or else rioxarray's `long_name` list."""
    if "C" in coordinates and coordinates["C"].dtype.kind not in "iu":
        return coordinates["C"].values.astype(str)
    long_names = array.attrs.get("long_name")
    return long_names if isinstance(long_names, tuple | list) else ()


def _read_geometry(array: "xr.DataArray", coordinates: Mapping[str, "xr.DataArray"]) -> Geometry:
    """Return a map geometry if the array has a CRS, and otherwise its spacing and origin."""
    steps = _compute_steps(coordinates)
    starts = {axis: float(coordinates[axis][0]) for axis in steps}
    units = {axis: coordinate.attrs.get("units") for axis, coordinate in coordinates.items()}
    spacing = convert_lengths(units.get("X"), steps, units)
    origin = convert_lengths(units.get("X"), starts, units)
    grid_geometry = build_geometry(spacing, units.get("X"), units.get("T"), origin)

    grid_mapping = _get_grid_mapping(array)
    crs = grid_mapping.get("crs_wkt") or grid_mapping.get("spatial_ref") or array.attrs.get("crs")
    is_geographic = "X" in coordinates and (
        grid_geometry.unit == "degree" or coordinates["X"].name in ("lon", "longitude")
    )
    if is_geographic and not crs:
        crs = "EPSG:4326"

    declared_transform = _get_declared_transform(array)
    transform: tuple[float, ...]
    # Coordinates take precedence, because slicing updates them but not a declared transform.
    if crs and "Y" in steps and "X" in steps:
        left, top = _compute_outer_corner(starts, steps, declared_transform)
        transform = (steps["X"], 0.0, left, 0.0, steps["Y"], top)
    elif crs and "GeoTransform" in grid_mapping:
        left, x_step, x_skew, top, y_skew, y_step = map(float, grid_mapping["GeoTransform"].split())
        transform = (x_step, x_skew, left, y_skew, y_step, top)
    elif crs and declared_transform:
        transform = declared_transform
    else:
        return grid_geometry
    from napari_pixelpeaks.io.readers.gdal import build_map_geometry  # rasterio is slow to import

    geometry = build_map_geometry(crs, transform=transform)
    geometry = replace(
        geometry,
        spacing=grid_geometry.spacing[:2] + geometry.spacing[2:],
        time_unit=grid_geometry.time_unit,
    )
    return apply_z_spacing(array, geometry)


def _get_declared_transform(array: "xr.DataArray") -> tuple[float, ...] | None:
    """Return the coefficients in the attribute `transform`, which stackstac sets."""
    transform = array.attrs.get("transform")
    if isinstance(transform, str) or not isinstance(transform, Iterable):
        return None
    coefficients = tuple(transform)
    return tuple(map(float, coefficients[:6])) if len(coefficients) in (6, 9) else None


def _compute_outer_corner(
    starts: Mapping[str, float], steps: Mapping[str, float], transform: tuple[float, ...] | None
) -> list[float]:
    """Return the x and y of the first pixel's outer corner.

    Coordinates label the centers of pixels, unless they lie on the pixel corners of `transform`.
    """
    start, step = (np.array([values["X"], values["Y"]]) for values in (starts, steps))
    if transform and transform[0] and transform[4]:
        declared_step, offset = np.array(transform[::4]), start - transform[2::3]
        # The centers of pixels that were coarsened by an even factor lie on such corners too.
        if _are_integers(offset / declared_step) and not _are_integers(offset / step - 0.5):
            return list((start + (declared_step - step) / 2).tolist())
    return list((start - step / 2).tolist())


def _are_integers(values: np.ndarray) -> bool:
    return np.allclose(values, values.round(), rtol=0, atol=1e-3)


def _get_grid_mapping(array: "xr.DataArray") -> Mapping[str, str]:
    """Return the attributes of the CF grid mapping variable, which are empty if there is none."""
    name = array.encoding.get("grid_mapping") or array.attrs.get("grid_mapping", "spatial_ref")
    return array.coords[name].attrs if name in array.coords else {}
