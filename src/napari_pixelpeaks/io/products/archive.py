"""Access the files of a satellite product, whether it is a directory or an archive."""

import tarfile
import zipfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Literal, NamedTuple

from napari_pixelpeaks.raster.calibration import (
    remove_calibration,
    to_reflectance,
    unify_fill_values,
)
from napari_pixelpeaks.raster.image import Image
from napari_pixelpeaks.raster.quality_flags import ImageWithQualityBand
from napari_pixelpeaks.raster.stack import stack_channels

# A directory tree may be arbitrarily large, so only the locations that products use are listed.
_MEMBER_GLOBS = ("*", "*.SAFE/*", "GRANULE/*/IMG_DATA/**/*", "*.SAFE/GRANULE/*/IMG_DATA/**/*")


class ProductBand(NamedTuple):
    """A single-band file whose physical values are ``raw * scale + offset``."""

    name: str
    member: PurePosixPath
    scale: float
    offset: float
    is_ancillary: bool
    """Whether it measures something other than light reflected by the ground, such as heat."""
    is_quality: bool = False
    """Whether it stores quality flags or scene classes."""
    fill_values: tuple[int, ...] = (0, 65535)
    """The raw values that are no measurement. Landsat and Sentinel-2 mark saturation with 65535."""


class ProductArchive:
    """A directory, zip file or tar file. `members` are the sorted relative paths inside it.

    A directory inside a SAFE product, such as R10m, opens the whole product, whose metadata applies
    to it. `subdirectory` is then its relative path, and otherwise ".".
    """

    def __init__(self, path: Path):
        self._kind = _detect_container_kind(path)
        self.path, self.subdirectory = _split_product_root(path)
        members = map(PurePosixPath, self._list_member_names())
        # macOS adds an AppleDouble file named "._NAME" for each file.
        self.members = sorted(member for member in members if not member.name.startswith("._"))

    def read_member(self, member: PurePosixPath) -> bytes:
        if self._kind == "directory":
            return (self.path / member).read_bytes()
        if self._kind == "zip":
            return zipfile.Path(self.path, str(member)).read_bytes()
        with tarfile.open(self.path) as tar_file:
            entry = next(entry for entry in tar_file if PurePosixPath(entry.name) == member)
            tar_file.fileobj.seek(entry.offset_data)
            return tar_file.fileobj.read(entry.size)

    def open_bands(self, bands: Sequence[ProductBand]) -> Image:
        """Return `bands` as one image in reflectance, with the first quality band attached."""
        image = self._stack_bands([band for band in bands if not band.is_quality])
        quality_image = None
        if quality_band := next((band for band in bands if band.is_quality), None):
            quality_image = self._open_member(quality_band.member)
            quality_image = quality_image.replace_fields(name=quality_band.name)
        return ImageWithQualityBand.from_image(
            image, quality_band=quality_image, is_subdirectory=bool(self.subdirectory.parts)
        )

    def _list_member_names(self) -> list[str]:
        if self._kind == "directory":
            files = (file for pattern in _MEMBER_GLOBS for file in self.path.glob(pattern))
            return [file.relative_to(self.path).as_posix() for file in files]
        if self._kind == "zip":
            with zipfile.ZipFile(self.path) as zip_file:
                return zip_file.namelist()
        with tarfile.open(self.path) as tar_file:
            return tar_file.getnames()

    def _stack_bands(self, bands: Sequence[ProductBand]) -> Image:
        """Stack `bands` along the channel axis, and apply their scales and offsets."""
        band_images = [self._open_band(band) for band in bands]
        image = stack_channels(band_images, [band.name for band in bands], self.path.name)
        ancillary = tuple(index for index, band in enumerate(bands) if band.is_ancillary)
        if len(ancillary) < len(bands):
            image = image.replace_fields(bands=None, ancillary=ancillary)
        if all((band.scale, band.offset) == (1, 0) for band in bands):
            return image
        scales, offsets = [band.scale for band in bands], [band.offset for band in bands]
        return to_reflectance(image, scales, offsets)

    def _open_band(self, band: ProductBand) -> Image:
        """Open `band` with its raw values, and with each of its `fill_values` as no data."""

        def set_nodata(level: Image) -> Image:
            data, _ = unify_fill_values(level.data, band.fill_values)
            return replace(level, data=data, nodata=band.fill_values[0])

        return self._open_member(band.member).map_levels(set_nodata)

    def _open_member(self, member: PurePosixPath) -> Image:
        """Open one band file with its raw values."""
        # rasterio is slow to import.
        from napari_pixelpeaks.io.readers.gdal import read_archive_member, read_gdal

        if self._kind == "directory":
            image = read_gdal(str(self.path / member), None)
        else:
            image = read_archive_member(str(self.path), self._kind, str(member))
        # Some providers repeat the product's scale in each band file, and it must apply only once.
        return image.map_levels(remove_calibration).replace_fields(name=member.name)


def _split_product_root(path: Path) -> tuple[Path, PurePosixPath]:
    """Return the root of the SAFE product that contains the directory `path`, and the remainder."""
    parts = path.resolve().parts
    if not path.is_dir() or "GRANULE" not in parts:
        return path, PurePosixPath()
    root_length = len(parts) - 1 - parts[::-1].index("GRANULE")
    if parts[root_length + 2 : root_length + 3] not in ((), ("IMG_DATA",)):
        return path, PurePosixPath()
    return Path(*parts[:root_length]), PurePosixPath(*parts[root_length:])


def _detect_container_kind(path: Path) -> Literal["directory", "tar", "zip"]:
    if path.is_dir():
        return "directory"
    return "tar" if path.suffix.lower() == ".tar" else "zip"
