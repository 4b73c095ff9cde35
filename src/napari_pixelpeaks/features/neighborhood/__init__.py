"""Multiscale neighborhood features, which describe the texture and composition around a pixel.

Additive statistics (`statistics`) are summed over grid cells (`summation`), blurred at each scale
(`scales`) and converted to features (`extractor`). An `embedding` projects them to points.
"""
