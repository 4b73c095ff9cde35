"""An image's geometry and crop as JSON, for label formats that lack fields for some of it."""

import json
from dataclasses import asdict

from napari_pixelpeaks.raster.geometry import Geometry
from napari_pixelpeaks.raster.image import Image

GEOMETRY_KEY = "pixelpeaks_geometry"
"""The name of the metadata entry that holds the JSON text."""
GEOJSON_CRS_KEY = "pixelpeaks_crs"
"""A foreign member of a map's GeoJSON. Without it, QuPath's schema could mean pixel coordinates."""


def serialize_geometry(image: Image) -> str:
    """Return the JSON text that `restore_geometry` reads."""
    record = {
        "geometry": asdict(image.geometry),
        "shape": image.grid_shape[2:],
        "crop_offset": image.crop_offset,
        "uncropped_shape": image.uncropped_shape,
    }
    return json.dumps(record, default=lambda numpy_scalar: numpy_scalar.item())


def restore_geometry(image: Image, text: str | None) -> Image:
    """Return `image` with the geometry and crop in `text`, unless its height or width changed."""
    if not text:
        return image
    record = json.loads(
        text, object_hook=lambda entries: {k: _convert_lists_to_tuples(entries[k]) for k in entries}
    )
    if record["shape"] != image.grid_shape[2:]:
        return image
    return image.with_geometry(Geometry(**record["geometry"])).replace_fields(
        crop_offset=record["crop_offset"], uncropped_shape=record["uncropped_shape"]
    )


def _convert_lists_to_tuples(value: object) -> object:
    """Convert nested lists to tuples."""
    return tuple(map(_convert_lists_to_tuples, value)) if isinstance(value, list) else value
