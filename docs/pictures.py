"""Draw the manual's pictures, except the screenshots, and update the report in land-cover.md.

PIXELPEAKS_DATA=DIRECTORY python docs/pictures.py
"""

import contextlib
import os
import re
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import shapely
from method_pictures import draw_method_pictures
from page_examples import DOCS_DIRECTORY, run_tutorial
from panels import (
    overlay_strokes,
    render_channels,
    render_labels,
    render_result,
    save_panels,
    save_picture,
)
from PIL import Image, ImageDraw
from scipy.optimize import linear_sum_assignment
from skimage.feature import multiscale_basic_features
from sklearn.cluster import KMeans
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import confusion_matrix

import napari_pixelpeaks as pp

DATA_DIRECTORY = Path(os.environ["PIXELPEAKS_DATA"]).resolve()
CLASS_COLORS = ("#e69f00", "#0072b2", "#009e73")
TUMOR_IMAGE_PATH = DATA_DIRECTORY / "images/he_ovarian_hgsc_nest.jpg"
TUMOR_STROKES = (
    (1, [(450, 560), (800, 520)]),
    (1, [(750, 850), (1020, 1200)]),
    (2, [(100, 150), (150, 550)]),
    (2, [(250, 1150), (650, 1350)]),
    (3, [(1250, 150), (1350, 550)]),
    (3, [(1280, 1050), (1400, 1400)]),
)
"""Model-labeled strokes, each a class code and (x, y) vertices: tumor, lymphocytes and stroma."""
_DISPLAYED_SLICE_INDEX = 20


def read_pixels(path):
    return np.asarray(pp.open_image(path).data[...])


def rasterize_strokes(strokes, image):
    """Return a label image of `strokes` with the height and width of `image`."""
    height, width = image.shape[:2]
    canvas = Image.new("L", (width, height))
    for code, vertices in strokes:
        ImageDraw.Draw(canvas).line(vertices, code, width=12)
    return np.asarray(canvas)


def overlay_tumor_strokes(pixels, strokes):
    colored_strokes = [(CLASS_COLORS[code - 1], vertices) for code, vertices in strokes]
    return overlay_strokes(pixels, colored_strokes, width=22)


def save_thumbnail(path, file_name):
    with Image.open(path) as picture:
        picture.thumbnail((720, 560))
        save_picture(picture, file_name)


def draw_comparison():
    """Compare PixelPeaks with k-means and with the filter-bank forest of benchmarks/strokes.py."""
    image = read_pixels(TUMOR_IMAGE_PATH)
    strokes = rasterize_strokes(TUMOR_STROKES, image)
    is_annotated = strokes > 0

    def render_matched_labels(labels):
        """Render unsupervised `labels` in the colors of the strokes that they overlap."""
        labels = np.asarray(labels)
        overlap_counts = confusion_matrix(labels[is_annotated], strokes[is_annotated])
        _, class_indices = linear_sum_assignment(-overlap_counts)
        return render_labels(labels, [CLASS_COLORS[index] for index in class_indices])

    points = image.reshape(-1, 3).astype(np.float32)
    k_means = KMeans(3, random_state=0).fit(points[::20])
    k_means_labels = k_means.predict(points).reshape(strokes.shape) + 1

    features = multiscale_basic_features(image.astype(np.float32), channel_axis=-1)
    forest = RandomForestClassifier(100, random_state=0)
    forest.fit(features[is_annotated], strokes[is_annotated])
    subsampled_features = features[::3, ::3]
    forest_labels = forest.predict(subsampled_features.reshape(-1, features.shape[-1]))
    forest_labels = forest_labels.reshape(subsampled_features.shape[:2])

    context_labels = pp.segment(image, context=48, n_classes=3).labels
    supervised_labels = pp.segment(image, examples=strokes).labels
    panels = {
        "H&E, with six strokes": overlay_tumor_strokes(image, TUMOR_STROKES),
        "k-means\nno strokes": render_matched_labels(k_means_labels),
        "PixelPeaks, with a context\nno strokes": render_matched_labels(context_labels),
        "Random forest on filters\nsix strokes": render_labels(forest_labels, CLASS_COLORS),
        "PixelPeaks\nthe same six strokes": render_labels(supervised_labels, CLASS_COLORS),
    }
    save_panels(panels, "comparison.jpg")


def draw_class_counts():
    tissue = pp.samples.tissue()
    result = pp.segment(tissue)
    panels = {"image": tissue.data}
    for class_count in (2, 3, 8):
        panels[f"n_classes={class_count}"] = render_result(result.with_classes(class_count))
    save_panels(panels, "n-classes.jpg")


def draw_context_radii():
    image = read_pixels(DATA_DIRECTORY / "images/he_skin.tif")
    panels = {"image": image}
    for radius in (0, 12, 48):
        panels[f"context={radius}"] = render_result(pp.segment(image, context=radius))
    save_panels(panels, "context.jpg", height=250)


def draw_stroke_counts():
    image = read_pixels(TUMOR_IMAGE_PATH)
    panels = {"image": image, "no examples": render_result(pp.segment(image))}
    for caption, strokes in (
        ("one stroke a class", TUMOR_STROKES[::2]),
        ("two strokes a class", TUMOR_STROKES),
    ):
        labels = pp.segment(image, examples=rasterize_strokes(strokes, image)).labels
        panels[caption] = overlay_tumor_strokes(render_labels(labels, CLASS_COLORS), strokes)
    save_panels(panels, "examples.jpg")


