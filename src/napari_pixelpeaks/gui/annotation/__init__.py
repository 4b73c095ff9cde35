"""Interactive annotation: the classes and brush strokes from which a supervised fit learns.

The immutable data model is `gui.state.annotation_set`. `loading` builds it from files and results,
`layer` displays it, `brush` handles the mouse, and `controller` keeps the annotations of each image
in sync with the segmentation result.
"""
