"""A label map with the model that predicts it, and the operations that need that model."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self, override

import numpy as np

from napari_pixelpeaks.analysis.class_statistics import with_unused_bands
from napari_pixelpeaks.annotations.masks import apply_masks
from napari_pixelpeaks.clustering.classifier import PHASES, Stage
from napari_pixelpeaks.clustering.histograms import Histograms
from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.execution.class_mask import needs_lazy_mask
from napari_pixelpeaks.model.fitted_model import FittedModel, get_model_state
from napari_pixelpeaks.model.legend import ClassKey, Legend, get_automatic_codes
from napari_pixelpeaks.parameters import Parameters
from napari_pixelpeaks.pipeline.fit import ModelFit, fit_model
from napari_pixelpeaks.pipeline.predict import (
    make_cluster_predictor,
    make_confidence_predictor,
    make_phase_predictor,
)
from napari_pixelpeaks.pipeline.training_data import read_training_pixels
from napari_pixelpeaks.raster.image import Image, Preprocessing, from_grid_axes
from napari_pixelpeaks.raster.windows import GRID_AXES
from napari_pixelpeaks.results.edit_transfer import transfer_edits
from napari_pixelpeaks.results.label_map import LabelMap
from napari_pixelpeaks.results.sources import PredictedLabels

if TYPE_CHECKING:
    import dask.array as da

type _LabelFactory = Callable[[], "da.Array"]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result[M: FittedModel](LabelMap):
    """A model applied to an image. No pixel is labeled until its label is needed.

    A result is immutable: each edit returns a new one.

    Examples
    --------
    >>> result = pp.segment(pp.samples.tissue()).with_classes(3)
    >>> result = result.renamed(1, "glands").styled("glands", code=10).without(2)
    >>> [info.code for info in result.classes]
    [3, 10]
    >>> result.cleaned(majority=1, min_size=20).save("classes.ome.tif").name
    'classes.ome.tif'
    """

    model: M
    """The `Model` that predicts the labels, with every class edit made before `with_labels`."""
    fit: ModelFit | None = None
    """The intermediate results of fitting the model, or None if it was only applied here."""
    _prediction: PredictedLabels
    """The model's clusters, which `with_labels` and `cleaned` replace as the ``source``."""
    _unused_bands: tuple[int, ...]
    """The selected bands that the fit left out, which tables still measure."""
    _input_messages: tuple[str, ...]

    @classmethod
    def from_model(
        cls,
        model: M,
        image: Image,
        *,
        unused_bands: tuple[int, ...] = (),
        messages: tuple[str, ...] = (),
    ) -> Self:
        """Apply ``model`` to an image that has the channels and preprocessing that it expects."""
        prediction = PredictedLabels(model, image, with_unused_bands(image, unused_bands))
        return cls(
            prediction,
            image,
            model.legend,
            model=model,
            _automatic_codes=_get_automatic_codes(model),
            _prediction=prediction,
            _unused_bands=unused_bands,
            _input_messages=messages,
        )

    @classmethod
    def from_fit(cls, fit: ModelFit, model: M, image: Image) -> Self:
        """Apply ``model``, which has the state of ``fit.model``, to the first image of ``fit``."""
        preprocessing = fit.pixel_fit.preprocessing.counted_pixels.images[0].preprocessing
        model_input = model.channels.select_channels(image)
        model_input = model_input.replace_fields(preprocessing=preprocessing)
        training_coordinates = None
        if examples := fit.training_pixels:
            files = (*model_input.files, *examples.source_paths)
            model_input = model_input.replace_fields(files=files)
            training_coordinates = examples.covered_coordinates[:, 1:]
        unused_bands = model.channels.get_unused_bands(image)
        result = cls.from_model(model, model_input, unused_bands=unused_bands, messages=model.notes)
        return replace(result, fit=fit, _training_coordinates=training_coordinates)

    @property
    @override
    def labels(self) -> "da.Array":
        """The class codes, with the image's shape less its channel axis. 0 is no data."""
        return self.phases["cleaned" if self.is_cleaned else "classes"]

    @cached_property
    def phases(self) -> Mapping[str, "da.Array"]:
        """Lazy labels after "primary", "bimodulated", "expanded", "classes" and any "cleaned"."""
        # No factory refers to `self`, as that cycle would delay freeing the fit.
        factories: dict[str, _LabelFactory] = {
            stage.value: partial(_predict_stage, self.model, self.image, stage) for stage in Stage
        }
        factories["classes"] = partial(self.source.uncleaned.map_clusters, self.cluster_codes)
        if self.is_cleaned:
            factories["cleaned"] = partial(self.source.map_clusters, self.cluster_codes)
        return _LazyPhases(factories, self.image.label_axes)

    @cached_property
    def confidence(self) -> "da.Array":
        """Lazy, from 0 where another class is as likely, none is near or there is no data, to 1."""
        confidence = make_confidence_predictor(self.model).to_dask(self.image, "confidence")
        return from_grid_axes(confidence, self.image.label_axes)

    @property
    @override
    def notes(self) -> tuple[str, ...]:
        """Messages that the user should read: channels left out, normalization, outliers."""
        model, notes = self.model, list(self._input_messages)
        notes += [note for note in self.image.notes if note not in notes]
        requested_count = model.parameters.n_classes or 0
        if requested_count > model.max_classes:
            advice = "clusters. Unless the image has no more distinct values, raise `max_classes`."
            notes.append(
                f"{requested_count} classes were asked for, but the fit has only "
                f"{model.max_classes} {'from its examples.' if model.is_taught else advice}"
            )
        if self._prediction.is_measured:
            notes += _format_outlier_notes(self.outliers, prefix="")
        elif self.fit and model.parameters.fit_pixels == "all" and model.is_pixelwise:
            notes += _format_outlier_notes(self.fit.pixel_fit.outlier_count, prefix="About ")
        return tuple(notes)

    @property
    @override
    def has_estimated_fractions(self) -> bool:
        """Whether `estimated_fractions` describe this image, and not a `fit_mask` or another."""
        fit = self.fit
        if fit is None or self.has_edited_labels:
            return self.has_edited_labels
        has_fit_mask = len(fit.fit_images[0].masks) > len(fit.source_images[0].masks)
        return not has_fit_mask

    @property
    def outliers(self) -> int:
        """The number of pixels far from every class. It shares one pass with `table`."""
        return self._prediction.count_outliers()

    @property
    def histograms(self) -> Histograms | None:
        """The fit's projection histograms, with their peaks and intervals."""
        return self.fit.histograms if self.fit else None

    @property
    def coverage(self) -> dict[str, float]:
        """The fraction of the fitted pixels that each phase classifies. Empty without a fit."""
        if self.fit is None:
            return {}
        sample, coverage = self.fit.sample, dict.fromkeys(PHASES, 1.0)
        # A supervised classifier has no points in the sample, and classifies every pixel.
        for phase in (Stage.PRIMARY, Stage.BIMODULATED) if self.fit.training_pixels else PHASES:
            labels = make_phase_predictor(self.model, phase).predict_function(sample.points)
            coverage[phase] = float((labels[: sample.point_count] > 0).mean())
        return coverage

    @property
    def where_to_mark(self) -> tuple[int, ...] | None:
        """With examples, the index in `labels` of the pixel where another would help most."""
        context_fit = self.fit.context_fit if self.fit else None
        if context_fit is None or context_fit.query_position is None:
            return None
        position = dict(zip(GRID_AXES, context_fit.query_position, strict=True))
        return tuple(position[axis] for axis in self.image.label_axes)

    @property
    def partition_distances(self) -> tuple[int, int]:
        """The Barthélemy-Monjardet distance of the two frames, before and after bimodulation."""
        return self.model.intermediate_stages.partition_distances

    def within(self, *classes: ClassKey, **parameters: object) -> Self:
        """Segment again inside these classes only. Every other pixel gets label 0.

        The new fit has the same channels and masks. It has the same parameters too, except for
        ``n_classes`` and for ``parameters``, which are the method options of `segment`.
        """
        options = self.model.parameters.to_options() | {"n_classes": None, "discover": False}
        fit_parameters = Parameters.from_options(**options | parameters)
        codes = self.resolve_codes(classes)
        image = self._mask_to_classes(self._get_fit_input(), codes)
        fit_image = self._mask_to_classes(self.fit.fit_images[0], codes) if self.fit else image
        fit = fit_model([image], [replace(fit_image, pyramid=())], fit_parameters)
        return self._from_new_fit(fit, image)

    def refit(self, **changes: Any) -> Self:
        """Segment again with other parameters, repeating only the stages that they affect.

        Merges, names, codes, colors and background pass to the classes that cover the same pixels.
        It also takes other ``examples`` and their ``class_field``, or None for no examples.
        """
        self._require_predicted_labels("refit")
        result = self.refit_without_edits(**changes)
        transfer = transfer_edits(self, result)
        for edit in transfer.edits:
            result = edit.apply(result)
        if transfer.lost_names:
            message = f"No class is now like {', '.join(transfer.lost_names)}."
            result = replace(result, _input_messages=(*result._input_messages, message))
        return result

    def refit_without_edits(self, **changes: Any) -> Self:
        """Like `refit`, but return the classes as a new call of `segment` would."""
        if self.fit is None:
            raise InputError("This result comes from applying a model. Call segment to fit one.")
        examples, options = self.fit.training_pixels, self.model.parameters.to_options()
        if "examples" in changes:
            sources, class_field = [changes.pop("examples")], changes.pop("class_field", None)
            examples = read_training_pixels(sources, self.fit.source_images, class_field)
            options |= {"n_classes": None, "discover": bool(examples and options.get("discover"))}
        fit = self.fit.refit(Parameters.from_options(**options | changes), examples)
        return self._from_new_fit(fit, self._get_fit_input())

    def with_model_labels(self) -> Self:
        """Return a copy with the model's own labels: no edited labels, cleanup or background."""
        legend = self.model.legend
        return replace(self, source=self._prediction, legend=legend, background=frozenset())

    @override
    def _with_legend(self, legend: Legend) -> Self:
        if self.has_edited_labels:
            return super()._with_legend(legend)
        return self._with_model(replace(self.model, legend=legend))

    @override
    def _cut_hierarchy(self, cut_size: int) -> Self:
        return self._with_model(self.model.with_classes(cut_size))

    @override
    def _get_styled_codes(self) -> frozenset[int]:
        pinned_classes = self.model.legend.pinned_classes.values()
        return frozenset(info.code for info in pinned_classes if not info.custom_name)

    @override
    def _get_base_provenance(self) -> dict[str, Any]:
        provenance = self.model.provenance
        if normalization := self.image.preprocessing.normalization:
            provenance["levelling"] = normalization.to_provenance()
        if self.image.scene_gains is not None:
            provenance["scene_gains"] = self.image.scene_gains.tolist()
        return provenance

    def _with_model(self, model: M) -> Self:
        """Return a copy with an edited version of the model, which has the same clusters."""
        automatic_codes = _get_automatic_codes(model)
        return replace(self, model=model, legend=model.legend, _automatic_codes=automatic_codes)

    def _from_new_fit(self, fit: ModelFit, image: Image) -> Self:
        """Return the result of ``fit``, with a model of the same type as this one."""
        return self.from_fit(fit, type(self.model)(**get_model_state(fit.model)), image)

    def _get_fit_input(self) -> Image:
        """Return the image as a fit takes it: not normalized, and with any constant channels."""
        if self.fit:
            bands = self.fit.fit_images[0].channels
        else:
            bands = (*self.image.channels, *self._unused_bands)
        return self.image.replace_fields(bands=bands, preprocessing=Preprocessing())

    def _mask_to_classes(self, image: Image, codes: list[int]) -> Image:
        """Return ``image``, which has the grid of the labels, masked to these classes."""
        if needs_lazy_mask(image):
            cluster_ids = np.flatnonzero(np.isin(self.cluster_codes, codes)) + 1
            masked_image = self.source.apply_lazy_mask(image, cluster_ids)
            if masked_image is not None:
                return masked_image
        else:
            self.source.prefetch_labels()
        return apply_masks(image, self, codes)


