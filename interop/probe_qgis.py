"""Print the properties of a file's QGIS layer as JSON. Run it with the Python of QGIS.

/usr/bin/python3 probe_qgis.py PATH CRS
"""

import json
import sys

from qgis.core import (
    QgsApplication,
    QgsCoordinateReferenceSystem,
    QgsCoordinateTransform,
    QgsProject,
    QgsRasterLayer,
    QgsVectorLayer,
)


def compute_bounds(layer, crs):
    """Return the extent of `layer` in `crs`, as [left, bottom, right, top]."""
    target_crs = QgsCoordinateReferenceSystem(crs)
    transform = QgsCoordinateTransform(layer.crs(), target_crs, QgsProject.instance())
    box = transform.transformBoundingBox(layer.extent())
    return [box.xMinimum(), box.yMinimum(), box.xMaximum(), box.yMaximum()]


def describe_raster(path, crs):
    layer = QgsRasterLayer(path)
    return {
        "renderer": layer.renderer().type(),
        "legend": [[name, color.name()] for name, color in layer.legendSymbologyItems()],
        "bands": layer.bandCount(),
        "bounds": compute_bounds(layer, crs),
    }


def describe_vector(path, crs):
    layer = QgsVectorLayer(path)
    return {
        "names": sorted({feature["name"] for feature in layer.getFeatures()}),
        "area": sum(feature["area"] for feature in layer.getFeatures()),
        "renderer": layer.renderer().type(),
        "bounds": compute_bounds(layer, crs),
    }


if __name__ == "__main__":
    input_path, bounds_crs = sys.argv[1:]
    application = QgsApplication([], False)
    application.initQgis()
    describe_layer = describe_raster if input_path.endswith(".tif") else describe_vector
    print(json.dumps(describe_layer(input_path, bounds_crs)))
    application.exitQgis()
