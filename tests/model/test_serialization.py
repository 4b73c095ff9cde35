"""Saving and loading is lossless, and an invalid file is rejected with the path of its error."""

import copy
import dataclasses
import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.synthetic import make_region_image

import napari_pixelpeaks as pp
from napari_pixelpeaks.pipeline.predict import make_confidence_predictor, make_phase_predictor

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures"
OPTIONS = {
    "default": {},
    "paper": {"preset": "paper"},
    "paper with splits": {"preset": "paper", "max_classes": 9},
    "filters": {"sigma": 1, "texture": 2, "transform": "log", "epsilon": 0.3},
    "blocks": {"block": 2, "position_weight": 0.3, "channels": [3, 1]},
    "one cluster": {"max_classes": 1, "channels": [0]},
}
DELETE, DUPLICATE = "delete", "duplicate"
"""Mutations that remove a JSON value and that repeat a list. Any other one replaces the value."""
MUTATIONS = [DELETE, DUPLICATE, -7, 0, 1, 10**6, 1e300, None, "x", [], [[]], {}]
V1_FILE_CONTENT = (FIXTURE_DIRECTORY / "model-v1-default.json").read_bytes()


def make_image(channels=4, **options):
    return pp.Image(make_region_image(channels=channels, noise=15, **options)[0], "YXC")


def save_and_load(model, directory):
    return pp.load_model(model.save(directory / "model.json", overwrite=True))


def assert_fields_equal(first, second, path="model"):
    """Compare recursively, so that a field that the schema omits is detected."""
    if dataclasses.is_dataclass(first):
        for name in (field.name for field in dataclasses.fields(first)):
            assert_fields_equal(getattr(first, name), getattr(second, name), f"{path}.{name}")
    elif isinstance(first, tuple):
        for index, pair in enumerate(zip(first, second, strict=True)):
            assert_fields_equal(*pair, f"{path}.{index}")
    elif isinstance(first, np.ndarray):
        if ".summary.0." in path:  # Microclusters are stored, and later used, as float32.
            first, second = first.astype(np.float32), second.astype(np.float32)
        assert first.size == second.size == 0 or np.array_equal(first, second), path
        assert first.dtype == second.dtype or first.dtype.kind in "iu", path
    else:
        assert first == second, path


@pytest.mark.parametrize("options", OPTIONS.values(), ids=OPTIONS)
def test_loaded_model_gives_same_result(options, tmp_path):
    image = make_image()
    result = pp.segment(image, **options).renamed(1, 'Forêt "A"').styled(1, code=300, color="red")
    if result.model.n_classes > 2:
        result = result.merged(2, 3)
    applied = save_and_load(result.model, tmp_path).apply(image)
    assert_fields_equal(result.model, applied.model)
    for phase, labels in result.phases.items():
        np.testing.assert_array_equal(applied.phases[phase], labels)
    np.testing.assert_array_equal(applied.confidence, result.confidence)
    for class_count in (1, 2, 7):
        expected = result.with_classes(class_count).labels
        np.testing.assert_array_equal(applied.with_classes(class_count).labels, expected)


@pytest.mark.parametrize("channels", [3, 30])
def test_loaded_model_updates_like_original(channels, tmp_path):
    model, new_image = pp.fit(make_image(channels)), make_image(channels, classes=6, seed=1)
    updated = model.updated(new_image)
    assert updated.n_classes > model.n_classes
    assert_fields_equal(updated, save_and_load(model, tmp_path).updated(new_image))
    assert_fields_equal(updated, save_and_load(updated, tmp_path))


def test_file_is_small_and_round_trip_is_byte_identical(tmp_path):
    first = pp.fit(make_image()).save(tmp_path / "first.json")
    assert first.stat().st_size < 250_000
    assert pp.load_model(first).save(tmp_path / "second.json").read_text() == first.read_text()


def test_save_does_not_overwrite_by_default(tmp_path):
    model, path = pp.fit(make_image()), tmp_path / "model.json"
    path.write_text("existing content")
    with pytest.raises(pp.InputError, match="overwrite"):
        model.save(path)
    assert path.read_text() == "existing content"
    assert save_and_load(model, tmp_path).n_classes == model.n_classes


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "Cannot read"),
        (b"", "not valid JSON"),
        (V1_FILE_CONTENT[:-40], "not valid JSON"),
        (b"\x80\x04\x95\xff", "not valid JSON"),
        (b"9" * 5000, "not valid JSON"),
        (b"[1]", "not a PixelPeaks model"),
        (V1_FILE_CONTENT.replace(b'"version": 1', b'"version": 3'), "Upgrade"),
        (V1_FILE_CONTENT.replace(b'"version": 1', b'"version": true'), "version is not a number"),
        (
            V1_FILE_CONTENT.replace(b'"model":', b'"unknown":'),
            "damaged at model: Input should be an object",
        ),
        (
            V1_FILE_CONTENT.replace(b'"merges"', b'"unknown"'),
            "damaged at model.legend.hierarchy.merges",
        ),
        (
            V1_FILE_CONTENT.replace(b'"sizes": [', b'"sizes": [1, '),
            "damaged at model.classifier.ellipsoids",
        ),
        (b" " * (65 << 20), "limit of 64 MB"),
    ],
    ids=range(12),
)
def test_error_names_invalid_file_and_cause(content, cause, tmp_path):
    path = tmp_path / "bad.json"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(pp.InputError, match=cause) as error:
        pp.load_model(path)
    assert "bad.json" in str(error.value)


