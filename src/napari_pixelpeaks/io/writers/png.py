"""A PNG preview of one plane of the labels."""

import math
from pathlib import Path

import numpy as np
import PIL.Image
from PIL.PngImagePlugin import PngInfo

from napari_pixelpeaks.execution.scheduler import compute_with_progress
from napari_pixelpeaks.io.writers.metadata import (
    build_legend_entries,
    build_palette,
    serialize_provenance,
)
from napari_pixelpeaks.raster.labels import LabelRaster

MAX_PNG_SIDE_LENGTH = 2048
"""In pixels. A larger plane is subsampled."""
_PALETTE_SIZE = 256


def write_png(label_raster: LabelRaster, path: Path) -> None:
    """Write the central Z slice of the first frame, subsampled to `MAX_PNG_SIDE_LENGTH`."""
    _, depth, height, width = label_raster.labels.shape
    stride = math.ceil(max(height, width) / MAX_PNG_SIDE_LENGTH)
    plane = compute_with_progress(label_raster.labels[0, depth // 2, ::stride, ::stride], "Saving")
    text_chunks = PngInfo()
    for key, text in build_legend_entries(label_raster).items():
        text_chunks.add_text(key, text)
    text_chunks.add_text("pixelpeaks", serialize_provenance(label_raster))
    to_pil_image(plane, label_raster).save(path, format="PNG", pnginfo=text_chunks)


def to_pil_image(plane: np.ndarray, label_raster: LabelRaster) -> PIL.Image.Image:
    """Color a YX plane of labels: as a palette image, or as RGBA if a class code exceeds 255.

    Object ids cycle through 255 fixed random colors. Label 0 is transparent.
    """
    if label_raster.classes:
        palette = build_palette(label_raster.classes)
    else:
        palette = _build_object_palette()
        plane = np.where(plane == 0, 0, (plane - 1) % (_PALETTE_SIZE - 1) + 1)
    if len(palette) > _PALETTE_SIZE:
        return PIL.Image.fromarray(palette[plane])
    pil_image = PIL.Image.fromarray(plane.astype(np.uint8))
    pil_image.putpalette(palette.tobytes(), "RGBA")
    return pil_image


def _build_object_palette() -> np.ndarray:
    palette = np.random.default_rng(0).integers(48, 256, (_PALETTE_SIZE, 4), np.uint8)
    palette[:, 3] = 255
    palette[0] = 0
    return palette
