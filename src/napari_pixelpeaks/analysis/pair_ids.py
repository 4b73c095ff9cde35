"""Assign consecutive ids to the distinct (reference, label) pairs of two label arrays.

This is ``np.unique(pairs, axis=0, return_inverse=True)`` in linear time, by a hash table with open
addressing and linear probing. Its memory depends on the number of pairs, not on their values.
"""

import numpy as np

from napari_pixelpeaks.kernels.hashing import FIBONACCI_HASH_MULTIPLIER
from napari_pixelpeaks.kernels.jit import compile_kernel, inline_kernel

_INITIAL_PAIR_CAPACITY = 1 << 14
_CAPACITY_GROWTH_FACTOR = 8
_CAPACITY_EXCEEDED = -1
_HALF_WORD_BITS = np.uint64(32)


def assign_pair_ids(
    labels: np.ndarray,
    references: np.ndarray,
    *,
    include_zero_reference: bool = False,
    initial_capacity: int = _INITIAL_PAIR_CAPACITY,
) -> tuple[np.ndarray, np.ndarray]:
    """Number the distinct pairs from 1, in order of first occurrence.

    Parameters
    ----------
    labels, references
        Integer arrays of one shape. uint64 values from 2**63 wrap around to negative int64.
    include_zero_reference
        If false, pixels whose reference is 0 belong to no pair, and get id 0.
    initial_capacity
        The number of pairs that the first attempt allows. It must be a power of two.

    Returns
    -------
    pair_ids
        The uint32 id of each pixel, in the shape of ``labels``.
    pairs
        (pair_count, 2) int64: the reference and the label. Row 0 belongs to id 1.
    """
    # Fixed dtypes limit the number of compiled variants. Class codes fit in 16 bits.
    label_dtype = np.uint16 if np.can_cast(labels.dtype, np.uint16) else np.int64
    flat_labels = labels.astype(label_dtype, order="C").ravel()
    flat_references = references.astype(np.int64, order="C").ravel()
    pair_ids = np.empty(labels.size, np.uint32)
    capacity = initial_capacity
    while True:
        pairs = np.empty((capacity, 2), np.int64)
        pair_count = _fill_pair_ids(
            flat_labels, flat_references, include_zero_reference, pair_ids, pairs
        )
        if pair_count != _CAPACITY_EXCEEDED:
            return pair_ids.reshape(labels.shape), pairs[:pair_count]
        capacity *= _CAPACITY_GROWTH_FACTOR


@compile_kernel
def _fill_pair_ids(
    labels: np.ndarray,
    references: np.ndarray,
    include_zero_reference: bool,
    pair_ids: np.ndarray,
    pairs: np.ndarray,
) -> int:
    """Fill ``pair_ids`` and ``pairs``, and return the pair count or `_CAPACITY_EXCEEDED`."""
    slots = np.zeros(2 * len(pairs), np.uint32)  # A pair id, or 0 if empty. At most half are used.
    pair_count, pair_id = 0, 0
    for index in range(len(labels)):
        reference, label = references[index], labels[index]
        if reference == 0 and not include_zero_reference:
            pair_id = 0
        # A run of equal pairs needs only one lookup.
        elif pair_id == 0 or reference != references[index - 1] or label != labels[index - 1]:
            slot = _find_slot(reference, label, slots, pairs)
            if slots[slot] == 0:
                if pair_count == len(pairs):
                    return _CAPACITY_EXCEEDED
                pairs[pair_count, 0], pairs[pair_count, 1] = reference, label
                pair_count += 1
                slots[slot] = pair_count
            pair_id = slots[slot]
        pair_ids[index] = pair_id
    return pair_count


@inline_kernel
def _find_slot(reference: int, label: int, slots: np.ndarray, pairs: np.ndarray) -> np.int64:
    """Return the index of the slot that holds the pair's id, or else of the empty slot for it."""
    slot_mask = len(slots) - 1
    hash_value = np.uint64(reference) * FIBONACCI_HASH_MULTIPLIER
    hash_value ^= hash_value >> _HALF_WORD_BITS
    hash_value = (hash_value + np.uint64(label)) * FIBONACCI_HASH_MULTIPLIER
    slot = np.int64(hash_value >> _HALF_WORD_BITS) & slot_mask
    while slots[slot] and (
        pairs[slots[slot] - 1, 0] != reference or pairs[slots[slot] - 1, 1] != label
    ):
        slot = (slot + 1) & slot_mask
    return slot
