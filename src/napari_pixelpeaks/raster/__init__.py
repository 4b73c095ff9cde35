"""The lazy image, its geometry, and the operations that derive one image from another.

Modules here work on arrays that are already open. They know nothing of file formats (`io`) or of
task graphs (`execution`), and they read pixels one window at a time, on demand.

An `Image` carries its `Preprocessing`, an imputer and an intensity normalization, because every
tile that is read for feature extraction goes through it. The code that applies it therefore lives
here, below `execution`. Estimating it from a sample is a step of a fit, and is in `preprocessing`.
"""
