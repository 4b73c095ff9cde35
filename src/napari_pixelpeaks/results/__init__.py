"""The objects that the public API returns: `Model`, `Result` and its base class `LabelMap`.

They are immutable facades over `pipeline` and `analysis`. `sources` provides their pixels, `edits`
represents their edits as commands, and `edit_transfer` repeats those edits on another fit.
"""
