"""Matching of the bands of a mosaic's scenes to those of its first scene."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.raster.band_math import get_band_names, get_band_origins
from napari_pixelpeaks.raster.image import Image
from napari_pixelpeaks.raster.metadata import DEFAULT_BAND_NAME_PATTERN, format_indexed_names


class MatchedScenes(NamedTuple):
    """Scenes that read the same bands in the same order."""

    scenes: list[Image]
    """Each selects the bands that all the scenes have, including ancillary ones."""
    band_names: tuple[str, ...] | None
    channels: tuple[int, ...]
    """The indices, among the common bands, of the mosaic's channels."""


def match_scene_bands(scenes: Sequence[Image]) -> MatchedScenes:
    """Select the bands common to all `scenes`. Raise InputError if a scene lacks a channel."""
    reference = scenes[0]
    matches = [(scene, _match_bands(scene, reference)) for scene in scenes]
    for scene, band_map in matches:
        _validate_compatibility(scene, reference, band_map)
    _, reference_band_map = matches[0]
    common_bands = [
        band for band in reference_band_map if all(band in band_map for _, band_map in matches)
    ]
    common_channels = [
        band
        for band in reference.channels
        if all(band_map[band] in scene.channels for scene, band_map in matches)
    ]
    names = reference.band_names
    return MatchedScenes(
        scenes=[
            scene.replace_fields(bands=tuple(band_map[band] for band in common_bands))
            for scene, band_map in matches
        ],
        band_names=names and tuple(names[band] for band in common_bands),
        channels=tuple(sorted(map(common_bands.index, common_channels or reference.channels))),
    )


def _match_bands(scene: Image, reference: Image) -> dict[int, int]:
    """Map band indices of `reference` to those of `scene`, in ascending order.

    Bands match by name. If the band counts are equal, two unmatched bands at the same position also
    match if either has a default name.
    """
    scene_bands, reference_bands = _index_data_bands(scene), _index_data_bands(reference)
    band_map = {
        band: scene_bands[name] for name, band in reference_bands.items() if name in scene_bands
    }
    if len(scene_bands) == len(reference_bands):
        for reference_name, scene_name in zip(reference_bands, scene_bands, strict=True):
            are_unmatched = reference_name not in scene_bands and scene_name not in reference_bands
            names = (reference_name, scene_name)
            if are_unmatched and any(map(DEFAULT_BAND_NAME_PATTERN.fullmatch, names)):
                band_map[reference_bands[reference_name]] = scene_bands[scene_name]
    return dict(sorted(band_map.items()))


def _index_data_bands(image: Image) -> dict[str, int]:
    """Map names to band indices, without the alpha band and derived masks."""
    origins = get_band_origins(image)
    return {
        name: band
        for band, name in enumerate(get_band_names(image))
        if band != image.alpha and origins[band] is not None
    }


def _validate_compatibility(scene: Image, reference: Image, band_map: Mapping[int, int]) -> None:
    if scene.grid_shape[:2] != reference.grid_shape[:2]:
        raise InputError(
            f"{scene.name} has shape {scene.label_shape} and {reference.name} has "
            f"{reference.label_shape}. The scenes of a mosaic need the same slices and time points."
        )
    if set(reference.channels) - set(band_map) or set(scene.channels) - set(band_map.values()):
        raise InputError(
            f"{scene.name} has the channels {format_indexed_names(scene.channel_names)}, and "
            f"{reference.name} has {format_indexed_names(reference.channel_names)}. "
            "The scenes of a mosaic need the same bands."
        )
