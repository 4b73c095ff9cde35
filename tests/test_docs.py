"""The examples in the README, the manual and the docstrings run, and the manual is consistent."""

import contextlib
import doctest
import importlib
import re
import shutil
from pathlib import Path

import numpy as np
import parameter_table
import pytest
from page_examples import (
    DOCS_DIRECTORY,
    TUTORIAL_INPUTS,
    iter_examples,
    run_examples,
    run_tutorial,
)

import napari_pixelpeaks as pp
from napari_pixelpeaks.cli import main

ROOT_DIRECTORY = Path(__file__).parents[1]
SOURCE_DIRECTORY = ROOT_DIRECTORY / "src"
README_PATH = ROOT_DIRECTORY / "README.md"
MANUAL_PAGES = sorted(DOCS_DIRECTORY.glob("*.md"))
PAGES_WITH_EXAMPLES = [page for page in (README_PATH, *MANUAL_PAGES) if any(iter_examples(page))]
MODULES_WITH_DOCTESTS = [
    ".".join(path.relative_to(SOURCE_DIRECTORY).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted(SOURCE_DIRECTORY.rglob("*.py"))
    if ">>> " in path.read_text(encoding="utf-8")
]


@pytest.fixture(autouse=True)
def temporary_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def index_output_directory(tmp_path_factory):
    """The files that index.md writes, which the examples of the other pages read."""
    directory = tmp_path_factory.mktemp("index")
    with contextlib.chdir(directory):
        run_examples(DOCS_DIRECTORY / "index.md")
    return directory


@pytest.fixture
def run_command(monkeypatch, capsys):
    """Return a function that runs ``pixelpeaks`` without a display, and checks its exit status."""
    monkeypatch.setenv("QT_QPA_PLATFORM", "offscreen")

    def run_and_check(arguments):
        exit_status = main(arguments)
        stderr = capsys.readouterr().err
        if arguments[0] == "view":
            assert exit_status == 1
            assert "Cannot open napari" in stderr
        else:
            assert exit_status == 0, stderr

    return run_and_check


def read_saved_labels(path):
    return np.asarray(pp.open_image(path, channel_axis=None).data[...]).squeeze()


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES_WITH_EXAMPLES if page.stem not in TUTORIAL_INPUTS],
    ids=lambda page: page.stem,
)
def test_page_examples_run(page, index_output_directory, run_command, tmp_path):
    shutil.copytree(index_output_directory, tmp_path, dirs_exist_ok=True)
    run_examples(page, run_command)


@pytest.mark.parametrize("module_name", MODULES_WITH_DOCTESTS)
def test_docstring_examples_run(module_name):
    results = doctest.testmod(
        importlib.import_module(module_name),
        extraglobs={"np": np, "pp": pp},
        optionflags=doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS,
    )
    assert not results.failed
    # The example of `show` is skipped, because it needs a viewer.
    assert results.attempted or module_name == pp.show.__module__


def test_slide_tutorial_labels_tissues_away_from_the_strokes(data, run_command):
    namespace = run_tutorial("slide", data, run_command)
    tissue, regions = namespace["tissue"], namespace["regions"]
    assert [info.name for info in tissue.classes] == ["dermis", "epidermis", "keratin"]
    glass, epidermis, dermis = (200, 1900), (2750, 630), (2250, 950)
    labels = read_saved_labels("tissues.ome.tif")
    assert [labels[pixel] for pixel in (glass, epidermis, dermis)] == [0, 2, 1]
    assert np.array_equal(labels, np.asarray(tissue.labels))
    assert len({int(regions.labels[pixel]) for pixel in (glass, epidermis, dermis)}) == 3


def test_cells_tutorial_gives_the_documented_counts_and_markers(data, run_command):
    namespace = run_tutorial("cells", data, run_command)
    nucleus_table, cell_type_table = namespace["cells"], namespace["typed"]
    assert len(nucleus_table) == pytest.approx(340, rel=0.05)
    assert (nucleus_table["name"] == "mitotic").mean() == pytest.approx(0.06, abs=0.01)
    ph3_means = nucleus_table.groupby("name")["mean_PH3"].mean()
    assert ph3_means["mitotic"] > 3 * ph3_means["interphase"]

    assert len(cell_type_table) == pytest.approx(780, rel=0.05)
    for marker in ("Ki67", "CK5", "Tryptase", "CD14"):
        class_means = cell_type_table.groupby("name")[f"mean_{marker}"].mean()
        assert class_means.max() > 5 * cell_type_table[f"mean_{marker}"].mean()


def test_land_cover_tutorial_is_scored_on_held_out_points(data, run_command):
    accuracy = run_tutorial("land-cover", data, run_command)["scores"]
    assert not accuracy.notes
    assert accuracy.overall == pytest.approx(0.9, abs=0.03)
    cultivated = accuracy.per_class.loc["cultivated"]
    assert cultivated["adjusted_area"] > cultivated["mapped_area"] == 0


def test_volume_tutorial_finds_the_two_documented_objects(data, run_command):
    namespace = run_tutorial("volume", data, run_command)
    volumes = namespace["bodies"].table()["volume"]
    assert len(volumes) == 2
    assert volumes.max() == pytest.approx(10, rel=0.15)
    assert np.array_equal(
        read_saved_labels("chromatin.tif"), np.asarray(namespace["chromatin"].labels)
    )


def test_console_example_adds_one_layer_per_phase():
    pytest.importorskip("qtpy.QtWidgets", exc_type=ImportError)
    from napari.components import ViewerModel
    from npe2 import PluginManager

    PluginManager.instance().discover()
    examples = [example for page in PAGES_WITH_EXAMPLES for example in iter_examples(page)]
    (console_example,) = (example for example in examples if "viewer" in example)
    namespace = {"pp": pp, "viewer": ViewerModel()}
    exec(console_example, namespace)
    assert list(namespace["viewer"].layers)[1:] == namespace["layers"]
    assert len(namespace["layers"]) == len(namespace["result"].phases)


def test_parameter_tables_are_up_to_date():
    page_text = parameter_table.PAGE_PATH.read_text(encoding="utf-8")
    assert page_text == parameter_table.render_page(), "Run python docs/parameter_table.py"


def test_readme_links_to_every_page_and_has_no_broken_link():
    relative_links = re.findall(r"\]\((?!http)([^)#]+)", README_PATH.read_text(encoding="utf-8"))
    linked_paths = {ROOT_DIRECTORY / link for link in relative_links}
    assert not [path for path in linked_paths if not path.exists()]
    assert linked_paths >= set(MANUAL_PAGES)


def test_api_page_lists_every_public_name():
    page_text = (DOCS_DIRECTORY / "api.md").read_text(encoding="utf-8")
    documented_names = set(re.findall(r"^::: .*\.(\w+)$", page_text, re.MULTILINE))
    assert set(dir(pp)) - documented_names == {"__version__"}


def test_every_picture_is_referenced_and_small():
    manual_text = "".join(page.read_text(encoding="utf-8") for page in MANUAL_PAGES)
    file_sizes = {path.name: path.stat().st_size for path in (DOCS_DIRECTORY / "images").iterdir()}
    assert set(re.findall(r"\]\(images/([^)]+)\)", manual_text)) == set(file_sizes)
    assert max(file_sizes.values()) < 300_000
