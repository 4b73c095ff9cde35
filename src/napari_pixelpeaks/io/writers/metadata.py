"""Class colors, class names, provenance and time units, serialized as several formats need them."""

import json
import re
from collections.abc import Sequence

import numpy as np

from napari_pixelpeaks.raster.class_info import ClassInfo
from napari_pixelpeaks.raster.labels import LabelRaster, build_lookup_table

TIME_SYMBOLS = {
    "nanosecond": "ns",
    "microsecond": "µs",
    "millisecond": "ms",
    "second": "s",
    "minute": "min",
    "hour": "h",
    "day": "d",
}
"""The OME-TIFF symbol for each OME-Zarr time unit that both formats support."""

_INVALID_XML_CHARACTER = re.compile(r"[\x00-\x1f\ud800-\udfff\ufffe\uffff]")


def build_palette(classes: Sequence[ClassInfo]) -> np.ndarray:
    """Return a (max code + 1, 4) uint8 RGBA table, transparent for 0 and for unused codes."""
    colors = [(*bytes.fromhex(info.color[1:]), 255) for info in classes]
    codes = [info.code for info in classes]
    return build_lookup_table(codes, np.array(colors, np.uint8).reshape(-1, 4))


def sanitize_class_names(label_raster: LabelRaster) -> dict[int, str]:
    """Return the names by code, with a space for each line break or character invalid in XML."""
    return {info.code: _INVALID_XML_CHARACTER.sub(" ", info.name) for info in label_raster.classes}


def build_legend_entries(label_raster: LabelRaster) -> dict[str, str]:
    """Return names and colors as key-value text, for formats whose color table ends at 255."""
    names = {f"class {code}": name for code, name in sanitize_class_names(label_raster).items()}
    colors = {f"color {info.code}": info.color for info in label_raster.classes}
    return names | colors


def serialize_provenance(label_raster: LabelRaster) -> str:
    return json.dumps(dict(label_raster.provenance))
