"""The PixelPeaks labels that the quality benchmarks score."""

import napari_pixelpeaks as pp


def predict_labels(image, seed=0, **options):
    """Segment a channels-last `image`, and return its labels as a NumPy array."""
    return pp.segment(image, channel_axis=-1, seed=seed, **options).labels.compute()


def predict_both_cuts(scene, seed=0, **options):
    """Fit once, and return the labels of the automatic cut and of the true class count's cut."""
    result = pp.segment(scene.image, channel_axis=-1, seed=seed, **options)
    return result.labels.compute(), result.with_classes(scene.class_count).labels.compute()
