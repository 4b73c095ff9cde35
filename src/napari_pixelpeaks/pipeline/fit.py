"""Fit a model: cluster the pixels, and then classify neighborhoods if the options call for it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from napari_pixelpeaks.clustering.histograms import Histograms
from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.features.pixel.point_sample import PointSample
from napari_pixelpeaks.model.channels import ModelChannels
from napari_pixelpeaks.model.fitted_model import FittedModel
from napari_pixelpeaks.model.input_validation import FitConditions
from napari_pixelpeaks.parameters import OPTIONS, Parameters
from napari_pixelpeaks.pipeline.context_fit import ContextFit, prepare_context_inputs
from napari_pixelpeaks.pipeline.fit_neighborhoods import fit_neighborhood_clusters
from napari_pixelpeaks.pipeline.fit_pixels import PixelFit, cut_legend, fit_pixel_clusters
from napari_pixelpeaks.pipeline.fit_supervised import fit_examples
from napari_pixelpeaks.pipeline.loading import crop_for_sampling
from napari_pixelpeaks.pipeline.preview import PreviewDistiller
from napari_pixelpeaks.pipeline.stage_cache import StageCache, StageResults
from napari_pixelpeaks.raster.image import Image
from napari_pixelpeaks.raster.spacing import convert_length_to_pixels
from napari_pixelpeaks.supervised.training_set import TrainingPixels

_MAX_LEVELLING_ERROR_INCREASE = 0.02
"""Levelling is dropped if it raises the error rate on the examples by more than this."""


@dataclass(frozen=True, eq=False)
class ModelFit:
    """A fitted model, with the inputs and intermediate results that a refit reuses."""

    model: FittedModel
    source_images: Sequence[Image]
    """The images to label."""
    fit_images: Sequence[Image]
    """The same images, with any ``fit_mask`` applied."""
    training_pixels: TrainingPixels | None
    pixel_fit: PixelFit
    context_fit: ContextFit | None
    """None for a fit with no context and no examples."""
    preview_distiller: PreviewDistiller | None
    """Adapts ``context_fit`` to the pyramid levels of the first image."""
    stage_results: StageResults

    @property
    def histograms(self) -> Histograms:
        """The projection histograms of the last clustering."""
        return (self.context_fit or self.pixel_fit).histograms

    @property
    def sample(self) -> PointSample:
        """The points of the last clustering."""
        return (self.context_fit or self.pixel_fit).sample

    @property
    def is_normalized(self) -> bool:
        """Whether levelling changed the values of any image."""
        images = self.pixel_fit.preprocessing.counted_pixels.images
        return any(image.preprocessing.normalization for image in images)

    @property
    def example_error_rate(self) -> float:
        """The class-balanced fraction of the examples that the model contradicts, or 0."""
        return self.context_fit.example_error_rate if self.context_fit else 0

    def refit(self, parameters: Parameters, training_pixels: TrainingPixels | None) -> ModelFit:
        """Fit to the same images again, repeating only the stages that the changes affect."""
        return fit_model(
            self.source_images,
            self.fit_images,
            parameters,
            training_pixels,
            previous_results=self.stage_results,
        )


def fit_model(
    source_images: Sequence[Image],
    fit_images: Sequence[Image],
    parameters: Parameters,
    training_pixels: TrainingPixels | None = None,
    *,
    previous_results: StageResults | None = None,
) -> ModelFit:
    """Fit one model to one or more images.

    Examples take precedence over ``levelling``. If its gains make the model contradict examples
    that it reproduces on the stored values, the model has ``levelling=False`` and a note.

    Parameters
    ----------
    source_images
        The images to label. Neighborhoods and examples are read from these.
    fit_images
        The same images with any ``fit_mask`` applied, from which the samples are drawn.
    parameters
        Lengths may have units, which are converted with the pixel size of the first image.
    training_pixels
        The examples of a supervised fit.
    previous_results
        The `ModelFit.stage_results` of an earlier fit to the same images.
    """
    parameters = _convert_lengths(parameters, source_images[0])
    _validate_options(parameters, has_examples=training_pixels is not None)
    fit = _run_stages(source_images, fit_images, parameters, training_pixels, previous_results)
    if not fit.is_normalized or fit.example_error_rate <= _MAX_LEVELLING_ERROR_INCREASE:
        return fit

    stored_parameters = replace(parameters, levelling=False)
    stored_fit = _run_stages(
        source_images, fit_images, stored_parameters, training_pixels, previous_results
    )
    # Both sets of stages are kept, so that a refit with another stroke repeats neither.
    stage_results = {**fit.stage_results, **stored_fit.stage_results}
    if fit.example_error_rate - stored_fit.example_error_rate <= _MAX_LEVELLING_ERROR_INCREASE:
        return replace(fit, stage_results=stage_results)
    note = (
        "`levelling=True` was not applied: the model would contradict "
        f"{fit.example_error_rate:.0%} of the examples, and on the stored values it contradicts "
        f"{stored_fit.example_error_rate:.0%}."
    )
    model = replace(stored_fit.model, notes=(note, *stored_fit.model.notes))
    return replace(stored_fit, model=model, stage_results=stage_results)


def _run_stages(
    source_images: Sequence[Image],
    fit_images: Sequence[Image],
    parameters: Parameters,
    training_pixels: TrainingPixels | None,
    previous_results: StageResults | None,
) -> ModelFit:
    """Run each stage of `fit_model` once, with validated ``parameters`` in pixels."""
    stages = StageCache(previous_results)
    has_context = bool(training_pixels or parameters.context)
    pixel_parameters = parameters
    if has_context:
        # The pixel clusters are then only features, and these options apply to the final classes.
        pixel_parameters = replace(parameters, n_classes=None, reject_outliers=False)
    sampled_images = [crop_for_sampling(image, parameters) for image in fit_images]
    pixel_fit = fit_pixel_clusters(sampled_images, pixel_parameters, stages, spatial=True)
    model = _build_pixel_model(pixel_fit, sampled_images[0], parameters)

    context_fit = distiller = None
    if has_context:
        inputs = prepare_context_inputs(source_images, fit_images, pixel_fit, parameters, stages)
        if training_pixels:
            context_fit = fit_examples(inputs, training_pixels, parameters, stages)
        else:
            context_fit = fit_neighborhood_clusters(inputs, parameters, stages)
        legend = cut_legend(context_fit.legend, parameters)
        example_notes = training_pixels.notes if training_pixels else ()
        notes = (*model.notes, *example_notes, *context_fit.messages)
        model = replace(model, context=context_fit.classifier, legend=legend, notes=notes)
        distiller = PreviewDistiller(
            source_images[0], context_fit, stages.run_stage("preview samplers", (), dict)
        )
    return ModelFit(
        model,
        source_images,
        fit_images,
        training_pixels,
        pixel_fit,
        context_fit,
        distiller,
        stages.results,
    )


def fit_table(table: Image, parameters: Parameters) -> FittedModel:
    """Fit a model to the rows of a table (see `tabular`), which have no spatial neighbors."""
    pixel_fit = fit_pixel_clusters([table], parameters, StageCache(), spatial=False)
    return _build_pixel_model(pixel_fit, table, parameters)


def _build_pixel_model(pixel_fit: PixelFit, image: Image, parameters: Parameters) -> FittedModel:
    """Assemble the model of ``pixel_fit``, whose first input was ``image``."""
    preprocessing = pixel_fit.preprocessing
    channels = ModelChannels.from_image(image, preprocessing.counted_pixels.images[0].channels)
    conditions = None
    if preprocessing.reference_quantiles is not None:
        conditions = FitConditions.from_image(
            image, preprocessing.reference_quantiles, preprocessing.imputer
        )
    return FittedModel(
        parameters,
        channels,
        pixel_fit.classifier,
        pixel_fit.legend,
        conditions,
        preprocessing.messages,
    )


def _convert_lengths(parameters: Parameters, image: Image) -> Parameters:
    """Return ``parameters`` with every length that has a unit converted to pixels of ``image``."""
    for name, option in OPTIONS.items():
        length = getattr(parameters, name)
        if not (option.is_length and isinstance(length, str)):
            continue
        pixel_length = convert_length_to_pixels(name, length, image)
        if pixel_length > option.maximum:
            raise InputError(
                f"{name}={length!r} is {pixel_length:,.0f} pixels of {image.name}, and the limit "
                f"is {option.maximum:g}. Check `spacing`, or use a coarser copy of the image."
            )
        parameters = Parameters.from_options(**parameters.to_options() | {name: pixel_length})
    return parameters


def _validate_options(parameters: Parameters, *, has_examples: bool) -> None:
    """Raise `InputError` for options that cannot be combined."""
    if parameters.is_paper_preset and (has_examples or parameters.context):
        raise InputError(
            'The paper preset supports neither `context` nor `examples`. Use preset="default".'
        )
    if has_examples and parameters.reject_outliers:
        raise InputError(
            "`reject_outliers` cannot be combined with `examples`. Use `discover` to give "
            "outliers their own classes."
        )
    if parameters.discover and not has_examples:
        raise InputError(
            "`discover` adds the classes that no example resembles. Pass `examples` too."
        )
