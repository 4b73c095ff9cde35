"""`ClassInfo` is the tuple (name, color, code), and its flags record what the user set."""

import copy
import pickle

import pandas as pd
import pytest

from napari_pixelpeaks.raster.class_info import ClassInfo

WATER = ClassInfo("water", "#0000ff", 80, is_pinned=True, has_user_code=True)


def test_class_is_named_tuple_of_name_color_and_code():
    name, color, code = WATER
    assert (name, color, code) == (WATER[0], WATER.color, WATER[-1]) == ("water", "#0000ff", 80)
    assert {("water", "#0000ff", 80): "match"}[WATER] == "match"
    assert ClassInfo("water", "#0000ff", 80) == WATER > ClassInfo("sand", "#ffff00", 90)
    assert pd.DataFrame([WATER]).to_dict("records") == [WATER._asdict()]
    assert list(WATER._asdict()) == ["name", "color", "code"]


@pytest.mark.parametrize("info", [WATER, ClassInfo(None, "#000000", 3)])
def test_copies_preserve_flags(info):
    for duplicate in (pickle.loads(pickle.dumps(info)), copy.deepcopy(info), info.replace_fields()):
        assert (duplicate, vars(duplicate)) == (info, vars(info))


def test_only_default_name_follows_code():
    assert ClassInfo(code=3).replace_fields(code=7).name == "Class 7"
    assert WATER.replace_fields(code=7).name == "water"


@pytest.mark.parametrize(
    ("name", "expected"),
    [("water", "water"), ("Class 3", None), ("Cluster 12", None), (" ", None), (None, None)],
)
def test_placeholder_names_are_not_user_names(name, expected):
    assert ClassInfo(name, code=3).user_name == expected


def test_default_name_of_negative_reference_value_is_not_user_name():
    assert ClassInfo(code=-2).user_name is None
