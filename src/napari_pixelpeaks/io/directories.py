"""Inspect a directory: detect a zarr store, or list and name the files that are image bands."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path

SENTINEL_BAND_PATTERN = re.compile(r"_(B\d[\dA])(_\d\dm)?$")
"""Matches the end of a Sentinel-2 file stem, such as "_B8A_20m". Group 1 is the band name."""
ZARR_METADATA_FILENAMES = ("zarr.json", ".zgroup", ".zarray")

# A band number, a wavelength, a spectral region, a common stain, or a chemical element.
_CHANNEL_NAME_PATTERN = re.compile(
    r"(?<![a-z])(?:(?:band|b|channel|ch|c|w|cy|cd)[ _-]?\d+a?|\d+ ?nm|red|green|blue|nir|swir\d*"
    r"|[hv]{2}|dapi|hoechst|[cgry]fp|fitc|tritc|(?-i:^[A-Z][a-z]$))(?![a-z])",
    re.IGNORECASE,
)
_WELL_NAME_PATTERN = re.compile(r"[A-P]\d\d?")


def is_zarr_store(directory: Path) -> bool:
    return any((directory / name).is_file() for name in ZARR_METADATA_FILENAMES)


def list_band_files(directory: Path, suffixes: Collection[str]) -> list[Path]:
    """Return the files in `directory` with one of `suffixes`, in natural sort order.

    Hidden files are omitted. So is an ENVI header whose data file is itself in the list.
    """
    files = [
        file
        for file in directory.iterdir()
        if file.name.lower().endswith(tuple(suffixes)) and not file.name.startswith(".")
    ]
    headers = {file for file in files if file.suffix.lower() == ".hdr"}
    data_names = {name for file in files if file not in headers for name in (file.name, file.stem)}
    band_files = [file for file in files if file not in headers or file.stem not in data_names]
    return sorted(band_files, key=lambda file: _make_natural_sort_key(file.name))


def derive_band_names(file_names: Sequence[str]) -> list[str]:
    """Return one band name per file, such that the names are the same in every scene.

    These are the HLS or Sentinel-2 band names if every file has a distinct one. Otherwise they are
    the stems without their common prefix of underscore-separated tokens.
    """
    stems = [re.sub(r"(\.ome|\.nii)?\.[^.]*$", "", name) for name in file_names]
    hls_layers = [stem.rpartition(".")[2] for stem in stems if stem.startswith("HLS.")]
    if len(set(hls_layers)) == len(stems):
        return hls_layers
    sentinel_bands = [match[1] for stem in stems if (match := SENTINEL_BAND_PATTERN.search(stem))]
    if len(set(sentinel_bands)) == len(stems):
        return sentinel_bands
    token_lists = [stem.split("_") for stem in stems]
    while min(map(len, token_lists)) > 1 and len({tokens[0] for tokens in token_lists}) == 1:
        token_lists = [tokens[1:] for tokens in token_lists]
    return ["_".join(tokens) for tokens in token_lists]


def expand_hls_names(band_names: Sequence[str], files: Sequence[str]) -> tuple[str, ...]:
    """Replace each HLS layer name with the stem of its file, its band name in earlier releases."""
    stems = (Path(file).stem for file in files)
    stem_by_layer = {stem.rpartition(".")[2]: stem for stem in stems if stem.startswith("HLS.")}
    return tuple(stem_by_layer.get(name, name) for name in band_names)


def are_channel_names(band_names: Sequence[str]) -> bool:
    """Return whether the names identify channels, as opposed to slices or separate images.

    They do if some contain the name of a channel, and no two contain the same one. Wells of
    several plate rows, such as "B01" and "C01", are separate images.
    """
    is_well_name = all(map(_WELL_NAME_PATTERN.fullmatch, band_names))
    if is_well_name and len({name[0] for name in band_names}) > 1:
        return False
    matches = [tuple(_CHANNEL_NAME_PATTERN.findall(name)) for name in band_names]
    channel_names = [match for match in matches if match]
    return 0 < len(channel_names) == len(set(channel_names))


def _make_natural_sort_key(name: str) -> list[int | str]:
    """Return a case-insensitive key that sorts "ch2" before "ch10"."""
    tokens = re.split(r"(\d+)", name)
    return [int(token) if token.isdecimal() else token.lower() for token in tokens]
