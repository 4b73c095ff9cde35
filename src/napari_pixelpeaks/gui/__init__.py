"""The napari plugin: its reader, writer, layers and widget. Only this package imports napari or Qt.

The rest of the library never imports it at start-up, so that it works without a display.
"""
