"""Open a file, a URL, or a set of single-band files as a lazy image.

To support another file format, implement `Reader` and add a row to `FILE_FORMATS`.
"""

import os
import pkgutil
import reprlib
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple, Protocol
from urllib.parse import unquote, urlsplit

from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.io.atomic import expand_user_path
from napari_pixelpeaks.io.directories import (
    ZARR_METADATA_FILENAMES,
    are_channel_names,
    derive_band_names,
    is_zarr_store,
    list_band_files,
)
from napari_pixelpeaks.io.products.archive import ProductArchive
from napari_pixelpeaks.io.products.hls import find_hls_scenes
from napari_pixelpeaks.io.products.landsat import find_landsat_scenes
from napari_pixelpeaks.io.products.sentinel2 import find_sentinel2_scenes
from napari_pixelpeaks.io.source_selection import (
    SceneSelector,
    has_url_scheme,
    is_http_url,
    select_scene,
)
from napari_pixelpeaks.raster.axes import ChannelAxis, resolve_axes, resolve_band_axes
from napari_pixelpeaks.raster.image import Image
from napari_pixelpeaks.raster.lazy_arrays import translate_read_errors
from napari_pixelpeaks.raster.notes import ChannelAxisNote
from napari_pixelpeaks.raster.quality_flags import exclude_quality_bands
from napari_pixelpeaks.raster.stack import stack_channels

PathOrUrl = str | os.PathLike  # not a `type` statement, so that `isinstance` accepts it


class Reader(Protocol):
    """The signature of a function that opens one file format.

    To add a format, write such a function in a new module of `io.readers`, add a row to
    `FILE_FORMATS`, and list its suffixes in napari.yaml. `readers.hdf5` is a short example.
    """

    def __call__(self, path: str, scene: SceneSelector, /) -> Image:
        """Return the image as the file describes it, with pixels that are read on demand.

        Parameters
        ----------
        path
            The absolute path of an existing file or zarr store. The GDAL and zarr readers also
            receive URLs.
        scene
            The user's selection. Pass it to `select_scene`, or to `validate_single_scene` if the
            format stores one image per file.

        Returns
        -------
        Image
            Its `data` is picklable and thread-safe, usually a `LazyArray`. An axis that the file
            does not identify is `UNKNOWN_AXIS`. The caller sets `name`, adds `path` to `files`,
            and converts any exception to an `InputError` that names `path`.
        """
        ...


class FileFormat(NamedTuple):
    """A row of `FILE_FORMATS`."""

    reader_name: str
    """A `Reader` in `io.readers`, as "module:function", so that its library loads on first use."""
    suffixes: tuple[str, ...]
    """In lowercase."""
    allows_url: bool = False
    """Whether a URL with such a suffix is opened. All but zarr stores are read through GDAL."""
    is_band_format: bool = True
    """Whether such a file in a directory of bands is a band, as opposed to a sidecar file."""
    extra: str | None = None
    """The package extra that installs the reader's library, if that is optional."""


_TIFF_SUFFIXES = (".tif", ".tiff", ".btf", ".tf8")
_MICROSCOPY_TIFF_SUFFIXES = (".svs", ".qptiff", ".ndpi", ".scn", ".bif", ".lsm")
_GDAL_SUFFIXES = (".jp2", ".vrt", ".png", ".jpg", ".jpeg", ".bsq", ".bil", ".bip", ".img", ".gtif")
_TEXT_SUFFIXES = (".txt", ".csv", ".tsv")
_ARCHIVE_SUFFIXES = (".zip", ".ozx", ".tar")

