"""The state of a fitted model, its checks of new images, and its file format.

`FittedModel` is immutable plain data. Fitting one and predicting with one are in `pipeline`, and
the public `Model`, which joins the two, is in `results`.
"""
