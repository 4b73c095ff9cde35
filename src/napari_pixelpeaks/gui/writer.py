"""The plugin's writer, for napari's File > Save of a Labels layer."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, cast

import dask.array as da
import napari
import numpy as np
from napari.layers import Image as ImageLayer
from napari.layers import Labels, Layer

from napari_pixelpeaks.annotations.raster import read_annotation
from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.gui.layers.label_layers import LABEL_ORIGIN_KEY, is_managed_layer
from napari_pixelpeaks.gui.layers.placement import TRANSFORM_ATTRIBUTES
from napari_pixelpeaks.gui.layers.pyramids import LayerArray
from napari_pixelpeaks.io.export import save_labels
from napari_pixelpeaks.pipeline.loading import load_image
from napari_pixelpeaks.raster.alignment import infer_layer_geometry
from napari_pixelpeaks.raster.class_info import MAX_CLASS_CODE, ClassInfo
from napari_pixelpeaks.raster.image import ArrayLike, Image, to_grid_axes
from napari_pixelpeaks.raster.labels import LabelRaster
from napari_pixelpeaks.results.label_import import make_new_class

_MAX_NEW_CLASS_COUNT = 255
"""Labels with more values than this outside their legend are saved as object ids, not classes."""


def write_labels(path: str, data: LayerArray, attributes: Mapping[str, Any]) -> list[str]:
    """Save the finest level of a Labels layer, and return the path that was written.

    An existing file is overwritten, as napari's dialog has already asked for confirmation.
    """
    return [str(save_labels(layer_to_label_raster(data, attributes), path, overwrite=True))]


def layer_to_label_raster(data: LayerArray, attributes: Mapping[str, Any]) -> LabelRaster:
    """Convert the data and attributes of any Labels layer, edited or not, to a `LabelRaster`.

    A layer that this plugin created keeps its legend and geometry. Any other layer has no legend,
    and gets its geometry from its transform and from the georeferenced layers that it overlaps.
    """
    finest_level = cast(ArrayLike, data[0] if attributes["multiscale"] else data)
    if origin := attributes["metadata"].get(LABEL_ORIGIN_KEY):
        label_raster = origin.get_label_raster()
        if finest_level is origin.data:
            return label_raster
        # A cropped copy of a layer inherits the metadata, which does not describe its shape.
        if _squeeze_shape(finest_level.shape) == _squeeze_shape(label_raster.image.label_shape):
            return _replace_labels(label_raster, finest_level)
    transform_kwargs = {name: attributes[name] for name in TRANSFORM_ATTRIBUTES}
    layer = Labels(data, name=attributes["name"], visible=False, **transform_kwargs)
    image = _georeference_labels(layer, finest_level) or read_annotation(layer, layer.name)
    return _replace_labels(LabelRaster(None, image, (), {}), image.data)


def _georeference_labels(labels_layer: Labels, finest_level: ArrayLike) -> Image | None:
    """Return the labels with the CRS of a layer that they overlap, or None if there is none.

    A napari layer has no CRS of its own.
    """
    for layer in _list_layers_by_proximity(finest_level):
        if not isinstance(layer, ImageLayer | Labels) or is_managed_layer(layer):
            continue
        with suppress(InputError):  # The labels are incompatible with this layer.
            reference = load_image(layer)
            has_same_shape = labels_layer.data.shape == layer.data.shape
            target = reference if has_same_shape else None
            image = read_annotation(labels_layer, labels_layer.name, target)
            if geometry := infer_layer_geometry(image, reference):
                return image.with_geometry(geometry)
    return None


def _list_layers_by_proximity(finest_level: ArrayLike) -> list[Layer]:
    """Return the viewer's layers from the one with ``finest_level`` downward, then those above it.

    The list is empty if no layer of the current viewer has that array.
    """
    viewer = napari.current_viewer()
    layers = list(viewer.layers) if viewer else []
    for index, layer in enumerate(layers):
        layer_array = layer.data[0] if getattr(layer, "multiscale", False) else layer.data
        if layer_array is finest_level:
            return layers[index::-1] + layers[index + 1 :]
    return []


def _squeeze_shape(shape: Sequence[int]) -> list[int]:
    return [size for size in shape if size > 1]


def _replace_labels(label_raster: LabelRaster, values: ArrayLike) -> LabelRaster:
    """Return ``label_raster`` with ``values`` in the smallest dtype, and a matching legend."""
    image = label_raster.image
    labels = da.asarray(values).reshape(image.label_shape)
    min_label, max_label = map(int, da.compute(labels.min(), labels.max()))
    if min_label < 0:
        raise InputError(f"{image.name} has the label {min_label}. Only 0 and above can be saved.")
    classes: tuple[ClassInfo, ...] = ()
    if label_raster.classes and max_label <= MAX_CLASS_CODE:
        classes = _add_missing_classes(label_raster.classes, labels)
    labels = labels.astype(np.min_scalar_type(classes[-1].code if classes else max_label))
    return replace(label_raster, labels=to_grid_axes(labels, image.label_axes), classes=classes)


def _add_missing_classes(classes: tuple[ClassInfo, ...], labels: da.Array) -> tuple[ClassInfo, ...]:
    """Return ``classes`` and a new class for every other value in ``labels``, sorted by code.

    The result is empty if that would add more than `_MAX_NEW_CLASS_COUNT` classes.
    """
    existing_codes = [0, *(info.code for info in classes)]
    new_codes = np.setdiff1d(da.unique(labels).compute(), existing_codes)
    if len(new_codes) > _MAX_NEW_CLASS_COUNT:
        return ()
    new_classes = [make_new_class(classes, code) for code in new_codes.tolist()]
    return tuple(sorted([*classes, *new_classes], key=lambda info: info.code))
