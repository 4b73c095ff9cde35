"""Conversion between images or results and napari layers, with no dependency on the widget.

Layer data is lazy. `pyramids` builds the multiscale levels, `tile_cache` caches their tiles, and
`progressive_loading` computes slow tiles in the background so that the GUI thread does not block.
"""
