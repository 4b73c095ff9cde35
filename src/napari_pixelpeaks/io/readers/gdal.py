"""Read GeoTIFF and COG, JPEG 2000, VRT, ENVI, NetCDF, PNG and JPEG through rasterio."""

import glob
import re
import uuid
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath
from urllib.parse import quote, urlsplit

import numpy as np
from rasterio import DatasetReader
from rasterio.crs import CRS
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.errors import RasterioIOError

from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.io.readers.gdal_arrays import (
    PHOTO_DRIVERS,
    GdalDatasetSpec,
    GdalMask,
    create_band_array,
    get_envi_header,
)
from napari_pixelpeaks.io.retry import RETRY_POLICY
from napari_pixelpeaks.io.source_selection import (
    SceneSelector,
    is_http_url,
    select_scene,
    validate_single_scene,
)
from napari_pixelpeaks.raster.alignment import resample_to_grid
from napari_pixelpeaks.raster.array_views import (
    CalibratedArray,
    MappedArray,
    PaletteArray,
    transpose_axes,
)
from napari_pixelpeaks.raster.axes import parse_axis_names
from napari_pixelpeaks.raster.calibration import to_reflectance, unify_fill_values
from napari_pixelpeaks.raster.geometry import Geometry
from napari_pixelpeaks.raster.image import Image
from napari_pixelpeaks.raster.metadata import (
    RGBA_BAND_NAMES,
    detect_alpha_band,
    make_unique_band_names,
)
from napari_pixelpeaks.raster.stack import stack_channels
from napari_pixelpeaks.raster.units import normalize_unit_name

type VariableReader = Callable[[GdalDatasetSpec], Image]
"""A function that reads one dataset or subdataset, as `read_raster` does."""

_CONFIG_OPTIONS = {
    "GDAL_ERROR_ON_LIBJPEG_WARNING": True,  # otherwise a truncated JPEG is padded with gray
    "GDAL_PNG_WHOLE_IMAGE_OPTIM": False,  # that fast path does not detect a truncated PNG
    "GDAL_NETCDF_ASSUME_LONGLAT": True,
    "GDAL_NETCDF_IGNORE_XY_AXIS_NAME_CHECKS": True,
}
_HTTP_CONFIG_OPTIONS = {
    "GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR",
    "GDAL_HTTP_CONNECTTIMEOUT": 30,
    "GDAL_HTTP_LOW_SPEED_LIMIT": 1,
    "GDAL_HTTP_LOW_SPEED_TIME": 60,
    "GDAL_HTTP_NETRC": False,  # the password of a `default` entry would be sent to any server
}
_ENVI_DATA_SUFFIXES = ("", ".img", ".dat", ".raw", ".bin", ".bsq", ".bil", ".bip", ".envi")


def read_gdal(
    path: str, scene: SceneSelector, read_variable: VariableReader | None = None
) -> Image:
    """Read a file or URL in any GDAL format. Its pages or subdatasets are its scenes.

    `read_variable`, if given, replaces `read_raster` for everything but the pages of a TIFF.
    """
    spec = _create_dataset_spec(path)
    read_variable = read_variable or read_raster
    with spec.create_env(), spec.open_dataset() as dataset:
        if dataset.driver == "GTiff" and dataset.subdatasets:
            return _read_tiff_page(spec, dataset, scene)
        if not dataset.count:
            return _read_subdatasets(spec, dataset.tags(ns="SUBDATASETS"), scene, read_variable)
    validate_single_scene(path, scene)
    return read_variable(spec)


def read_envi_header(path: str, scene: SceneSelector) -> Image:
    """Read the ENVI data file that belongs to the header at `path`."""
    base_path = Path(path).with_suffix("")
    for file in sorted(base_path.parent.glob(glob.escape(base_path.name) + "*")):
        if file.is_file() and file.name[len(base_path.name) :].lower() in _ENVI_DATA_SUFFIXES:
            return read_gdal(str(file), scene)
    raise InputError(f"{path} is a header with no data file beside it. Open the data file itself.")


