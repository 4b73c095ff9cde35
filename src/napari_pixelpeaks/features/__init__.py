"""Feature extraction: from the pixels of an image to the points that classifiers consume.

`base` defines the interfaces, and `pixel` and `neighborhood` implement them. `sampling` and
`window_sampling` choose the pixels to read, and `extraction` runs any extractor on chosen windows.
Nothing here depends on a clustering algorithm, on classes or on a model.
"""
