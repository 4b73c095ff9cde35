"""`Image`, a lazy array with axes, channels, masks and geometry, and windowed reads of arrays."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from napari_pixelpeaks.raster.geometry import Geometry
from napari_pixelpeaks.raster.imputer import Imputer
from napari_pixelpeaks.raster.masks import Mask
from napari_pixelpeaks.raster.normalization import IntensityNormalization
from napari_pixelpeaks.raster.windows import GRID_AXES, Window

if TYPE_CHECKING:
    import dask.array as da

    from napari_pixelpeaks.raster.spill import BlockCache

MAX_CHANNELS = 1024


class ArrayLike(Protocol):
    """An array that can be indexed with one unit-step slice per axis: NumPy, dask, zarr or other.

    It must be picklable and allow concurrent reads. If it is stored in chunks that must be decoded
    entirely, it exposes their shape as ``chunks``, and a pass then reads each chunk once.
    """

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype: ...

    def __getitem__(self, key: Any, /) -> Any: ...


class PixelBlock(NamedTuple):
    """The raw values and the mask of one window of an image."""

    values: np.ndarray
    """(C, T, Z, Y, X): the selected channels, in the source's dtype and memory layout."""
    mask: np.ndarray | None
    """(T, Z, Y, X): False where a mask or the alpha band excludes the pixel, or None if the image
    has neither. It does not account for NaN or the no-data value."""


class AxesOverride(NamedTuple):
    """The axes of a source before and after the user's ``channel_axis`` or ``axes``."""

    declared_axes: str
    axes: str


@dataclass(frozen=True, eq=False)
class Preprocessing:
    """The fitted corrections of an image's channels: independent, and applied in this order."""

    imputer: Imputer | None = None
    """Estimates missing channels. Without one, a pixel that lacks any channel is no data."""
    normalization: IntensityNormalization | None = None
    """Corrects illumination, stain strength or units."""
    outlier_detector: Callable[[np.ndarray], np.ndarray] | None = None
    """Maps a model's pixel points to a mask of those that its predictors leave unclassified."""

    @property
    def is_identity(self) -> bool:
        """Whether it has neither correction."""
        return self.imputer is None and self.normalization is None


