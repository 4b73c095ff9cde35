"""Resolve parsed arguments to input images with their masks, and list the other input files."""

from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from napari_pixelpeaks.annotations.masks import is_band_mask
from napari_pixelpeaks.annotations.vector.shapes import split_path_and_layer
from napari_pixelpeaks.cli.actions import ensure_list
from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.pipeline.loading import load_image, open_source
from napari_pixelpeaks.raster.image import Image
from napari_pixelpeaks.raster.masks import Mask

_SCENE_OPTIONS = ("channel_axis", "axes", "nodata", "scene")
"""The read options that apply to each scene of a mosaic. The others apply to the mosaic."""


class InputSpec(NamedTuple):
    """An input image that has not been loaded yet."""

    name: str
    """The path or URL as it was given, or "mosaic"."""
    source: str | Image
    """A path, a URL or a mosaic."""
    read_options: dict[str, Any]
    """Keyword arguments for `load_image` or `Model.apply`, including this image's masks."""

    def open_image(self) -> Image:
        return load_image(self.source, **self.read_options)


def resolve_inputs(arguments: Namespace, *, model_levelling: bool = False) -> list[InputSpec]:
    """Return one `InputSpec` per input path, or a single one with --mosaic.

    A mosaic is levelled with --levelling, or if the model that will label it has
    ``model_levelling`` and --as-is is absent.
    """
    paths = arguments.inputs
    read_options = dict(arguments.read_options)
    common_masks: list[Mask] = []
    masks_per_image: list[list[Mask]] = [[] for _ in paths]
    for entry in read_options.pop("mask", []):
        if isinstance(entry, Mask):
            common_masks.append(entry)
            continue
        for index, mask in enumerate(broadcast_to_images("mask-each", entry, len(paths))):
            if mask:
                masks_per_image[index].append(mask)

    if arguments.mosaic:
        normalize = arguments.method_options.get(
            "levelling", model_levelling and not arguments.as_is
        )
        return [_build_mosaic_input(paths, masks_per_image, common_masks, read_options, normalize)]
    return [
        InputSpec(path, path, _add_masks(read_options, common_masks + image_masks))
        for path, image_masks in zip(paths, masks_per_image, strict=True)
    ]


def resolve_single_input(arguments: Namespace) -> InputSpec:
    """Return the input of a command that takes one image or one mosaic."""
    if len(arguments.inputs) > 1 and not arguments.mosaic:
        raise InputError(
            f"There are {len(arguments.inputs)} images. Merge them with --mosaic, or give them the "
            "same classes with the commands fit and apply."
        )
    return resolve_inputs(arguments)[0]


def broadcast_to_images[T](
    flag_name: str, values: Sequence[T | None] | None, image_count: int
) -> list[T | None]:
    """Return one value per image, from a flag with no value, one value, or one per image."""
    if not values:
        return [None] * image_count
    if len(values) == 1:
        return [values[0]] * image_count
    if len(values) != image_count:
        noun = "image" if image_count == 1 else "images"
        raise InputError(
            f"--{flag_name} has {len(values)} entries for {image_count} {noun}. "
            "Give one for all images, or one per image."
        )
    return list(values)


def list_auxiliary_inputs(arguments: Namespace) -> list[Path]:
    """Return the input files other than the images, which no output may replace either."""
    masks = _flatten_mask_entries(arguments.read_options.get("mask", []))
    masks += ensure_list(arguments.method_options.get("fit_mask", []))
    locations = [
        *(mask.source for mask in masks),
        *(arguments.examples or []),
        *(arguments.zones or []),
        arguments.accuracy,
        arguments.labels,
        arguments.model,
    ]
    return [split_path_and_layer(location)[0] for location in locations if location]


def _flatten_mask_entries(entries: Sequence[Mask | tuple[Mask | None, ...]]) -> list[Mask]:
    """Return the masks of --mask and --mask-each as one list."""
    masks = []
    for entry in entries:
        if isinstance(entry, Mask):
            masks.append(entry)
        else:
            masks.extend(mask for mask in entry if mask)
    return masks


def _add_masks(read_options: dict[str, Any], masks: list[Mask]) -> dict[str, Any]:
    return read_options | {"mask": masks} if masks else read_options


def _build_mosaic_input(
    paths: list[str],
    masks_per_scene: list[list[Mask]],
    common_masks: list[Mask],
    read_options: dict[str, Any],
    normalize: bool,
) -> InputSpec:
    """Merge the scenes at ``paths`` into one lazy image.

    Per-scene masks and band masks are applied before merging, so that overlapping scenes fill the
    masked pixels (such as clouds). The other masks are applied to the mosaic.
    """
    from napari_pixelpeaks.pipeline.mosaic import mosaic  # Only --mosaic pays for this import.

    scene_options = {name: value for name, value in read_options.items() if name in _SCENE_OPTIONS}
    mosaic_options = {
        name: value for name, value in read_options.items() if name not in _SCENE_OPTIONS
    }
    first_scene = open_source(paths[0], **scene_options)
    band_masks = [mask for mask in common_masks if is_band_mask(first_scene, mask)]
    mosaic_masks = [mask for mask in common_masks if mask not in band_masks]
    image = mosaic(
        paths,
        mask_each=[band_masks + scene_masks for scene_masks in masks_per_scene],
        levelling=normalize,
        **scene_options,
    )
    return InputSpec("mosaic", image, _add_masks(mosaic_options, mosaic_masks))
