"""The Image tab: the image to segment, and its axes, channels, metadata, region and masks."""

from typing import NamedTuple

from napari.layers import Labels, Shapes
from psygnal import Signal
from qtpy.QtWidgets import QListWidgetItem, QWidget

from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.gui.controller import SegmentationController
from napari_pixelpeaks.gui.layers.image_sources import ImageLayerSource, find_image_sources
from napari_pixelpeaks.gui.script_export import ScriptValue, unwrap_value
from napari_pixelpeaks.gui.state.request import SegmentationRequest
from napari_pixelpeaks.gui.views.display import DisplayView
from napari_pixelpeaks.gui.views.layouts import (
    WidgetLike,
    create_collapsible_section,
    create_column,
    create_form,
    create_row,
)
from napari_pixelpeaks.gui.views.masks import MaskRow, MasksView, snapshot_mask_source
from napari_pixelpeaks.gui.views.metadata_text import format_nodata, format_pixel_size, parse_nodata
from napari_pixelpeaks.gui.views.source_picker import SourcePicker
from napari_pixelpeaks.gui.views.widgets import (
    Checklist,
    create_button,
    create_checkbox,
    create_combo_box,
    create_line_edit,
    set_combo_choices,
)
from napari_pixelpeaks.raster.band_math import get_band_names
from napari_pixelpeaks.raster.image import Image

_REGION_MODES = [("Segment only there", "mask"), ("Learn there, label everywhere", "fit_mask")]


class _SourceSettings(NamedTuple):
    """The state of the controls for one source, saved while another is selected."""

    axes: str | None = None
    spacing_text: str = ""
    nodata_text: str = ""
    checked_channels: list[int] | None = None
    band_math_text: str = ""
    mask_rows: tuple[MaskRow, ...] = ()


