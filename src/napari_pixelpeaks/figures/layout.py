"""Figure creation, saving and text layout, shared by all figures.

matplotlib is slow to import, so this package imports it only inside the functions that draw.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict

from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.io.atomic import PathLike, validate_output_path, write_atomically
from napari_pixelpeaks.raster.image import Image

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class _TextStyle(TypedDict):
    """Keyword arguments of matplotlib's `Text`."""

    parse_math: bool
    usetex: bool
    fontsize: int


FIGURE_SUFFIXES = (".png", ".pdf", ".svg")

TEXT_STYLE = _TextStyle(parse_math=False, usetex=False, fontsize=9)
"""The style of all text. Math is disabled, so that a name such as "$5 or $6" is drawn literally."""

_MAX_DOTS_PER_INCH = 300
_MAX_SIDE_PIXELS = 8000
_MAX_LABEL_LENGTH = 48
_CHARACTER_WIDTH_INCHES = 0.08


@contextmanager
def create_figure(image: Image, path: PathLike | None, overwrite: bool) -> Iterator["Figure"]:
    """Yield an empty figure, and save it to ``path``, if given, when the block ends.

    ``path`` is validated before the block runs, and may not be one of the files of ``image``.
    """
    from matplotlib.figure import Figure

    if path is not None:
        if Path(path).suffix.lower() not in FIGURE_SUFFIXES:
            raise InputError(
                f"Cannot infer a figure format from the path {path}. "
                "Use the suffix .png, .pdf or .svg."
            )
        validate_output_path(path, overwrite=overwrite, input_paths=image.files)
    figure = Figure(layout="compressed")
    yield figure
    if path is not None:
        dpi = min(_MAX_DOTS_PER_INCH, _MAX_SIDE_PIXELS / figure.get_size_inches().max())
        file_format = Path(path).suffix.removeprefix(".")
        with write_atomically(path, overwrite=overwrite, input_paths=image.files) as temporary_path:
            figure.savefig(temporary_path, format=file_format, dpi=dpi, bbox_inches="tight")


def format_label_text(name: str) -> str:
    """Return ``name`` on one line. A long one is elided in the middle, as its ends identify it."""
    text = "".join(character if character.isprintable() else " " for character in name)
    if len(text) <= _MAX_LABEL_LENGTH:
        return text
    prefix_length = _MAX_LABEL_LENGTH // 2
    suffix_length = _MAX_LABEL_LENGTH - prefix_length - 1
    return f"{text[:prefix_length]}…{text[-suffix_length:]}"


def estimate_text_width_inches(texts: list[str]) -> float:
    """Estimate the width of the longest of ``texts`` in `TEXT_STYLE`."""
    return _CHARACTER_WIDTH_INCHES * max(map(len, texts), default=0)