@dataclass(frozen=True, eq=False, repr=False)
class Image:
    """An array that is read on demand, with its axes, channels, no-data value and geometry.

    A *band* is an index along the C axis of ``data``. The *channels* are the bands that are
    selected for segmentation.

    Examples
    --------
    >>> image = pp.samples.tissue()
    >>> image.axes, image.shape, image.channel_names
    ('YXC', (512, 512, 3), ('red', 'green', 'blue'))
    """

    data: ArrayLike
    """The pixel values of every band."""
    axes: str
    """One letter of TZYXC for each axis of ``data``, in any order."""
    name: str = "array"
    """The name to show in messages and on layers."""
    band_names: tuple[str, ...] | None = None
    """A unique name for each band, if the source has names."""
    bands: tuple[int, ...] | None = None
    """The selected bands, in order. None selects all except ``alpha`` and ``ancillary``."""
    ancillary: tuple[int, ...] = ()
    """Bands that are used only if selected explicitly, such as bad bands and quality flags."""
    alpha: int | None = None
    """The band whose zeros mark transparent pixels, which are excluded."""
    nodata: float | None = None
    """The raw value that marks missing data."""
    user_nodata: float | None = None
    """The no-data value that the user passed, if any. A fitted model stores it."""
    axes_override: AxesOverride | None = None
    """How the user changed the axes of the source, if at all. A fitted model stores it."""
    band_masks: tuple[Mask, ...] = ()
    """The applied masks that name a band of the image. A fitted model stores them."""
    has_channel_gaps: bool = False
    """Whether an 8-bit ``nodata`` was found to mark gaps in single channels, and not a shade."""
    preprocessing: Preprocessing = field(default_factory=Preprocessing)
    """The corrections of the channels. Feature extraction applies them; `read_window` does not."""
    is_reflectance: bool = False
    """Whether ``data`` scales the file's values to reflectance, using the product's metadata."""
    masks: tuple[ArrayLike, ...] = ()
    """Arrays with the axes of ``data`` except C. A pixel is included where all are non-zero."""
    geometry: Geometry = field(default_factory=Geometry)
    """The pixel spacing and the georeferencing."""
    pyramid: tuple[Image, ...] = ()
    """Lower-resolution levels, finest first, each with its own ``data`` and ``masks``."""
    files: tuple[str, ...] = ()
    """Every path or URL that the image is read from. Exports refuse to overwrite these."""
    notes: tuple[str, ...] = ()
    """Messages for the user on how the image was read. Fits and results repeat them."""
    scene_gains: np.ndarray | None = None
    """(scenes, bands): the gains by which ``data`` multiplies the scenes of a levelled mosaic."""
    crop_offset: tuple[int, int] = (0, 0)
    """The row and column of the first pixel in the uncropped image."""
    uncropped_shape: tuple[int, ...] | None = None
    """The height and width of the uncropped image, or None if this is not a crop."""
    layer_transform: Mapping[str, Any] | None = None
    """The transform of the source napari layer, as keyword arguments for a new layer."""
    block_caches: "dict[str, BlockCache[tuple[int, ...]]]" = field(default_factory=dict)
    """The computed blocks of the image's dask arrays, by array name. Derived images share this
    mutable mapping."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of ``data``."""
        return tuple(self.data.shape)

    @property
    def dtype(self) -> np.dtype:
        """The dtype of ``data``."""
        return np.dtype(self.data.dtype)

    @property
    def label_axes(self) -> str:
        """The axes of a label map of this image: ``axes`` without C."""
        return self.axes.replace("C", "")

    @property
    def label_shape(self) -> tuple[int, ...]:
        """The size along each of `label_axes`."""
        return tuple(size for axis, size in zip(self.axes, self.shape, strict=True) if axis != "C")

    @property
    def grid_shape(self) -> tuple[int, ...]:
        """The size along TZYX, with 1 for each absent axis."""
        sizes = dict(zip(self.axes, self.shape, strict=True))
        return tuple(sizes.get(axis, 1) for axis in GRID_AXES)

    @property
    def band_count(self) -> int:
        """The number of bands, selected or not."""
        return self.shape[self.axes.index("C")] if "C" in self.axes else 1

    @property
    def channels(self) -> tuple[int, ...]:
        """The band index of each selected channel."""
        if self.bands is not None:
            return self.bands
        excluded_bands = {self.alpha, *self.ancillary}
        return tuple(band for band in range(self.band_count) if band not in excluded_bands)

    @property
    def channel_names(self) -> tuple[str, ...]:
        """The name of each selected channel."""
        names = self.band_names
        return tuple(names[band] if names else f"channel {band}" for band in self.channels)

    @property
    def levels(self) -> tuple[Image, ...]:
        """The image itself, followed by its lower-resolution pyramid levels."""
        return (self, *self.pyramid)

    @property
    def measurement_geometry(self) -> Geometry:
        """The geometry in which sizes are reported: pixels, for a stack with no stated Z step."""
        lacks_z_step = self.grid_shape[1] > 1 and self.geometry.is_z_step_assumed
        return Geometry() if lacks_z_step else self.geometry

    def map_levels(self, transform: Callable[[Image], Image]) -> Image:
        """Return a copy with `transform` applied to the image and to each pyramid level."""
        return replace(transform(self), pyramid=tuple(map(transform, self.pyramid)))

    def replace_fields(self, **fields: Any) -> Image:
        """Return a copy with `fields` replaced in the image and in each pyramid level."""
        return self.map_levels(lambda level: replace(level, **fields))

    def with_pyramid(self, levels: Iterable[Image]) -> Image:
        """Return a copy whose pyramid has the ``data`` and ``masks`` of `levels`.

        Each level must cover the same extent as this image, and inherits its other fields.
        """
        pyramid = tuple(
            replace(self, data=level.data, masks=level.masks, pyramid=()) for level in levels
        )
        return replace(self, pyramid=pyramid).with_geometry(self.geometry)

    def with_geometry(self, geometry: Geometry) -> Image:
        """Return a copy with `geometry`, which is rescaled for each pyramid level."""

        def rescale_level(level: Image) -> Image:
            downsampling_factors = np.divide(self.grid_shape, level.grid_shape).tolist()
            return replace(level, geometry=geometry.scale_spacing(downsampling_factors))

        return replace(self, geometry=geometry, pyramid=tuple(map(rescale_level, self.pyramid)))

    def compute_size_columns(self, areas: np.ndarray) -> dict[str, Any]:
        """Return the "area" (in 3-D, "volume") and "unit" columns of a table.

        `areas` holds one sum of `compute_pixel_areas` of `measurement_geometry` per table row.
        """
        geometry = self.measurement_geometry
        unit = geometry.area_unit
        if self.grid_shape[1] > 1:
            return {"volume": areas * geometry.slice_thickness, "unit": f"{unit}^3"}
        return {"area": areas, "unit": f"{unit}^2"}

    def read_window(self, window: Window) -> PixelBlock:
        """Read the raw channel values and the mask of a TZYX window, without a copy if possible."""
        axis_slices = dict(zip(GRID_AXES, window, strict=True))
        bands = self.channels if self.alpha is None else (*self.channels, self.alpha)
        values = self._read_bands(bands, axis_slices)
        masks = [
            to_grid_axes(_read_axis_slices(mask, self.label_axes, axis_slices), self.label_axes)
            for mask in self.masks
        ]
        if self.alpha is not None:
            masks.append(values[-1])
        boolean_masks = [to_boolean_mask(mask) for mask in masks]
        combined_mask = np.logical_and.reduce(boolean_masks) if boolean_masks else None
        return PixelBlock(values[: len(self.channels)], combined_mask)

    def _read_bands(self, bands: tuple[int, ...], axis_slices: Mapping[str, slice]) -> np.ndarray:
        """Read `bands` as a (C, T, Z, Y, X) array, in one read unless each has its own chunks."""

        def read_band_range(start: int, stop: int) -> np.ndarray:
            slices = {**axis_slices, "C": slice(start, stop)}
            block = _read_axis_slices(self.data, self.axes, slices)
            return to_grid_axes(block, self.axes, "C" + GRID_AXES)

        start, stop = min(bands), max(bands) + 1
        if bands == tuple(range(start, stop)):
            return read_band_range(start, stop)
        chunk_shape = get_chunk_shape(self.data)
        if chunk_shape and chunk_shape[self.axes.index("C")] == 1:
            return np.concatenate([read_band_range(band, band + 1) for band in bands])
        return read_band_range(start, stop)[[band - start for band in bands]]

    def __repr__(self) -> str:
        return f"<Image {self.name!r}: {self.axes} {self.shape} {self.dtype}>"