def read_archive_member(archive_path: str, archive_kind: str, member: str) -> Image:
    """Read a file inside an archive of kind "zip" or "tar", without extracting it."""
    gdal_path = f"/vsi{archive_kind}/{{{archive_path}}}/{member}"
    image = read_raster(GdalDatasetSpec(gdal_path, archive_path, _CONFIG_OPTIONS))
    return image.replace_fields(files=(archive_path,))


def read_raster(spec: GdalDatasetSpec) -> Image:
    """Read one dataset, with its band names, georeferencing, masks and overviews."""
    with spec.create_env(), spec.open_dataset() as dataset:
        if dataset.driver == "netCDF" and dataset.transform.is_identity:
            # Without coordinates, GDAL would flip the rows.
            spec = spec.with_config_options(GDAL_NETCDF_BOTTOMUP=False)
        image = _read_level(spec, dataset, dataset)
        if is_http_url(spec.path) and not _find_masked_bands(dataset):
            image = replace(image, masks=(*image.masks, *_read_remote_masks(spec.path, dataset)))
        image = replace(
            image,
            band_names=_read_band_names(dataset, image),
            geometry=_read_geometry(dataset),
            files=() if is_http_url(spec.path) else tuple(dataset.files),
        )
        overviews = [
            _read_overview(spec._replace(overview_level=level), dataset, image)
            for level in range(len(dataset.overviews(1)))
        ]
        image = image.with_pyramid(sorted(overviews, key=lambda overview: -overview.shape[-1]))
        image = _apply_spectral_metadata(image, dataset)
        if dataset.count > 1 and ColorInterp.alpha in dataset.colorinterp:
            return detect_alpha_band(image, dataset.colorinterp.index(ColorInterp.alpha))
    return image


def build_map_geometry(
    crs: CRS | str | None,
    *,
    transform: tuple[float, ...] | None = None,
    control_points: tuple[tuple[float, ...], ...] = (),
) -> Geometry:
    """Return the geometry of an affine `transform` or of `control_points`.

    `crs` is anything that rasterio can parse. If it is empty, the map has no CRS and no unit.
    """
    geometry = Geometry(transform=transform, control_points=control_points)
    if crs:
        parsed_crs = CRS.from_user_input(crs)
        # CRS84 differs from EPSG:4326 only in axis order, which a transform does not depend on.
        if parsed_crs == CRS.from_user_input("OGC:CRS84"):
            parsed_crs = CRS.from_epsg(4326)
        is_geographic = parsed_crs.is_geographic
        unit = "degree" if is_geographic else normalize_unit_name(parsed_crs.linear_units)
        geometry = replace(geometry, unit=unit, crs=parsed_crs.to_wkt())
    return geometry.with_map_spacing()


def _create_dataset_spec(path: str) -> GdalDatasetSpec:
    if not is_http_url(path):
        return GdalDatasetSpec(path, path, _CONFIG_OPTIONS)
    # A fragment is never sent. A unique one bypasses the responses that GDAL has cached for an
    # earlier opening, in this process and in workers.
    url = urlsplit(path)
    fragment = uuid.uuid4().hex
    if "/" in url.query:  # GDAL would take the end of the query as the file name in its messages.
        fragment += f"/{quote(PurePosixPath(url.path).name)}"
    gdal_path = f"/vsicurl/{url._replace(fragment=fragment).geturl()}"
    spec = GdalDatasetSpec(gdal_path, path, {**_CONFIG_OPTIONS, **_HTTP_CONFIG_OPTIONS})
    return spec.with_config_options(
        GDAL_HTTP_MAX_RETRY=RETRY_POLICY.max_retries,
        GDAL_HTTP_RETRY_DELAY=RETRY_POLICY.initial_delay,
    )


def _read_remote_masks(url: str, dataset: DatasetReader) -> tuple[GdalMask, ...]:
    """Return the mask in the .msk file beside `url`, if there is one.

    GDAL itself would request dozens of possible sidecar files, with their suffix after the query.
    """
    parts = urlsplit(url)
    spec = _create_dataset_spec(parts._replace(path=f"{parts.path}.msk").geturl())
    try:
        with spec.create_env(), spec.open_dataset() as masks:
            if masks.shape != dataset.shape or "INTERNAL_MASK_FLAGS_1" not in masks.tags():
                return ()
            return (GdalMask(spec, masks, list(masks.indexes), is_mask_file=True),)
    except RasterioIOError as error:
        if re.search(r"HTTP response code: (429|5\d\d)", str(error)):
            raise  # The server did not say whether the file exists.
        return ()


