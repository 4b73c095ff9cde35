"""`ProjectionClustering` follows scikit-learn's conventions, in memory, on dask and in batches."""

import pickle

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_blobs
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.metrics import adjusted_rand_score
from sklearn.utils.estimator_checks import parametrize_with_checks

import napari_pixelpeaks as pp
from napari_pixelpeaks import ProjectionClustering

POINTS, TRUTH = make_blobs([3000, 2000, 1000], n_features=5, random_state=1)


def fit_batches(*batches):
    estimator = ProjectionClustering()
    for batch in batches:
        estimator.partial_fit(batch)
    return estimator


@parametrize_with_checks([ProjectionClustering()])
def test_scikit_learn_contract(estimator, check, monkeypatch):
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")  # Without it, one check skips itself.
    check(estimator)


def test_clusters_are_found_and_numbered_by_size():
    estimator = ProjectionClustering().fit(POINTS)
    assert estimator.n_clusters_ == 3
    np.testing.assert_array_equal(estimator.labels_, TRUTH)


def test_options_are_passed_to_the_fit():
    assert set(ProjectionClustering(n_clusters=2).fit_predict(POINTS)) == {0, 1}
    strict_estimator = ProjectionClustering(method_params={"reject_outliers": True}).fit(POINTS)
    assert strict_estimator.predict([[99] * 5, POINTS[TRUTH == 0].mean(axis=0)]).tolist() == [-1, 0]
    assert ProjectionClustering("paper").fit(POINTS).model_.parameters.is_paper_preset


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"n_clusters": 0}, "n_clusters=0"),
        ({"preset": "best"}, "preset='best'"),
        ({"method_params": {"seed": 1}}, "random_state"),
        ({"method_params": {"sigma": 1}}, "only images"),
        ({"method_params": {"detla": 1}}, "delta"),
    ],
)
def test_invalid_parameters_are_rejected(settings, message):
    estimator = ProjectionClustering(**settings)
    with pytest.raises(pp.InputError, match=message):
        estimator.fit(POINTS)
    with pytest.raises(NotFittedError):
        estimator.predict(POINTS)


def test_too_few_distinct_rows_give_a_warning():
    with pytest.warns(ConvergenceWarning, match="only 2"):
        ProjectionClustering(n_clusters=4).fit([[0, 0], [5, 5]] * 50)


@pytest.mark.parametrize(
    "convert_table",
    [
        np.asarray,
        np.ma.masked_invalid,
        da.from_array,
        lambda rows: pd.DataFrame(rows, dtype="Float64"),
    ],
)
def test_rows_with_missing_values_are_unclassified(convert_table):
    points = POINTS.copy()
    points[::7, 2] = np.nan
    labels = ProjectionClustering().fit_predict(convert_table(points))
    np.testing.assert_array_equal(labels, np.where(np.arange(len(points)) % 7, TRUTH, -1))


def test_columns_are_checked_by_name():
    frame = pd.DataFrame(POINTS, columns=list("abcde"))
    with pytest.raises(pp.InputError, match="feature names"):
        ProjectionClustering().fit(frame).predict(frame[list("edcba")])


def test_dask_tables_get_the_same_labels_lazily():
    points, _ = make_blobs(300_000, n_features=3, centers=4, random_state=0)
    table = da.from_array(points, (70_001, 2))
    estimator = ProjectionClustering().fit(table)
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("It computed.")):
        predicted = estimator.predict(table)
    assert isinstance(estimator.labels_, da.Array)
    da.assert_eq(predicted, ProjectionClustering().fit_predict(points))


def test_accepts_dask_frames_and_unknown_chunk_sizes():
    import dask.dataframe as dd

    frame = dd.from_pandas(pd.DataFrame(POINTS, columns=list("abcde")), npartitions=3)
    estimator = ProjectionClustering().fit(frame)
    np.testing.assert_array_equal(estimator.labels_, TRUTH)
    table = da.from_array(POINTS, (1000, 5))
    np.testing.assert_array_equal(estimator.predict(table[table[:, 0] < 99]), TRUTH)
    with pytest.raises(pp.InputError, match="features"):
        estimator.predict(table[:, :4])


@pytest.mark.parametrize("method_name", ["fit", "partial_fit"])
@pytest.mark.parametrize("convert_table", [np.asarray, da.from_array])
def test_later_batches_may_lie_far_outside_the_first(method_name, convert_table):
    estimator = getattr(ProjectionClustering(), method_name)(convert_table(POINTS))
    assert estimator.n_clusters_ == 3
    distant_points = POINTS[TRUTH == 2] + 100
    estimator.partial_fit(convert_table(distant_points))
    labels = estimator.predict(np.vstack([POINTS, distant_points]))
    assert adjusted_rand_score([*TRUTH, *[3] * len(distant_points)], labels) == 1
    np.testing.assert_array_equal(estimator.labels_, labels[len(POINTS) :])


def test_partial_fit_defers_clustering_until_needed():
    stages = []
    with pp.watch(lambda progress: stages.append(progress.stage)):
        estimator = fit_batches(*np.split(POINTS, 60))
        assert not stages
        np.testing.assert_array_equal(estimator.predict(POINTS), TRUTH)
        estimator.predict(POINTS)
    assert stages.count("Surveying") == 1


def test_a_reused_buffer_does_not_change_the_fit():
    buffer = POINTS.copy()
    estimator = fit_batches(buffer)
    buffer[:] = 0
    np.testing.assert_array_equal(estimator.labels_, TRUTH)


def test_batches_of_missing_rows_are_skipped():
    estimator = fit_batches(np.full((4, 5), np.nan))
    with pytest.raises(pp.InputError, match="missing value"):
        estimator.predict(POINTS)
    assert estimator.partial_fit(POINTS).n_clusters_ == 3


@pytest.mark.parametrize("batch_count", [1, 7, 100])
def test_partial_fit_counts_every_row_for_any_batch_size(batch_count, set_limits):
    set_limits(sample_pixels=2000)
    rows = np.random.default_rng(0).normal(size=(100_000, 4)) * (1, 1, 1, 0)
    truth = np.zeros(len(rows), int)
    truth[50_000:70_000], truth[-60:] = 1, 2
    rows[truth == 1, 0] += 300
    rows[truth == 2, 3] += 9  # in a column that was constant until then
    estimator = fit_batches(*np.array_split(rows, batch_count))
    np.testing.assert_array_equal(estimator.predict(rows), truth)
    microclusters = estimator.model_.classifier.summary.microclusters
    expected = fit_batches(da.from_array(rows, 30_000)).model_.classifier.summary.microclusters
    assert microclusters.total_count == len(rows)
    np.testing.assert_array_equal(microclusters.centers, expected.centers)


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_partial_fit_uses_bounded_memory(preset, set_limits):
    set_limits(sample_pixels=2000, max_grid_keys=4000)
    estimator, rng = ProjectionClustering(preset), np.random.default_rng(0)
    for _ in range(100):
        estimator.partial_fit(POINTS[::3] + rng.normal(0, 0.3, (2000, 5)))
    assert len(pickle.dumps(estimator)) < 600_000
    assert adjusted_rand_score(estimator.predict(POINTS), TRUTH) > 0.95
