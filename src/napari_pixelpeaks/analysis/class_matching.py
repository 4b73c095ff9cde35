"""Match the classes of a map with those of a reference, or of another map.

Both match by name first, then by code where the codes are comparable, and last by overlap.
"""

from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
import pandas as pd

from napari_pixelpeaks.annotations.classes import LabelMetadata, read_label_metadata
from napari_pixelpeaks.annotations.raster import RasterSource
from napari_pixelpeaks.annotations.vector.class_fields import normalize_class_value
from napari_pixelpeaks.annotations.zero_class import (
    read_class_raster,
)
from napari_pixelpeaks.errors import InputError, format_quoted_list
from napari_pixelpeaks.raster.class_info import ZERO_CLASS_NAME, ClassInfo
from napari_pixelpeaks.raster.image import Image
from napari_pixelpeaks.raster.labels import get_user_codes

_MAX_RELATIVE_DISPLACEMENT = 0.5
"""A class is the same in two maps if its mean moved by at most this fraction of the distance to the
nearest other class."""
_MAX_AFFINE_RELATIVE_RESIDUAL = 0.1
"""The same limit for a fitted gain and offset, which could otherwise explain a replaced class."""
_RELATIVE_NOISE = 0.05
"""A displacement up to this fraction of the same distance is sampling noise."""


@runtime_checkable
class _ClassMeansProvider(Protocol):
    """A label map, which unlike a label file can measure the image under its classes."""

    def compute_class_means(self) -> pd.DataFrame: ...


class ReferenceMatching(NamedTuple):
    """The rows and columns of a confusion matrix."""

    names: list[str]
    """The classes of the reference, and then those that only the map has."""
    class_indices: list[int]
    """For each class of the map, an index into ``names``."""
    messages: list[str]


class ChangeInput(NamedTuple):
    """One of the two maps of a change analysis."""

    source: RasterSource
    labels: Image
    metadata: LabelMetadata

    @property
    def legend(self) -> tuple[ClassInfo, ...]:
        """The classes, or none if the labels do not come from this package."""
        return self.metadata.classes


class ChangeMatching(NamedTuple):
    """A name for each class of either map. Matched classes have equal names."""

    before: list[str]
    after: list[str]
    messages: tuple[str, ...]


def match_reference_classes(
    classes: Sequence[ClassInfo],
    reference_classes: Sequence[ClassInfo],
    counts: np.ndarray,
    background_codes: Collection[int] = (),
) -> ReferenceMatching:
    """Match each class of a map with at most one class of a reference.

    ``counts`` is the contingency table of ``classes`` (rows) and ``reference_classes`` (columns).
    A class with no user name takes the reference class that it overlaps most, unless it has a user
    code and the reference has codes too. One with a code in ``background_codes`` never takes a
    reference class that a foreground class has, as what it covers is omitted from the map.

    Raises
    ------
    InputError
        If no class has a match.
    """
    names = [reference.annotation_label for reference in reference_classes]
    name_matches = _match_by_name([info.name for info in classes], names)
    code_matches = _match_by_code(classes, reference_classes)
    reference_has_codes = any(reference.code for reference in reference_classes)
    majority_matches, assumed_codes, unmatched_names = [], [], []
    class_indices = [-1] * len(classes)
    foreground_indices = set()

    for row in sorted(range(len(classes)), key=lambda row: classes[row].code in background_codes):
        info, row_counts = classes[row], counts[row]
        is_background = info.code in background_codes
        index, code_index = name_matches.get(row), code_matches.get(row)
        if (
            index is None
            and code_index is not None
            and _can_match_by_code(info, reference_classes[code_index])
        ):
            index = code_index
            if not info.has_user_code:
                assumed_codes.append(f"{info.name} is {info.code}")
        is_identified = info.user_name or (info.has_user_code and reference_has_codes)
        is_omission = is_background and row_counts.argmax() in foreground_indices

        if index is not None:
            if info.user_name or not reference_classes[index].custom_name:
                names[index] = info.name
        elif row_counts.any() and not (is_identified or is_omission):
            index = int(row_counts.argmax())
            majority_matches.append((info.name, index))
        else:
            if row_counts.any():
                unmatched_names.append(info.name)
            index = len(names)
            names.append(info.name)
        class_indices[row] = index
        if not is_background:
            foreground_indices.add(index)

    if min(class_indices) >= len(reference_classes):
        raise InputError(
            f"The map has the classes {format_quoted_list(info.name for info in classes)}, and the "
            f"reference {format_quoted_list(names[: len(reference_classes)])}. "
            "Give matching classes the same name, or choose another `class_field`."
        )
    majority_pairs = [f"{name} as {names[index]}" for name, index in majority_matches]
    messages = _format_reference_messages(majority_pairs, assumed_codes, unmatched_names)
    return ReferenceMatching(names, class_indices, messages)


def read_change_input(source: RasterSource, role: str, target: Image | None = None) -> ChangeInput:
    """Open a map at full resolution. ``role`` and ``target`` are as in `read_annotation`."""
    labels = replace(read_class_raster(source, role, target, is_class_map=True), pyramid=())
    return ChangeInput(source, labels, read_label_metadata(source))


