"""The connected objects of a class map: their labels, measurements and outlines."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from napari_pixelpeaks.analysis.object_table import build_object_table
from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.execution.pickling import SelfContainedPickle
from napari_pixelpeaks.io.atomic import PathLike, validate_output_path, write_atomically
from napari_pixelpeaks.io.export import (
    LABEL_SUFFIXES,
    VECTOR_SUFFIXES,
    save_labels,
    validate_label_path,
)
from napari_pixelpeaks.io.writers.table import TABLE_SUFFIXES, save_table
from napari_pixelpeaks.morphology.components import ConnectedComponents, find_connected_components
from napari_pixelpeaks.morphology.instance_split import split_touching_objects
from napari_pixelpeaks.raster.image import Image, from_grid_axes
from napari_pixelpeaks.raster.labels import LabelRaster
from napari_pixelpeaks.raster.spacing import convert_length_to_pixels

if TYPE_CHECKING:
    import dask.array as da
    import pandas as pd

type ClassSelection = int | str | Iterable[int | str]
"""One class or several, each given by its code or its name."""

OBJECT_SUFFIXES = (*TABLE_SUFFIXES, *VECTOR_SUFFIXES, *LABEL_SUFFIXES)

_MIN_DIAMETER_PIXELS = 3


class Objects(SelfContainedPickle):
    """The connected regions of a class map, numbered from 1 in raster order of their first pixel.

    Examples
    --------
    >>> image = np.zeros((40, 40), np.uint8)
    >>> image[5:10, 5:10] = image[20:30, 20:30] = 200
    >>> pp.segment(image).objects(classes=2).table()["pixels"].tolist()
    [25, 100]
    """

    def __init__(
        self,
        components: ConnectedComponents,
        class_raster: LabelRaster,
        include_shape: bool,
        unused_bands: Sequence[int],
    ) -> None:
        self._components = components
        self._class_raster = class_raster
        self._include_shape = include_shape
        self._unused_bands = tuple(unused_bands)
        self.label_raster = LabelRaster(
            components.labels, class_raster.image, (), class_raster.provenance
        )

    @property
    def labels(self) -> "da.Array":
        """The object id of each pixel, or 0, with the image's axes except the channel axis."""
        return from_grid_axes(self.label_raster.labels, self._class_raster.image.label_axes)

    @property
    def n_objects(self) -> int:
        """The number of objects, which is also the highest id."""
        return len(self._components.classes)

    def __len__(self) -> int:
        return self.n_objects

    def __repr__(self) -> str:
        return f"<Objects: {self.n_objects:,} in {self._class_raster.image.name!r}>"

    def table(self) -> "pd.DataFrame":
        """Return a row for each object: its class, size, centroid, bounding box and channel means.

        Shape metrics are included if the objects were found with ``shape=True``. Centroids are in
        world coordinates. Bounding boxes are in pixels, with exclusive stops. The image is read on
        the first call only.
        """
        return self._table.copy(deep=False)

    def save(self, path: PathLike, *, overwrite: bool = False) -> Path:
        """Write the table, the outlines or the labels, and return the path of the file.

        Parameters
        ----------
        path
            Its suffix selects the content. ``.csv`` and ``.parquet`` hold the table. ``.geojson``
            (for QuPath) and ``.gpkg`` (for a GIS) hold the outlines with the table. ``.tif``,
            ``.ome.tif``, ``.ome.zarr`` and ``.png`` hold the labels.
        overwrite
            Whether to replace an existing file. An input file is never replaced.
        """
        image = self._class_raster.image
        output_path = validate_objects_export(image, path, overwrite=overwrite)
        suffix = output_path.suffix.lower()
        if suffix in TABLE_SUFFIXES:
            return save_table(
                self._table,
                output_path,
                overwrite=overwrite,
                input_paths=image.files,
                provenance=self._class_raster.provenance,
            )
        if suffix in VECTOR_SUFFIXES:
            return self._save_outlines(output_path, overwrite)
        return save_labels(self.label_raster, output_path, overwrite=overwrite)

    def _save_outlines(self, path: Path, overwrite: bool) -> Path:
        # These import the geometry libraries, which no other output needs.
        from napari_pixelpeaks.io.writers.vector import write_geopackage, write_object_geojson
        from napari_pixelpeaks.morphology.outlines import trace_outlines

        write_file = write_geopackage if path.suffix.lower() == ".gpkg" else write_object_geojson
        table = self._table
        input_paths = self._class_raster.image.files
        with write_atomically(path, overwrite=overwrite, input_paths=input_paths) as temporary_path:
            write_file(trace_outlines(self._components), table, self._class_raster, temporary_path)
        return path

    @cached_property
    def _table(self) -> "pd.DataFrame":
        return build_object_table(
            self._components,
            self._class_raster,
            include_shape=self._include_shape,
            unused_bands=self._unused_bands,
        )