def to_grid_axes[ArrayT: (np.ndarray, "da.Array")](
    array: ArrayT, axes: str, grid_axes: str = GRID_AXES
) -> ArrayT:
    """Return a view of `array` transposed from `axes` to `grid_axes`, with absent axes inserted."""
    transposed = array.transpose([axes.index(axis) for axis in grid_axes if axis in axes])
    return transposed[tuple(slice(None) if axis in axes else np.newaxis for axis in grid_axes)]


def from_grid_axes[ArrayT: (np.ndarray, "da.Array")](array: ArrayT, axes: str) -> ArrayT:
    """Return a view of a TZYX `array` that has only `axes`, in that order."""
    remaining_axes = [axis for axis in GRID_AXES if axis in axes]
    squeezed = array[tuple(slice(None) if axis in axes else 0 for axis in GRID_AXES)]
    return squeezed.transpose([remaining_axes.index(axis) for axis in axes])


def is_dask_array(array: object) -> bool:
    """Check for a dask collection without importing dask."""
    return hasattr(array, "__dask_graph__")


def get_chunk_shape(array: ArrayLike) -> tuple[int, ...] | None:
    """Return the shape of the largest chunk, or None if `array` has cheap random access."""
    return getattr(array, "chunksize" if is_dask_array(array) else "chunks", None)


def read_window(array: ArrayLike, window: Window) -> np.ndarray:
    """Read `window`, one slice per axis of `array`, as a NumPy array. Masked values become NaN."""
    block = array[window]
    return fill_masked_values(block.compute() if hasattr(block, "compute") else block)


def fill_masked_values(block: Any) -> np.ndarray:
    """Convert `block` to a NumPy array. Masked values become NaN, which promotes it to float."""
    if np.ma.is_masked(block):
        return block.astype(np.result_type(block.dtype, np.float32)).filled(np.nan)
    return np.asarray(block)


def to_boolean_mask(mask: np.ndarray) -> np.ndarray:
    """Return True where `mask` is neither 0 nor NaN."""
    return np.abs(mask) > 0 if mask.dtype.kind == "f" else mask.astype(bool, copy=False)


def _read_axis_slices(array: ArrayLike, axes: str, axis_slices: Mapping[str, slice]) -> np.ndarray:
    return read_window(array, tuple(axis_slices[axis] for axis in axes))
