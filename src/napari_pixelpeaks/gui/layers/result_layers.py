"""Display a result as napari layers, and keep them up to date through edits and refits."""

import operator
from collections.abc import Collection, Sequence
from typing import NamedTuple

import napari
import numpy as np
from napari.layers import Layer

from napari_pixelpeaks.analysis.objects import Objects
from napari_pixelpeaks.annotations.layer_text import unescape_markup
from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.gui.layers.label_layers import (
    CLASS_PHASES,
    LayerContent,
    build_objects_content,
    build_phase_content,
    create_class_colormap,
    create_editable_layer,
    create_managed_layer,
)
from napari_pixelpeaks.gui.layers.napari_workarounds import install_layer_removal_guard
from napari_pixelpeaks.gui.layers.placement import LayerPlacement
from napari_pixelpeaks.gui.layers.progressive_loading import replace_layer_data, set_tracked_levels
from napari_pixelpeaks.gui.layers.pyramids import (
    PyramidCache,
    PyramidLevels,
    Viewport,
    to_layer_array,
)
from napari_pixelpeaks.model.legend import Legend
from napari_pixelpeaks.results.segmentation_result import Result


def show(result: Result, viewer: napari.Viewer | None = None) -> list[napari.layers.Labels]:
    """Add one lazy Labels layer for each phase of a result, with only the last one visible.

    Parameters
    ----------
    result
        The result of `segment` or `Model.apply`.
    viewer
        The default is the current napari viewer, or a new one if there is none.

    Returns
    -------
    list of napari.layers.Labels
        The layers, in the order of `Result.phases`.

    Examples
    --------
    >>> layers = pp.show(pp.segment(viewer.layers["tissue"]), viewer)  # doctest: +SKIP
    """
    if viewer is None:
        viewer = napari.current_viewer() or napari.Viewer()
    result_layers = ResultLayers(viewer)
    result_layers.pyramid_cache.prefetch_tiles(result, [_get_last_phase(result)])
    while not result_layers.update_next_layer(result):
        pass
    return list(result_layers.layers_by_name.values())


class _LayerInputs(NamedTuple):
    """What the content of a layer is built from. It is stale if any field is another object."""

    source: PyramidLevels | Objects
    legend: Legend | None = None
    background: frozenset[int] | None = None


class _LayerStructure(NamedTuple):
    """The properties whose change requires a new layer, rather than an update in place."""

    title: str
    level_shapes: list[tuple[int, ...]]
    level_dtypes: list[np.dtype]
    """napari blends the layers below wrongly after labels change from 8 to 16 bits in place."""
    transform_repr: str


class _LayerRecord(NamedTuple):
    """A managed layer, and what it was last updated with."""

    layer: Layer
    inputs: _LayerInputs
    structure: _LayerStructure
    placement: LayerPlacement


