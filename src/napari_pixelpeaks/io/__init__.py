"""File input and output.

`open` turns a path or URL into a lazy `Image`, through the format readers in `readers` and the
satellite product layouts in `products`. `sources` does the same for in-memory objects, with
`napari_layers` for layers. `export` writes results through the format writers in `writers`.
"""
