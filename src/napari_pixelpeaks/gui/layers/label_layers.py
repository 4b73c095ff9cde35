"""Create the individual layers of a result, with their colormaps, class names and metadata."""

import weakref
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from napari.layers import Layer
from napari.utils.colormaps import CyclicLabelColormap
from napari.utils.colormaps.standardize_color import transform_color

from napari_pixelpeaks.analysis.objects import Objects
from napari_pixelpeaks.annotations.layer_text import escape_markup
from napari_pixelpeaks.gui.layers.napari_workarounds import Image, Labels
from napari_pixelpeaks.gui.layers.placement import LayerKwargs, LayerPlacement
from napari_pixelpeaks.gui.layers.pyramids import (
    PyramidLevels,
    create_label_pyramid,
    to_layer_array,
)
from napari_pixelpeaks.io.readers.labels import SavedLabels
from napari_pixelpeaks.raster.array_views import MappedArray
from napari_pixelpeaks.raster.class_info import MAX_CLASS_CODE, ClassInfo
from napari_pixelpeaks.raster.image import ArrayLike, to_grid_axes
from napari_pixelpeaks.raster.labels import LabelRaster
from napari_pixelpeaks.results.label_import import NEW_CLASS_COLOR_COUNT, make_new_class
from napari_pixelpeaks.results.segmentation_result import Result

LABEL_ORIGIN_KEY = "pixelpeaks_labels"
"""The key of a `LabelOrigin` in the metadata of a Labels layer that this plugin created."""
CLASS_PHASES = ("classes", "cleaned")
"""The phases whose values are class codes. Those of earlier phases are cluster ids."""

_LABELS_OPACITY = 0.6

_managed_layers: weakref.WeakSet[Layer] = weakref.WeakSet()


class LabelOrigin(NamedTuple):
    """What the writer needs in order to save a layer with its legend and geometry."""

    get_label_raster: Callable[[], LabelRaster]
    """Deferred, because its dask graph is slow to build."""
    data: ArrayLike | None
    """The array that equals the label map while it is the layer's finest level. If it is None, the
    writer always reads the layer."""


class LayerContent(NamedTuple):
    """The data and attributes with which a managed layer is created or updated."""

    title: str
    source_levels: PyramidLevels
    """The cached levels, whose loading causes the layer to redraw."""
    layer_levels: PyramidLevels
    """Views of `source_levels` with the axes and the values that the layer displays."""
    attributes: LayerKwargs


def build_phase_content(
    phase: str, result: Result, levels: PyramidLevels, placement: LayerPlacement
) -> LayerContent:
    """Return the content of the layer of ``phase``, whose ``levels`` are from `PyramidCache`."""
    value_levels = levels
    if phase == "classes":
        # Class codes are looked up from cached clusters, so a new class count predicts nothing.
        lookup_table = np.pad(result.cluster_codes, (1, 0))
        value_levels = [
            MappedArray(level, lookup_table.take, lookup_table.dtype) for level in levels
        ]
    layer_levels = [placement.to_layer_axes(level) for level in value_levels]
    attributes: LayerKwargs = {}
    if phase != "confidence":
        classes = _get_phase_classes(result, phase)
        origin = LabelOrigin(
            lambda: _build_phase_label_raster(result, phase, classes), layer_levels[0]
        )
        attributes = _build_legend_kwargs(classes, origin)
    return LayerContent(f"{phase} ({result.image.name})", levels, layer_levels, attributes)


def build_objects_content(
    objects: Objects, result: Result, placement: LayerPlacement
) -> LayerContent:
    """Return the content of the "objects" layer, with the object table as its features."""
    levels = create_label_pyramid(objects.labels, result.image)
    layer_levels = [placement.to_layer_axes(level) for level in levels]
    table = objects.table().rename(columns=escape_markup)
    for column in table.select_dtypes(exclude=["number", "bool"]):
        table[column] = table[column].map(escape_markup)
    attributes = {
        "features": table.assign(index=table["label"]),
        "metadata": {LABEL_ORIGIN_KEY: LabelOrigin(lambda: objects.label_raster, layer_levels[0])},
    }
    return LayerContent(f"objects ({result.image.name})", levels, layer_levels, attributes)


