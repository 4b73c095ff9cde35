"""Lazy mosaics of open images. The public `pipeline.mosaic` opens and masks the scenes.

`assembly` is the entry point. It matches the scenes' bands (`bands`), selects a common grid
(`grid`), estimates gains from the overlaps (`gains`) and composites the pixels (`array`).
"""
