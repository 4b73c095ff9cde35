"""One module per file format or array type, each of which builds a lazy `Image`.

A file reader implements `napari_pixelpeaks.io.open.Reader`, whose docstring explains how to add
one. It is imported when a file of its format is first opened, so it may import its library at
module level.
"""