FILE_FORMATS = (
    FileFormat("tiff:read_tiff", _TIFF_SUFFIXES + _MICROSCOPY_TIFF_SUFFIXES, allows_url=True),
    FileFormat("gdal:read_gdal", _GDAL_SUFFIXES, allows_url=True),
    FileFormat("netcdf:read_netcdf", (".nc", ".nc4"), allows_url=True),
    FileFormat("gdal:read_envi_header", (".hdr",)),
    FileFormat("zarr:read_zarr", (".zarr",), allows_url=True),
    FileFormat("raw:read_npy", (".npy",)),
    FileFormat("czi:read_czi", (".czi",), extra="vendor"),
    FileFormat("nd2:read_nd2", (".nd2",), extra="vendor"),
    FileFormat("lif:read_lif", (".lif",), extra="vendor"),
    FileFormat("mrc:read_mrc", (".mrc", ".mrcs", ".rec", ".st")),
    FileFormat("nifti:read_nifti", (".nii", ".nii.gz")),
    FileFormat("imaris:read_imaris", (".ims",), is_band_format=False),
    FileFormat("hdf5:read_hdf5", (".h5", ".hdf5", ".hspy"), is_band_format=False),
    FileFormat("text:read_text", _TEXT_SUFFIXES, is_band_format=False),
    FileFormat("tiff:read_tiff", (".ome",), allows_url=True, is_band_format=False),
)
"""Every supported file format. A file with any other suffix is passed to GDAL."""

_FORMAT_BY_SUFFIX = {
    suffix: file_format for file_format in FILE_FORMATS for suffix in file_format.suffixes
}
_GDAL_FORMAT = _FORMAT_BY_SUFFIX[".vrt"]
_ZARR_FORMAT = _FORMAT_BY_SUFFIX[".zarr"]
_BAND_SUFFIXES = tuple(
    suffix for suffix, file_format in _FORMAT_BY_SUFFIX.items() if file_format.is_band_format
)

READER_SUFFIXES = tuple(
    suffix for suffix in (*_FORMAT_BY_SUFFIX, *_ARCHIVE_SUFFIXES) if suffix != ".csv"
)
"""The suffixes that the napari plugin registers. napari itself reads .csv as points or shapes."""


def open_image(
    source: PathOrUrl | Sequence[PathOrUrl],
    *,
    scene: SceneSelector = None,
    channel_axis: ChannelAxis = "auto",
    axes: str | None = None,
) -> Image:
    """Open an image lazily, with its axes, channel names, no-data value, pyramid and geometry.

    Parameters
    ----------
    source
        A path or an http(s) URL. A list of them, or a directory, is one image with one file per
        band. A Sentinel-2, Landsat or HLS product may be a directory or the downloaded archive.
    scene
        The index or name of the scene or variable to read, in a file that contains several.
    channel_axis, axes
        The index of the channel axis (None if there is none), or one letter of TZYXC per axis.
        They are required if the file does not identify its axes, and override it if it does.

    Raises
    ------
    InputError
        If the source is missing, corrupt or ambiguous. A corrupt tile raises when it is read.

    Examples
    --------
    >>> np.save("bands.npy", np.zeros((4, 30, 20)))
    >>> pp.open_image("bands.npy", channel_axis=0).axes
    'CYX'
    """
    return resolve_axes(open_raw_image(source, scene), channel_axis, axes)


def open_raw_image(source: PathOrUrl | Sequence[PathOrUrl], scene: SceneSelector = None) -> Image:
    """Open an image as its source describes it, which may leave axes unknown."""
    if isinstance(source, Iterable) and not isinstance(source, str | bytes):
        locations = [_resolve_location(band_source) for band_source in _to_sequence(source)]
        return _open_band_files(locations, scene, directory=None)
    location = _resolve_location(source)
    with translate_read_errors(location):
        if file_format := _detect_format(location):
            image = _load_reader(file_format, location)(location, scene)
        elif Path(location).is_dir():
            return _open_directory(Path(location), scene)
        else:
            image = _open_archive(Path(location), scene)
        image = exclude_quality_bands(image)
    files = tuple(dict.fromkeys([location, *image.files]))
    return image.replace_fields(name=_get_file_name(location), files=files)