class _LazyPhases(Mapping[str, "da.Array"]):
    """Builds the dask graph of each phase on first access."""

    def __init__(self, factories: Mapping[str, _LabelFactory], axes: str) -> None:
        self._factories = factories
        self._axes = axes
        self._arrays: dict[str, da.Array] = {}

    @override
    def __getitem__(self, phase: str) -> "da.Array":
        if phase not in self._arrays:
            self._arrays[phase] = from_grid_axes(self._factories[phase](), self._axes)
        return self._arrays[phase]

    @override
    def __iter__(self) -> Iterator[str]:
        return iter(self._factories)

    @override
    def __len__(self) -> int:
        return len(self._factories)

    def __repr__(self) -> str:
        return f"<Phases: {', '.join(self)}>"


def _predict_stage(model: FittedModel, image: Image, stage: Stage) -> "da.Array":
    return make_cluster_predictor(model, stage).to_dask(image, stage.value)


def _get_automatic_codes(model: FittedModel) -> frozenset[int]:
    return get_automatic_codes(model.classes, is_supervised=model.is_taught)


def _format_outlier_notes(count: int, *, prefix: str) -> list[str]:
    if count == 0:
        return []
    subject = "pixel lies" if count == 1 else "pixels lie"
    return [f"{prefix}{count:,} {subject} far from every class, with a confidence near 0."]
