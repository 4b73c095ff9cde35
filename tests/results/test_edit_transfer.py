"""A refit preserves the user's edits, and classes that it loses can be restored later."""

import numpy as np
import pytest
from support.synthetic import ChunkedArray, compute_ari, make_region_image

import napari_pixelpeaks as pp
from napari_pixelpeaks.limits import Limits
from napari_pixelpeaks.results.edit_transfer import (
    find_lost_classes,
    restore_missing_classes,
    transfer_edits,
)


@pytest.fixture(scope="module")
def unedited():
    return pp.segment(make_region_image(noise=15)[0], n_classes=4)


def apply_edits(result, edits):
    for edit in edits:
        result = edit.apply(result)
    return result


@pytest.mark.parametrize("sample_pixels", [4000, Limits.sample_pixels])
@pytest.mark.parametrize("changes", [{"seed": 1}, {"sigma": 1}, {"block": 2}], ids=str)
def test_refit_preserves_edits(changes, sample_pixels, unedited, set_limits):
    set_limits(sample_pixels=sample_pixels)
    edited = unedited.renamed(4, "sand").styled(3, code=300, color="red").merged(1, "sand")
    refitted = edited.refit(**changes)
    assert refitted.n_classes == 3
    assert refitted.classes == edited.classes
    assert (refitted.labels == edited.labels).mean() > 0.9
    assert refitted.styled("sand", code=1).classes[0].name == "sand"  # Code 1 is not pinned.


@pytest.mark.parametrize("class_count", [2, 3, 6])
def test_refit_preserves_merges_and_class_count(class_count, unedited):
    merged = unedited.renamed(1, "water").merged(1, 4)
    cut = merged.with_classes(class_count)
    np.testing.assert_array_equal(cut.refit().labels.compute(), cut.labels.compute(), strict=True)
    assert compute_ari(merged.refit(n_classes=class_count).labels, cut.labels) == 1


def test_refit_preserves_named_side_of_split(unedited):
    split_result = (
        unedited.with_classes(3).split(1).renamed(4, "sand").renamed(3, "wood").renamed(2, "sea")
    )
    refitted = split_result.refit(seed=1)
    assert refitted.classes == split_result.classes
    assert (refitted.labels == split_result.labels).mean() > 0.9


def test_unmatched_class_does_not_pass_on_its_name(unedited):
    assert unedited.renamed(4, "sand").refit(n_classes=1).classes[0].name == "Class 1"


def test_transfer_reads_only_sample(set_limits):
    set_limits(sample_pixels=4000)
    source_array = ChunkedArray(make_region_image((400, 400))[0], (10, 10, 3))
    named = pp.segment(pp.Image(source_array, "YXC")).renamed(2, "sand")
    source_array.reads[:] = 0
    assert named.refit(delta=0.02).classes[1].name == "sand"
    assert (source_array.reads > 0).mean() < 0.5


def test_class_outside_sample_is_matched(set_limits):
    image = make_region_image((200, 200), classes=2)[0]
    image[:20, :20] = (255, 0, 255)
    result = pp.segment(image, n_classes=3).styled(3, code=99)
    set_limits(sample_pixels=256)
    assert (result.refit().labels[:18, :18] == 99).all()


def test_class_lost_in_cut_is_restored_by_later_cut(unedited):
    named = unedited.renamed(4, "sand")
    coarse = named.with_classes(1)
    missing_classes = find_lost_classes(named, coarse)
    assert restore_missing_classes(coarse, missing_classes).edits == []
    fine = coarse.with_classes(4)
    transfer = restore_missing_classes(fine, missing_classes)
    assert transfer.missing_classes == ()
    assert apply_edits(fine, transfer.edits).classes == named.classes


def test_class_lost_in_refit_is_restored_by_later_refit(unedited):
    named = unedited.renamed(4, "sand")
    coarse = named.refit_without_edits(n_classes=1)
    first_transfer = transfer_edits(named, coarse, missing_classes=())
    assert first_transfer.lost_names == ("sand",)
    fine = coarse.refit_without_edits(n_classes=4)
    second_transfer = transfer_edits(coarse, fine, first_transfer.missing_classes)
    assert second_transfer.missing_classes == ()
    assert apply_edits(fine, second_transfer.edits).classes == named.classes


def test_refit_reports_lost_merge(unedited):
    merged = unedited.merged(1, 4)
    assert not merged.refit(n_classes=2).notes
    examples = np.array([0, 1, 1, 2, 2], np.uint8)[unedited.labels.compute()]
    assert "No class is now like the merged Class 1." in merged.refit(examples=examples).notes