def draw_denoising_options():
    volume = pp.open_image(DATA_DIRECTORY / "formats/imagej/xyz_8bit__chromosomes.tif")
    panels = {"image": render_channels(np.asarray(volume.data[_DISPLAYED_SLICE_INDEX]))}
    for caption, options in (
        ('denoise="off"', {"denoise": "off"}),
        ('denoise="auto"', {}),
        ("sigma=2", {"sigma": 2}),
    ):
        result = pp.segment(volume, n_classes=3, **options)
        panels[caption] = render_result(result)[_DISPLAYED_SLICE_INDEX]
    save_panels(panels, "denoise.png", height=304)


def draw_slide_tutorial(namespace):
    slide_path = "cmu_small_region.svs"
    supervised_result = namespace["taught"]
    colors_by_name = {style.name: style.color for style in supervised_result.classes}
    stroke_table = pd.read_csv("strokes.csv")
    polylines = [list(line.coords) for line in shapely.from_wkt(stroke_table["WKT"])]
    strokes = zip(stroke_table["class"].map(colors_by_name), polylines, strict=True)
    panels = {
        "slide and strokes": overlay_strokes(read_pixels(slide_path), strokes, width=30),
        "classes of pixels": render_result(pp.segment(slide_path)),
        'context="20 um"': render_result(namespace["regions"]),
        'examples="strokes.csv"': render_result(supervised_result),
    }
    save_panels(panels, "slide-steps.jpg", height=420)
    save_thumbnail("tissues.png", "slide-map.png")


def draw_cells_tutorial(namespace):
    object_ids = np.asarray(namespace["nuclei"].labels)
    palette = np.random.default_rng(0).integers(70, 256, (object_ids.max() + 1, 3), np.uint8)
    palette[0] = 0
    channels = [read_pixels(f"ht29/{marker}.tif") for marker in ("PH3", "body", "DNA")]
    panels = {
        "PH3 in red, body in green, DNA in blue": render_channels(*channels),
        "interphase and mitotic": render_result(namespace["result"]),
        "each nucleus": palette[object_ids],
    }
    save_panels(panels, "cells-steps.jpg", height=440)


def draw_land_cover_tutorial(namespace):
    ndvi, result = namespace["ndvi"], namespace["result"]
    colors_by_name = {style.name: style.color for style in result.classes}
    colors = [colors_by_name.get(namespace["covers"].get(code), "khaki") for code in range(1, 9)]
    # Each reference pixel becomes 3 × 3, so that a training point is a white dot at its center.
    reference = render_labels(namespace["register"], colors, "white").repeat(3, 0).repeat(3, 1)
    reference[3 * namespace["rows"][:400] + 1, 3 * namespace["columns"][:400] + 1] = 255
    panels = {
        "NDVI, 21 April": render_channels(ndvi[7]),
        "15 July, with clouds in black": render_channels(ndvi[15]),
        "register, and 400 points": reference,
        "map": render_result(result),
    }
    save_panels(panels, "land-cover-steps.png", height=303)
    save_thumbnail("cover.png", "land-cover-map.png")
    write_accuracy_report(DOCS_DIRECTORY / "land-cover.md", namespace["scores"])


def write_accuracy_report(page_path, accuracy):
    """Replace the ``text`` code block of a page with the report of `accuracy`."""
    page_text = page_path.read_text(encoding="utf-8")
    report = f"```text\n{accuracy}\n```"
    page_text = re.sub(r"```text\n.*?\n```", report, page_text, flags=re.DOTALL)
    page_path.write_text(page_text, encoding="utf-8")


def draw_volume_tutorial(namespace):
    volume, result = read_pixels("xyz_8bit__chromosomes.tif"), namespace["result"]
    object_ids = np.asarray(namespace["bodies"].labels)
    _, z_spacing, _, x_spacing = result.image.geometry.spacing
    side_projection = object_ids.max(axis=2).T.repeat(round(z_spacing / x_spacing), axis=1)
    panels = {
        f"slice {_DISPLAYED_SLICE_INDEX}": render_channels(volume[_DISPLAYED_SLICE_INDEX]),
        "its classes": render_result(result)[_DISPLAYED_SLICE_INDEX],
        "objects, from above": render_labels(object_ids.max(axis=0), CLASS_COLORS),
        "from the side": render_labels(side_projection, CLASS_COLORS),
    }
    save_panels(panels, "volume-steps.png", height=304)


TUTORIALS = {
    "slide": draw_slide_tutorial,
    "cells": draw_cells_tutorial,
    "land-cover": draw_land_cover_tutorial,
    "volume": draw_volume_tutorial,
}
"""For each page, the function that draws its pictures from the variables of its examples."""


def main():
    draw_comparison()
    draw_class_counts()
    draw_context_radii()
    draw_stroke_counts()
    draw_denoising_options()
    draw_method_pictures()
    for page, draw_pictures in TUTORIALS.items():
        with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
            draw_pictures(run_tutorial(page, DATA_DIRECTORY))


if __name__ == "__main__":
    main()