def open_product_band_files(source: object) -> Image | None:
    """Open an HLS granule or a SAFE subdirectory as a stack of band files, as earlier releases did.

    Returns None for any other `source`, and for a directory with a preview image, which those
    releases refused.
    """
    if not isinstance(source, PathOrUrl):
        return None
    directory = Path(_resolve_location(source))
    if not directory.is_dir():
        return None
    with translate_read_errors(str(directory)):
        archive = ProductArchive(directory)
        if not (archive.subdirectory.parts or find_hls_scenes(archive)):
            return None
        files = list_band_files(directory, _BAND_SUFFIXES)
        if not files or any(file.suffix == ".jpg" or "_TCI" in file.name for file in files):
            return None
        return _open_band_files([str(file) for file in files], None, directory)


def to_source_sequence(sources: object) -> Sequence[Any]:
    """Return the image sources in an iterable, or a single source as a list of one."""
    is_single_source = (
        isinstance(sources, str) or hasattr(sources, "shape") or hasattr(sources, "data_vars")
    )
    if is_single_source or not isinstance(sources, Iterable):
        return [sources]
    return _to_sequence(sources)


def _to_sequence[T](sources: Iterable[T]) -> Sequence[T]:
    """Return `sources` in a reproducible order: paths from a glob or a set are sorted."""
    if isinstance(sources, Sequence):
        return sources
    source_list = list(sources)
    if all(isinstance(source, PathOrUrl) for source in source_list):
        source_list.sort(key=str)
    return source_list


def _resolve_location(source: object) -> str:
    """Return an http(s) URL, or an absolute path that survives a change of working directory."""
    if not isinstance(source, PathOrUrl) or not os.fspath(source):
        description = "An array" if getattr(source, "ndim", 0) else reprlib.repr(source)
        raise InputError(f"{description} is not a path or a URL. Pass the location of an image.")
    location = os.fspath(source)
    if is_http_url(location):
        return location
    if has_url_scheme(location):
        raise InputError(f"Cannot open {location}. Pass a local path, or an http or https URL.")
    return str(expand_user_path(location).absolute())


def _get_file_name(location: str) -> str:
    if is_http_url(location):
        return PurePosixPath(unquote(urlsplit(location).path)).name
    return Path(location).name


def _detect_format(location: str) -> FileFormat | None:
    """Return the format of a file, store or URL, or None for any other directory or an archive."""
    file_name = _get_file_name(location).lower()
    suffix = next(filter(file_name.endswith, _FORMAT_BY_SUFFIX), Path(file_name).suffix)
    file_format = _FORMAT_BY_SUFFIX.get(suffix, _GDAL_FORMAT)
    if is_http_url(location):
        if not file_format.allows_url or suffix in _ARCHIVE_SUFFIXES:
            raise InputError(f"{location} is in a format that needs a local file. Download it.")
        return _ZARR_FORMAT if ".zarr" in urlsplit(location).path.lower() else _GDAL_FORMAT
    path = Path(location)
    if path.is_dir():
        return _ZARR_FORMAT if is_zarr_store(path) else None
    if not path.exists():
        raise InputError(f"{location} does not exist. Check the path.")
    if not path.stat().st_size:
        raise InputError(f"{location} is empty. Copy or download it again.")
    return None if suffix in _ARCHIVE_SUFFIXES else file_format


def _load_reader(file_format: FileFormat, location: str) -> Reader:
    """Import the reader of a format. If its library is missing, name the extra to install."""
    try:
        return pkgutil.resolve_name(f"{__package__}.readers.{file_format.reader_name}")
    except ModuleNotFoundError as error:
        if file_format.extra is None:
            raise
        raise InputError(
            f"Reading {location} needs the {file_format.extra} extra. Install it with "
            f'`pip install "napari-pixelpeaks[{file_format.extra}]"`.'
        ) from error


