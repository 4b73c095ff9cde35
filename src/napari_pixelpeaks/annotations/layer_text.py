"""Text in the features of a napari layer, which napari's status bar may render as HTML."""

import html


def escape_markup(value: object) -> object:
    """Escape text that Qt could detect as HTML. Any other value is displayed verbatim."""
    may_be_html = isinstance(value, str) and ("<" in value or "&lt;" in value)
    return html.escape(str(value), quote=False) if may_be_html else value


def unescape_markup(text: str) -> str:
    """Return the text that `escape_markup` was given."""
    return html.unescape(text) if "&lt;" in text or "&amp;lt;" in text else text