class SourceView:
    """Builds a `SegmentationRequest` from the selected source and its settings.

    ``source_combo_box`` is not part of ``native``: the main widget shows it above the tabs.
    """

    changed = Signal()

    def __init__(self, controller: SegmentationController, class_count_control: WidgetLike) -> None:
        self._controller = controller
        self._sources: list[ImageLayerSource] = []
        self._requested_single_layer_sources: list[ImageLayerSource] = []
        self._displayed_source: ImageLayerSource | None = None
        self._data_band_names: tuple[str, ...] = ()
        self._saved_settings: dict[ImageLayerSource, _SourceSettings] = {}
        self.source_combo_box = create_combo_box(
            "The image to segment. Layers of one shape can be its channels."
        )
        self.axes_combo_box = create_combo_box(
            "How the axes are read: T is time, Z depth and C the channels."
        )
        self.nodata_edit = create_line_edit(
            "Pixels of this value are left out. nan turns that off."
        )
        self.spacing_edit = create_line_edit(
            "Such as 0.25 um, or 2, 0.25, 0.25 um for a stack. It sets the areas."
        )
        self.channel_checklist = Checklist(
            "The channels to use. Select several rows to tick them together."
        )
        self.check_all_button = create_button(
            "All", "Tick every channel.", self._check_all_channels
        )
        self.check_none_button = create_button(
            "None", "Untick every channel.", lambda: self.channel_checklist.set_checked_rows(())
        )
        self.region_picker = SourcePicker(
            controller,
            "Polygons in a Shapes layer or a vector file, or labels that are not 0 in the region.",
            (Shapes, Labels),
            [("Whole image", None)],
        )
        self.region_mode_combo_box = create_combo_box("What the region is for.", _REGION_MODES)
        self.crop_checkbox = create_checkbox("Crop to it", "The labels cover only its box.")
        self.band_math_edit = create_line_edit(
            "Arithmetic on the bands, by name or as b1, b2 and so on. Put ; between several.",
            "ndvi = (b4 - b3) / (b4 + b3)",
        )
        self.masks_view = MasksView(controller)
        self.display_view = DisplayView(controller)
        self.native = self._build_layout(class_count_control)
        self._connect_signals()
        self._on_source_changed()
        self._on_region_changed()
        self.refresh_layer_choices()

    def refresh_layer_choices(self) -> None:
        """List the viewer's sources, and select the newest one that has just appeared."""
        sources = find_image_sources(self._controller.viewer.layers)
        previous_source = self.source_combo_box.value
        new_sources = [
            source
            for source in sources
            if source not in self._sources and self._should_auto_select(source)
        ]
        self._sources = sources
        self._saved_settings = {
            source: settings
            for source, settings in self._saved_settings.items()
            if source in sources
        }
        self._requested_single_layer_sources = [
            source for source in self._requested_single_layer_sources if source in sources
        ]
        choices = [(source.title, source) for source in sources]
        set_combo_choices(
            self.source_combo_box,
            choices or [("Open an image or a sample", None)],
            new_sources[-1] if new_sources else previous_source,
        )
        if self.source_combo_box.value != previous_source:
            self._on_source_changed()
        self.region_picker.refresh_layer_choices()
        self.masks_view.refresh_layer_choices()

    def build_request(self) -> SegmentationRequest:
        """Return a snapshot of the controls. Raise `InputError` if one is invalid."""
        source: ImageLayerSource | None = self.source_combo_box.value
        if source is None:
            raise InputError("There is no image. Open one, or try File > Open Sample > PixelPeaks.")
        if len(source.layers) == 1 and source not in self._requested_single_layer_sources:
            self._requested_single_layer_sources.append(source)
        axes = self.axes_combo_box.value
        if axes == self.axes_combo_box.choices[0]:
            axes = None  # The first choice is the order that is inferred anyway.
        image = source.to_image(axes)
        options: dict[str, object] = {"axes": axes} if axes else {}
        options |= self._build_channel_options(image)
        if spacing_text := self.spacing_edit.value.strip():
            options["spacing"] = spacing_text
        if nodata_text := self.nodata_edit.value.strip():
            options["nodata"] = parse_nodata(nodata_text)
        options |= self._build_mask_options(image)
        # A Labels layer is aligned by the transforms of the image's layers, which the user may have
        # changed, so the script must then refer to those layers rather than to their file.
        expression = (
            source.layers_expression if self._uses_labels_layer else source.to_expression(axes)
        )
        return SegmentationRequest(ScriptValue(image, expression), options, source.layers)

    def _build_layout(self, class_count_control: WidgetLike) -> QWidget:
        channel_buttons = create_row(self.check_all_button, self.check_none_button)
        form = create_form(
            {
                "Axes": self.axes_combo_box,
                "Pixel size": self.spacing_edit,
                "No data": self.nodata_edit,
                "Channels": create_column(self.channel_checklist, channel_buttons),
                "Region": create_column(
                    self.region_picker, self.region_mode_combo_box, self.crop_checkbox
                ),
                "Classes": class_count_control,
            }
        )
        return create_column(
            form,
            create_collapsible_section("Mask clouds, or by values", self.masks_view),
            create_collapsible_section("Add an index as a channel", self.band_math_edit),
            create_collapsible_section("Bands to display", self.display_view),
        )

    def _connect_signals(self) -> None:
        self.source_combo_box.changed.connect(self._on_source_changed)
        self.axes_combo_box.changed.connect(self._on_axes_changed)
        self.channel_checklist.itemClicked.connect(self._on_channel_clicked)
        self.channel_checklist.itemChanged.connect(lambda _: self.changed.emit())
        self.region_picker.changed.connect(self._on_region_changed)
        self.region_mode_combo_box.changed.connect(self._on_region_changed)
        self.masks_view.changed.connect(self.changed.emit)
        for control in (
            self.spacing_edit,
            self.nodata_edit,
            self.band_math_edit,
            self.crop_checkbox,
        ):
            control.changed.connect(lambda _: self.changed.emit())

    @property
    def _uses_labels_layer(self) -> bool:
        mask_sources = [row.source_picker.value for row in self.masks_view.rows]
        return any(isinstance(value, Labels) for value in (self.region_picker.value, *mask_sources))

    def _build_channel_options(self, image: Image) -> dict[str, object]:
        """Return the ``channels`` keyword, or no keyword for the image's default channels."""
        bands = self.channel_checklist.checked_rows
        entries = self.band_math_edit.value.split(";")
        expressions = [entry.strip() for entry in entries if entry.strip()]
        if not (bands or expressions):
            raise InputError("No channel is ticked. Tick at least one on the Image tab.")
        if tuple(bands) == image.channels and not expressions:
            return {}
        channels = [image.band_names[band] if image.band_names else band for band in bands]
        return {"channels": [*channels, *expressions]}

    def _build_mask_options(self, image: Image) -> dict[str, object]:
        """Return the ``mask``, ``fit_mask`` and ``crop`` keywords that the controls set."""
        masks: list[object] = [row.build_mask(image) for row in self.masks_view.rows]
        region_options: dict[str, object] = {}
        if self.region_picker.value is not None:
            region = snapshot_mask_source(self.region_picker.value, image)
            if self.region_mode_combo_box.value == "fit_mask":
                region_options["fit_mask"] = region
            else:
                masks.insert(0, region)
                if self.crop_checkbox.value:
                    region_options["crop"] = True
        if not masks:
            return region_options
        if len(masks) == 1:
            return {"mask": masks[0], **region_options}
        mask_list = ScriptValue([unwrap_value(mask) for mask in masks], repr(masks))
        return {"mask": mask_list, **region_options}

    def _should_auto_select(self, source: ImageLayerSource) -> bool:
        """Guess whether a new source is the one that the user means to segment.

        A user who has segmented one layer of a group alone is probably processing them one by one.
        The group then counts as a multichannel image only if its layers are blended.
        """
        has_requested_member = any(
            single_layer_source.layers[0] in source.layers
            for single_layer_source in self._requested_single_layer_sources
        )
        return source.is_blended if has_requested_member else source.is_channel_group

    def _check_all_channels(self) -> None:
        self.channel_checklist.set_checked_rows(range(self.channel_checklist.count()))

    def _read_settings(self) -> _SourceSettings:
        return _SourceSettings(
            axes=self.axes_combo_box.value,
            spacing_text=self.spacing_edit.value,
            nodata_text=self.nodata_edit.value,
            checked_channels=self.channel_checklist.checked_rows,
            band_math_text=self.band_math_edit.value,
            mask_rows=tuple(self.masks_view.rows),
        )

    def _on_source_changed(self) -> None:
        """Save the settings of the previous source, and restore those of the selected one."""
        previous_settings, previous_band_names = self._read_settings(), self._data_band_names
        if self._displayed_source and self._displayed_source in self._sources:
            self._saved_settings[self._displayed_source] = previous_settings
        self._displayed_source = source = self.source_combo_box.value
        is_new_source = source not in self._saved_settings
        settings = self._saved_settings.pop(source, _SourceSettings())
        self.masks_view.set_rows([])
        self.native.setEnabled(source is not None)
        self.spacing_edit.value = settings.spacing_text
        self.nodata_edit.value = settings.nodata_text
        self._set_axes_choices(source, settings.axes)
        self._show_image_metadata(self._load_image())
        if settings.checked_channels is not None:
            self.channel_checklist.set_checked_rows(settings.checked_channels)
        # A new scene from the same sensor probably needs the same masks and band math.
        if is_new_source and previous_band_names and self._data_band_names == previous_band_names:
            settings = previous_settings
        self.band_math_edit.value = settings.band_math_text
        self.masks_view.set_rows(settings.mask_rows)

    def _set_axes_choices(self, source: ImageLayerSource | None, selected_axes: str | None) -> None:
        descriptions: dict[str, str] = {}
        if source:
            with self._controller.report_errors():
                descriptions = source.get_axis_order_choices()
        choices = [(description, axes) for axes, description in descriptions.items()]
        set_combo_choices(self.axes_combo_box, choices, selected_axes)

    def _load_image(self) -> Image | None:
        """Return the selected image, or None if there is none or an error was reported."""
        image = None
        if axes := self.axes_combo_box.value:
            with self._controller.report_errors():
                image = self.source_combo_box.value.to_image(axes)
        return image

    def _show_image_metadata(self, image: Image | None) -> None:
        """Reset the channel list, the band choices and the placeholders for ``image``."""
        if image:
            self.channel_checklist.set_items(get_band_names(image), image.channels)
            self.masks_view.set_band_choices(image)
            self.display_view.set_band_choices(self.source_combo_box.value, image)
        else:
            self.channel_checklist.set_items((), ())
        self._data_band_names = _get_data_band_names(image) if image else ()
        self.spacing_edit.native.setPlaceholderText(format_pixel_size(image) if image else "")
        self.nodata_edit.native.setPlaceholderText(format_nodata(image) if image else "")
        self.changed.emit()

    def _on_axes_changed(self) -> None:
        image = self._load_image()
        self._show_image_metadata(image)
        if image and (source := self.source_combo_box.value):
            source.orient_viewer(self._controller.viewer, image)

    def _on_channel_clicked(self, item: QListWidgetItem) -> None:
        source = self.source_combo_box.value
        image = source.to_image(self.axes_combo_box.value)
        source.show_channel(self._controller.viewer, image, self.channel_checklist.row(item))

    def _on_region_changed(self) -> None:
        has_region = self.region_picker.value is not None
        can_crop = has_region and self.region_mode_combo_box.value == "mask"
        self.region_mode_combo_box.native.setVisible(has_region)
        self.crop_checkbox.native.setVisible(can_crop)
        self.changed.emit()


def _get_data_band_names(image: Image) -> tuple[str, ...]:
    """Return the file's names for its non-ancillary bands, including those that have no layer."""
    band_names = image.band_names or ()
    return tuple(name for band, name in enumerate(band_names) if band not in image.ancillary)
