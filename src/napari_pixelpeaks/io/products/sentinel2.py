"""Find the bands of Sentinel-2 products in the SAFE layout, at processing levels 1C and 2A."""

import re
from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import NamedTuple
from xml.etree import ElementTree

from napari_pixelpeaks.io.directories import SENTINEL_BAND_PATTERN
from napari_pixelpeaks.io.products.archive import ProductArchive, ProductBand

# In the order of the metadata's `band_id`.
_BAND_NAMES = "B01 B02 B03 B04 B05 B06 B07 B08 B8A B09 B10 B11 B12".split()  # noqa: SIM905
_CIRRUS_BAND_NAME = "B10"
_SCL_BAND_PATTERN = re.compile(r"_(SCL)(?:_|$)")  # the scene classification layer
_GRANULE_IMAGE_PATTERN = re.compile(r"(?P<root>.*?)GRANULE/(?P<granule>[^/]+)/IMG_DATA/.*\.jp2")
_QUANTIFICATION_TAGS = (
    "BOA_QUANTIFICATION_VALUE",
    "L2A_BOA_QUANTIFICATION_VALUE",
    "QUANTIFICATION_VALUE",
)
_OFFSET_TAGS = ("BOA_ADD_OFFSET", "RADIO_ADD_OFFSET")
_DEFAULT_QUANTIFICATION = 10_000
_DEFAULT_OFFSET = -1000
_FIRST_BASELINE_WITH_OFFSETS = 400


class _Radiometry(NamedTuple):
    """The parameters of ``reflectance = (raw + offsets[band_id]) / quantification``."""

    quantification: float
    offsets: Mapping[int, float]


def find_sentinel2_scenes(archive: ProductArchive) -> dict[str, list[ProductBand]]:
    """Return the spectral and SCL bands of each granule, each at its finest resolution.

    The spectral bands are those in ``archive.subdirectory``. SCL may be anywhere in the granule.
    """
    members_by_granule: dict[tuple[str, str], dict[str, PurePosixPath]] = {}
    for member in archive.members:
        path_match = _GRANULE_IMAGE_PATTERN.fullmatch(str(member))
        stem = member.stem
        band_match = _SCL_BAND_PATTERN.search(stem)
        if member.is_relative_to(archive.subdirectory):
            band_match = SENTINEL_BAND_PATTERN.search(stem) or band_match
        if path_match and band_match:
            members = members_by_granule.setdefault((path_match["root"], path_match["granule"]), {})
            members.setdefault(band_match[1], member)  # the first is finest: R10m sorts before R20m
    return {
        granule: _list_bands(archive, PurePosixPath(root), members)
        for (root, granule), members in members_by_granule.items()
        if members.keys() != {"SCL"}
    }


def _list_bands(
    archive: ProductArchive, root: PurePosixPath, member_by_name: Mapping[str, PurePosixPath]
) -> list[ProductBand]:
    """Return the spectral bands of one granule, followed by its SCL band if it has one."""
    quantification, offsets = _read_radiometry(archive, root)
    bands = [
        ProductBand(
            name,
            member_by_name[name],
            scale=1 / quantification,
            offset=offsets.get(band_id, 0) / quantification,
            is_ancillary=name == _CIRRUS_BAND_NAME,
        )
        for band_id, name in enumerate(_BAND_NAMES)
        if name in member_by_name
    ]
    if scl_member := member_by_name.get("SCL"):
        bands.append(ProductBand("SCL", scl_member, 1, 0, is_ancillary=True, is_quality=True))
    return bands


def _read_radiometry(archive: ProductArchive, root: PurePosixPath) -> _Radiometry:
    """Read the metadata file of the product at `root`, or else fall back on the product's name."""
    metadata_files = [
        member
        for member in archive.members
        if member.parent == root and member.match("*MTD_*L[12][AC]*.xml")
    ]
    if not metadata_files:
        return _infer_radiometry(root.name or archive.path.name)
    metadata = ElementTree.fromstring(archive.read_member(metadata_files[0]))
    quantifications = (metadata.findtext(f".//{{*}}{tag}") for tag in _QUANTIFICATION_TAGS)
    quantification = next(filter(None, quantifications), _DEFAULT_QUANTIFICATION)
    offsets = {
        int(element.attrib["band_id"]): float(element.text or 0)
        for tag in _OFFSET_TAGS
        for element in metadata.iterfind(f".//{{*}}{tag}")
    }
    return _Radiometry(float(quantification), offsets)


def _infer_radiometry(product_name: str) -> _Radiometry:
    """Infer the offset from the processing baseline in the name. Without one, keep raw values."""
    baseline_match = re.search(r"_N(\d{4})_", product_name)
    if not baseline_match:
        return _Radiometry(1, {})
    offset = _DEFAULT_OFFSET if int(baseline_match[1]) >= _FIRST_BASELINE_WITH_OFFSETS else 0
    return _Radiometry(_DEFAULT_QUANTIFICATION, dict.fromkeys(range(len(_BAND_NAMES)), offset))
