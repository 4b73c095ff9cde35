"""Measure the effect of the default preset's hyperparameters and steps on the real images.

    python benchmarks/constants.py validate [--seeds 3]
    python benchmarks/constants.py steps [--seeds 3]

`validate` is leave-one-collection-out cross-validation: it scores each collection with the
hyperparameters that did best on all the others. `steps` is an ablation study, which disables one
step at a time.
"""

import argparse
import functools
import itertools
import math
import multiprocessing

import dask
import numpy as np
import pandas as pd
from metrics import compute_ari, compute_matched_iou
from predictions import predict_both_cuts, predict_labels
from robustness import detects_rare_patch, measure_border_invariance, measure_stability
from scenes import get_data_directory, load_real_scenes

from napari_pixelpeaks.hyperparameters import (
    HalvingRound,
    Hyperparameters,
    override_hyperparameters,
)

JOINT_CANDIDATES = {
    "covariance_ridge": (0.013, 0.02, 0.03),
    "whitening_exponent": (0.35, 0.5, 0.65),
}
"""Every combination of these values is a candidate."""
SINGLE_CANDIDATES = {
    "max_merge_cost": (0.05, 0.2),
    "knee_fraction": (0.1, 1),
    "initial_component_count": (10, 18),
    "min_class_split_variance": (0.1, 0.4),
}
"""Each of these values is a candidate, with the defaults of the other hyperparameters."""

HYPERPARAMETER_ABLATIONS = {
    "nothing": Hyperparameters(),
    "neighbor covariance": Hyperparameters(noise_variance_weight=1),
    "whitening": Hyperparameters(whitening_exponent=0),
    "constant regions": Hyperparameters(constant_region_threshold=2),
    "valley splitting": Hyperparameters(is_valley_splitting_enabled=False),
    "multiple starts": Hyperparameters(
        halving_rounds=tuple(
            halving_round._replace(start_count=1)
            for halving_round in Hyperparameters.halving_rounds
        )
    ),
    "EM": Hyperparameters(halving_rounds=(HalvingRound(24, 0, 384), HalvingRound(2, 0, 4096))),
    "ridge": Hyperparameters(covariance_ridge=1e-4),
    "class splits": Hyperparameters(min_class_split_variance=math.inf),
    "co-occurrence": Hyperparameters(constant_affinity=0.3),
    "merging": Hyperparameters(max_merge_cost=0),
}
"""The hyperparameters that disable each step."""
OPTION_ABLATIONS = {"square root": {"transform": "none"}, "denoising": {"denoise": "off"}}
"""The options of `pp.segment` that disable each of the other steps."""


def list_ablations():
    """Return the (name, hyperparameters, options) of each ablation."""
    ablations = [(name, values, {}) for name, values in HYPERPARAMETER_ABLATIONS.items()]
    ablations += [(name, Hyperparameters(), options) for name, options in OPTION_ABLATIONS.items()]
    return ablations


def list_candidates():
    """Return the (name, hyperparameters, options) of each candidate of the cross-validation."""
    overrides = [
        dict(zip(JOINT_CANDIDATES, values, strict=True))
        for values in itertools.product(*JOINT_CANDIDATES.values())
    ]
    overrides += [{name: value} for name, values in SINGLE_CANDIDATES.items() for value in values]
    candidates = []
    for override in overrides:
        description = ", ".join(f"{name}={value}" for name, value in override.items())
        candidates.append((description, Hyperparameters(**override), {}))
    return candidates


def measure_robustness(image, options):
    """Return the scores that need no ground truth."""
    predict = functools.partial(predict_labels, **options)
    return {
        "stability": np.mean(list(measure_stability(image, predict).values())),
        "rare patch": detects_rare_patch(image, predict),
        "border": measure_border_invariance(image, predict),
    }


def measure_accuracy(scene, seed, options):
    """Return the scores of the automatic classes, and of the cut at the true class count."""
    automatic_labels, known_count_labels = predict_both_cuts(scene, seed, **options)
    return {
        "IoU": compute_matched_iou(automatic_labels, scene.truth),
        "ARI": compute_ari(automatic_labels, scene.truth),
        "IoU, known count": compute_matched_iou(known_count_labels, scene.truth),
    }


def evaluate_scene(command, seed_count, scene):
    """Return a row of scores for each setting of `command` and each seed."""
    rows = []
    settings = list_ablations() if command == "steps" else list_candidates()
    for name, hyperparameters, options in settings:
        row = {"setting": name, "collection": scene.collection, "scene": scene.name}
        with override_hyperparameters(hyperparameters), dask.config.set(scheduler="synchronous"):
            if command == "steps":
                row |= measure_robustness(scene.image, options)
            rows += [row | measure_accuracy(scene, seed, options) for seed in range(seed_count)]
    return rows


def select_held_out_runs(runs):
    """Return each collection's runs with the setting whose two IoUs are best on the others."""
    held_out_runs = []
    for collection, test_runs in runs.groupby("collection"):
        training_runs = runs[runs.collection != collection]
        scores = training_runs.groupby("setting")[["IoU", "IoU, known count"]].mean().sum(axis=1)
        held_out_runs.append(test_runs[test_runs.setting == scores.idxmax()])
    return pd.concat(held_out_runs)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("command", choices=["validate", "steps"])
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    evaluate = functools.partial(evaluate_scene, arguments.command, arguments.seeds)
    with multiprocessing.get_context("spawn").Pool() as pool:
        scene_rows = pool.imap(evaluate, load_real_scenes(get_data_directory() / "truth"))
        runs = pd.DataFrame(itertools.chain.from_iterable(scene_rows))
    print(runs.groupby("setting", sort=False).mean(numeric_only=True).round(3).to_string())
    if arguments.command == "validate":
        held_out_runs = select_held_out_runs(runs)
        print(f"\nCross-validated over {runs.collection.nunique()} collections:")
        print(held_out_runs.mean(numeric_only=True).round(3).to_string())
        print(held_out_runs.groupby("setting").collection.nunique().to_string())


if __name__ == "__main__":
    main()
