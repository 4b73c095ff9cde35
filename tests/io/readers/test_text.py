"""Text matrices as instruments, spreadsheets and pandas save them."""

import numpy as np
import pandas as pd
import pytest
from support.raster_files import assert_pixels, make_random_array

from napari_pixelpeaks.annotations.vector.coordinate_table import read_coordinate_file
from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.io.open import open_image
from napari_pixelpeaks.raster.image import Image

MATRIX = make_random_array(6, 8) / 4
TABLE = pd.DataFrame(MATRIX)


def format_values(**options):
    return TABLE.to_csv(header=False, index=False, **options)


CONTENT_BY_DIALECT = {
    "tabs and CRLF": format_values(sep="\t", lineterminator="\r\n").encode(),
    "aligned": TABLE.to_string(header=False, index=False).encode(),
    "decimal commas": format_values(sep=";", decimal=",").encode("utf-8-sig"),
    "UTF-16": format_values(sep="\t").encode("utf-16"),
    "quoted": format_values(quoting=1).encode(),
    "title and blank rows": f"Fe, 2 µm, 15 kV\n\n{format_values()},,,\n\n".encode(),
    "a delimiter at the end": format_values(lineterminator="\n").replace("\n", ",\n").encode(),
    "numbered rows and columns": TABLE.to_csv().encode(),
    "named columns": TABLE.add_prefix("X").to_csv(index=False).encode(),
}


@pytest.mark.parametrize("content", CONTENT_BY_DIALECT.values(), ids=CONTENT_BY_DIALECT)
def test_matrix_is_read_in_any_dialect(tmp_path, content):
    (tmp_path / "a.csv").write_bytes(content)
    assert_pixels(open_image(tmp_path / "a.csv"), MATRIX, "YX")


def test_empty_field_is_nodata_and_gradient_is_not_index(tmp_path):
    gradient = np.add.outer(np.arange(6.0), np.arange(8))
    gradient[3, 3] = gradient[4] = np.nan
    pd.DataFrame(gradient).to_csv(tmp_path / "a.txt", header=False, index=False)
    assert_pixels(open_image(tmp_path / "a.txt"), gradient, "YX")


@pytest.mark.parametrize(
    ("last_line", "message"),
    [
        ("1;2;3", "Line 3.*3 values"),
        ("#REF!;2;3;4", "Line 3.*'#REF!'"),
        ("1;2;1,234;4", "thousands"),
    ],
)
def test_invalid_or_ambiguous_line_is_rejected(tmp_path, last_line, message):
    (tmp_path / "a.txt").write_text(f"5;9;2;7\n8;1;6;3\n{last_line}\n")
    with pytest.raises(InputError, match=message):
        open_image(tmp_path / "a.txt")


def test_directory_of_matrices_skips_other_text_files(tmp_path):
    maps = make_random_array(2, 6, 8)
    for element, counts in zip(["Al", "Si"], maps, strict=True):
        np.savetxt(tmp_path / f"{element}.txt", counts, "%d", "\t")
    (tmp_path / "Minerals.txt").write_text("Quartz 3 4\nGarnet 5 1\n")
    assert open_image(tmp_path).channel_names == ("Al", "Si")
    assert_pixels(open_image(tmp_path), maps, "CYX")


def test_ascii_grid_keeps_transform(tmp_path):
    header = "ncols 8\nnrows 6\nxllcorner 100\nyllcorner 0\ncellsize 5\n"
    (tmp_path / "a.txt").write_text(header + format_values(sep=" "))
    assert open_image(tmp_path / "a.txt").geometry.transform == (5, 0, 100, 0, -5, 30)


def test_trailing_delimiters_are_not_rows_or_columns(tmp_path):
    rows = format_values(lineterminator="\n").replace("\n", ",,\n")
    (tmp_path / "a.csv").write_text(rows + ",,,,,,,,,\n" * 20)
    assert_pixels(open_image(tmp_path / "a.csv"), MATRIX, "YX")


@pytest.mark.parametrize("delimiter", "\t ;")
@pytest.mark.parametrize("space", "\xa0\u202f")
def test_no_break_space_separates_thousands(tmp_path, space, delimiter):
    counts = make_random_array(6, 8).astype(int) * 9001
    text = "\n".join(delimiter.join(f"{count:_}" for count in row) for row in counts.tolist())
    (tmp_path / "a.txt").write_text(text.replace("_", space), "utf-8")
    assert_pixels(open_image(tmp_path / "a.txt"), counts, "YX")


@pytest.mark.parametrize(("encoding", "note_count"), [("utf-8-sig", 0), ("cp1252", 1)])
def test_note_names_assumed_encoding(tmp_path, encoding, note_count):
    (tmp_path / "Fe.csv").write_text(f"Fe, 2 µm\n{format_values()}", encoding)
    for source in (tmp_path / "Fe.csv", tmp_path):
        notes = open_image(source).notes
        assert ["Fe.csv is not UTF-8" in note for note in notes] == [True] * note_count


def test_trailing_nan_columns_are_kept(tmp_path):
    expected = np.pad(MATRIX, 2, constant_values=np.nan)
    np.savetxt(tmp_path / "a.csv", expected, delimiter=",")
    assert_pixels(open_image(tmp_path / "a.csv"), expected, "YX")


def test_no_break_space_is_decoded_from_cp1252(tmp_path):
    counts = make_random_array(6, 8).astype(int) * 9001
    text = "\n".join(";".join(f"{count:_}" for count in row) for row in counts.tolist())
    (tmp_path / "a.csv").write_text(text.replace("_", "\xa0"), "cp1252")
    image = open_image(tmp_path / "a.csv")
    assert_pixels(image, counts, "YX")
    assert image.notes == ("a.csv is not UTF-8. Its encoding was assumed to be cp1252.",)


def test_coordinate_table_has_encoding_note(tmp_path):
    path = tmp_path / "points.csv"
    path.write_text("x,y,class\n1,2,forêt\n3,4,pré\n", "utf-16")
    notes = read_coordinate_file(path, Image(MATRIX, "YX")).notes
    assert notes == ("points.csv is not UTF-8. Its encoding was assumed to be utf-16.",)
