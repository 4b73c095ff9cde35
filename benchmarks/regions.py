"""Measure the matched IoU at each context radius, on the images whose classes are regions.

python benchmarks/regions.py
"""

import numpy as np
from harness import print_header, print_row
from metrics import compute_matched_iou
from predictions import predict_both_cuts
from scenes import get_data_directory, load_real_scenes, read_scene_metadata

CONTEXT_RADII = (0, 8, 24, 64)


def load_regional_scenes(directory):
    """Yield the scenes whose kind in ``sources.json`` is "regional"."""
    metadata = read_scene_metadata(directory)
    for scene in load_real_scenes(directory):
        if metadata.get(scene.name, {}).get("kind") == "regional":
            yield scene


def score_scene(scene):
    """Return the IoU of the automatic cut and of the known count's cut, for each radius."""
    scores = []
    for radius in CONTEXT_RADII:
        cuts = predict_both_cuts(scene, context=radius)
        scores.append([compute_matched_iou(labels, scene.truth) for labels in cuts])
    return scores


def main():
    scenes = load_regional_scenes(get_data_directory() / "truth")
    scores = np.array([score_scene(scene) for scene in scenes])  # (scene, radius, cut)
    print_header("Matched IoU", ["`context`", *CONTEXT_RADII, "best for each image"])
    for cut_index, cut_name in enumerate(("automatic count", "known count")):
        ious = scores[..., cut_index]
        print_row(cut_name, *ious.mean(axis=0), ious.max(axis=1).mean(), float_format=".3f")


if __name__ == "__main__":
    main()