def match_change_classes(
    before_input: ChangeInput,
    after_input: ChangeInput,
    before: Sequence[ClassInfo],
    after: Sequence[ClassInfo],
    overlap: np.ndarray,
) -> ChangeMatching:
    """Match the classes of two maps. Classes with different custom names never match.

    ``overlap`` is the contingency table of ``before`` (rows) and ``after`` (columns). Classes that
    neither names nor comparable codes identify are paired by the assignment of maximum overlap,
    unless their channel means show that one class replaced the other.
    """
    from scipy.optimize import linear_sum_assignment  # Slow to import.

    # All matches map an index of `after` to an index of `before`.
    matches = _match_by_name(
        [info.custom_name for info in after], [info.custom_name for info in before]
    )
    all_codes = {info.code for info in (*before, *after)}
    comparable_codes = _get_comparable_codes(before_input.metadata, after_input.metadata, all_codes)
    is_candidate = _find_candidate_pairs(before, after, matches)
    for column, row in _match_by_code(after, before).items():
        if is_candidate[row, column] and after[column].code in comparable_codes:
            matches[column] = row

    is_candidate = _find_candidate_pairs(before, after, matches)
    is_candidate[[info.code in comparable_codes for info in before]] = False
    is_candidate[:, [info.code in comparable_codes for info in after]] = False
    scores = overlap * is_candidate
    assignment = np.transpose(linear_sum_assignment(scores, maximize=True)).tolist()
    overlap_matches = {column: row for row, column in assignment if scores[row, column]}

    replacements = {}
    means = _compute_common_means(before_input, after_input) if overlap_matches else None
    if means:
        is_same = _find_consistent_pairs(*means, matches | overlap_matches)
        replacements = {
            column: overlap_matches.pop(column)
            for column in list(overlap_matches)
            if not is_same[column]
        }

    before_names, after_names = _assign_change_names(before, after, matches | overlap_matches)
    pairs = [
        f"{after[column].name} is {before[row].name}" for column, row in overlap_matches.items()
    ]
    replaced_pairs = [
        f"{after_names[column]} replaces {before_names[row]}"
        for column, row in replacements.items()
    ]
    messages = _format_change_messages(pairs, replaced_pairs, has_means=means is not None)
    return ChangeMatching(before_names, after_names, messages)


def _compute_common_means(
    before: ChangeInput, after: ChangeInput
) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the (classes, channels) means of both maps, in the channels that both have.

    Return None if either map has no image, or if they share no channel.
    """
    first, second = before.source, after.source
    if not (isinstance(first, _ClassMeansProvider) and isinstance(second, _ClassMeansProvider)):
        return None
    before_means, after_means = first.compute_class_means().align(
        second.compute_class_means(), join="inner", axis="columns"
    )
    return None if before_means.empty else (before_means.to_numpy(), after_means.to_numpy())


def _find_consistent_pairs(
    before_means: np.ndarray, after_means: np.ndarray, matches: dict[int, int]
) -> dict[int, bool]:
    """Return whether the means of each matched pair agree, by the keys of ``matches``.

    Lighting may differ between the images, so this is a consensus fit: the candidate transforms are
    the identity, and the gain and the offset of each pair. The one that most pairs agree with is
    used. If no transform has any support, the values are not comparable and every pair is accepted.
    So is every pair if one gain and offset for each channel explain them all, as for haze.
    """
    rows = list(matches.values())
    sources, targets = before_means[rows], after_means[list(matches)]
    # With one class before, only the later map gives a distance between classes.
    means, indices = (before_means, rows) if len(before_means) > 1 else (after_means, list(matches))
    distances = np.linalg.norm(means[indices, None] - means, axis=-1)
    separations = np.where(distances > 0, distances, np.inf).min(axis=1)
    if len(rows) > 2:  # Any two pairs have an exact fit.
        affine_residuals = _compute_affine_residuals(sources, targets)
        if (affine_residuals <= _MAX_AFFINE_RELATIVE_RESIDUAL * separations).all():
            return dict.fromkeys(matches, True)
    with np.errstate(divide="ignore", invalid="ignore"):
        gains, offsets = (sources / targets)[:, None], (sources - targets)[:, None]
        candidates = np.concatenate([targets[None], targets * gains, targets + offsets])
        residuals = np.linalg.norm(candidates - sources, axis=-1)
    is_inlier = residuals <= _MAX_RELATIVE_DISPLACEMENT * separations
    # A pair that agrees better with no transform is evidence against a change of lighting.
    is_inlier &= residuals <= residuals[0] + _RELATIVE_NOISE * separations
    inlier_counts = is_inlier.sum(axis=1)
    best_index = inlier_counts.argmax()  # The identity is first, so it wins a tie.
    # A transform that is derived from one pair trivially fits that pair.
    is_comparable = inlier_counts[best_index] > (1 if best_index else 0)
    return dict(zip(matches, (is_inlier[best_index] | ~is_comparable).tolist(), strict=True))


def _compute_affine_residuals(sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return the (pairs,) residual norms of regressing (pairs, channels) means on ``targets``.

    Each channel has its own offset and non-negative gain.
    """
    sources, targets = sources - sources.mean(axis=0), targets - targets.mean(axis=0)
    variances = (targets**2).sum(axis=0)
    gains = (sources * targets).sum(axis=0).clip(min=0) / np.where(variances > 0, variances, 1)
    return np.linalg.norm(targets * gains - sources, axis=-1)


