"""The plugin's reader and sample data, for napari's File > Open and File > Open Sample."""

from collections.abc import Callable
from pathlib import Path

from napari.layers import Layer

from napari_pixelpeaks.gui.layers.image_layers import (
    LayerData,
    create_image_layer_data,
    create_labels_layer_data,
    create_layer,
    requires_layer_instance,
)
from napari_pixelpeaks.io.atomic import expand_user_path
from napari_pixelpeaks.io.open import READER_SUFFIXES, PathOrUrl, open_raw_image
from napari_pixelpeaks.io.readers.labels import read_saved_labels
from napari_pixelpeaks.io.source_selection import is_http_url
from napari_pixelpeaks.raster.axes import UNKNOWN_AXIS, resolve_band_axes
from napari_pixelpeaks.samples import SAMPLES

type ReaderFunction = Callable[[str | list[str]], list[Layer | LayerData]]


def get_reader(path: str | list[str]) -> ReaderFunction | None:
    """Return a reader for a file, directory, URL or list of band files, or None if unsupported."""
    first_path = path[0] if isinstance(path, list) else str(path)
    is_supported = (
        is_http_url(first_path)
        or first_path.lower().endswith(READER_SUFFIXES)
        or Path(first_path).is_dir()
    )
    return read_layers if is_supported else None


def read_layers(path: str | list[str]) -> list[Layer | LayerData]:
    """Return the layers of ``path``, as layer data tuples where possible.

    napari applies the keyword arguments of `viewer.open` to tuples, but not to layer instances.
    """
    return [
        create_layer(layer_data) if requires_layer_instance(layer_data) else layer_data
        for layer_data in read_layer_data(path)
    ]


def read_layer_data(path: PathOrUrl | list[str]) -> list[LayerData]:
    """Return one Labels layer if ``path`` holds saved labels, and otherwise Image layers."""
    raw_image = open_raw_image(path)
    location: str | list[str]
    if isinstance(path, list):
        location = [_to_absolute_location(band_path) for band_path in path]
    elif saved_labels := read_saved_labels(raw_image):
        return [create_labels_layer_data(saved_labels)]
    else:
        location = _to_absolute_location(path)
    image = resolve_band_axes(raw_image)  # Axes that the file does not name become sliders.
    axes_argument = f", axes={image.axes!r}" if UNKNOWN_AXIS in raw_image.axes else ""
    return create_image_layer_data(image, f"pp.open_image({location!r}{axes_argument})")


def load_tissue_sample() -> list[LayerData]:
    return _load_sample("tissue")


def load_cells_sample() -> list[LayerData]:
    return _load_sample("cells")


def load_landscape_sample() -> list[LayerData]:
    return _load_sample("landscape")


def load_mondrian_sample() -> list[LayerData]:
    return _load_sample("mondrian")


def load_huge_sample() -> list[LayerData]:
    return _load_sample("huge")


def _load_sample(name: str) -> list[LayerData]:
    sample = SAMPLES[name]
    return create_image_layer_data(sample.make(), sample.code)


def _to_absolute_location(path: PathOrUrl) -> str:
    return str(path) if is_http_url(str(path)) else str(expand_user_path(path).absolute())
