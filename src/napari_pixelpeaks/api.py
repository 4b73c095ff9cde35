"""The entry points: `segment` one image, or `fit` one model to many."""

from collections.abc import Sequence
from typing import Any

from napari_pixelpeaks.annotations.masks import MaskArgument, MaskValues, broadcast_masks
from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.io.open import to_source_sequence
from napari_pixelpeaks.io.sources import ImageSource
from napari_pixelpeaks.model.channels import ModelChannels
from napari_pixelpeaks.parameters import Parameters
from napari_pixelpeaks.pipeline.fit import fit_model
from napari_pixelpeaks.pipeline.loading import (
    READING_OPTIONS,
    ChannelSelection,
    load_image,
    prepare_fit_image,
)
from napari_pixelpeaks.pipeline.training_data import read_training_pixels
from napari_pixelpeaks.raster.axes import ChannelAxis
from napari_pixelpeaks.raster.spacing import Spacing
from napari_pixelpeaks.results.model import Model, to_public_model
from napari_pixelpeaks.results.segmentation_result import Result


def segment(
    image: ImageSource,
    *,
    channel_axis: ChannelAxis = "auto",
    axes: str | None = None,
    spacing: Spacing | None = None,
    channels: ChannelSelection | None = None,
    nodata: float | None = None,
    mask: MaskArgument = None,
    mask_values: MaskValues | None = None,
    crop: bool = False,
    fit_mask: MaskArgument = None,
    scene: int | str | None = None,
    examples: object = None,
    class_field: str | None = None,
    discover: bool = Parameters.discover,
    context: float | str | None = Parameters.context,
    n_classes: int | None = Parameters.n_classes,
    preset: str = Parameters.preset,
    fit_pixels: int | str = Parameters.fit_pixels,
    seed: int = Parameters.seed,
    **parameters: Any,
) -> Result[Model]:
    """Fit a model to an image of any size, and return its lazy labels.

    Parameters
    ----------
    image
        A path, URL or directory; a NumPy, dask, zarr or xarray array; a napari layer; an `Image`;
        or a list of those, which are stacked as channels.
    channel_axis
        The index of the channel axis, or None if there is none. With "auto" the metadata decides,
        and an array without metadata must be 2-D, or 3-D uint8 RGB.
    axes
        One letter of TZYXC for each axis, instead of ``channel_axis``. Only this declares time.
    spacing
        The pixel size: one number, or one for each spatial axis. A string may have a unit, as in
        "0.25 um".
    channels
        The channels to use, by name or by index from 0. A channel may be computed from the bands,
        as in "ndvi = (nir - red) / (nir + red)".
    nodata
        The value of pixels to exclude. NaN and infinity are always excluded.
    mask, mask_values
        The pixels to include: polygons, a `Mask`, or a band name, array, layer or file that is
        non-zero there, or has one of ``mask_values``. A list gives the intersection of its masks.
    crop
        Whether the labels cover only the bounding box of the pixels that ``mask`` includes.
    fit_mask
        Like ``mask``, but it restricts only the fit. The other pixels are still labeled.
    scene
        The index or name of a scene or variable, in a file that holds several.
    examples, class_field
        Training annotations: a label array, layer or file with 0 for unannotated pixels, or shapes
        and points with their class in ``class_field``. Numbers become class codes, and strings
        become class names.
    discover
        Whether pixels that resemble no example get additional classes. Examples of a single class
        imply it.
    context
        The radius of the neighborhoods to classify, in pixels or as a length such as "50 um".
        0 classifies single pixels. None means 0, or with ``examples`` an automatic choice.
    n_classes
        The number of classes. None chooses it automatically.
    preset
        "default" needs no tuning. "paper" is the 2007 method as published.
    fit_pixels
        How many pixels the fit reads: "auto" for an evenly distributed sample, a count, or "all".
    seed
        The random seed of the sample and the projections.
    **parameters
        The other options of the method, which the manual's page on parameters lists.

    Returns
    -------
    Result
        The labels, with the image's shape less its channel axis, and the fitted model.

    Raises
    ------
    InputError
        If the axes are ambiguous, an option is invalid, or no pixel is valid.

    Examples
    --------
    >>> result = pp.segment(pp.samples.tissue(), n_classes=3)
    >>> result.labels.shape, result.n_classes
    ((512, 512), 3)
    """
    parameters |= {"discover": discover, "context": context, "n_classes": n_classes}
    fit_parameters = Parameters.from_options(
        preset=preset, fit_pixels=fit_pixels, seed=seed, **parameters
    )
    source = load_image(
        image,
        channel_axis=channel_axis,
        axes=axes,
        spacing=spacing,
        channels=channels,
        nodata=nodata,
        mask=mask,
        mask_values=mask_values,
        crop=crop,
        scene=scene,
    )
    fit_image = prepare_fit_image(source, fit_mask)
    training_pixels = read_training_pixels([examples], [source], class_field)
    model_fit = fit_model([source], [fit_image], fit_parameters, training_pixels)
    return Result.from_fit(
        model_fit, to_public_model(model_fit.model), source.replace_fields(files=fit_image.files)
    )


def fit(
    images: object,
    *,
    mask_each: Sequence[MaskArgument] | None = None,
    fit_mask: MaskArgument = None,
    fit_mask_each: Sequence[MaskArgument] | None = None,
    examples: object = None,
    class_field: str | None = None,
    **options: Any,
) -> Model:
    """Fit one model to many images, each weighted by its pixel count, and return it.

    Parameters
    ----------
    images
        An iterable of anything that `segment` accepts, such as ``Path("scenes").glob("*.tif")``.
        As in `segment`, a directory is one image with one file for each band.
    mask_each, fit_mask_each
        A list with one mask, list of masks or None for each image. They apply in addition to
        ``mask`` and ``fit_mask``.
    fit_mask, examples, class_field, **options
        As in `segment`, for every image. A list of examples gives one entry to each image instead,
        and an entry may be None.

    Examples
    --------
    >>> scenes = [pp.samples.landscape((200, 200), seed=seed).image for seed in (0, 1)]
    >>> pp.fit(scenes, n_classes=4).apply(scenes[0]).n_classes
    4
    """
    read_options = {name: options.pop(name) for name in READING_OPTIONS if name in options}
    fit_parameters = Parameters.from_options(**options)
    images = to_source_sequence(images)
    masks = broadcast_masks(read_options.pop("mask", None), mask_each, len(images))
    sources = [
        load_image(image, mask=mask, **read_options)
        for image, mask in zip(images, masks, strict=True)
    ]
    if not sources:
        raise InputError("`images` is empty: there is no image to fit. Pass at least one.")
    channels = ModelChannels.from_image(sources[0])
    sources = [channels.select_channels(source) for source in sources]
    fit_masks = broadcast_masks(fit_mask, fit_mask_each, len(sources), "fit_mask")
    fit_images = list(map(prepare_fit_image, sources, fit_masks, strict=True))
    if not isinstance(examples, list | tuple):
        examples = [examples] * len(sources)
    if len(examples) != len(sources):
        raise InputError(
            f"There are {len(sources)} images and {len(examples)} sets of examples. "
            "Give one to each, or None for an image that has none."
        )
    training_pixels = read_training_pixels(examples, sources, class_field)
    return to_public_model(fit_model(sources, fit_images, fit_parameters, training_pixels).model)
