"""Blank images, and vector files whose shapes are specified in the pixels of those images."""

import warnings
from dataclasses import replace

import numpy as np
import pyogrio
import shapely
from pyproj import CRS, Transformer

from napari_pixelpeaks.raster.geometry import Geometry
from napari_pixelpeaks.raster.image import Image

UTM = "EPSG:32633"


def make_blank_image(*shape):
    """Return an all-zero image that takes no memory. The default shape is (40, 60)."""
    shape = shape or (40, 60)
    return Image(np.broadcast_to(np.uint8(0), shape), "TZYX"[-len(shape) :])


def make_georeferenced_image(*shape):
    """Return a blank image in UTM zone 33N, with 10 m pixels."""
    transform = (10, 0, 500_000, 0, -10, 5_000_000)
    geometry = Geometry(unit="meter", crs=CRS(UTM).to_wkt(), transform=transform)
    return replace(make_blank_image(*shape), geometry=geometry.with_map_spacing())


def write_shapes(path, geometries, crs=UTM, layer=None, **fields):
    """Write ``geometries``, given in the pixels of `make_georeferenced_image`, in ``crs``."""
    transformer = Transformer.from_crs(UTM, crs or UTM, always_xy=True)

    def to_crs(points):
        utm_points = points * (10, -10) + (500_000, 5_000_000)
        return np.column_stack(transformer.transform(*utm_points.T))

    columns = [
        np.array(values, object if isinstance(values[0], str) else None)
        for values in fields.values()
    ]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "'crs' was not provided")
        pyogrio.raw.write(
            str(path),
            shapely.to_wkb(shapely.transform(geometries, to_crs)),
            columns,
            list(fields),
            crs=crs,
            layer=layer,
            geometry_type=geometries[0].geom_type,
            driver="LIBKML" if path.suffix == ".kml" else None,
        )
    return path
