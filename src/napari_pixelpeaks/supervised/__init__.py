"""Training on examples: from the features of labeled pixels to a classifier.

Everything here works on arrays in memory. `pipeline.fit_supervised` reads them from the images.
"""
