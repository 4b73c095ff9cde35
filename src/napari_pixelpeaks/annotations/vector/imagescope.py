"""Read the XML annotations of Aperio ImageScope, in which each layer is a class."""

from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import shapely

from napari_pixelpeaks.annotations.vector.feature_table import (
    CoordinateSystem,
    VectorFeatureTable,
    to_object_array,
)
from napari_pixelpeaks.annotations.vector.napari_layers import build_geometry

_RECTANGLE_TYPE, _ELLIPSE_TYPE = "1", "2"
_MEASUREMENT_TYPES = ("3", "4")
"""Arrows and rulers, which mark no tissue."""


def read_imagescope_xml(path: Path) -> VectorFeatureTable:
    """Read regions in pixel coordinates, with the fields "layer" and "text"."""
    geometries, layer_names, texts, colors = [], [], [], []
    for layer in ElementTree.parse(path).iterfind("Annotation"):
        regions = [
            region
            for region in layer.iterfind("Regions/Region")
            if region.get("Type") not in _MEASUREMENT_TYPES
        ]
        holes = [_build_region(region) for region in regions if region.get("NegativeROA") == "1"]
        for region in regions:
            if region.get("NegativeROA") == "1":
                continue
            geometry = _build_region(region)
            # A region that is drawn inside a negative region is an island.
            cutouts = [hole for hole in holes if not hole.covers(geometry)]
            geometries.append(geometry - shapely.union_all(cutouts) if cutouts else geometry)
            layer_names.append(layer.get("Name") or f"Layer {layer.get('Id')}")
            texts.append(region.get("Text", ""))
            colors.append(_parse_color(layer.get("LineColor")))
    columns = {"layer": to_object_array(layer_names), "text": to_object_array(texts)}
    return VectorFeatureTable(
        path.name,
        to_object_array(geometries),
        columns,
        coordinate_systems=(CoordinateSystem.PIXELS,),
        colors=to_object_array(colors),
        classes=columns["layer"],
        files=(str(path),),
    )


def _build_region(region: ElementTree.Element) -> shapely.Geometry:
    vertices = np.array(
        [(vertex.attrib["X"], vertex.attrib["Y"]) for vertex in region.iterfind("Vertices/Vertex")],
        float,
    )
    if len(vertices) < 2:
        return shapely.Point(*vertices)
    if region.get("Type") not in (_RECTANGLE_TYPE, _ELLIPSE_TYPE):
        return build_geometry("polygon", vertices, 0)
    box = shapely.box(*vertices.min(axis=0), *vertices.max(axis=0))
    if region.get("Type") == _RECTANGLE_TYPE:
        return box
    return build_geometry("ellipse", shapely.get_coordinates(box)[:4], 0)


def _parse_color(packed_bgr: str | None) -> str | None:
    if not packed_bgr:
        return None
    return f"#{(int(packed_bgr) & 0xFFFFFF).to_bytes(3, 'little').hex()}"
