"""Draw the pictures of method.md: the pipeline, the phases, the histograms and the dendrogram."""

import io

import numpy as np
from matplotlib.figure import Figure
from panels import render_labels, render_result, save_panels, save_picture
from PIL import Image

import napari_pixelpeaks as pp

PIPELINE_STAGES = {
    "Summarise": {
        "sample": "4,096 windows\nof 12 × 12 pixels",
        "survey": "a point for each pixel,\nin a few components",
        "sorted keys": "a count for each of\nup to 65,536 keys",
        "cells": "up to 2,048,\nwith their weights",
    },
    "Cluster": {
        "islands and frames": "the phase\nprimary",
        "contest of frames": "the phase\nbimodulated",
        "expansion": "the phase\nexpanded",
        "merging": "a tree, whose cut is\nthe phase classes",
    },
    "Label": {
        "model": "the survey, Gaussians,\nplanes and tree",
        "a chunk": "of any image,\nwith its halo",
        "its points": "each to its\nlikeliest Gaussian",
        "its labels": "in a layer, a table\nor a file",
    },
}
"""The flowchart: for each row's title, the name and the output of each box."""
_ROW_COLORS = ("#dcecf7", "#fbecc9", "#d5f0e7")
_CLUSTER_PHASES = ("primary", "bimodulated", "expanded")
_MAX_HISTOGRAM_COUNT = 4


def draw_method_pictures():
    tissue = pp.samples.tissue()
    result = pp.segment(tissue)
    draw_pipeline()
    default_panels = render_cluster_phases(result) | {"classes": render_result(result)}
    save_panels(default_panels, "phases-default.jpg")
    save_panels(render_cluster_phases(pp.segment(tissue, preset="paper")), "phases-paper.jpg")
    draw_histograms(pp.segment(pp.samples.landscape().image))
    draw_dendrogram(result)


def draw_pipeline():
    figure = Figure((11, 4.4))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(-1, 3.5), ylim=(2.45, -0.45))
    axes.set_axis_off()
    arrow = {"arrowstyle": "-|>", "color": "0.3", "shrinkA": 0, "shrinkB": 0}
    for row, (title, stages) in enumerate(PIPELINE_STAGES.items()):
        axes.text(-0.5, row, title, ha="right", va="center", size=13, weight="bold")
        for column, (stage, output) in enumerate(stages.items()):
            axes.bar(column, 0.66, 0.84, row - 0.33, color=_ROW_COLORS[row], edgecolor="0.3")
            axes.text(column, row - 0.17, stage, ha="center", va="center", size=12, weight="bold")
            axes.text(column, row + 0.11, output, ha="center", va="center", size=11)
            if column > 0:
                axes.annotate("", (column - 0.42, row), (column - 0.58, row), arrowprops=arrow)
        if row > 0:
            # An arrow from the last box of the previous row to the first box of this one.
            axes.plot([3, 3, 0], [row - 0.67, row - 0.5, row - 0.5], color="0.3", linewidth=1)
            axes.annotate("", (0, row - 0.33), (0, row - 0.5), arrowprops=arrow)
    save_figure(figure, "pipeline.png")


def render_cluster_phases(result):
    """Return panels of the image and of each phase whose labels are clusters, by caption."""
    colors = result.model.legend.get_cluster_colors(result.model.n_clusters)
    panels = {phase: render_labels(result.phases[phase], colors) for phase in _CLUSTER_PHASES}
    return {"image": result.image.data} | panels


def draw_histograms(result):
    """Draw the first projection histograms on a square-root scale, and mark their peaks."""
    histograms = result.histograms
    projection_indices = histograms.selected_rows[:_MAX_HISTOGRAM_COUNT]
    figure = Figure((11, 1.8))
    panels = figure.subplots(1, len(projection_indices))
    for axes, projection_index in zip(panels, projection_indices, strict=True):
        heights = np.sqrt(histograms.counts[projection_index])
        peak_bins = [interval.peak_bin for interval in histograms.intervals[projection_index]]
        axes.fill_between(range(len(heights)), heights, step="mid", color="#0072b2", linewidth=0)
        axes.plot(peak_bins, heights[peak_bins] + 0.07 * heights.max(), "kv")
        axes.set_title(f"line {projection_index + 1}")
        axes.set_axis_off()
    save_figure(figure, "histograms.png")


def draw_dendrogram(result):
    """Draw each merge one unit above the previous one, and the automatic cut as a dashed line."""
    legend = result.model.legend
    cluster_count = len(legend.hierarchy)
    cut_height = cluster_count - result.n_classes + 0.5
    leaf_order = np.lexsort(legend.hierarchy.compute_cuts()[::-1])  # Subtrees are contiguous.
    # The position of the root of each subtree, by the index of its representative cluster.
    x, y = np.argsort(leaf_order).astype(float), np.zeros(cluster_count)

    figure = Figure((8, 3.2))
    axes = figure.subplots()
    axes.bar(x, -1.6, 0.9, color=legend.get_cluster_colors(cluster_count))
    for height, (target, source) in enumerate(legend.hierarchy.merges, start=1):
        class_color = result.classes[legend.cluster_classes[target] - 1].color
        color = class_color if height < cut_height else "0.4"
        axes.plot(
            x[[target, target, source, source]], [y[target], height, height, y[source]], color
        )
        x[target], y[target] = (x[target] + x[source]) / 2, height
    axes.axhline(cut_height, color="black", linestyle="--", linewidth=1)
    class_counts = np.array([2, result.n_classes, 10, cluster_count])
    tick_labels = [f"{class_count} classes" for class_count in class_counts]
    axes.set_yticks(cluster_count - class_counts + 0.5, tick_labels)
    axes.set(xticks=[], xlabel="clusters")
    axes.spines[:].set_visible(False)
    save_figure(figure, "merge-tree.png")


def save_figure(figure, file_name):
    buffer = io.BytesIO()
    figure.savefig(buffer, dpi=100, bbox_inches="tight")
    save_picture(Image.open(buffer), file_name)
