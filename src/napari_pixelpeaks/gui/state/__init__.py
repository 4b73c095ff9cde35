"""The widget's data model, which uses neither Qt nor the controllers and views.

A `request` is an immutable snapshot of the inputs, including the user's `annotation_set`. `fitting`
turns a request into a `step`, which holds a result and its edits, and `history` keeps the steps for
undo. `script_lines` and `status_text` format a step as Python source and as a status message.
"""
