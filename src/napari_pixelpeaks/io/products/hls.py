"""Find the bands of Harmonized Landsat and Sentinel-2 (HLS) granules, L30 and S30."""

import re
from collections.abc import Mapping
from pathlib import PurePosixPath

from napari_pixelpeaks.io.products.archive import ProductArchive, ProductBand

_LAYER_FILE_PATTERN = re.compile(
    r"(?P<granule>HLS\.(?P<sensor>[LS]30)\.T\w{5}\.\d{7}(?:T\d{6})?\.v\d+\.\d+)"
    r"\.(?P<layer>\w+)\.(?i:tiff?)"
)
# Bands are named by color, as Landsat's are, so that a model matches them across sensors.
_VISIBLE_BAND_NAMES = {"B01": "coastal", "B02": "blue", "B03": "green", "B04": "red"}
_BAND_NAMES_BY_SENSOR = {
    "L30": {
        **_VISIBLE_BAND_NAMES,
        "B05": "nir",
        "B06": "swir1",
        "B07": "swir2",
        "B09": "cirrus",
        "B10": "thermal",
        "B11": "thermal2",
    },
    "S30": {
        **_VISIBLE_BAND_NAMES,
        "B05": "rededge1",
        "B06": "rededge2",
        "B07": "rededge3",
        "B08": "nir_broad",
        "B8A": "nir",
        "B09": "water_vapor",
        "B10": "cirrus",
        "B11": "swir1",
        "B12": "swir2",
    },
}
_ANCILLARY_BAND_NAMES = {"water_vapor", "cirrus", "thermal", "thermal2"}
_FILL_VALUES = (-9999,)
# (scale, offset). Temperatures are stored in hundredths of a degree Celsius.
_REFLECTANCE_SCALING = (1e-4, 0.0)
_KELVIN_SCALING = (0.01, 273.15)


def find_hls_scenes(archive: ProductArchive) -> dict[str, list[ProductBand]]:
    """Return the spectral and Fmask bands of each granule, without its sun and view angles."""
    members_by_granule: dict[tuple[str, str], dict[str, PurePosixPath]] = {}
    for member in archive.members:
        if match := _LAYER_FILE_PATTERN.fullmatch(member.name):
            key = match["granule"], match["sensor"]
            members_by_granule.setdefault(key, {})[match["layer"]] = member
    return {
        granule: bands
        for (granule, sensor), members in members_by_granule.items()
        if (bands := _list_bands(sensor, members))
    }


def _list_bands(sensor: str, member_by_layer: Mapping[str, PurePosixPath]) -> list[ProductBand]:
    """Return the spectral bands of one granule, followed by its Fmask band if it has one."""
    bands = []
    for layer, name in _BAND_NAMES_BY_SENSOR[sensor].items():
        if member := member_by_layer.get(layer):
            scale, offset = _KELVIN_SCALING if name.startswith("thermal") else _REFLECTANCE_SCALING
            is_ancillary = name in _ANCILLARY_BAND_NAMES
            bands.append(
                ProductBand(name, member, scale, offset, is_ancillary, fill_values=_FILL_VALUES)
            )
    if bands and (member := member_by_layer.get("Fmask")):
        bands.append(ProductBand("Fmask", member, 1, 0, is_ancillary=True, is_quality=True))
    return bands
