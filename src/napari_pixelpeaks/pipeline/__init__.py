"""The passes over images that fit, update and apply a model.

`fit` is the entry point for fitting, and runs the ``fit_*`` modules as cached stages. `apply`
prepares an image for a model, and `predict` makes the predictors that label it. The algorithms
themselves work on arrays in memory, and belong in `features`, `clustering` and `supervised`.
"""
