"""The default palette of the classes, and the parser of user-specified colors."""

import colorsys
import itertools
import re
from collections.abc import Collection

from napari_pixelpeaks.errors import InputError

# The first seven are the Okabe-Ito palette, which is distinguishable with color blindness.
_PALETTE = (
    *("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#f0e442", "#56b4e9", "#d55e00"),
    *("#6a3d9a", "#b2df8a", "#8c510a", "#e8e8e8", "#b2182b", "#004d40", "#ffb3a7"),
    *("#7f7f7f", "#00e5d4", "#2b2d84", "#8a9a00", "#ff2ec4", "#c6b3ff"),
)
_GOLDEN_RATIO_HUE_STEP = 0.618034


def get_palette_color(index: int) -> str:
    """Return a color as "#rrggbb". Past the fixed palette, the hue steps by the golden ratio."""
    if index < len(_PALETTE):
        return _PALETTE[index]
    hue = index * _GOLDEN_RATIO_HUE_STEP % 1
    saturation = 0.45 + 0.25 * (index % 3)
    value = 0.95 - 0.3 * (index % 2)
    rgb = colorsys.hsv_to_rgb(hue, saturation, value)
    return "#" + bytes(round(255 * component) for component in rgb).hex()


def find_unused_color(used_colors: Collection[str]) -> str:
    """Return the first palette color that is not in `used_colors`."""
    palette = map(get_palette_color, itertools.count())
    return next(color for color in palette if color not in used_colors)


def parse_color(color: object) -> str:
    """Convert an opaque CSS color to "#rrggbb".

    The "#" of a six-digit color is optional, because it starts a comment in a shell.
    """
    from PIL import ImageColor  # Slow to import, and most runs set no color.

    text = color.strip() if isinstance(color, str) else ""
    if is_hex_color(f"#{text.lower()}"):
        text = f"#{text}"
    try:
        components = bytes(ImageColor.getrgb(text))
    except ValueError:
        raise InputError(
            f"{color!r} is not a color. Give one such as '#1f78b4', '#abc' or 'red'."
        ) from None
    rgb, alpha = components[:3], components[3:]
    if alpha not in (b"", b"\xff"):
        raise InputError(f"The color {color!r} is transparent. The color of a class is opaque.")
    return "#" + rgb.hex()


def is_hex_color(text: str) -> bool:
    """Return whether `text` has the normalized form "#rrggbb", in lowercase."""
    return re.fullmatch("#[0-9a-f]{6}", text) is not None