@pytest.fixture(scope="module")
def documents(tmp_path_factory):
    """Return parsed model files of both versions and both presets, all for four channels."""
    directory, image = tmp_path_factory.mktemp("models"), make_image(shape=(16, 20))
    paths = {
        f"v1 {name}": FIXTURE_DIRECTORY / f"model-v1-{name}.json" for name in ("default", "paper")
    }
    for name, options in (("default", {"block": 2}), ("paper", OPTIONS["paper with splits"])):
        paths[name] = pp.fit(image, **options).merged(1, 2).save(directory / f"{name}.json")
    return {name: json.loads(path.read_text()) for name, path in paths.items()}


def write_mutated_document(document, keys, mutation, directory):
    """Write a copy of `document` with `mutation` applied at `keys`, and return its path."""
    parent = document = copy.deepcopy(document)
    *parent_keys, last_key = keys
    for key in parent_keys:
        parent = parent[key]
    if mutation == DELETE:
        del parent[last_key]
    elif mutation == DUPLICATE and isinstance(parent[last_key], list):
        parent[last_key] *= 2
    else:
        parent[last_key] = mutation
    path = directory / "model.json"
    path.write_text(json.dumps(document))
    return path


@pytest.mark.parametrize(
    ("preset", "field_path", "mutation", "message"),
    [
        ("default", "mixture.centers.1.0", "x", "mixture.centers.1.0: Input should be a valid num"),
        ("default", "mixture.centers.1.0", np.nan, "mixture.centers.1.0: Input should be a finite"),
        ("default", "mixture.centers.1.0", DELETE, "mixture.centers: its rows differ in length"),
        ("default", "mixture.covariances.0.0.0", -1, "mixture: .*not positive definite"),
        ("default", "early.cores.1.clusters.0", 0, "early.cores.1: the clusters' numbers"),
        ("default", "space.basis.0.0", 1e39, "space.basis: it holds a number too large"),
        ("default", "space.unknown", 1, "space.unknown: Extra inputs"),
        ("default", "features.sigma", 1e9, "features.sigma"),
        ("default", "parameters.seed", -1, "parameters: seed=-1 is not allowed"),
        ("default", "classes.0.color", "blue", "classes.0: the code and color"),
        ("default", "classes.0.clusters", DUPLICATE, "classes: the classes and clusters"),
        ("default", "tree.merges.0.0", 999, "tree: the merges"),
        ("default", "summary.counts.0", 0, "summary.counts.0"),
        ("paper", "early.frames.1.intervals.0.0", 99, "early.frames.1: the projections"),
        ("paper", "early.frames", None, "early: the cores and frames"),
        ("paper", "boxes.lows", DUPLICATE, "boxes: the boxes' corners"),
    ],
)
def test_error_names_path_of_invalid_field(
    preset, field_path, mutation, message, documents, tmp_path
):
    keys = [int(key) if key.isdigit() else key for key in f"model.{field_path}".split(".")]
    with pytest.raises(pp.InputError, match=f"damaged at model.{message}"):
        pp.load_model(write_mutated_document(documents[preset], keys, mutation, tmp_path))


def iter_field_paths(node, prefix):
    """Yield the keys of every value under `node`, visiting only the first element of each list."""
    if isinstance(node, dict | list):
        for key, child in node.items() if isinstance(node, dict) else enumerate(node[:1]):
            yield (*prefix, key)
            yield from iter_field_paths(child, (*prefix, key))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # Absurd values may overflow.
@pytest.mark.parametrize("name", ["default", "paper", "v1 default", "v1 paper"])
@settings(max_examples=200)
@given(data=st.data())
def test_mutated_model_is_rejected_or_still_works(name, data, documents, tmp_path_factory):
    field_paths = list(iter_field_paths(documents[name]["model"], ("model",)))
    keys, mutation = data.draw(st.sampled_from(field_paths)), data.draw(st.sampled_from(MUTATIONS))
    path = write_mutated_document(documents[name], keys, mutation, tmp_path_factory.getbasetemp())
    try:
        result = pp.load_model(path).apply(make_image(shape=(20, 40)))
    except pp.InputError:
        return
    predictors = [make_phase_predictor(result.model, phase) for phase in result.phases]
    for predictor in (*predictors, make_confidence_predictor(result.model)):
        labels = predictor.predict_window(result.image, np.s_[0:1, 0:1, 0:20, 0:40])
        assert not (labels > 1024).any()
    assert result.with_classes(2).table().pixels.sum() <= 800