def _read_tiff_page(spec: GdalDatasetSpec, dataset: DatasetReader, scene: SceneSelector) -> Image:
    """Read the page of a multi-page GeoTIFF that `scene` selects."""
    if dataset.crs is None:  # a microscopy stack, whose axes GDAL cannot identify
        raise InputError(f"{spec.path} is a stack of pages. Open it as a local .tif file.")
    page_names = [f"page {index}" for index in range(len(dataset.subdatasets))]
    page_index = select_scene(spec.path, page_names, scene, "pages")
    return read_raster(spec._replace(gdal_path=f"GTIFF_DIR:{page_index + 1}:{spec.gdal_path}"))


def _read_subdatasets(
    container: GdalDatasetSpec,
    subdataset_tags: Mapping[str, str],
    scene: SceneSelector,
    read_variable: VariableReader,
) -> Image:
    """Stack the variables as bands if all are 2D and of one shape. Otherwise read `scene`."""
    specs = [
        container._replace(gdal_path=gdal_path)
        for key, gdal_path in subdataset_tags.items()
        if key.endswith("_NAME")
    ]
    names = [spec.gdal_path.rpartition(":")[2].strip('"/') for spec in specs]
    has_coordinate_variable = bool({"Y", "X"} & set(parse_axis_names(names)))
    if scene is None and len(names) > 1 and not has_coordinate_variable:
        images = [read_variable(spec) for spec in specs]
        if all(image.axes == "YX" and image.shape == images[0].shape for image in images):
            return stack_channels(images, names, container.path)
    return read_variable(specs[select_scene(container.path, names, scene, "variables")])


def _read_overview(spec: GdalDatasetSpec, base_dataset: DatasetReader, base_image: Image) -> Image:
    """Read one overview. If the mask band has no overviews, resample the masks of `base_image`."""
    with spec.open_dataset() as dataset:
        overview = _read_level(spec, dataset, base_dataset)
    if overview.masks:
        return overview
    masks = tuple(resample_to_grid(mask, "YX", overview) for mask in base_image.masks)
    return replace(overview, masks=masks)


def _read_level(
    spec: GdalDatasetSpec, dataset: DatasetReader, base_dataset: DatasetReader
) -> Image:
    """Read the pixels and masks of one pyramid level, calibrated as `base_dataset` declares."""
    band_axes, band_shape = _get_band_axes(base_dataset)
    image = Image(create_band_array(spec, dataset, band_shape), band_axes + "YX")
    if masked_bands := _find_masked_bands(dataset):
        image = replace(image, masks=(GdalMask(spec, dataset, masked_bands),))
    if base_dataset.colorinterp == (ColorInterp.palette,):
        return _apply_palette(image, base_dataset)

    # GDAL reports a transparent color as one no-data value per band. It hides only the pixels
    # that match in every band, which the mask already does.
    has_color_key = set(dataset.mask_flag_enums[0]) == {MaskFlags.per_dataset, MaskFlags.nodata}
    nodata_values = [None] * base_dataset.count if has_color_key else base_dataset.nodatavals
    # GDAL uses either missing_value or _FillValue, but a NetCDF variable may declare both.
    if missing_values := _parse_number_list(base_dataset.tags(1).get("missing_value")):
        data, fill_value = unify_fill_values(image.data, [base_dataset.nodata, missing_values])
        image = replace(image, data=data)
        nodata_values = [fill_value] * base_dataset.count

    scales, offsets = base_dataset.scales, base_dataset.offsets
    has_common_nodata = len(set(map(repr, nodata_values))) == 1  # as text, NaN equals NaN
    if set(scales) == {1} and set(offsets) == {0} and has_common_nodata:
        axes = "YXC" if base_dataset.driver in PHOTO_DRIVERS and band_axes else image.axes
        data = transpose_axes(image.data, image.axes, axes)
        return replace(image, data=data, axes=axes, nodata=nodata_values[0])
    calibration = np.array([scales, offsets, nodata_values], float).reshape(3, *band_shape)
    return replace(image, data=CalibratedArray(image.data, *calibration))