def _match_by_name(
    source_names: Iterable[str | None], target_names: Iterable[str | None]
) -> dict[int, int]:
    """Match names as `normalize_class_value` compares them. A missing name matches nothing."""
    source_keys, target_keys = (
        [normalize_class_value(name) if name else None for name in names]
        for names in (source_names, target_names)
    )
    return _match_keys(source_keys, target_keys)


def _match_by_code(source: Iterable[ClassInfo], target: Iterable[ClassInfo]) -> dict[int, int]:
    """Match equal codes. A class with no code matches nothing."""
    return _match_keys(
        [info.code or None for info in source], [info.code or None for info in target]
    )


def _match_keys(source_keys: Iterable[Hashable], target_keys: Iterable[Hashable]) -> dict[int, int]:
    """Map the index of each source key to that of the last equal target key, ignoring None."""
    target_indices = {key: index for index, key in enumerate(target_keys) if key is not None}
    return {
        index: target_indices[key] for index, key in enumerate(source_keys) if key in target_indices
    }


def _can_match_by_code(info: ClassInfo, reference: ClassInfo) -> bool:
    """Return whether equal codes identify a class with a reference class of a different name."""
    if info.user_name == ZERO_CLASS_NAME:
        return False
    if info.user_name:
        return normalize_class_value(reference.annotation_label) == info.code
    return info.has_user_code


def _format_reference_messages(
    majority_pairs: Sequence[str], assumed_codes: Sequence[str], unmatched_names: Sequence[str]
) -> list[str]:
    messages = []
    if majority_pairs:
        messages.append(
            "Each unnamed class counts as the reference class that it overlaps most, which "
            f"inflates the scores: {', '.join(majority_pairs)}. Name the classes to avoid that."
        )
    if assumed_codes:
        messages.append(f"The reference has numbers, taken as codes: {', '.join(assumed_codes)}.")
    if unmatched_names:
        messages.append(
            f"The reference has no class {format_quoted_list(unmatched_names)}, "
            "which counts as wrong."
        )
    return messages


def _get_comparable_codes(before: LabelMetadata, after: LabelMetadata, codes: set[int]) -> set[int]:
    """Return the ``codes`` that mean the same in both maps: set by the user, or by one model."""
    numbering = before.provenance.get("numbering")
    if numbering and numbering == after.provenance.get("numbering"):
        return codes
    return _get_stable_codes(before, codes) & _get_stable_codes(after, codes)


def _get_stable_codes(metadata: LabelMetadata, codes: set[int]) -> set[int]:
    """Return the codes that the user set, which are all of ``codes`` if there is no legend."""
    if not metadata.classes:
        return codes
    legend_codes = [info.code for info in metadata.classes]
    return get_user_codes(metadata.provenance, legend_codes) | metadata.styled_codes


def _find_candidate_pairs(
    before: Sequence[ClassInfo], after: Sequence[ClassInfo], matches: dict[int, int]
) -> np.ndarray:
    """Return a (before, after) mask of the pairs that are both unmatched, and not both named."""
    is_candidate = np.logical_or.outer(
        [not info.custom_name for info in before], [not info.custom_name for info in after]
    )
    is_candidate[list(matches.values())] = False
    is_candidate[:, list(matches)] = False
    return is_candidate


def _assign_change_names(
    before: Sequence[ClassInfo], after: Sequence[ClassInfo], matches: dict[int, int]
) -> tuple[list[str], list[str]]:
    """Return the names of both sides, which are equal exactly for matched classes."""
    before_names, after_names = [info.name for info in before], [info.name for info in after]
    for column, row in matches.items():
        name = before[row].custom_name or after[column].custom_name or before_names[row]
        before_names[row] = after_names[column] = name
    for column, name in enumerate(after_names):
        if column not in matches and name in before_names:
            after_names[column] = f"{name} (after)"
    return before_names, after_names


def _format_change_messages(
    overlap_pairs: Sequence[str], replaced_pairs: Sequence[str], *, has_means: bool
) -> tuple[str, ...]:
    messages = []
    if overlap_pairs:
        caveat = "" if has_means else "That hides a class that changed entirely into a new one. "
        messages.append(
            "The two maps may number their classes differently, so unnamed ones are paired by "
            f"their overlap, later with earlier: {', '.join(overlap_pairs)}. {caveat}"
            "Name the classes, or compare the results of one model."
        )
    if replaced_pairs:
        messages.append(
            "These classes overlap but differ in their channel means, so they count as change: "
            f"{', '.join(replaced_pairs)}. Give two classes one name if they are the same."
        )
    return tuple(messages)
