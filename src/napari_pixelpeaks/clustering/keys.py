"""Factorization and lookup of the integer keys that both presets give to points."""

import numpy as np

from napari_pixelpeaks.kernels.hashing import FIBONACCI_HASH_MULTIPLIER
from napari_pixelpeaks.kernels.jit import compile_kernel

NODATA_KEY = -1
"""The key of nodata and of padding. Valid keys are not negative."""
ALL_KEY_BITS = -1
"""The `bit_mask` that leaves keys unchanged."""


def lookup_keys(keys: np.ndarray, table_keys: np.ndarray, table_values: np.ndarray) -> np.ndarray:
    """Return the uint16 value of each key in a table with sorted keys, or 0 if it is absent."""
    unique_keys, inverse = factorize_keys(keys.astype(np.int64), ALL_KEY_BITS)
    indices = np.searchsorted(table_keys, unique_keys)
    # A sentinel row, which matches no key, serves the index past the end.
    is_match = np.append(table_keys, NODATA_KEY - 1)[indices] == unique_keys
    values = np.where(is_match, np.append(table_values, 0)[indices], 0)
    return values.astype(np.uint16).take(inverse)


@compile_kernel
def factorize_keys(keys: np.ndarray, bit_mask: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the unique `keys & bit_mask` in order of first occurrence, and the inverse indices.

    Any negative key becomes `NODATA_KEY`. A hash table with linear probing finds the unique keys,
    which leaves the caller few to sort.
    """
    slot_bit_count = 6
    while 1 << slot_bit_count < 2 * len(keys):
        slot_bit_count += 1
    # A slot holds an index into `unique_keys`. Those count from 1, and 0 marks an empty slot.
    slots = np.zeros(1 << slot_bit_count, np.uint32)
    unique_keys, unique_count = np.empty(len(keys) + 1, np.int64), 0
    inverse = np.empty(len(keys), np.uint32)
    for index in range(len(keys)):
        key = NODATA_KEY if keys[index] < 0 else keys[index] & bit_mask
        slot = (np.uint64(key) * FIBONACCI_HASH_MULTIPLIER) >> np.uint64(64 - slot_bit_count)
        while slots[slot] and unique_keys[slots[slot]] != key:
            slot = (slot + np.uint64(1)) & np.uint64(len(slots) - 1)
        if not slots[slot]:
            unique_count += 1
            slots[slot] = unique_count
            unique_keys[unique_count] = key
        inverse[index] = slots[slot] - 1
    return unique_keys[1 : unique_count + 1], inverse
