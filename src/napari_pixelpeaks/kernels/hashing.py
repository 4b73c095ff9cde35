"""The constant shared by hash tables and deterministic pseudo-random sequences."""

import numpy as np

FIBONACCI_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
"""2**64 divided by the golden ratio.

It is odd, so multiplication modulo 2**64 has no collisions, and the products of any run of
consecutive integers are spread evenly over the uint64 range.
"""