def _open_product(archive: ProductArchive, scene: SceneSelector) -> Image | None:
    """Open a scene of a satellite product, or return None if `archive` has none."""
    bands_by_scene = (
        find_sentinel2_scenes(archive) or find_landsat_scenes(archive) or find_hls_scenes(archive)
    )
    if not bands_by_scene:
        return None
    scene_names = list(bands_by_scene)
    scene_name = scene_names[select_scene(str(archive.path), scene_names, scene)]
    return archive.open_bands(bands_by_scene[scene_name])


def _open_archive(path: Path, scene: SceneSelector) -> Image:
    """Open a satellite product in a zip or tar file, or the outermost zarr node in a zip file."""
    archive = ProductArchive(path)
    if product := _open_product(archive, scene):
        return product
    nodes = [member.parent for member in archive.members if member.name in ZARR_METADATA_FILENAMES]
    if not nodes or path.suffix.lower() == ".tar":
        raise InputError(
            f"{path} is not a Sentinel-2 or Landsat product, or a zipped zarr store. Unpack it."
        )
    from napari_pixelpeaks.io.readers.zarr import read_zipped_zarr  # zarr is slow to import

    root = min(nodes, key=lambda node: len(node.parts))
    return read_zipped_zarr(str(path), "/".join(root.parts), scene)


def _open_directory(directory: Path, scene: SceneSelector) -> Image:
    """Open a satellite product, or else the image files or text matrices as one band each."""
    if product := _open_product(ProductArchive(directory), scene):
        return product
    files = list_band_files(directory, _BAND_SUFFIXES)
    if not files:
        from napari_pixelpeaks.io.readers.text import is_matrix  # imports charset_normalizer

        files = [file for file in list_band_files(directory, _TEXT_SUFFIXES) if is_matrix(file)]
    if not files:
        raise InputError(
            f"{directory} contains no text matrix, and no file that ends in "
            f"{', '.join(_BAND_SUFFIXES)}."
        )
    return _open_band_files([str(file) for file in files], scene, directory)


def _open_band_files(locations: list[str], scene: SceneSelector, directory: Path | None) -> Image:
    """Stack files along the channel axis. Those of a `directory` must have one band each."""
    if not locations:
        raise InputError("The list has 0 files. Pass one file for each band.")
    first_image = open_raw_image(locations[0], scene)
    # Any one file of a multi-file OME-TIFF opens the complete dataset.
    linked_paths = {os.path.realpath(file) for file in first_image.files}
    real_paths = [os.path.realpath(location) for location in locations]
    if len(linked_paths) >= len(real_paths) and linked_paths.issuperset(real_paths):
        return first_image

    images: list[Image] = []
    for index, location in enumerate(locations):
        image = resolve_band_axes(open_raw_image(location, scene) if index else first_image)
        if directory and image.band_count > 1:
            raise InputError(
                f"{directory} does not have one file per band: {image.name} has "
                f"{image.band_count} bands. Open one of its files, or pass a list of the files "
                "that form one image."
            )
        images.append(image)
    name = directory.name if directory else f"{images[0].name} and {len(images) - 1} more"
    band_names = derive_band_names([image.name for image in images])
    stack = exclude_quality_bands(stack_channels(images, band_names, name))
    notes = [note for image in images for note in image.notes]
    if directory and len(images) > 1 and not are_channel_names(band_names):
        notes.append(_describe_ambiguous_directory(stack))
    return stack.replace_fields(notes=tuple(notes))


def _describe_ambiguous_directory(stack: Image) -> ChannelAxisNote:
    return ChannelAxisNote(
        f"The {stack.band_count} files in {stack.name} were read as the channels of one image, but "
        "their names do not identify channels. If they are slices, pass `channel_axis=None` "
        "(--channel-axis none). If they are separate images, pass the list of files to `fit`. "
        "If they are channels, `channel_axis=0` omits this note."
    )
