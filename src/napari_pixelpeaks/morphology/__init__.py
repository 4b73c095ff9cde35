"""Operations on the regions of a label image that may not fit in memory.

Cleanup (majority filter and sieve), connected component labeling, watershed splitting, shape
metrics and outlines belong here. Labels are TZYX, 0 is no data, and frames are independent. No
result depends on the chunks of the input.

A *component* is a connected region within one tile, and has a tile-local id. An *object* is a
region of the full image, made of one or more components. The *first pixel* of either is the lowest
index of its pixels in the flattened image.
"""
