"""Each edit command equals the Python source that it generates."""

import numpy as np
import pytest
from support.synthetic import make_region_image

import napari_pixelpeaks as pp
from napari_pixelpeaks.results import edits

IMAGE, TRUTH = make_region_image(classes=5)


@pytest.fixture(scope="module")
def result():
    return pp.segment(IMAGE, n_classes=4)


@pytest.mark.parametrize(
    ("edit", "expected_source"),
    [
        (edits.SetClassCount(2), "result.with_classes(2)"),
        (edits.MergeClasses((1, 3)), "result.merged(1, 3)"),
        (edits.SplitClass(1), "result.split(1)"),
        (edits.RenameClass(2, "it's"), """result.renamed(2, "it's")"""),
        (edits.StyleClass(2, color="red"), "result.styled(2, color='red')"),
        (edits.StyleClass(2, 9, pin=False), "result.styled(2, code=9, pin=False)"),
        (edits.AddToBackground((2,)), "result.without(2)"),
        (edits.CleanLabels(majority=1), "result.cleaned(majority=1, min_size=0)"),
        (edits.ReplaceLabels(TRUTH, "truth"), "result.with_labels(truth)"),
    ],
)
def test_source_reproduces_edit(edit, expected_source, result):
    assert edit.to_source("result") == expected_source
    expected = eval(expected_source, {"result": result, "truth": TRUTH})
    edited = edit.apply(result)
    assert edited.classes == expected.classes
    np.testing.assert_array_equal(edited.labels, expected.labels)


def test_long_call_has_one_argument_per_line():
    name = "x" * 90
    assert edits.format_call("f", 1, name=name) == f"f(\n    1,\n    name='{name}',\n)"
