"""Measure how labels change when each channel is missing in different patches, as under clouds.

python benchmarks/gaps.py [--missing-fraction 0.3]
"""

import argparse

import numpy as np
from harness import print_header, print_row
from scenes import get_data_directory, load_real_scenes
from scipy import ndimage
from sklearn.metrics import adjusted_rand_score

import napari_pixelpeaks as pp

_MIN_CHANNEL_COUNT = 4


def generate_cloud_mask(shape, missing_fraction, seed=0):
    """Return a (Y, X, C) mask that is true in blobs covering `missing_fraction` of each channel."""
    noise = np.random.default_rng(seed).standard_normal(shape)
    field = ndimage.gaussian_filter(noise, min(shape[:2]) / 20, axes=(0, 1), mode="wrap")
    return field > np.quantile(field, 1 - missing_fraction, axis=(0, 1))


def load_multiband_images():
    """Yield the name and the (Y, X, C) float pixels of each remote sensing image."""
    directory = get_data_directory()
    for scene in load_real_scenes(directory / "truth"):
        if scene.name.startswith("rs_") and scene.image.shape[-1] >= _MIN_CHANNEL_COUNT:
            yield scene.name, scene.image.astype(np.float32)
    ndvi_series = np.asarray(pp.open_image(directory / "studies/slovenia/ndvi_2017.tif").data[...])
    is_clear_date = np.isfinite(ndvi_series).all(axis=(1, 2))
    yield "slovenia_clear_dates", np.moveaxis(ndvi_series[is_clear_date], 0, -1)


def compute_gap_correlation(labels, cloud_mask):
    """Return the highest correlation between the mask of a class and the gaps of a channel."""
    class_masks = labels.ravel() == np.unique(labels[labels > 0])[:, None]
    gap_masks = cloud_mask.reshape(labels.size, -1).T
    class_count = len(class_masks)
    return np.nanmax(np.corrcoef(class_masks, gap_masks)[:class_count, class_count:])


def score_image(image, missing_fraction):
    """Return the scores of `image` by column name. The reference is the fit with no gaps."""
    cloud_mask = generate_cloud_mask(image.shape, missing_fraction)
    cloudy_image = np.where(cloud_mask, np.nan, image)
    reference = pp.segment(image, channel_axis=-1)
    reference_labels = reference.labels.compute()
    fitted_labels = pp.segment(cloudy_image, channel_axis=-1).labels.compute()
    applied_labels = reference.model.apply(cloudy_image, channel_axis=-1).labels.compute()
    reseeded_labels = pp.segment(image, channel_axis=-1, seed=1).labels.compute()
    has_data = np.isfinite(cloudy_image).any(axis=-1)

    def compute_ari(labels):
        return adjusted_rand_score(reference_labels[has_data], labels[has_data])

    return {
        "ARI, fitted": compute_ari(fitted_labels),
        "ARI, applied": compute_ari(applied_labels),
        "ARI, no gaps, new seed": compute_ari(reseeded_labels),
        "Gap correlation": compute_gap_correlation(fitted_labels, cloud_mask),
        "Gap correlation by chance": compute_gap_correlation(reference_labels, cloud_mask),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--missing-fraction", type=float, default=0.3, help="fraction of values to remove"
    )
    missing_fraction = parser.parse_args().missing_fraction
    rows = []
    for name, image in load_multiband_images():
        scores = score_image(image, missing_fraction)
        if not rows:
            print_header(f"{missing_fraction:.0%} missing", ["Image", "Channels", *scores])
        rows.append(list(scores.values()))
        print_row(name, image.shape[-1], *rows[-1], float_format=".2f")
    print_row("mean", "", *np.mean(rows, axis=0), float_format=".2f")


if __name__ == "__main__":
    main()
