"""Estimation, from a sample of pixels, of the corrections that precede feature extraction.

There are two independent corrections: imputation of missing channels (`missing_values` and
`factor_model`), and intensity normalization (`normalization_fit`, `fading`, `local_means` and
`quantile_matching`). This package only fits them, once per image. The results, `Imputer` and
`IntensityNormalization`, form `Image.preprocessing` and are applied to every tile, so they and the
code that applies them live in the lower layer `raster`.
"""
