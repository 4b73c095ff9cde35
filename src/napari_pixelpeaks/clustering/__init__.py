"""Clustering of points in an embedding, from bounded summaries that merge across tiles.

The default preset counts points in a `key_table`, compresses it to `microclusters`, and fits a
Gaussian mixture to those (`mixture_clusterer`). The `paper` package implements the paper preset.
Both end in `agglomeration`, which orders the clusters into a merge tree. docs/method.md has the
formulas.

Points are float32 arrays of shape (dimensions, n), padded as `kernels.buffers` describes. Cluster
ids count from 1, with 0 for an unclassified point. Cluster indices count from 0.
"""
