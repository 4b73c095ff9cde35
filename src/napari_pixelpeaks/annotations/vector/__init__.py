"""Vector annotations: points, lines and polygons, converted to the pixel coordinates of an image.

1. `reading` selects a reader, such as `gis_files`, `geojson` or `coordinate_table`, which returns a
   `VectorFeatureTable` in the coordinates of the source.
2. `transform` converts that to `PixelShapes`, with `projection` for a map, and `class_fields`
   finds the class of each shape.
3. `rasterize` draws the shapes lazily, and `shape_sampling` samples their pixels directly.

`sources` is the entry point. It and `shapes` import neither shapely, pandas nor GDAL, so that
`is_vector_source` can test any input without slowing start-up.
"""
