"""The clustering method as a scikit-learn estimator, for tables of points."""

import warnings
from collections.abc import Mapping
from functools import cached_property
from numbers import Integral
from typing import Any, Self

import dask.array as da
import numpy as np
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.execution.scheduler import compute_with_progress
from napari_pixelpeaks.model.fitted_model import FittedModel
from napari_pixelpeaks.parameters import OPTIONS, Parameters
from napari_pixelpeaks.pipeline.fit import fit_table
from napari_pixelpeaks.pipeline.incremental_fit import IncrementalTableFit
from napari_pixelpeaks.pipeline.tabular import convert_table_to_image
from napari_pixelpeaks.raster.image import Image, fill_masked_values, is_dask_array
from napari_pixelpeaks.results.model import Model, to_public_model
from napari_pixelpeaks.results.segmentation_result import Result

_PARAMETER_BY_OPTION = {"preset": "preset", "n_classes": "n_clusters", "seed": "random_state"}
"""The estimator's own parameter for each option that ``method_params`` must not repeat."""
_SPATIAL_OPTIONS = ("denoise", "sigma", "texture", "position_weight", "block")

type Table = Any
"""Anything that scikit-learn accepts as ``X``, or a dask array or data frame."""

type RowLabels = np.ndarray | da.Array
"""(rows,) int32 cluster indices, with -1 for an unclassified row. Lazy for a dask table."""


class ProjectionClustering(ClusterMixin, BaseEstimator):
    """Clustering by random projections, which needs no cluster count.

    ``X`` is a (points, features) array or data frame. A dask collection is processed out of core,
    and its labels are lazy. Rows with NaN or infinity get the label -1, and do not affect the fit.

    Parameters
    ----------
    preset
        "default", or "paper" for the 2007 method as published.
    n_clusters
        The number of clusters. None chooses it automatically.
    random_state
        The random seed of the sample and the projections.
    method_params
        Other options of `segment`, such as ``{"reject_outliers": True}``.

    Attributes
    ----------
    labels_
        The cluster of each row of the table or the last batch, or -1 if it is unclassified.
        Clusters are numbered from 0 in descending order of size.
    n_clusters_
        The number of clusters that were found.
    model_
        The fitted `Model`.

    Examples
    --------
    >>> from sklearn.datasets import make_blobs
    >>> points, _ = make_blobs(2000, n_features=30, centers=4, random_state=0)
    >>> pp.ProjectionClustering().fit(points).n_clusters_
    4
    """

    def __init__(
        self,
        preset: str = "default",
        n_clusters: int | None = None,
        random_state: int | np.random.RandomState | None = 0,
        *,
        method_params: Mapping[str, object] | None = None,
    ) -> None:
        self.preset = preset
        self.n_clusters = n_clusters
        self.random_state = random_state
        self.method_params = method_params

    def fit(self, X: Table, y: object = None) -> Self:
        """Cluster the rows of ``X``, discarding any earlier fit, and return the estimator."""
        self._clear_attributes("model_", "labels_", "_incremental_fit", "_last_batch")
        self._parameters = self._build_parameters()
        table = self._validate_table(X, reset=True)
        self.model_ = self._finalize_model(fit_table(table, self._parameters))
        self.labels_ = _predict_labels(self.model_, table)
        self._incremental_fit = IncrementalTableFit(self.n_features_in_, self._parameters)
        self._incremental_fit.add_deferred_batch(table.data)
        return self

    def partial_fit(self, X: Table, y: object = None) -> Self:
        """Add the rows of ``X`` to a key table of bounded size, and return the estimator.

        The clusters are refitted when they are next needed, and their indices may then change.
        """
        is_first_batch = not self.__sklearn_is_fitted__()
        self._parameters = self._build_parameters()
        rows: Table = self._validate_table(X, reset=is_first_batch).data
        if is_first_batch:
            self._incremental_fit = IncrementalTableFit(self.n_features_in_, self._parameters)
        self._incremental_fit.add_batch(rows)
        self._last_batch = convert_table_to_image(rows.copy())  # The caller may reuse its buffer.
        self._clear_attributes("model_", "labels_")
        return self

    def predict(self, X: Table) -> RowLabels:
        """Return the (rows,) int32 cluster index of each row of ``X``, or -1 if unclassified."""
        return _predict_labels(self.model_, self._validate_table(X, reset=False))

    @cached_property
    def model_(self) -> Model:
        check_is_fitted(self)
        return self._finalize_model(self._incremental_fit.build_model(self._parameters))

    @cached_property
    def labels_(self) -> RowLabels:
        return _predict_labels(self.model_, self._last_batch)

    @property
    def n_clusters_(self) -> int:
        return self.model_.n_classes

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_incremental_fit")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _clear_attributes(self, *names: str) -> None:
        for name in names:
            self.__dict__.pop(name, None)

    def _build_parameters(self) -> Parameters:
        """Return the `Parameters` for the constructor's arguments, or raise `InputError`."""
        options = dict(self.method_params or {})
        for name in options:
            if name in _PARAMETER_BY_OPTION:
                raise InputError(
                    f"method_params has {name!r}. Pass `{_PARAMETER_BY_OPTION[name]}` instead."
                )
            if name in _SPATIAL_OPTIONS:
                raise InputError(f"method_params has {name!r}, which only images have. Remove it.")
        class_count = OPTIONS["n_classes"].validate_value("n_clusters", self.n_clusters)
        seed = self.random_state
        if not isinstance(seed, Integral):
            seed = check_random_state(seed).randint(2**31 - 1)
        return Parameters.from_options(
            preset=self.preset, n_classes=class_count, seed=seed, **options
        )

    def _validate_table(self, X: Table, reset: bool) -> Image:
        """Check ``X`` by scikit-learn's rules, and return it as an image with one row of pixels."""
        rows = fill_masked_values(X) if np.ma.isMaskedArray(X) else X
        try:
            rows = validate_data(
                self,
                rows,
                reset=reset,
                skip_check_array=is_dask_array(rows),
                ensure_all_finite=False,
            )
        except ValueError as error:
            raise InputError(str(error)) from error
        return convert_table_to_image(rows)

    def _finalize_model(self, model: FittedModel) -> Model:
        """Return the public form of ``model``, and warn if it has fewer clusters than requested."""
        requested_count = self._parameters.n_classes or 0
        if model.n_classes < requested_count:
            message = f"n_clusters={requested_count}, but the table has only {model.n_classes}."
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
        return to_public_model(model)


def _predict_labels(model: Model, table: Image) -> RowLabels:
    """Return the class code minus 1 of each row, computed now unless ``table`` is lazy."""
    labels = Result.from_model(model, model.channels.select_channels(table)).labels
    if not is_dask_array(table.data):
        labels = compute_with_progress(labels, "Labelling")
    return labels.astype(np.int32) - 1
