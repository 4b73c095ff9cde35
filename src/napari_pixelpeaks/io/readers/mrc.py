"""Read MRC images, stacks and tomograms. mrcfile parses the header, and the pixels are mapped."""

from dataclasses import replace

import mrcfile
import numpy as np
from mrcfile.utils import data_dtype_from_header, data_shape_from_header

from napari_pixelpeaks.io.readers.raw import RawArray
from napari_pixelpeaks.io.source_selection import SceneSelector, validate_single_scene
from napari_pixelpeaks.raster.axes import build_image
from napari_pixelpeaks.raster.image import Image
from napari_pixelpeaks.raster.metadata import build_geometry

_IMOD_STAMP = 1146047817
_IMOD_STAMP_OFFSET = 152  # in bytes; IMOD's flags follow the stamp
_IMOD_SIGNED_BYTES_FLAG = 1


def read_mrc(path: str, scene: SceneSelector) -> Image:
    """Read sections, rows and columns as Z, Y and X, with the voxel size in angstroms."""
    validate_single_scene(path, scene)
    # Files that predate the 2014 standard lack the map ID or the machine stamp.
    with mrcfile.open(path, header_only=True, permissive=True) as file:
        header = file.header
    offset = header.nbytes + int(header.nsymbt)
    data = RawArray(path, offset, data_shape_from_header(header), _get_dtype(header))
    geometry = build_geometry(_compute_spacing(header), "angstrom")
    return replace(build_image(data, "TZYX"[-data.ndim :]), geometry=geometry)


def _get_dtype(header: np.recarray) -> np.dtype:
    """Return the dtype of the pixels. Bytes are signed, unless IMOD's flags declare otherwise."""
    dtype = data_dtype_from_header(header)
    stamp, flags = np.frombuffer(header.tobytes(), header.mode.dtype, 2, _IMOD_STAMP_OFFSET)
    is_unsigned = stamp == _IMOD_STAMP and not flags & _IMOD_SIGNED_BYTES_FLAG
    return np.dtype(np.uint8) if dtype == np.int8 and is_unsigned else dtype


def _compute_spacing(header: np.recarray) -> dict[str, float | None]:
    """Return the step of the columns, rows and sections, each of which follows one cell axis."""
    sample_counts = [int(header.mx), int(header.my), int(header.mz)]
    steps = [
        float(f"{length / count:.7g}") if count else None  # the precision of float32
        for length, count in zip(header.cella.item(), sample_counts, strict=True)
    ]
    cell_axes = [int(header.mapc), int(header.mapr), int(header.maps)]
    if sorted(cell_axes) == [1, 2, 3]:
        steps = [steps[cell_axis - 1] for cell_axis in cell_axes]
    return dict(zip("XYZ", steps, strict=True))
