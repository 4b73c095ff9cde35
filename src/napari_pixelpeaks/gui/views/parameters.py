"""A control for each field of `Parameters`, generated from its `OptionSpec`."""

import dataclasses
from collections.abc import Container
from decimal import Decimal

from magicgui.widgets import CheckBox, FloatSpinBox, LineEdit, SpinBox
from magicgui.widgets.bases import ValueWidget
from psygnal import Signal
from qtpy.QtWidgets import QWidget

from napari_pixelpeaks.gui.views.layouts import create_collapsible_section, create_form
from napari_pixelpeaks.gui.views.widgets import create_combo_box, format_tooltip
from napari_pixelpeaks.parameters import OPTIONS, PRESETS, OptionSpec, Parameters

_TRAINING_PARAMETER_NAMES = ("context", "discover")
_SEPARATELY_DISPLAYED_NAMES = ("n_classes", *_TRAINING_PARAMETER_NAMES)
_GREEK_SYMBOLS = {"beta": "β", "delta": "δ", "epsilon": "ε", "sigma": "σ"}


class ParameterControls:
    """The controls of all parameters, keyed by name, which several views lay out."""

    changed = Signal(str)
    """Emitted with the `OptionSpec.section` of the parameter that the user changed."""
    training_parameter_changed = Signal(str)
    """Emitted instead of `changed`, with the name, for ``context`` and ``discover``."""

    def __init__(self) -> None:
        self.controls = {name: _create_control(name, spec) for name, spec in OPTIONS.items()}
        self.controls["n_classes"].native.setPlaceholderText("automatic")
        self.set_parameters(Parameters.from_options(), excluded_names=())
        for name, control in self.controls.items():
            control.tooltip = format_tooltip(OPTIONS[name].help)
            if name not in _TRAINING_PARAMETER_NAMES:
                control.changed.connect(lambda _, name=name: self._on_parameter_changed(name))
        self.controls["discover"].changed.connect(
            lambda _: self.training_parameter_changed.emit("discover")
        )
        # Not on each keystroke: the 5 of an unfinished 50 would start a fit.
        self.controls["context"].native.editingFinished.connect(self._on_context_edited)

    @property
    def value(self) -> Parameters:
        """The entered parameters. Reading raises `InputError` if one is invalid."""
        return Parameters.from_options(**{name: self._read_control(name) for name in OPTIONS})

    def set_parameters(
        self, parameters: Parameters, excluded_names: Container[str] = ("n_classes",)
    ) -> None:
        """Show ``parameters`` in all controls but the excluded ones, without emitting signals."""
        for name, value in dataclasses.asdict(parameters).items():
            if name not in excluded_names:
                control = self.controls[name]
                with control.changed.blocked():
                    control.value = "" if value is None else value

    def create_section(self, section: str) -> QWidget:
        """Create a collapsed form of a section's controls, except those that other tabs show."""
        fields = {
            _format_title(name): self.controls[name]
            for name, spec in OPTIONS.items()
            if spec.section == section and name not in _SEPARATELY_DISPLAYED_NAMES
        }
        return create_collapsible_section(f"Parameters: {section.lower()}", create_form(fields))

    def _read_control(self, name: str) -> object:
        control = self.controls[name]
        if isinstance(control, LineEdit):
            return _parse_number_or_text(control.value)
        return control.value

    def _on_context_edited(self) -> None:
        line_edit = self.controls["context"].native
        if line_edit.isModified():
            line_edit.setModified(False)
            self.training_parameter_changed.emit("context")

    def _on_parameter_changed(self, name: str) -> None:
        if name == "preset":
            self._apply_preset()
        elif name == "epsilon":
            self.controls["reject_outliers"].value = True
        self.changed.emit(OPTIONS[name].section)

    def _apply_preset(self) -> None:
        """Reset the controls outside the Fit section to the selected preset's defaults."""
        fit_names = [name for name, spec in OPTIONS.items() if spec.section == "Fit"]
        defaults = Parameters.from_options(preset=self._read_control("preset"))
        self.set_parameters(defaults, excluded_names=fit_names)


def _create_control(name: str, spec: OptionSpec) -> ValueWidget:
    if spec.value_type is None:
        return create_combo_box(spec.help, spec.choices)
    if spec.value_type is bool:
        return CheckBox()
    if spec.choices:  # It accepts a number or a keyword.
        line_edit = LineEdit()
        line_edit.native.setPlaceholderText("None" if None in spec.choices else "")
        return line_edit
    spin_box: SpinBox | FloatSpinBox
    if spec.value_type is int:
        spin_box = SpinBox(min=spec.minimum, max=spec.maximum)
    else:
        decimal_count = _count_preset_decimals(name)
        spin_box = FloatSpinBox(min=spec.minimum, max=spec.maximum, step=10.0**-decimal_count)
        spin_box.native.setDecimals(decimal_count + 1)
    spin_box.native.setKeyboardTracking(False)
    return spin_box


def _count_preset_decimals(name: str) -> int:
    """Return the number of decimals that represents the parameter's value in every preset."""
    values = (getattr(Parameters.from_options(preset=preset), name) for preset in PRESETS)
    return max(-int(Decimal(str(value)).as_tuple().exponent) for value in values)


def _format_title(name: str) -> str:
    return f"{name} ({_GREEK_SYMBOLS[name]})" if name in _GREEK_SYMBOLS else name


def _parse_number_or_text(text: str) -> float | str | None:
    """Return a number, ignoring thousands separators, or else the text, or None if it is blank."""
    try:
        return float(text.replace(",", ""))
    except ValueError:
        return text.strip() or None