class ResultLayers:
    """Manages the layers of one result at a time.

    Here a layer's name is a key of `Result.phases`, "confidence" or "objects". All but
    "confidence" are Labels layers. Positions are in napari's world coordinates.
    """

    def __init__(self, viewer: napari.Viewer) -> None:
        install_layer_removal_guard(viewer)
        self.pyramid_cache = PyramidCache()
        self._viewer = viewer
        self._result: Result | None = None
        self._layer_names: list[str] = []
        self._records: dict[str, _LayerRecord] = {}

    @property
    def layers_by_name(self) -> dict[str, Layer]:
        """The layers that are in the viewer, from the bottom up."""
        return {
            name: self._records[name].layer
            for name in self._layer_names
            if name in self._records and self._records[name].layer in self._viewer.layers
        }

    @property
    def top_layer_name(self) -> str | None:
        """The name of the topmost visible Labels layer."""
        for name, layer in reversed(self.layers_by_name.items()):
            if layer.visible and name != "confidence":
                return name
        return None

    @property
    def viewport(self) -> Viewport | None:
        """The displayed region of the top layer, along the label axes. None in the 3-D view."""
        name, dims = self.top_layer_name, self._viewer.dims
        if name is None or dims.ndisplay == 3:
            return None
        layer, placement = self._records[name].layer, self._records[name].placement
        level_shape = layer.level_shapes[layer.data_level]
        slider_index = np.round(layer.world_to_data(dims.point)) * level_shape // layer.data.shape
        corners = layer.corner_pixels if layer.multiscale else np.outer((0, 1), level_shape)
        is_displayed = [axis in dims.displayed for axis in range(dims.ndim - layer.ndim, dims.ndim)]
        # The first and last pixel along each axis of the layer, with shape (ndim, 2).
        bounds = (
            np.where(is_displayed, corners, slider_index).clip(0, level_shape - 1).astype(int).T
        )
        label_axes = [placement.layer_axes.index(axis) for axis in placement.label_axes]
        window = tuple(slice(first, last + 1) for first, last in bounds[label_axes].tolist())
        return Viewport(name, tuple(level_shape[label_axes].tolist()), window)

    def update_next_layer(
        self, result: Result | None, objects: Objects | None = None, confidence: bool = False
    ) -> bool:
        """Update one stale layer, the final output first, and return whether none is left.

        napari is slow to update a layer, so the caller may process Qt events between calls. A layer
        that the user deleted is added again only when its content changes. A ``result`` of None
        removes all layers.
        """
        previous_result, had_visible_layer = self._result, self.top_layer_name is not None
        self._result = result
        self._layer_names = _list_layer_names(result, objects, confidence)
        for name in self._records.keys() - self._layer_names:
            self._remove_layer(name)
        if result is None:
            return True

        output_name = _get_last_phase(result) if objects is None else "objects"
        inputs_by_name = {
            name: self._get_layer_inputs(name, result, objects)
            for name in [output_name, *self._layer_names]
        }
        stale_names = [
            name for name, inputs in inputs_by_name.items() if self._is_layer_stale(name, inputs)
        ]
        previous_output_layer = self.layers_by_name.get(output_name)
        if stale_names:
            self._update_layer(stale_names[0], result, inputs_by_name[stale_names[0]])

        # After any other change, such as a refit, the phase that the user chose stays visible.
        is_new_layer = self.layers_by_name.get(output_name) is not previous_output_layer
        needs_visible_layer = self.top_layer_name is None and (
            had_visible_layer or result is not previous_result
        )
        if is_new_layer or needs_visible_layer or _is_class_edit(previous_result, result):
            self.show_only_layer(output_name)
        return len(stale_names) <= 1

    def show_only_layer(self, visible_name: str | None) -> None:
        """Show and select one Labels layer and hide the others, as each visible one is read."""
        for name, layer in self.layers_by_name.items():
            is_selected = name == visible_name
            if name != "confidence" and layer.visible != is_selected:
                layer.visible = is_selected
            if is_selected and self._viewer.layers.selection.active is not layer:
                self._viewer.layers.selection.active = layer

    def isolate_classes(self, codes: Collection[int]) -> None:
        """Make all classes but ``codes`` transparent. With no codes, show every class again."""
        if self._result is None:
            return
        phase = _get_last_phase(self._result)
        if (layer := self.layers_by_name.get(phase)) is not None:
            layer.colormap = create_class_colormap(self._result.classes, codes)
            if codes:
                self.show_only_layer(phase)

    def add_editable_copy(self, result: Result, labels: np.ndarray) -> None:
        """Add ``labels`` as a layer that the user can paint, and that no later result replaces."""
        self.show_only_layer(None)
        placement = LayerPlacement.from_viewer(result.image, self._viewer)
        self._viewer.add_layer(create_editable_layer(result, labels, placement))

    def get_class_name_at(self, position: Sequence[float]) -> str | None:
        """Return the name of the class or cluster that is displayed at ``position``, in 2-D."""
        name = self.top_layer_name
        if name is None or name == "objects" or self._viewer.dims.ndisplay == 3:
            return None
        layer = self._records[name].layer
        label = _get_label_at(layer, position)
        class_name = layer.features.set_index("index")["name"].get(label) if label else None
        return class_name and unescape_markup(class_name)

    def get_class_code_at(self, position: Sequence[float]) -> int | None:
        """Return the code of the class at ``position``, if the top layer displays classes."""
        name = self.top_layer_name
        return _get_label_at(self._records[name].layer, position) if name in CLASS_PHASES else None

    def index_to_world(self, index: Sequence[int]) -> tuple[float, ...]:
        """Convert an index into the labels to a position along every axis of the viewer."""
        if "classes" not in self.layers_by_name:
            raise InputError("The layer of classes was removed. Press Segment to get it back.")
        layer, placement = self._records["classes"].layer, self._records["classes"].placement
        index_by_axis = dict(zip(placement.label_axes, index, strict=True))
        layer_index = [index_by_axis.get(axis, 0) for axis in placement.layer_axes]
        return (*self._viewer.dims.point[: -layer.ndim], *layer.data_to_world(layer_index))

    def _get_layer_inputs(self, name: str, result: Result, objects: Objects | None) -> _LayerInputs:
        if name == "objects":
            assert objects is not None
            return _LayerInputs(objects)
        levels = self.pyramid_cache.get_levels(result, name)
        if name in CLASS_PHASES:
            return _LayerInputs(levels, result.legend, result.background)
        return _LayerInputs(levels)

    def _is_layer_stale(self, name: str, inputs: _LayerInputs) -> bool:
        record = self._records.get(name)
        return record is None or any(map(operator.is_not, record.inputs, inputs, strict=True))

    def _update_layer(self, name: str, result: Result, inputs: _LayerInputs) -> None:
        """Replace the data of the layer in place if its structure is unchanged, or recreate it."""
        placement = LayerPlacement.from_viewer(result.image, self._viewer)
        if isinstance(inputs.source, Objects):
            content = build_objects_content(inputs.source, result, placement)
        else:
            content = build_phase_content(name, result, inputs.source, placement)
        structure = _get_layer_structure(content, placement)
        layer = self.layers_by_name.get(name)
        if layer is not None and self._records[name].structure == structure:
            replace_layer_data(layer, to_layer_array(content.layer_levels), **content.attributes)
        else:
            self._remove_layer(name)
            layer = create_managed_layer(name, content, placement)
            self._insert_layer(name, layer)
        set_tracked_levels(layer, content.source_levels)
        self._records[name] = _LayerRecord(layer, inputs, structure, placement)

    def _insert_layer(self, name: str, layer: Layer) -> None:
        """Insert ``layer`` below those of later phases. Only a topmost layer becomes selected."""
        viewer_layers = self._viewer.layers
        later_names = self._layer_names[self._layer_names.index(name) :]
        later_indices = [
            viewer_layers.index(other_layer)
            for other_name, other_layer in self.layers_by_name.items()
            if other_name in later_names
        ]
        active_layer = viewer_layers.selection.active
        viewer_layers.insert(min(later_indices, default=len(viewer_layers)), layer)
        if later_indices:
            viewer_layers.selection.active = active_layer

    def _remove_layer(self, name: str) -> None:
        if record := self._records.pop(name, None):
            set_tracked_levels(record.layer, ())
            if record.layer in self._viewer.layers:
                self._viewer.layers.remove(record.layer)


