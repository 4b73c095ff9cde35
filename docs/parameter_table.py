"""Regenerate the tables at the end of parameters.md from the options in the source.

python docs/parameter_table.py
"""

import itertools
from pathlib import Path

from napari_pixelpeaks.parameters import OPTIONS, PRESETS, Parameters

PAGE_PATH = Path(__file__).with_name("parameters.md")
_MARKER = "<!-- parameter_table.py writes the rest of this page. -->\n"
_TABLE_HEADER = "| Option | Default | Paper | Meaning |\n|---|---|---|---|\n"


def format_row(name):
    """Return the Markdown table row of the option `name`."""
    option, paper_values = OPTIONS[name], PRESETS["paper"]
    paper_text = f"`{paper_values[name]!r}`" if name in paper_values else ""
    meaning = f"{option.help} Takes {option.accepted_values_text}."
    return f"| `{name}` | `{getattr(Parameters, name)!r}` | {paper_text} | {meaning} |\n"


def render_page():
    """Return the page's text up to the marker, followed by a table for each section of options."""
    text = PAGE_PATH.read_text(encoding="utf-8").partition(_MARKER)[0] + _MARKER
    for section, names in itertools.groupby(OPTIONS, lambda name: OPTIONS[name].section):
        text += f"\n### {section}\n\n{_TABLE_HEADER}" + "".join(map(format_row, names))
    return text


if __name__ == "__main__":
    PAGE_PATH.write_text(render_page(), encoding="utf-8")
