"""Read OME-Zarr 0.4 to 0.6, SpatialData and generic zarr, from a directory, a zip file or a URL."""

import base64
import struct
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, override

import numpy as np
import zarr
from zarr.storage import LocalStore, MemoryStore, ZipStore

from napari_pixelpeaks.io.readers.zarr_changes import ZarrChangeDetector
from napari_pixelpeaks.io.saved_geometry import GEOMETRY_KEY, restore_geometry
from napari_pixelpeaks.io.source_selection import (
    SceneSelector,
    is_http_url,
    select_scene,
    validate_single_scene,
)
from napari_pixelpeaks.raster.axes import parse_axis_names
from napari_pixelpeaks.raster.calibration import decode_cf_attributes
from napari_pixelpeaks.raster.geometry import Geometry
from napari_pixelpeaks.raster.image import Image
from napari_pixelpeaks.raster.lazy_arrays import (
    LazyArray,
    make_file_changed_error,
    translate_read_errors,
)
from napari_pixelpeaks.raster.metadata import build_geometry, make_unique_band_names
from napari_pixelpeaks.raster.units import convert_lengths
from napari_pixelpeaks.raster.windows import Window

type _JsonObject = Mapping[str, Any]


def read_zarr(path: str, scene: SceneSelector) -> Image:
    """Read a store in a directory or at a URL. The images in a group are its scenes."""
    if not is_http_url(path):
        return _read_node(zarr.open(Path(path), mode="r"), path, scene)
    from napari_pixelpeaks.io.readers.zarr_http import create_http_store  # imports aiohttp

    return _read_node(zarr.open(create_http_store(path), mode="r"), path, scene)


def read_zipped_zarr(path: str, root: str, scene: SceneSelector) -> Image:
    """Read the store in the directory `root` of the zip file at `path`."""
    return _read_node(zarr.open(ZipStore(path, mode="r"), path=root, mode="r"), path, scene)


def read_zarr_array(array: zarr.Array) -> Image:
    """Read an array that the user opened.

    A local array is reopened by its absolute path. With a relative path, it would read as zeros
    after a change of working directory.
    """
    if not isinstance(array.store, LocalStore):
        return _read_generic_array(array, str(array.store_path))
    root = str(array.store.root.absolute())
    with translate_read_errors(root):
        reopened_array = zarr.open_array(
            Path(root), path=array.path, mode="r", zarr_format=array.metadata.zarr_format
        )
    return _read_generic_array(reopened_array, root).replace_fields(files=(root,))


class ZarrArray(LazyArray):
    """A zarr array whose read errors name `path`, and which detects changes to a local store."""

    def __init__(self, array: zarr.Array, path: str):
        store = array.store
        cache_chunks = not isinstance(store, MemoryStore)
        super().__init__(array.shape, array.dtype, array.chunks, path, cache_chunks=cache_chunks)
        self._array = array
        self._change_detector = (
            ZarrChangeDetector(array, store.root) if isinstance(store, LocalStore) else None
        )

    @override
    def read_window(self, window: Window) -> np.ndarray:
        try:
            return np.asarray(self._array[window])
        finally:  # a change takes precedence over any decoding error that it caused
            if self.has_changed(window):
                raise make_file_changed_error(self.path) from None

    @override
    def has_changed(self, window: Window) -> bool:
        return self._change_detector is not None and self._change_detector.has_changed(window)


def _read_node(node: zarr.Array | zarr.Group, path: str, scene: SceneSelector) -> Image:
    """Read an array, a multiscale image, or the member of a group that `scene` selects."""
    if isinstance(node, zarr.Array):
        validate_single_scene(path, scene)
        return _read_generic_array(node, path)
    ome_metadata = _get_ome_metadata(node)
    if "multiscales" in ome_metadata:
        names = [str(multiscale.get("name")) for multiscale in ome_metadata["multiscales"]]
        return _read_multiscale(node, select_scene(path, names, scene), path)
    scene_paths = _list_scene_paths(node)
    return _read_node(node[scene_paths[select_scene(path, scene_paths, scene)]], path, None)


