"""User input that describes the pixels of an image: masks, training examples and reference labels.

`raster` reads label images and `vector` reads points, lines and polygons. Both align their input to
the pixel grid of the image. On top of them, `masks` restricts the valid pixels of an image,
`classes` identifies the classes of an annotation, and `sampling` draws training pixels from it.
"""
