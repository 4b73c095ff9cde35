"""Find the bands of Landsat Collection 2 products, at processing levels 1 and 2."""

import math
import re
from collections.abc import Mapping
from pathlib import PurePosixPath

from napari_pixelpeaks.io.products.archive import ProductArchive, ProductBand

_BAND_FILE_PATTERN = re.compile(
    r"(?P<product_id>L[COTEM]\d\d_L[12]\w\w_\d{6}_\d{8}_\d{8}_02_\w\w)"
    r"_(?:S[RT]_)?B(?P<band_id>\d+(?:_VCID_\d)?)\.(?i:tiff?)"
)
# The text, JSON and XML forms of the MTL metadata file use the same keys.
_MTL_ENTRY_PATTERN = re.compile(r'(\w+_(?:MULT|ADD)_BAND_\w+|SUN_ELEVATION)["\s=:>]+([-+.\dEe]+)')

# Sensors number their bands differently, so bands are named by color for a model to match them.
_TM_BAND_NAMES = {  # also ETM+
    "1": "blue",
    "2": "green",
    "3": "red",
    "4": "nir",
    "5": "swir1",
    "7": "swir2",
    "6": "thermal",
    "6_VCID_1": "thermal",
    "6_VCID_2": "thermal2",
}
_OLI_TIRS_BAND_NAMES = {
    "1": "coastal",
    "2": "blue",
    "3": "green",
    "4": "red",
    "5": "nir",
    "6": "swir1",
    "7": "swir2",
    "9": "cirrus",
    "10": "thermal",
    "11": "thermal2",
}
_MSS_BAND_NAMES = ("green", "red", "nir", "nir2")
_ANCILLARY_BAND_NAMES = {"cirrus", "thermal", "thermal2"}

# (scale, offset), which are the same in every level 2 product of the collection.
_SURFACE_REFLECTANCE_SCALING = (2.75e-5, -0.2)
_SURFACE_KELVIN_SCALING = (0.00341802, 149.0)


def find_landsat_scenes(archive: ProductArchive) -> dict[str, list[ProductBand]]:
    """Return the bands of each product ID, except the panchromatic band, whose grid is finer."""
    members_by_product: dict[str, dict[str, PurePosixPath]] = {}
    for member in archive.members:
        if match := _BAND_FILE_PATTERN.fullmatch(member.name):
            members_by_product.setdefault(match["product_id"], {})[match["band_id"]] = member
    return {
        product_id: bands
        for product_id, members in members_by_product.items()
        if (bands := _list_bands(archive, product_id, members))
    }


def _list_bands(
    archive: ProductArchive, product_id: str, member_by_band_id: Mapping[str, PurePosixPath]
) -> list[ProductBand]:
    """Return the spectral bands of one product, followed by its QA_PIXEL band if it has one."""
    is_level_2 = product_id[5:7] == "L2"
    mtl_values = {} if is_level_2 else _read_mtl_values(archive, product_id)
    bands = []
    for band_id, name in _get_band_names(product_id).items():
        if band_id not in member_by_band_id:
            continue
        if not is_level_2:
            scale, offset = _compute_level_1_scaling(mtl_values, band_id)
        elif name == "thermal":
            scale, offset = _SURFACE_KELVIN_SCALING
        else:
            scale, offset = _SURFACE_REFLECTANCE_SCALING
        is_ancillary = name in _ANCILLARY_BAND_NAMES
        bands.append(ProductBand(name, member_by_band_id[band_id], scale, offset, is_ancillary))

    quality_pattern = re.compile(rf"{product_id}_QA_PIXEL\.(?i:tiff?)")
    quality_files = [member for member in archive.members if quality_pattern.fullmatch(member.name)]
    if bands and quality_files:
        bands.append(
            ProductBand("QA_PIXEL", quality_files[0], 1, 0, is_ancillary=True, is_quality=True)
        )
    return bands


def _get_band_names(product_id: str) -> dict[str, str]:
    """Return the name of each band ID, for the sensor and satellite that `product_id` encodes."""
    sensor_code, satellite_number = product_id[1], int(product_id[2:4])
    if sensor_code == "M":
        first_band_id = 4 if satellite_number <= 3 else 1
        return {str(band_id): name for band_id, name in enumerate(_MSS_BAND_NAMES, first_band_id)}
    return _OLI_TIRS_BAND_NAMES if satellite_number >= 8 else _TM_BAND_NAMES


def _read_mtl_values(archive: ProductArchive, product_id: str) -> dict[str, float]:
    """Return the rescaling factors and sun elevation in the product's MTL file, if it has one."""
    mtl_files = [member for member in archive.members if member.stem == f"{product_id}_MTL"]
    if not mtl_files:
        return {}
    text = archive.read_member(mtl_files[0]).decode()
    return {key: float(value) for key, value in _MTL_ENTRY_PATTERN.findall(text)}


def _compute_level_1_scaling(mtl_values: Mapping[str, float], band_id: str) -> tuple[float, float]:
    """Return the scale and offset to top-of-atmosphere reflectance, or to radiance if thermal.

    Reflectance is corrected for the sun's elevation in daytime scenes. A band that `mtl_values`
    lacks keeps its raw values.
    """
    sun_sine = math.sin(math.radians(mtl_values.get("SUN_ELEVATION", 90)))
    divisors = {"REFLECTANCE": sun_sine if sun_sine > 0 else 1, "RADIANCE": 1}
    for quantity, divisor in divisors.items():
        if scale := mtl_values.get(f"{quantity}_MULT_BAND_{band_id}"):
            return scale / divisor, mtl_values[f"{quantity}_ADD_BAND_{band_id}"] / divisor
    return 1, 0
