"""An ImageJ hyperstack: the TIFF variant that Fiji opens without an importer."""

from pathlib import Path

import tifffile

from napari_pixelpeaks.io.saved_geometry import GEOMETRY_KEY, serialize_geometry
from napari_pixelpeaks.io.writers.metadata import (
    TIME_SYMBOLS,
    build_legend_entries,
    serialize_provenance,
)
from napari_pixelpeaks.io.writers.ome_tiff import write_ome_tiff
from napari_pixelpeaks.io.writers.pyramid import TileLayout
from napari_pixelpeaks.io.writers.spool import build_tiff_color_options, spool_tiles
from napari_pixelpeaks.limits import get_limits
from napari_pixelpeaks.raster.labels import LabelRaster
from napari_pixelpeaks.raster.units import LENGTH_SYMBOLS

_MAX_WIDTH_PIXELS = 16_384
"""ImageJ reads only strips, and encoding a strip needs a full row of blocks in memory."""
_ROWS_PER_STRIP = 64
_MAX_PIXELS_PER_UNIT = 2**32 - 1
"""The resolution tags store a ratio of 32-bit integers."""

# ImageJ's description tag is ASCII, so it cannot hold µ or Å.
_LENGTH_UNITS = LENGTH_SYMBOLS | {"micrometer": "micron", "angstrom": "angstrom", "unit": "unit"}
_TIME_UNITS = TIME_SYMBOLS | {"second": "sec", "microsecond": "us"}


def write_imagej_tiff(label_raster: LabelRaster, path: Path) -> None:
    """Write a hyperstack, or an OME-TIFF, which Fiji imports, if the labels exceed its limits."""
    if not _fits_imagej_format(label_raster):
        write_ome_tiff(label_raster, path)
        return
    labels = label_raster.labels
    spacing_y, spacing_x = label_raster.image.geometry.spacing[2:]
    layout = TileLayout.create_strips(labels, _ROWS_PER_STRIP)
    with spool_tiles(labels, layout, path) as spool:
        tifffile.imwrite(
            path,
            spool.iter_tiles(0),
            shape=labels.shape,
            dtype=labels.dtype,
            imagej=True,
            rowsperstrip=layout.tile_shape[0],
            compression="zlib",
            resolution=(1 / spacing_x, 1 / spacing_y),
            metadata={
                "axes": "TZYX",
                "Info": _format_info_text(label_raster),
                **_build_calibration(label_raster),
            },
            software="napari-pixelpeaks",
            **build_tiff_color_options(label_raster),
        )


def _fits_imagej_format(label_raster: LabelRaster) -> bool:
    labels = label_raster.labels
    return (
        labels.dtype.itemsize <= 2
        and labels.shape[-1] <= _MAX_WIDTH_PIXELS
        and labels.nbytes < get_limits().max_classic_tiff_bytes
        and 1 / min(label_raster.image.geometry.spacing[2:]) <= _MAX_PIXELS_PER_UNIT
        and not label_raster.image.label_axes.startswith("ZT")
    )


def _build_calibration(label_raster: LabelRaster) -> dict[str, str | float]:
    """Return the ImageJ metadata for units, spacing and origin, without unknown or zero values."""
    axes, geometry = label_raster.image.axes, label_raster.image.geometry
    fields: dict[str, str | float | None] = {
        "unit": _LENGTH_UNITS.get(geometry.area_unit),
        "tunit": _TIME_UNITS.get(geometry.time_unit or ""),
        "finterval": geometry.spacing[0] if "T" in axes else None,
        "spacing": geometry.spacing[1] if "Z" in axes else None,
    }
    # ImageJ's origin is the pixel position at which the world coordinate is 0.
    for axis, origin, spacing in zip("zyx", geometry.origin[1:], geometry.spacing[1:], strict=True):
        fields[f"{axis}origin"] = -origin / spacing
    return {key: value for key, value in fields.items() if value}


def _format_info_text(label_raster: LabelRaster) -> str:
    """Return the legend, provenance and geometry as the text that Image > Show Info displays."""
    entries = build_legend_entries(label_raster) | {
        "pixelpeaks": serialize_provenance(label_raster),
        GEOMETRY_KEY: serialize_geometry(label_raster.image),
    }
    return "\n".join(f"{key} = {text}" for key, text in entries.items())
