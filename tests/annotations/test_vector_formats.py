"""Shapes from ImageJ, ImageScope, GeoParquet and Earth Engine, and files with small defects."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import shapely
from pyproj import CRS
from roifile import ROI_TYPE, ImagejRoi, roiwrite
from support.vector_files import UTM, make_blank_image, make_georeferenced_image, write_shapes

import napari_pixelpeaks as pp
from napari_pixelpeaks.annotations.sampling import read_examples
from napari_pixelpeaks.annotations.vector.sources import read_shapes

SQUARE = shapely.box(10, 10, 20, 20)


def count_class_pixels(source, image):
    examples = read_examples(source, image)
    names = [info.annotation_label for info in examples.classes]
    return dict(zip(names, np.bincount(examples.class_indices).tolist(), strict=True))


def test_imagej_rois_keep_names_planes_and_holes(tmp_path):
    rings = [
        shapely.get_coordinates(shapely.box(*box)) for box in [(30, 0, 40, 10), (32, 2, 34, 4)]
    ]
    path_commands = [(index > 0, *xy) for ring in rings for index, xy in enumerate(ring)]
    rectangle = {"roitype": ROI_TYPE.RECT, "left": 30, "top": 0, "right": 40, "bottom": 10}
    composite = np.array(path_commands, np.float32).ravel()
    rois = [
        ImagejRoi(name="cell", position=2, **rectangle),
        ImagejRoi(name="cell-1", z_position=3, **rectangle),
        ImagejRoi(
            name="ring", position=1, multi_coordinates=composite, shape_roi_size=30, **rectangle
        ),
        ImagejRoi(name="disk", roitype=ROI_TYPE.OVAL, top=20, right=20, bottom=40, position=1),
    ]
    roiwrite(path := tmp_path / "RoiSet.zip", rois)
    image = make_blank_image(3, 40, 60)
    disk_size = (np.hypot(*np.indices((20, 20)) - 9.5) < 10).sum()
    assert count_class_pixels(path, image) == {"cell": 200, "ring": 96, "disk": disk_size}
    assert read_shapes(path, image).planes[:, 1].tolist() == [1, 2, 0, 0]


def test_imagescope_layers_are_classes_without_negative_regions(tmp_path):
    def format_region(geometry, attributes):
        vertices = "".join(f'<Vertex X="{x}" Y="{y}"/>' for x, y in geometry.exterior.coords)
        return f"<Region {attributes}><Vertices>{vertices}</Vertices></Region>"

    regions = format_region(SQUARE, 'Type="0"')
    regions += format_region(shapely.box(12, 12, 14, 14), 'Type="1" NegativeROA="1"')
    regions += format_region(shapely.box(30, 30, 35, 35), 'Type="4"')
    layer = f'<Annotation Name="tumor" LineColor="255"><Regions>{regions}</Regions></Annotation>'
    (path := tmp_path / "slide.xml").write_text(f"<Annotations>{layer}</Annotations>")
    assert count_class_pixels(path, make_blank_image()) == {"tumor": 96}
    assert read_shapes(path, make_blank_image()).colors.tolist() == ["#ff0000"]


def test_geoparquet_is_read_in_its_crs_and_null_geometry_is_skipped(tmp_path):
    wkb = shapely.box(500_100, 4_999_800, 500_200, 4_999_900).wkb
    column = {"encoding": "WKB", "crs": CRS(UTM).to_json_dict()}
    metadata = {"geo": json.dumps({"primary_column": "shape", "columns": {"shape": column}})}
    table = pa.table({"shape": [None, wkb], "cover": ["lake", "lake"]}, metadata=metadata)
    pq.write_table(table, path := tmp_path / "plots.parquet")
    shapes = read_shapes(path, make_georeferenced_image())
    assert shapes.geometries[1].equals(SQUARE)
    assert "skipped 1 of 2 shapes" in shapes.notes[0]
    assert count_class_pixels(path, make_georeferenced_image()) == {"lake": 100}


def test_earth_engine_csv_is_in_degrees(tmp_path):
    point = json.dumps({"geodesic": False, "type": "Point", "coordinates": [15.000954, 45.153162]})
    table = pd.DataFrame({"system:index": ["0_0"], "cover": ["lake"], ".geo": [point]})
    table.to_csv(path := tmp_path / "samples.csv", index=False)
    assert read_examples(path, make_georeferenced_image()).coordinates.tolist() == [[0, 0, 3, 7]]


@pytest.mark.parametrize("language_driver", [0, 87])
@pytest.mark.parametrize("encoding", ["utf-8", "latin-1"])
def test_shapefile_without_code_page_keeps_names(tmp_path, encoding, language_driver):
    path = write_shapes(tmp_path / "plots.shp", [SQUARE], cover=["Forêt"])
    path.with_suffix(".cpg").unlink()
    records = bytearray(path.with_suffix(".dbf").read_bytes())
    records[29] = language_driver
    records = records.replace("Forêt".encode(), "Forêt".encode(encoding).ljust(6))
    path.with_suffix(".dbf").write_bytes(records)
    shapes = read_shapes(path, make_georeferenced_image(), "cover")
    assert shapes.values.tolist() == ["Forêt"]
    assert bool(shapes.notes) == (encoding != "utf-8")


def test_small_self_intersection_is_repaired_with_note():
    ring = shapely.Polygon([(10, 10), (33, 10), (30, 7), (30, 30), (10, 30)])
    shapes = read_shapes(ring, make_blank_image())
    assert shapes.geometries[0].area == pytest.approx(404.5)
    assert "repaired 1 of 1 shapes" in shapes.notes[0]


def make_features(*geometries_and_classes):
    features = [
        {"type": "Feature", "geometry": geometry, "properties": {"class": name}}
        for geometry, name in geometries_and_classes
    ]
    return {"type": "FeatureCollection", "features": features}


@pytest.fixture(scope="module")
def two_class_pixels():
    return np.random.default_rng(0).normal(np.arange(60) // 30 * 50, 1, (40, 60))


def test_skipped_shapes_are_noted_for_every_kind_of_annotation(two_class_pixels):
    features = make_features((SQUARE, "a"), (None, "a"), (shapely.box(40, 10, 50, 20), "b"))
    result = pp.segment(two_class_pixels, examples=features)
    for notes in (
        result.notes,
        result.accuracy(features).notes,
        result.table(zones=features).attrs["notes"],
        pp.segment(two_class_pixels, mask=features).notes,
    ):
        assert sum("skipped 1 of 3 shapes" in note for note in notes) == 1


def test_sliver_beside_reference_parcel_is_no_overlap(two_class_pixels):
    sliver, parcel = shapely.box(5, 25, 5.3, 26), shapely.box(5.3, 22, 15, 30)
    examples = make_features((SQUARE, "a"), (sliver, "a"), (shapely.box(40, 10, 50, 20), "b"))
    result = pp.segment(two_class_pixels, examples=examples)
    assert "overlaps" not in " ".join(result.accuracy(make_features((parcel, "a"))).notes)
    assert "overlaps" in " ".join(result.accuracy(make_features((SQUARE, "a"))).notes)