def create_managed_layer(name: str, content: LayerContent, placement: LayerPlacement) -> Layer:
    """Return an Image layer if ``name`` is "confidence", and otherwise a hidden Labels layer."""
    data = to_layer_array(content.layer_levels)
    kwargs = {
        "name": content.title,
        "multiscale": len(content.layer_levels) > 1,
        "cache": False,
        **content.attributes,
        **placement.transform_kwargs,
    }
    layer: Layer
    if name == "confidence":
        layer = Image(data, contrast_limits=(0, 1), colormap="magma", rgb=False, **kwargs)
    else:
        layer = Labels(data, visible=False, opacity=_LABELS_OPACITY, **kwargs)
        disable_editing(layer)
    return mark_as_managed(layer)


def create_editable_layer(result: Result, labels: np.ndarray, placement: LayerPlacement) -> Labels:
    """Return an unmanaged layer of the in-memory ``labels``, with the legend of ``result``."""
    return Labels(
        placement.to_layer_axes(labels),
        name=f"editable ({result.image.name})",
        opacity=_LABELS_OPACITY,
        **_build_legend_kwargs(result.classes, LabelOrigin(lambda: result.label_raster, None)),
        **placement.transform_kwargs,
    )


def get_saved_labels_kwargs(saved_labels: SavedLabels) -> LayerKwargs:
    """Return the layer arguments that display the legend of a file, and retain it for saving."""
    classes = saved_labels.classes
    if not classes:
        return {"opacity": _LABELS_OPACITY, "metadata": {}}
    origin = LabelOrigin(lambda: LabelRaster(None, saved_labels.image, classes, {}), None)
    return {"opacity": _LABELS_OPACITY, **_build_legend_kwargs(classes, origin)}


def create_class_colormap(
    classes: Sequence[ClassInfo], visible_codes: Collection[int] = ()
) -> CyclicLabelColormap:
    """Return a colormap for ``classes``, which are sorted by code, and for classes painted later.

    If there are ``visible_codes``, all other codes are transparent. A `DirectLabelColormap` would
    make napari compile a kernel on the GUI thread.
    """
    color_count = min(classes[-1].code + NEW_CLASS_COLOR_COUNT, MAX_CLASS_CODE) + 1
    new_class_colors = transform_color(
        [make_new_class(classes, code).color for code in range(NEW_CLASS_COLOR_COUNT)]
    )
    colors = np.resize(new_class_colors, (color_count, 4))
    colors[0] = 0
    colors[[info.code for info in classes]] = transform_color([info.color for info in classes])
    if visible_codes:
        colors[:, 3] = np.isin(np.arange(color_count), list(visible_codes))
    return CyclicLabelColormap(colors=colors)


def mark_as_managed(layer: Layer) -> Layer:
    """Record that the plugin may replace ``layer``, so that it is never offered as an input."""
    _managed_layers.add(layer)
    return layer


def is_managed_layer(layer: Layer) -> bool:
    return layer in _managed_layers


def disable_editing(layer: Labels) -> None:
    """Keep a lazy layer read-only. napari resets `editable` when the data or the view changes."""
    layer.events.editable.connect(lambda event: setattr(event.source, "editable", False))
    layer.editable = False


def _get_phase_classes(result: Result, phase: str) -> tuple[ClassInfo, ...]:
    if phase in CLASS_PHASES:
        return result.classes
    colors = result.model.legend.get_cluster_colors(result.model.n_clusters)
    return tuple(
        ClassInfo(f"Cluster {cluster_id}", color, cluster_id)
        for cluster_id, color in enumerate(colors, start=1)
    )


def _build_phase_label_raster(
    result: Result, phase: str, classes: tuple[ClassInfo, ...]
) -> LabelRaster:
    labels = to_grid_axes(result.phases[phase], result.image.label_axes)
    return replace(result.label_raster, labels=labels, classes=classes)


def _build_legend_kwargs(classes: Sequence[ClassInfo], origin: LabelOrigin) -> LayerKwargs:
    """Return the colormap, the names for napari's status bar, and the metadata for the writer."""
    names_by_code = {0: "none"} | {info.code: escape_markup(info.name) for info in classes}
    features = pd.DataFrame({"index": list(names_by_code), "name": list(names_by_code.values())})
    return {
        "colormap": create_class_colormap(classes),
        "features": features,
        "metadata": {LABEL_ORIGIN_KEY: origin},
    }
