"""Writers for labels, polygons and tables, with one module per file format.

`io.export` defines the `LabelWriter` signature and selects a writer by suffix. It imports a writer
on first use, so a writer may import the library of its format at the top of its module.

Shared by several formats: `pyramid` streams compressed tiles from lazy labels, `spool` reorders
them for TIFF files, `vector` serializes polygons, and `metadata` serializes classes and provenance.
"""