def _list_layer_names(
    result: Result | None, objects: Objects | None, confidence: bool
) -> list[str]:
    """Return the names of the layers to display, from the bottom up."""
    if result is None:
        return []
    names = list(result.phases)
    if confidence:
        names.append("confidence")
    if objects is not None:
        names.append("objects")
    return names


def _get_last_phase(result: Result) -> str:
    return list(result.phases)[-1]


def _is_class_edit(previous_result: Result | None, result: Result) -> bool:
    """Return whether ``result`` follows an edit of the classes or annotations, not a refit."""
    if previous_result is None or result is previous_result:
        return False
    model = result.model
    return model.is_taught or model.output_classifier is previous_result.model.output_classifier


def _get_label_at(layer: Layer, position: Sequence[float]) -> int | None:
    """Return the displayed label at ``position``, or None for 0 and outside the layer."""
    value = layer.get_value(position, world=True)
    label = value[1] if layer.multiscale and value else value  # Multiscale gives (level, label).
    return int(label) if label else None


def _get_layer_structure(content: LayerContent, placement: LayerPlacement) -> _LayerStructure:
    with np.printoptions(precision=17):  # Enough digits to distinguish any two float64 values.
        transform_repr = repr(placement.transform_kwargs)
    shapes = [level.shape for level in content.layer_levels]
    dtypes = [level.dtype for level in content.layer_levels]
    return _LayerStructure(content.title, shapes, dtypes, transform_repr)
