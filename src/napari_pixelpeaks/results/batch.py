"""Combine the class tables of a batch of images."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

from napari_pixelpeaks.errors import InputError, redact_urls
from napari_pixelpeaks.raster.sizes import convert_size_columns, select_display_unit
from napari_pixelpeaks.results.label_map import LabelMap

if TYPE_CHECKING:
    import pandas as pd


def batch_table(
    results: Iterable[LabelMap] | Mapping[Any, LabelMap], *, unit: str | None = None, **options: Any
) -> "pd.DataFrame":
    """Measure many results, and return one table with an ``image`` column.

    Parameters
    ----------
    results
        Each is measured and released before the next is taken, so a generator keeps only one in
        memory. ``image`` is the file name, with the directories that distinguish equal names, or
        the key if ``results`` is a dictionary.
    unit, **options
        As in `Result.table`. "auto" selects one unit for all the images.

    Examples
    --------
    >>> import napari_pixelpeaks as pp
    >>> scenes = [pp.samples.landscape((64, 64), seed=seed).image for seed in range(2)]
    >>> model = pp.fit(scenes, n_classes=3)
    >>> batch_table(map(model.apply, scenes)).groupby("image").pixels.sum().tolist()
    [4096, 4096]
    """
    tables, sources = [], []
    for result in results.values() if isinstance(results, Mapping) else results:
        table = result.table(**options)
        unit = resolve_auto_unit(table, unit)  # The first table decides for all.
        tables.append(convert_size_columns(table, unit))
        sources.append((result.image.name, *result.image.files[:1]))
        del result  # Release it before a generator creates the next one.
    names = list(results) if isinstance(results, Mapping) else make_unique_image_names(sources)
    return concatenate_tables(tables, names)


def resolve_auto_unit(table: "pd.DataFrame", unit: str | None) -> str | None:
    """Return ``unit``, or for "auto" the unit that suits the largest size in ``table``."""
    if unit != "auto":
        return unit
    return select_display_unit(table.filter(["area", "volume"]).max().max(), table.attrs["unit"])


def concatenate_tables(
    tables: Sequence["pd.DataFrame"], names: Sequence[Hashable]
) -> "pd.DataFrame":
    """Concatenate the rows of ``tables``, with the name of each in a first column, ``image``."""
    import pandas as pd

    if not tables:
        raise InputError("There is no result to measure. Pass at least one.")
    combined = pd.concat(tables, ignore_index=True)
    combined.insert(0, "image", pd.Series(names).repeat([len(table) for table in tables]).array)
    return combined


def make_unique_image_names(sources: Sequence[tuple[str, ...]]) -> list[str]:
    """Return a distinct name for each image, given as ``(name,)`` or ``(name, path)``.

    Images with equal names are identified by their paths after the common prefix, or else by a
    counter. URLs are redacted.
    """
    sources = [(name, *map(redact_urls, path)) for name, *path in sources]
    paths_by_name: dict[str, set[PurePath]] = defaultdict(set)
    for name, *path in sources:
        paths_by_name[name].update(map(PurePath, path))
    prefix_lengths = {
        name: get_common_prefix_length(paths) for name, paths in paths_by_name.items()
    }
    unique_names, occurrence_counts = [], Counter[str]()
    for name, *path in sources:
        label = "/".join(PurePath(*path).parts[prefix_lengths[name] :]) or name
        occurrence_counts[label] += 1
        occurrence = occurrence_counts[label]
        unique_names.append(label if occurrence == 1 else f"{label} ({occurrence})")
    return unique_names


def get_common_prefix_length(paths: Iterable[PurePath]) -> int:
    """Return the number of leading components that all ``paths`` share."""
    length = 0
    for components in zip(*(path.parts for path in paths), strict=False):
        if len(set(components)) > 1:
            break
        length += 1
    return length
