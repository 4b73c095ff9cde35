"""Read GIS vector files, such as GeoPackage, Shapefile and KML, through GDAL."""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pyogrio
import shapely

from napari_pixelpeaks.annotations.vector.feature_table import (
    CoordinateSystem,
    VectorFeatureTable,
    find_matching_name,
    make_unknown_field_error,
)
from napari_pixelpeaks.annotations.vector.shapes import (
    ALL_PLANES,
    LAYER_SEPARATOR,
    list_zipped_vector_files,
)
from napari_pixelpeaks.errors import InputError, format_quoted_list

_SHAPEFILE_SIDECAR_SUFFIXES = (".dbf", ".shx", ".prj", ".cpg")
_KML_DISPLAY_FIELDS = ["tessellate", "extrude", "visibility", "drawOrder", "altitudeMode", "icon"]
_WKB_COLUMN = 0
"""The key of the geometry column: an integer, which cannot collide with the name of a field."""


def read_gis_file(path: Path, layer_name: str | None, field: str | None) -> VectorFeatureTable:
    """Read the layer ``layer_name``, or else the only layer with features and with ``field``.

    The layers of a KML file are the <Folder> elements of one document, so by default they are
    concatenated, with the layer name in the column "folder".
    """
    datasets = _list_layer_datasets(path)
    encodings = {name: _detect_encoding(path, dataset, name) for name, dataset in datasets.items()}
    is_kml = path.suffix.lower() in (".kml", ".kmz")
    if is_kml and datasets and not layer_name:
        layer_names = list(datasets)
    else:
        layer_names = [_select_layer(path, datasets, encodings, layer_name, field)]
    layer_tables = [
        _read_layer_table(datasets[name], name, encodings[name]) for name in layer_names
    ]
    table = pd.concat(layer_tables, keys=layer_names, names=["folder", None])
    if is_kml:
        table = table.drop(columns=_KML_DISPLAY_FIELDS, errors="ignore")
    if len(layer_names) > 1:
        table = table.reset_index("folder")

    layer_info = pyogrio.read_info(
        datasets[layer_names[0]], layer=layer_names[0], encoding=encodings[layer_names[0]]
    )
    is_pixelpeaks_export = "pixelpeaks" in (layer_info["layer_metadata"] or {})
    has_classes = is_pixelpeaks_export and {"class", "name"} <= set(table)
    planes = None
    if is_pixelpeaks_export and "frame" in table:
        planes = np.column_stack([table["frame"].to_numpy(), np.full(len(table), ALL_PLANES)])
    geometries = shapely.from_wkb(table.pop(_WKB_COLUMN).to_numpy(), on_invalid="fix")
    notes = []
    if _lacks_code_page(path, datasets[layer_names[0]]) and encodings[layer_names[0]] is None:
        notes.append(
            f"{path.name} has no .cpg file, and its text is not UTF-8. It was decoded with the "
            "code page in its .dbf header, or else as ISO-8859-1."
        )
    return VectorFeatureTable(
        path.name,
        geometries,
        {str(name): column.to_numpy() for name, column in table.items()},
        crs=None if "Undefined" in (layer_info["crs"] or "") else layer_info["crs"],
        coordinate_systems=(CoordinateSystem.WORLD,) if is_pixelpeaks_export else (),
        planes=planes,
        classes=table["name"].to_numpy() if has_classes else None,
        codes=table["class"].to_numpy(object) if has_classes else None,
        files=_list_input_files(path),
        notes=tuple(notes),
    )


def _list_layer_datasets(path: Path) -> dict[str, str]:
    """Return the GDAL dataset path for each layer that has geometries, by layer name."""
    if path.suffix.lower() == ".zip":
        datasets = [f"/vsizip/{{{path}}}/{member}" for member in list_zipped_vector_files(path)]
    else:
        datasets = [str(path)]
    return {
        name: dataset
        for dataset in datasets
        for name, geometry_type in pyogrio.list_layers(dataset)
        if geometry_type
    }


def _select_layer(
    path: Path,
    datasets: dict[str, str],
    encodings: dict[str, str | None],
    layer_name: str | None,
    field: str | None,
) -> str:
    if layer_name is not None:
        if matching_name := find_matching_name(layer_name, datasets):
            return matching_name
        raise InputError(
            f"{path.name} has no layer {layer_name!r}. "
            f"Choose one of {format_quoted_list(datasets)}."
        )
    infos = {
        name: pyogrio.read_info(dataset, layer=name, encoding=encodings[name])
        for name, dataset in datasets.items()
    }
    fields_by_layer = {name: info["fields"] for name, info in infos.items() if info["features"]}
    if not fields_by_layer:
        raise InputError(f"{path.name} is empty: it holds no shapes. Draw some, and save it again.")
    candidates = [
        name
        for name, fields in fields_by_layer.items()
        if field is None or find_matching_name(field, fields)
    ]
    if not candidates:
        all_fields = dict.fromkeys(name for fields in fields_by_layer.values() for name in fields)
        raise make_unknown_field_error(path.name, str(field), all_fields)
    if len(candidates) > 1:
        raise InputError(
            f"{path.name} has the layers {format_quoted_list(candidates)}. "
            f'Choose one, as in "{path.name}{LAYER_SEPARATOR}{candidates[0]}".'
        )
    return candidates[0]


def _lacks_code_page(path: Path, dataset: str) -> bool:
    """Return whether ``dataset``, which is ``path`` or is in it, is a shapefile with no .cpg."""
    if not dataset.lower().endswith(".shp"):
        return False
    if path.suffix.lower() != ".zip":
        return not any(path.with_suffix(suffix).exists() for suffix in (".cpg", ".CPG"))
    members = list_zipped_vector_files(path, (".cpg",))
    return Path(dataset).stem not in {Path(member).stem for member in members}


def _detect_encoding(path: Path, dataset: str, layer_name: str) -> str | None:
    """Return "UTF-8" for a shapefile with no .cpg whose text is valid UTF-8, or else None.

    Text in a legacy code page is almost never valid UTF-8. With None, GDAL selects the encoding.
    """
    if not _lacks_code_page(path, dataset):
        return None
    try:
        _read_layer_table(dataset, layer_name, "UTF-8")
    except UnicodeDecodeError:
        return None
    return "UTF-8"


def _read_layer_table(dataset: str, layer_name: str, encoding: str | None) -> pd.DataFrame:
    """Return the fields of a layer, and its 2-D geometries in `_WKB_COLUMN`."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Measured .M. geometry")
        metadata, _, wkb, columns = pyogrio.raw.read(
            dataset, layer=layer_name, encoding=encoding, force_2d=True, datetime_as_string=True
        )
    return pd.DataFrame({_WKB_COLUMN: wkb, **dict(zip(metadata["fields"], columns, strict=True))})


def _list_input_files(path: Path) -> tuple[str, ...]:
    paths = [path]
    if path.suffix == ".shp":
        paths += filter(Path.exists, map(path.with_suffix, _SHAPEFILE_SIDECAR_SUFFIXES))
    return tuple(map(str, paths))
