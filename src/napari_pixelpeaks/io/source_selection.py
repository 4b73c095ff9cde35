"""Interpret what the user asks to open: a path or a URL, and a scene within it."""

import re
from collections.abc import Sequence

from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.raster.metadata import find_name_index, format_indexed_names

type SceneSelector = int | str | None
"""The index or name of one image in a file. None is valid if the file contains only one."""


def is_http_url(source: str) -> bool:
    return source.lower().startswith(("http://", "https://"))


def has_url_scheme(source: str) -> bool:
    """Return whether `source` is a URL of any scheme. A single letter is a Windows drive."""
    return re.match(r"[\w+.:-]{2,}://", source) is not None


def select_scene(
    source: str, names: Sequence[str], scene: SceneSelector, kind: str = "scenes"
) -> int:
    """Return the index in `names` that `scene` selects, or raise an `InputError` that lists them.

    In the message, `source` is the file and `kind` is the format's plural term for its scenes.
    """
    if not names:
        raise InputError(f"{source} holds no image. Choose another file.")
    if scene is None and len(names) == 1:
        return 0
    index = find_name_index(scene, names)
    if index is not None:
        return index
    problem = f"holds {len(names)} {kind}" if scene is None else f"has no scene {scene!r}"
    raise InputError(
        f"{source} {problem}. Pick one by number or name with `scene` (--scene): "
        f"{format_indexed_names(names)}."
    )


def validate_single_scene(source: str, scene: SceneSelector) -> None:
    """Raise an `InputError` unless `scene` is valid for a source that contains one image."""
    if scene not in (None, 0, "0"):
        raise InputError(f"{source} holds one image, and no scene {scene!r}. Leave out `scene`.")
