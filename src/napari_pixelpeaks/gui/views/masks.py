"""Controls for a list of masks, each with a source and a rule that selects the valid pixels."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, NamedTuple, cast

import numpy as np
from napari.layers import Labels, Layer, Shapes
from psygnal import Signal
from qtpy.QtWidgets import QLayout

from napari_pixelpeaks.annotations.raster import read_annotation
from napari_pixelpeaks.annotations.vector.sources import is_vector_source
from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.gui.controller import SegmentationController
from napari_pixelpeaks.gui.layers.image_sources import format_layer_expression
from napari_pixelpeaks.gui.roi import shapes_layer_to_geojson
from napari_pixelpeaks.gui.script_export import (
    ScriptValue,
    unwrap_value,
    unwrap_values,
)
from napari_pixelpeaks.gui.views.layouts import create_column, create_row
from napari_pixelpeaks.gui.views.source_picker import SourcePicker
from napari_pixelpeaks.gui.views.widgets import (
    ComboChoices,
    create_button,
    create_combo_box,
    create_line_edit,
)
from napari_pixelpeaks.raster.band_math import get_band_names
from napari_pixelpeaks.raster.image import Image
from napari_pixelpeaks.raster.masks import Mask
from napari_pixelpeaks.raster.quality_flags import get_quality_band
from napari_pixelpeaks.results.edits import format_call

type _BandChoices = ComboChoices[int | str]
"""Each value is a band index, or the name of a product's quality band."""


class _MaskRule(NamedTuple):
    """How a row's controls translate to the arguments of `Mask`."""

    keyword: Literal["values", "bits"] | None
    """The parameter that receives the entered list, if the rule takes one."""
    invert: bool


_MASK_RULES = {
    "Keep the values": _MaskRule("values", invert=False),
    "Drop the values": _MaskRule("values", invert=True),
    "Keep the bits": _MaskRule("bits", invert=False),
    "Drop the bits": _MaskRule("bits", invert=True),
    "Keep what is inside": _MaskRule(None, invert=False),
    "Drop what is inside": _MaskRule(None, invert=True),
}


class MasksView:
    """An editable list of `MaskRow`."""

    changed = Signal()

    def __init__(self, controller: SegmentationController) -> None:
        self._controller = controller
        self._band_choices: _BandChoices = ()
        self.rows: list[MaskRow] = []
        self.add_button = create_button(
            "Add a mask", "Pixels count where every mask keeps them.", self._add_row
        )
        self._row_container = create_column()
        self.native = create_column(self._row_container, self.add_button)

    def set_rows(self, rows: Sequence[MaskRow]) -> None:
        """Show only ``rows``. The others are hidden, so a later call can restore them."""
        for row in self.rows:
            row.native.hide()
        self.rows = list(rows)
        for row in rows:
            row.native.show()
        self.refresh_layer_choices()

    def set_band_choices(self, image: Image) -> None:
        """Offer the bands of ``image`` as sources, starting with those that hold quality flags."""
        choices: list[tuple[str, int | str]] = []
        if quality_band := get_quality_band(image):
            choices.append((quality_band.name, quality_band.name))
        band_names = get_band_names(image)
        for band in sorted(range(len(band_names)), key=lambda band: band not in image.ancillary):
            choices.append((f"b{band + 1}: {band_names[band]}", band))
        self._band_choices = choices
        self.refresh_layer_choices()

    def refresh_layer_choices(self) -> None:
        """Update the source choices, and remove each row whose layer or band no longer exists."""
        for row in self.rows:
            previous_source = row.source_picker.value
            row.source_picker.refresh_layer_choices(self._band_choices)
            if row.source_picker.value != previous_source:
                self._remove_row(row)

    def _add_row(self) -> None:
        row = MaskRow(self._controller, self._band_choices)
        row.changed.connect(self.changed.emit)
        row.removed.connect(self._remove_row)
        cast(QLayout, self._row_container.layout()).addWidget(row.native)
        self.rows.append(row)
        self.changed.emit()

    def _remove_row(self, removed_row: MaskRow) -> None:
        self.set_rows([row for row in self.rows if row is not removed_row])
        self.changed.emit()


class MaskRow:
    """The controls of one `Mask`."""

    changed = Signal()
    removed = Signal(object)
    """Emitted with this row when its remove button is clicked."""

    def __init__(self, controller: SegmentationController, band_choices: _BandChoices) -> None:
        self.source_picker = SourcePicker(
            controller, "A band, a layer or a file.", (Shapes, Labels), band_choices
        )
        self.rule_combo_box = create_combo_box(
            "Inside is within the shapes, or wherever it is not 0.", list(_MASK_RULES)
        )
        self.values_edit = create_line_edit(
            "Numbers, with commas between them. SCL, QA_PIXEL, QA60 and Fmask also have names, "
            "such as cloud, shadow, snow and water.",
            "0, 1 or cloud, shadow",
        )
        self.remove_button = create_button(
            "×", "Remove this mask.", lambda: self.removed.emit(self)
        )
        self.native = create_column(
            create_row(self.source_picker, self.remove_button),
            create_row(self.rule_combo_box, self.values_edit),
        )
        self.source_picker.changed.connect(self._on_source_changed)
        self.rule_combo_box.changed.connect(self._on_rule_changed)
        self.values_edit.changed.connect(self._on_rule_changed)

    def build_mask(self, image: Image) -> ScriptValue:
        """Return the `Mask` that the controls describe, with its script expression."""
        selection, rule = self.source_picker.value, self._rule
        source: object
        if isinstance(selection, int):
            source = get_band_names(image)[selection]
        else:
            source = snapshot_mask_source(selection, image)
        options: dict[str, object] = {}
        if rule.keyword:
            options[rule.keyword] = self._parse_entries(rule.keyword)
        if rule.invert:
            options["invert"] = True
        mask = Mask(unwrap_value(source), **unwrap_values(options))
        return ScriptValue(mask, format_call("pp.Mask", source, **options))

    @property
    def _rule(self) -> _MaskRule:
        return _MASK_RULES[self.rule_combo_box.value]

    def _parse_entries(self, keyword: str) -> list[float | str]:
        """Return the entered numbers and names. ``keyword`` names them in the error message."""
        text = self.values_edit.value.replace(";", ",")
        entries = Mask.parse(f"mask={text}").values if text.strip(", ") else None
        if not entries:
            raise InputError(
                f"The mask {self.source_picker.combo_box.current_choice!r} needs its {keyword} as "
                f"comma-separated numbers or names, but has {self.values_edit.value!r}."
            )
        return list(cast(Sequence[float | str], entries))

    def _on_source_changed(self) -> None:
        if is_vector_source(self.source_picker.value) and self._rule.keyword:
            self.rule_combo_box.value = "Keep what is inside"
        self.changed.emit()

    def _on_rule_changed(self) -> None:
        self.values_edit.native.setVisible(self._rule.keyword is not None)
        self.changed.emit()


def snapshot_mask_source(source: Layer | str | None, image: Image) -> object:
    """Return a mask argument that later edits of a layer cannot change.

    Shapes become GeoJSON, in-memory labels are copied, and a path or band name is passed through.
    """
    if isinstance(source, Shapes):
        return shapes_layer_to_geojson(source, image)
    if not isinstance(source, Labels):
        return source
    mask = read_annotation(source, source.name, image)
    if isinstance(source.data, np.ndarray):
        mask = replace(mask, data=np.array(mask.data))
    return ScriptValue(mask, format_layer_expression(source))
