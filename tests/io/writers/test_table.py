"""Tables as CSV and Parquet."""

import csv

import pandas as pd
import pytest

from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.io.writers.table import save_table

FORMULAS = ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", "\r=1", " =1"]
PLAIN_TEXTS = ["森林", 'a,"b"', "a\r=1", "a\n=1"]


def read_csv(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


@pytest.mark.parametrize("dtype", [str, object, "category"])
def test_csv_escapes_formulas_but_not_numbers(dtype, tmp_path):
    frame = pd.DataFrame({"name": pd.Series(FORMULAS + PLAIN_TEXTS, dtype=dtype), "=mean": -1.5})
    path = save_table(frame, tmp_path / "classes.csv")
    names = [f"'{formula}" for formula in FORMULAS] + PLAIN_TEXTS
    assert read_csv(path) == [["name", "'=mean"], *([name, "-1.5"] for name in names)]
    assert path.read_bytes().startswith(b"\xef\xbb\xbf")
    assert list(frame["name"]) == FORMULAS + PLAIN_TEXTS


def test_named_index_is_written_as_column(tmp_path):
    frame = pd.DataFrame({"label": [1], "pixels": [9]}).set_index("label")
    assert read_csv(save_table(frame, tmp_path / "a.CSV")) == [["label", "pixels"], ["1", "9"]]


def test_parquet_preserves_values_and_provenance(tmp_path):
    frame = pd.DataFrame({"name": FORMULAS, "area": 0.1})
    loaded_frame = pd.read_parquet(
        save_table(frame, tmp_path / "a.parquet", provenance={"seed": 7})
    )
    pd.testing.assert_frame_equal(loaded_frame, frame)
    assert loaded_frame.attrs == {"pixelpeaks": {"seed": 7}}


def test_existing_file_input_path_and_unknown_suffix_are_rejected(tmp_path):
    frame = pd.DataFrame({"label": [1]})
    path = save_table(frame, tmp_path / "a.csv")
    with pytest.raises(InputError, match="already exists"):
        save_table(frame, path)
    with pytest.raises(InputError, match="input"):
        save_table(frame, path, overwrite=True, input_paths=[path])
    with pytest.raises(InputError, match=r"\.csv or \.parquet"):
        save_table(frame, tmp_path / "a.xlsx")
