"""Save labels in the format that the suffix of the output path selects.

To add a format, write a `LabelWriter` in a new module of `io.writers` and add a row to
`LABEL_FORMATS`. Path validation, atomic replacement and the suffix lists follow from that row.
"""

import math
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.io.atomic import PathLike, validate_output_path, write_atomically
from napari_pixelpeaks.io.source_selection import has_url_scheme
from napari_pixelpeaks.io.writers.qgis_style import remove_qgis_style, write_qgis_style
from napari_pixelpeaks.io.writers.table import TABLE_SUFFIXES
from napari_pixelpeaks.raster.image import Image
from napari_pixelpeaks.raster.labels import LabelRaster

type LabelWriter = Callable[[LabelRaster, Path], None]
"""``write(label_raster, path)``: compute the labels and store them in a new file or directory.

``path`` is a temporary name that does not exist yet and whose suffix does not identify the format.
The caller renames it on success and deletes it on failure, so a writer needs no cleanup. A writer
computes each block at most once, in bounded memory (see `writers.pyramid.stream_tiles`), and raises
`InputError` for labels that its format cannot represent.
"""


@dataclass(frozen=True)
class LabelFormat:
    """An output format for labels, and the conditions under which it is selected."""

    name: str
    suffixes: tuple[str, ...]
    """Lowercase endings of the file name."""
    writer_name: str
    """The `LabelWriter` as "module:function" in `io.writers`. It is imported on first use."""
    is_vector: bool = False
    """Whether the file holds class polygons rather than pixels."""
    requires_georeferencing: bool = False
    """If set, the format is skipped for an image with no map transform and no control points."""
    max_band_count: int | None = None
    """The limit on the number of planes, in a format that stores each plane as a band."""
    update_style_file: Callable[[LabelRaster, Path], None] | None = None
    """Called with the final path once the output is complete."""

    def load_writer(self) -> LabelWriter:
        return pkgutil.resolve_name(f"{__package__}.writers.{self.writer_name}")


LABEL_FORMATS = (
    LabelFormat("OME-TIFF", (".ome.tif", ".ome.tiff"), "ome_tiff:write_ome_tiff"),
    LabelFormat(
        "GeoTIFF",
        (".tif", ".tiff"),
        "cog:write_cog",
        requires_georeferencing=True,
        max_band_count=65_535,
        update_style_file=write_qgis_style,
    ),
    LabelFormat(
        "ImageJ TIFF",
        (".tif", ".tiff"),
        "imagej:write_imagej_tiff",
        update_style_file=lambda _, path: remove_qgis_style(path),
    ),
    LabelFormat("OME-Zarr 0.4", (".v04.ome.zarr", ".v04.zarr"), "ome_zarr:write_ome_zarr_v04"),
    LabelFormat("OME-Zarr 0.5", (".zarr",), "ome_zarr:write_ome_zarr"),
    LabelFormat("PNG", (".png",), "png:write_png"),
    LabelFormat("GeoJSON", (".geojson",), "class_polygons:write_class_geojson", is_vector=True),
    LabelFormat("GeoPackage", (".gpkg",), "class_polygons:write_class_geopackage", is_vector=True),
)
"""The first matching row is selected, so a specific suffix precedes a general one."""


def _collect_suffixes(*, is_vector: bool) -> tuple[str, ...]:
    formats = [entry for entry in LABEL_FORMATS if entry.is_vector == is_vector]
    return tuple(dict.fromkeys(suffix for entry in formats for suffix in entry.suffixes))


LABEL_SUFFIXES = _collect_suffixes(is_vector=False)
VECTOR_SUFFIXES = _collect_suffixes(is_vector=True)


def save_labels(label_raster: LabelRaster, path: PathLike, *, overwrite: bool = False) -> Path:
    """Compute the labels block by block and write them atomically. Return the expanded path.

    ``.tif`` is a Cloud-Optimized GeoTIFF for a georeferenced image, and otherwise an ImageJ TIFF.
    ``.ome.tif`` is a pyramidal OME-TIFF, ``.zarr`` an OME-Zarr label image (version 0.4 for
    ``.v04.ome.zarr``), and ``.png`` a preview. ``.geojson`` and ``.gpkg`` hold class polygons.
    """
    image = label_raster.image
    output_path = validate_label_path(image, path, overwrite=overwrite)
    label_format = _select_format(image, output_path)
    with write_atomically(
        output_path, overwrite=overwrite, input_paths=image.files
    ) as temporary_path:
        write_labels = label_format.load_writer()
        write_labels(label_raster, temporary_path)
    if label_format.update_style_file is not None:
        label_format.update_style_file(label_raster, output_path)
    return output_path


def validate_label_path(image: Image, path: PathLike, *, overwrite: bool) -> Path:
    """Return the expanded path, or raise, before any computation, what `save_labels` would."""
    if has_url_scheme(str(path)):
        raise InputError("Cannot save to a URL. Save to a local path, then upload the result.")
    label_format = _select_format(image, Path(path))
    plane_count = math.prod(image.grid_shape[:2])
    if label_format.max_band_count is not None and plane_count > label_format.max_band_count:
        raise InputError(
            f"Cannot write {path}: a {label_format.name} holds {label_format.max_band_count:,} "
            f"bands, and {image.name} has {plane_count:,} planes. Save it as .ome.zarr."
        )
    return validate_output_path(path, overwrite=overwrite, input_paths=image.files)


def validate_result_path(image: Image, path: PathLike, *, overwrite: bool) -> Path:
    """Validate a path like `validate_label_path`, but also accept the suffix of a table."""
    if Path(path).suffix.lower() in TABLE_SUFFIXES:
        return validate_output_path(path, overwrite=overwrite, input_paths=image.files)
    return validate_label_path(image, path, overwrite=overwrite)


def _select_format(image: Image, path: Path) -> LabelFormat:
    is_georeferenced = bool(image.geometry.transform or image.geometry.control_points)
    for label_format in LABEL_FORMATS:
        if label_format.requires_georeferencing and not is_georeferenced:
            continue
        if path.name.lower().endswith(label_format.suffixes):
            return label_format
    raise InputError(
        f"Cannot tell a format for labels from the name {path}. "
        "End it in .tif, .ome.tif, .ome.zarr or .png, or for outlines in .geojson or .gpkg."
    )
