"""Model files conform to docs/model-format.md, and those of every release give the same labels."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from support import reference_model
from support.synthetic import compute_ari, make_region_image

import napari_pixelpeaks as pp
from napari_pixelpeaks.model.serialization import files, schema
from napari_pixelpeaks.model.serialization.field_types import StrictRecord

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures"
SPECIFICATION_PATH = Path(__file__).parents[2] / "docs" / "model-format.md"
MIN_AGREEMENT = 0.999
"""The fraction of equal labels. Rounding on another CPU may flip a pixel on a decision boundary."""


def compute_agreement(labels, expected):
    return (np.asarray(labels) == expected).mean()


def save_as_json(model, directory):
    """Save `model`, and return the parsed "model" object of its file."""
    return json.loads(model.save(directory / "model.json").read_text())["model"]


def make_fixture_image(pixels, axes=None):
    """Wrap the pixels of a fixture. Those that store no axes are YXC, with four named bands."""
    if axes is not None:
        return pp.Image(pixels, str(axes))
    return pp.Image(pixels, "YXC", band_names=("blue", "green", "red", "nir"))


def test_specification_lists_every_schema_field():
    introduction, *sections = SPECIFICATION_PATH.read_text(encoding="utf-8").split("\n## ")
    documented_fields = {
        section.split("\n")[0]: fields
        for section in sections
        if (fields := re.findall(r"^\| `(\w+)` \|", section, re.MULTILINE))
    }
    schema_fields = {
        record.__name__: list(record.model_fields)
        for record in StrictRecord.__subclasses__()
        if record.__module__ == schema.__name__
    }
    assert documented_fields == schema_fields
    assert f"| `version` | `{files.FORMAT_VERSION}`" in introduction


@pytest.mark.parametrize(
    "options",
    [
        {"denoise": "off"},
        {"denoise": "on", "transform": "sqrt", "reject_outliers": True},
        {"sigma": 1.2, "texture": 2, "transform": "log", "channels": [3, 1]},
        {"block": 2, "position_weight": 0.3, "texture": 1, "transform": "arcsinh"},
        {"normalize_brightness": True},
        {"preset": "paper", "max_classes": 9},
        {"preset": "paper", "block": 2},
    ],
    ids=str,
)
def test_labels_match_numpy_reference(options, tmp_path):
    image = make_region_image(channels=4, noise=15)[0]
    result = pp.segment(image, channel_axis=-1, **options).styled(1, code=300)
    record = save_as_json(result.model, tmp_path)
    expected = reference_model.predict_phases(record, image)
    for phase, labels in result.phases.items():
        assert compute_agreement(labels, expected[phase]) > MIN_AGREEMENT, phase
    expected_cut = reference_model.cut_hierarchy(record["tree"], 3)[expected["expanded"]]
    assert compute_ari(result.with_classes(3).labels, expected_cut) > 0.99


def test_residual_component_matches_numpy_reference(tmp_path):
    image = make_region_image(channels=30)[0]
    anomalous_image = image.copy()
    anomalous_image[:32, :, 7] = np.linspace(0, 255, 128)
    model = pp.fit(image, channel_axis=-1, denoise="off")
    record = save_as_json(model, tmp_path)
    expected = reference_model.embed_features(record["space"], anomalous_image.astype(float))
    actual = model.classifier.embedding.project_features(anomalous_image.reshape(-1, 30).T)
    assert expected[..., -1].any()
    np.testing.assert_allclose(actual.T.reshape(expected.shape), expected, atol=1e-3)


@pytest.mark.parametrize(
    "path", sorted(FIXTURE_DIRECTORY.glob("model-v*.json")), ids=lambda path: path.stem
)
def test_fixture_model_reproduces_its_labels(path, tmp_path):
    """The .npz beside each model has an image, the class styles, and the labels of each phase."""
    expected, loaded_model = np.load(path.with_suffix(".npz")), pp.load_model(path)
    resaved_model = pp.load_model(loaded_model.save(tmp_path / "model.json"))
    for model in (loaded_model, resaved_model):
        result = model.apply(make_fixture_image(expected["image"], expected.get("axes")))
        styles = [[style.name, style.color] for style in result.classes]
        assert styles == expected["styles"].tolist()
        for phase, labels in result.phases.items():
            assert compute_agreement(labels, expected[phase]) > MIN_AGREEMENT, phase
        assert compute_ari(result.with_classes(5).labels, expected["five classes"]) > 0.995


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("context", {"context": 12}),
        ("examples", {}),
        ("gaps", {}),
        ("levelling", {"levelling": True}),
        ("volume", {"levelling": True}),
    ],
)
def test_new_fit_reproduces_fixture_labels(name, options):
    """Commit bc96db0 wrote "fitted classes" by `segment`, with `options` and any "examples".

    The input was "fitted image" if the fixture has one, and otherwise "image".
    """
    fixture = np.load(FIXTURE_DIRECTORY / f"model-v2-{name}.npz")
    image = fixture.get("fitted image", fixture["image"])
    result = pp.segment(
        image, axes=str(fixture["axes"]), examples=fixture.get("examples"), **options
    )
    assert compute_agreement(result.labels, fixture["fitted classes"]) > MIN_AGREEMENT


def test_legacy_n_clusters_is_read_as_max_classes():
    model = pp.load_model(FIXTURE_DIRECTORY / "model-v1-paper-splits.json")
    assert model.parameters.max_classes == 8


def test_updating_version_1_model_adds_only_new_classes():
    pixels = np.load(FIXTURE_DIRECTORY / "model-v1-default.npz")["image"]
    model = pp.load_model(FIXTURE_DIRECTORY / "model-v1-default.json")
    assert model.parameters.n_projections is model.channels.is_reflectance is None
    assert model.updated(make_fixture_image(pixels)).classes == model.classes

    new_pixels, is_new_class = pixels.copy(), np.zeros(pixels.shape[:2], bool)
    is_new_class[:16, :16] = True
    new_pixels[is_new_class] = np.random.default_rng(0).normal((240, 10, 240, 10), 2, (256, 4))
    new_image = make_fixture_image(new_pixels)
    updated_model = model.updated(new_image)
    original_labels = np.asarray(model.apply(new_image).labels)
    updated_labels = np.asarray(updated_model.apply(new_image).labels)
    assert updated_model.classes[: model.n_classes] == model.classes
    assert (updated_labels[is_new_class] > model.n_classes).all()
    assert (updated_labels == original_labels)[~is_new_class].mean() > 0.99