def _read_generic_array(array: zarr.Array, path: str) -> Image:
    """Read an array with the dimension names, no-data value and scale of zarr or xarray."""
    attributes: _JsonObject = array.attrs.asdict()
    dimension_names = (
        getattr(array.metadata, "dimension_names", None)  # only in zarr format 3
        or attributes.get("_ARRAY_DIMENSIONS")
        or [None] * array.ndim
    )
    attributes = {**attributes, "_FillValue": _decode_fill_value(array, attributes)}
    axes = parse_axis_names(dimension_names)
    return decode_cf_attributes(ZarrArray(array, path), axes, attributes)


def _decode_fill_value(array: zarr.Array, attributes: _JsonObject) -> float | None:
    """Return xarray's no-data value: an attribute, or in zarr format 2 the array's fill value."""
    fill_value = attributes.get("_FillValue")
    if isinstance(fill_value, str) and fill_value.endswith("="):  # xarray writes floats as base64
        return struct.unpack("<d", base64.b64decode(fill_value))[0]
    if fill_value is None and "_ARRAY_DIMENSIONS" in attributes:
        fill_value = array.fill_value or None  # 0 is zarr's default, and so not a declaration
    return None if fill_value is None else float(fill_value)


def _get_ome_metadata(group: zarr.Group) -> _JsonObject:
    """Return the "ome" attribute of OME-Zarr 0.5 and later, or else all attributes, as in 0.4."""
    attributes: _JsonObject = group.attrs.asdict()
    return attributes.get("ome", attributes)


def _list_scene_paths(group: zarr.Group) -> list[str]:
    """Return the paths of the images in `group`, relative to it.

    They are the fields of a plate or well, the series of bioformats2raw, the image elements of
    SpatialData, or else the members.
    """
    if "spatialdata_attrs" in group.attrs and "images" in group:
        return [f"images/{name}" for name in _list_scene_paths(group.get_group("images"))]
    ome_metadata = _get_ome_metadata(group)
    if "plate" in ome_metadata:
        return [
            f"{well['path']}/{field_path}"
            for well in ome_metadata["plate"]["wells"]
            for field_path in _list_scene_paths(group.get_group(well["path"]))
        ]
    if "well" in ome_metadata:
        return [field["path"] for field in ome_metadata["well"]["images"]]
    if "bioformats2raw.layout" in ome_metadata:
        series_count = 0
        while str(series_count) in group:  # a web server may not list directories
            series_count += 1
        return [str(index) for index in range(series_count)]
    names = [
        name
        for name, member in group.members()
        if isinstance(member, zarr.Group) or member.ndim >= 2
    ]
    return sorted(names, key=lambda name: (len(name), name))


def _read_multiscale(group: zarr.Group, multiscale_index: int, path: str) -> Image:
    """Read one entry of the group's "multiscales" as an image with a pyramid."""
    ome_metadata = _get_ome_metadata(group)
    multiscale = ome_metadata["multiscales"][multiscale_index]
    axis_entries = _get_axis_entries(multiscale)
    axes = _parse_axes(axis_entries)
    units = {axis: entry.get("unit") for axis, entry in zip(axes, axis_entries, strict=True)}
    image, *coarser_levels = (
        Image(
            ZarrArray(group.get_array(dataset["path"]), path),
            axes,
            geometry=_compute_geometry(dataset, multiscale, axes, units),
        )
        for dataset in multiscale["datasets"]
    )
    channels = ome_metadata.get("omero", {}).get("channels", [])
    labels = [
        None if channel.get("label") is None else str(channel["label"]) for channel in channels
    ]
    band_names = make_unique_band_names(labels, image.band_count)
    image = replace(image, pyramid=tuple(coarser_levels)).replace_fields(band_names=band_names)
    attributes: _JsonObject = group.attrs.asdict()
    if "pixelpeaks" in attributes and "georeferencing" in attributes:
        image = _apply_georeferencing(image, attributes["georeferencing"])
    return restore_geometry(image, attributes.get(GEOMETRY_KEY))


