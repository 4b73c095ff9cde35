"""Render arrays as rows of captioned panels, and save them as small files in docs/images."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageColor, ImageDraw

IMAGE_DIRECTORY = Path(__file__).resolve().parent / "images"
_GAP_PIXELS = 8
_LINE_HEIGHT_PIXELS = 24


def save_picture(picture, file_name):
    """Save a PIL image as a JPEG, which suits photographs, or else with a 256-color palette."""
    picture = picture.convert("RGB")
    path = IMAGE_DIRECTORY / file_name
    if path.suffix == ".jpg":
        picture.save(path, quality=82, optimize=True)
    else:
        picture.quantize(256, Image.Quantize.FASTOCTREE).save(path, optimize=True)


def save_panels(panels, file_name, height=320):
    """Save `panels`, a dict from caption to RGB array, in one row that is `height` pixels high."""
    line_count = max(caption.count("\n") for caption in panels) + 1
    total_height = height + line_count * _LINE_HEIGHT_PIXELS + _GAP_PIXELS
    pictures = []
    for caption, pixels in panels.items():
        width = round(height * pixels.shape[1] / pixels.shape[0])
        resampling = Image.Resampling.BOX if len(pixels) > height else Image.Resampling.NEAREST
        picture = Image.new("RGB", (width, total_height), "white")
        picture.paste(Image.fromarray(pixels).resize((width, height), resampling))
        ImageDraw.Draw(picture).text(
            (width / 2, height + 6), caption, "black", anchor="ma", align="center", font_size=18
        )
        pictures.append(picture)
    save_picture(concatenate_horizontally(pictures), file_name)


def concatenate_horizontally(pictures):
    """Return PIL images side by side, aligned at the top, with white gaps between them."""
    width = sum(picture.width + _GAP_PIXELS for picture in pictures) - _GAP_PIXELS
    row = Image.new("RGB", (width, max(picture.height for picture in pictures)), "white")
    left = 0
    for picture in pictures:
        row.paste(picture, (left, 0))
        left += picture.width + _GAP_PIXELS
    return row


def render_labels(labels, colors, background_color="black"):
    """Return `labels` as uint8 RGB, where label 1 has the first of `colors`."""
    palette = [ImageColor.getrgb(color) for color in (background_color, *colors)]
    return np.array(palette, np.uint8)[np.asarray(labels)]


def render_result(result):
    """Return the labels of a `pp.Result` as uint8 RGB, in the colors of its classes."""
    colors_by_code = {style.code: style.color for style in result.classes}
    colors = [colors_by_code.get(code, "black") for code in range(1, max(colors_by_code) + 1)]
    return render_labels(result.labels, colors)


def render_channels(*channels):
    """Return one channel as gray or three as RGB, each stretched between two percentiles."""
    rgb = np.stack(channels if len(channels) == 3 else channels * 3, axis=-1).astype(float)
    low, high = np.nanpercentile(rgb, (1, 99.5), axis=(0, 1))
    return np.nan_to_num(255 * ((rgb - low) / (high - low)).clip(0, 1)).astype(np.uint8)


def overlay_strokes(pixels, strokes, width):
    """Return RGB `pixels` with outlined `strokes`: pairs of a color and a list of (x, y)."""
    picture = Image.fromarray(pixels)
    drawing = ImageDraw.Draw(picture)
    for color, vertices in strokes:
        drawing.line(vertices, "black", round(1.6 * width))
        drawing.line(vertices, color, width)
    return np.asarray(picture)
