"""Per-pixel features, and the embedding that maps them to the points that are clustered.

`embedding.PixelEmbedding` applies three steps: the optional `filters` (with `blur`), then
`projection` (scaling, an intensity transform and a linear map), then `denoising`.

`fit` estimates those steps from a sample of `pixel_pairs`, using `scaling` and `pca`.
`point_sample` embeds the sample to which the clusters are then fitted.
"""
