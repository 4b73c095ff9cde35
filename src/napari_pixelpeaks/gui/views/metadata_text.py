"""Text for the pixel size and no-data fields: the declared values, and the user's overrides."""

import numpy as np

from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.gui.script_export import ScriptValue
from napari_pixelpeaks.raster.array_views import CalibratedArray
from napari_pixelpeaks.raster.image import Image
from napari_pixelpeaks.raster.units import LENGTH_SYMBOLS
from napari_pixelpeaks.raster.windows import GRID_AXES


def parse_nodata(text: str) -> ScriptValue:
    """Parse a no-data value, which may be NaN or infinite, as a float with a script expression."""
    try:
        value = float(text.replace("−", "-"))
    except ValueError:
        raise InputError(f"No data must be a number, and {text!r} is not.") from None
    return ScriptValue(value, repr(value) if np.isfinite(value) else f"float({str(value)!r})")


def format_pixel_size(image: Image) -> str:
    """Describe the spacing along each spatial axis, or one value if it is isotropic."""
    geometry = image.geometry
    if geometry.area_unit == "pixel":
        return "unknown"
    lacks_z_step = image.measurement_geometry != geometry
    spatial_axes = "YX" if lacks_z_step else image.label_axes.replace("T", "")
    spacings = [f"{geometry.spacing[GRID_AXES.index(axis)]:.4g}" for axis in spatial_axes]
    if len(set(spacings)) == 1:
        spacings = spacings[:1]
    unit = geometry.unit or ""
    text = f"{', '.join(spacings)} {LENGTH_SYMBOLS.get(unit, unit)}"
    return f"{text}; Z unknown" if lacks_z_step else text


def format_nodata(image: Image) -> str:
    """Describe how the source marks missing pixels: by values, an alpha band or a mask."""
    nodata = image.data.nodata if isinstance(image.data, CalibratedArray) else image.nodata
    markers = [f"{value:g}" for value in set(np.asarray(nodata).ravel()) if value is not None]
    if image.alpha is not None:
        markers.append("alpha")
    if image.masks:
        markers.append("mask")
    if markers:
        return f"{', '.join(markers)} (from the file)"
    return "NaN only" if image.dtype.kind == "f" else "none"
