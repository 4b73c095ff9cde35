"""The QML style file that QGIS loads with a GeoTIFF of the same name.

Without one, the legend in QGIS has a row for every value up to the highest class code, and the
first three frames of a time series are displayed as red, green and blue.
"""

from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, tostring

from napari_pixelpeaks.io.atomic import write_atomically
from napari_pixelpeaks.io.writers.metadata import sanitize_class_names
from napari_pixelpeaks.raster.labels import LabelRaster

_GENERATED_HEADER = (
    b"<!DOCTYPE qgis>\n<!-- napari-pixelpeaks replaces this file with its labels. -->\n"
)
"""Identifies a generated style. QGIS drops the comment when the user saves a style."""


def write_qgis_style(label_raster: LabelRaster, raster_path: Path) -> None:
    """Write the style for ``raster_path``, or remove it if there are no classes.

    A style that the user saved is left unchanged.
    """
    style_path = raster_path.with_suffix(".qml")
    if not label_raster.classes:
        remove_qgis_style(raster_path)
    elif not _is_user_file(style_path):
        document = tostring(_build_style_element(label_raster), encoding="utf-8")
        with write_atomically(style_path, overwrite=True) as temporary_path:
            temporary_path.write_bytes(_GENERATED_HEADER + document)


def remove_qgis_style(raster_path: Path) -> None:
    """Remove the style that an earlier export generated for ``raster_path``, if there is one."""
    style_path = raster_path.with_suffix(".qml")
    if not _is_user_file(style_path):
        style_path.unlink(missing_ok=True)


def _is_user_file(path: Path) -> bool:
    is_generated = path.is_file() and path.read_bytes().startswith(_GENERATED_HEADER)
    return path.exists() and not is_generated


def _build_style_element(label_raster: LabelRaster) -> Element:
    names = sanitize_class_names(label_raster)
    root = Element("qgis", version="3.22", styleCategories="Symbology")
    pipe = SubElement(root, "pipe")
    renderer = SubElement(pipe, "rasterrenderer", type="paletted", band="1", opacity="1")
    palette = SubElement(renderer, "colorPalette")
    for info in label_raster.classes:
        SubElement(
            palette,
            "paletteEntry",
            color=info.color,
            alpha="255",
            label=names[info.code],
            value=str(info.code),
        )
    return root