def find_objects(
    label_raster: LabelRaster,
    *,
    classes: ClassSelection | None = None,
    connectivity: int = 1,
    diameter: float | str | None = None,
    shape: bool = False,
    unused_bands: Sequence[int] = (),
) -> Objects:
    """Label the connected components of a class map eagerly, into a temporary store.

    Parameters
    ----------
    label_raster
        The class map.
    classes
        The classes to search, by code or name. By default, all.
    connectivity
        The number of axes along which adjacent pixels may differ: 1 for faces only, 2 for edges
        too, and 3 for the corners of voxels. Objects never extend across frames.
    diameter
        The diameter of a typical object, in pixels along X or as text such as "8 um". If given,
        ``classes`` form one foreground, touching objects are split, and specks and small holes are
        removed. Each object gets its most frequent class, and ``connectivity`` is ignored.
    shape
        Whether the table also has diameters, perimeters or surfaces, axis lengths and roundness.
    unused_bands
        Stored bands that the table measures in addition to the image's channels.
    """
    if not isinstance(connectivity, Integral) or connectivity not in (1, 2, 3):
        raise InputError(
            f"connectivity={connectivity!r} is not a count of axes. Give 1 for faces only "
            "(4 or 6 neighbors), 2 for edges too (8 or 18), or 3 for corners too (26)."
        )
    selected_codes = None if classes is None else _resolve_class_codes(label_raster, classes)
    options: dict[str, object] = {"classes": selected_codes}
    if diameter is None:
        components = find_connected_components(
            label_raster.labels, selected_codes, int(connectivity)
        )
        options["connectivity"] = int(connectivity)
    else:
        if selected_codes is None and len(label_raster.classes) > 1:
            raise InputError(
                f"With diameter={diameter!r}, the classes form one foreground, and all of them "
                "together cover the image. Give the `classes` that make up the objects, among "
                f"{_format_class_choices(label_raster)}."
            )
        pixel_diameter = _convert_diameter_to_pixels(label_raster.image, diameter)
        axis_diameters = label_raster.image.geometry.compute_axis_radii(pixel_diameter)[1:]
        codes = selected_codes or [info.code for info in label_raster.classes]
        components = split_touching_objects(label_raster.labels, codes, axis_diameters)
        options["diameter"] = pixel_diameter
    provenance = {**label_raster.provenance, "objects": options}
    return Objects(components, replace(label_raster, provenance=provenance), shape, unused_bands)


def validate_objects_export(image: Image, path: PathLike, *, overwrite: bool) -> Path:
    """Return the output path, or raise the InputError of `Objects.save` without reading pixels."""
    suffix = Path(path).suffix.lower()
    if suffix not in OBJECT_SUFFIXES:
        raise InputError(
            f"Cannot infer a format for objects from the name {path}. End it in .csv or .parquet "
            "for the table, .geojson or .gpkg for outlines, or .tif or .ome.zarr for labels."
        )
    if suffix in LABEL_SUFFIXES:
        return validate_label_path(image, path, overwrite=overwrite)
    slice_count = image.grid_shape[1]
    if suffix in VECTOR_SUFFIXES and slice_count > 1:
        raise InputError(
            f"Cannot write {path}: outlines are 2-D, and {image.name} has {slice_count} slices. "
            "Save the objects as .ome.zarr or .tif, and their table as .csv."
        )
    return validate_output_path(path, overwrite=overwrite, input_paths=image.files)


def _resolve_class_codes(label_raster: LabelRaster, classes: ClassSelection) -> list[int]:
    """Return the codes of ``classes`` in ascending order. A name selects every class with it."""
    is_single_class = isinstance(classes, str) or not np.iterable(classes)
    requested: list[object] = [classes] if is_single_class else list(classes)  # type: ignore[arg-type]
    names = {info.code: info.name for info in label_raster.classes}
    valid_keys = [*names, *names.values()]
    unknown_keys = [key for key in requested if key not in valid_keys]
    if unknown_keys or not requested:
        cause = f"there is no class {unknown_keys[0]!r}" if unknown_keys else "no class is selected"
        raise InputError(
            f"classes={classes!r}: {cause}. Choose among {_format_class_choices(label_raster)}."
        )
    return [code for code, name in names.items() if code in requested or name in requested]


def _format_class_choices(label_raster: LabelRaster) -> str:
    return ", ".join(f"{info.code} or {info.name!r}" for info in label_raster.classes)


def _convert_diameter_to_pixels(image: Image, diameter: float | str) -> float:
    """Return ``diameter`` in pixels along X, or raise InputError if it is out of range."""
    pixel_diameter = convert_length_to_pixels("diameter", diameter, image)
    max_diameter = max(image.grid_shape[2:])
    if not _MIN_DIAMETER_PIXELS <= pixel_diameter <= max_diameter:
        raise InputError(
            f"diameter={diameter!r} is {pixel_diameter:.3g} pixels, and objects in {image.name} "
            f"can be split from {_MIN_DIAMETER_PIXELS} to {max_diameter:,}. "
            "Check the number and its unit."
        )
    return pixel_diameter