def _apply_georeferencing(image: Image, record: _JsonObject) -> Image:
    """Return `image` as the map in `record`, which label files with no `GEOMETRY_KEY` also have."""
    from napari_pixelpeaks.io.readers.gdal import build_map_geometry  # rasterio is slow to import

    geometry = build_map_geometry(
        record["crs"],
        transform=tuple(record["transform"]) if record["transform"] else None,
        control_points=tuple(map(tuple, record["control_points"])),
    )
    stored = image.geometry
    return image.with_geometry(
        replace(
            geometry,
            spacing=(*stored.spacing[:2], *geometry.spacing[2:]),
            time_unit=stored.time_unit,
            is_z_step_assumed=stored.is_z_step_assumed,
        )
    )


def _get_axis_entries(multiscale: _JsonObject) -> list[_JsonObject]:
    """Return the axes. Since version 0.6, they belong to the system that the levels map to."""
    if "coordinateSystems" in multiscale:
        axes_by_name = {entry["name"]: entry["axes"] for entry in multiscale["coordinateSystems"]}
        transformation = multiscale["datasets"][0]["coordinateTransformations"][0]
        return axes_by_name[_get_output_name(transformation)]
    # Before version 0.4, the axes are a list of names, or implicitly TCZYX.
    return [
        entry if isinstance(entry, dict) else {"name": entry}
        for entry in multiscale.get("axes", "tczyx")
    ]


def _get_output_name(transformation: _JsonObject) -> str | None:
    """Return the name of the coordinate system that `transformation` maps to, if it has one."""
    output = transformation.get("output")
    return output["name"] if isinstance(output, dict) else output


def _flatten_transformations(transformations: Sequence[_JsonObject]) -> Iterator[_JsonObject]:
    """Yield `transformations` in the order of application, with each sequence expanded."""
    for transformation in transformations:
        if transformation.get("type") == "sequence":
            yield from _flatten_transformations(transformation["transformations"])
        else:
            yield transformation


def _select_shared_transformations(multiscale: _JsonObject) -> list[_JsonObject]:
    """Return the transformations that follow those of every level.

    Those that name a coordinate system are alternatives, and do not compose. Of them, only the one
    to SpatialData's default system applies, and only if it is aligned with the axes.
    """
    if "coordinateSystems" in multiscale:
        return []
    transformations = [
        transformation
        for transformation in multiscale.get("coordinateTransformations", [])
        if _get_output_name(transformation) in (None, "global")
    ]
    steps = list(_flatten_transformations(transformations))
    is_aligned = all(step.get("type") in ("identity", "scale", "translation") for step in steps)
    return steps if is_aligned else []


def _parse_axes(axis_entries: Sequence[_JsonObject]) -> str:
    """Return one letter per axis. Names are arbitrary, so the type takes precedence.

    Spatial axes are taken in ZYX order, unless their names identify Y and X.
    """
    names = [
        entry["type"] if entry.get("type") in ("time", "channel") else entry["name"]
        for entry in axis_entries
    ]
    if not {"Y", "X"} <= set(parse_axis_names(names)):
        spatial_axes = [
            axis for axis, entry in enumerate(axis_entries) if entry.get("type") == "space"
        ]
        for axis, name in zip(reversed(spatial_axes), "xyz", strict=False):
            names[axis] = name
    return parse_axis_names(names)


def _compute_geometry(
    dataset: _JsonObject, multiscale: _JsonObject, axes: str, units: Mapping[str, str | None]
) -> Geometry:
    """Compose the coordinate transformations of one level with those of its multiscale image."""
    scale, translation = np.ones(len(axes)), np.zeros(len(axes))
    level_transformations = _flatten_transformations(dataset.get("coordinateTransformations", []))
    for transformation in (*level_transformations, *_select_shared_transformations(multiscale)):
        factor = transformation.get("scale", 1.0)
        scale = scale * factor
        translation = translation * factor + transformation.get("translation", 0.0)
    unit = units.get("X")
    spacing = convert_lengths(unit, dict(zip(axes, scale, strict=True)), units)
    origin = convert_lengths(unit, dict(zip(axes, translation, strict=True)), units)
    if unit and not units.get("Z") and spacing.get("Z") == 1:
        del spacing["Z"]  # Every axis needs a scale, so 1 with no unit is a placeholder.
    return build_geometry(spacing, unit, units.get("T"), origin)