def _get_band_axes(dataset: DatasetReader) -> tuple[str, tuple[int, ...]]:
    """Return the letters and sizes of the axes before YX, which GDAL flattens into bands."""
    if dataset.count == 1:
        return "", ()
    tags = dataset.tags()
    if dataset.driver != "netCDF" or "NETCDF_DIM_EXTRA" not in tags:
        return "C", (dataset.count,)
    dimension_names = tags["NETCDF_DIM_EXTRA"].strip("{}").split(",")
    axes = parse_axis_names(dimension_names)
    if len(dimension_names) == 1:
        return axes, (dataset.count,)
    tags_by_band = [dataset.tags(band) for band in dataset.indexes]
    sizes = [
        len({band_tags[f"NETCDF_DIM_{name}"] for band_tags in tags_by_band})
        for name in dimension_names
    ]
    return axes, tuple(sizes)


def _find_masked_bands(dataset: DatasetReader) -> list[int]:
    """Return the 1-based bands whose mask bands must be read: only the first, if all share one."""
    flags_by_band = dataset.mask_flag_enums
    if MaskFlags.per_dataset in flags_by_band[0] and MaskFlags.alpha not in flags_by_band[0]:
        return [1]
    # A band with a separate mask band has no flags.
    return [band for band, flags in enumerate(flags_by_band, start=1) if not flags]


def _apply_palette(image: Image, dataset: DatasetReader) -> Image:
    """Convert palette indices to RGB, and mask the transparent and no-data entries."""
    colormap = dataset.colormap(1)
    palette = np.array([colormap[index] for index in range(len(colormap))], np.uint8).T
    invalid_indices = [
        index for index, (*_, alpha) in colormap.items() if not alpha or index == dataset.nodata
    ]
    masks = image.masks
    if invalid_indices:
        is_valid = partial(np.isin, test_elements=invalid_indices, invert=True)
        masks = (*masks, MappedArray(image.data, is_valid, bool))
    return Image(PaletteArray(image.data, palette[:3]), "CYX", masks=masks)


def _apply_spectral_metadata(image: Image, dataset: DatasetReader) -> Image:
    """Apply ENVI's reflectance scale factor and bad band list (in other formats, a band tag)."""
    header = get_envi_header(dataset)
    good_band_flags = _parse_number_list(header.get("bbl"))
    if not good_band_flags:
        good_band_flags = [float(dataset.tags(band).get("bbl", 1)) for band in dataset.indexes]
    if len(good_band_flags) == image.band_count and any(good_band_flags):
        bad_bands = tuple(band for band, is_good in enumerate(good_band_flags) if not is_good)
        image = image.replace_fields(ancillary=bad_bands)
    scale_factors = _parse_number_list(header.get("reflectance_scale_factor"))
    if not scale_factors or scale_factors[0] in (0, 1):
        return image
    return to_reflectance(image, 1 / scale_factors[0], 0)


def _parse_number_list(tag_value: str | None) -> list[float]:
    """Parse a tag value such as "{1, 0, 1}"."""
    return [float(token) for token in re.findall(r"[^\s{},]+", tag_value or "")]


def _read_band_names(dataset: DatasetReader, image: Image) -> tuple[str, ...] | None:
    """Return each band's description, or else its color interpretation if that is RGBA."""
    if isinstance(image.data, PaletteArray):
        return RGBA_BAND_NAMES[:3]
    names = [
        description or (color.name if color.name in RGBA_BAND_NAMES else None)
        for description, color in zip(dataset.descriptions, dataset.colorinterp, strict=True)
    ]
    return make_unique_band_names(names, image.band_count)


def _read_geometry(dataset: DatasetReader) -> Geometry:
    """Return the geometry from the affine transform, or else from the ground control points."""
    if not dataset.transform.is_identity:
        return build_map_geometry(dataset.crs, transform=tuple(dataset.transform)[:6])
    gcps, gcp_crs = dataset.gcps
    if not gcps:
        return Geometry()
    control_points = tuple((gcp.row, gcp.col, gcp.x, gcp.y, gcp.z or 0.0) for gcp in gcps)
    return build_map_geometry(gcp_crs, control_points=control_points)
