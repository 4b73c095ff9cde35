"""Measurements of finished label maps. Nothing here fits a model or changes a label.

Two kinds of sums underlie every measurement, and each takes one pass over the tiles:

- `class_statistics`: the pixel count, area and channel sums of each label.
- `contingency_table`: the same for each pair of labels from two maps.

`class_table`, `zonal_statistics` and `object_table` turn them into DataFrames. To add a column to
one of those, start at `table_columns`. `accuracy`, `change` and `objects` hold the public types.
"""
