"""Parse the channel names, pixel size and associated images of vendor-specific TIFF formats."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple
from xml.etree import ElementTree

from tifffile import RESUNIT, TiffFile, TiffPage, TiffPageSeries

from napari_pixelpeaks.raster.geometry import Geometry
from napari_pixelpeaks.raster.metadata import build_geometry
from napari_pixelpeaks.raster.units import METERS_PER_UNIT, convert_lengths, normalize_unit_name

_ASSOCIATED_IMAGE_NAMES = {
    "thumbnail",
    "label",
    "macro",
    "overview",
    "map",
    "label image",
    "macro image",
}
_MICROMETERS_PER_CENTIMETER = 1e4


class SeriesMetadata(NamedTuple):
    """What a file declares about one series. `channel_names` may be empty or have gaps."""

    channel_names: Sequence[str | None]
    geometry: Geometry


def parse_series_metadata(tiff: TiffFile, series_index: int) -> SeriesMetadata:
    if tiff.is_fei or tiff.is_sem:
        geometry = _parse_sem_geometry(tiff)
        if geometry.unit and not is_microscopy_series(tiff.series[series_index]):
            return SeriesMetadata((), geometry)
    # tifffile classifies a Philips slide with no pyramid as a generic TIFF.
    kind = "philips" if tiff.is_philips else tiff.series[series_index].kind
    return _PARSER_BY_KIND.get(kind, _parse_generic)(tiff, series_index)


def is_microscopy_series(series: TiffPageSeries) -> bool:
    return series.kind in _PARSER_BY_KIND


def is_associated_image(tiff: TiffFile, series_index: int) -> bool:
    """Return whether a series is a thumbnail, or a photograph of the slide or its label."""
    series = tiff.series[series_index]
    if series.kind == "scn":
        return _is_scn_overview(tiff, series_index)
    has_associated_name = series.name.lower() in _ASSOCIATED_IMAGE_NAMES
    return series_index > 0 and (has_associated_name or series.keyframe.is_reduced)


def _parse_generic(tiff: TiffFile, series_index: int) -> SeriesMetadata:
    """Use the resolution tags only if per centimeter. Dots per inch are a print setting."""
    page = tiff.series[series_index].keyframe
    if page.resolutionunit != RESUNIT.CENTIMETER:
        return SeriesMetadata((), Geometry())
    spacing = _compute_pixel_size(page, _MICROMETERS_PER_CENTIMETER)
    return SeriesMetadata((), build_geometry(spacing, "micrometer"))


def _parse_sem_geometry(tiff: TiffFile) -> Geometry:
    """Return the pixel size in the private tag of an FEI or Zeiss electron microscope."""
    if scan := (tiff.fei_metadata or {}).get("Scan"):
        sizes = {"Y": scan.get("PixelHeight"), "X": scan.get("PixelWidth")}
        return _build_micrometer_geometry(sizes, "meter")
    # Zeiss's "ap_pixel_size" refers to a width of 1,024 pixels, whatever the image has.
    metadata = tiff.sem_metadata or {}
    column_counts = {"ap_image_pixel_size": 1, "ap_width": tiff.pages.first.imagewidth}
    for key, column_count in column_counts.items():
        match metadata.get(key):
            case (_, float() | int() as length, str() as unit):
                return _build_micrometer_geometry(dict.fromkeys("YX", length / column_count), unit)
    return Geometry()


def _parse_ome(tiff: TiffFile, series_index: int) -> SeriesMetadata:
    root = ElementTree.fromstring(tiff.ome_metadata or "")
    # tifffile makes no series of an Image element that has no TiffData.
    pixels = root.findall("{*}Image/{*}Pixels/{*}TiffData/..")[series_index]
    sizes = {axis: pixels.get(f"PhysicalSize{axis}") for axis in "ZYX"}
    units = {axis: pixels.get(f"PhysicalSize{axis}Unit", "µm") for axis in "ZYX"}
    unit = "micrometer" if normalize_unit_name(units["X"]) in METERS_PER_UNIT else None
    spacing = {"T": pixels.get("TimeIncrement"), **convert_lengths(unit, sizes, units)}
    channel_names = [channel.get("Name") for channel in pixels.findall("{*}Channel")]
    origin = _parse_stage_position(pixels, unit) if unit and sizes["X"] else None
    geometry = build_geometry(spacing, unit, pixels.get("TimeIncrementUnit", "s"), origin)
    return SeriesMetadata(channel_names, geometry)


def _parse_stage_position(pixels: ElementTree.Element, unit: str) -> dict[str, float]:
    """Return the Y and X of the first plane in `unit`, which also applies if it declares none."""
    plane = pixels.find("{*}Plane[@PositionX]")
    if plane is None:
        return {}
    positions = {axis: float(plane.get(f"Position{axis}", 0)) for axis in "YX"}
    return convert_lengths(
        unit, positions, {axis: plane.get(f"Position{axis}Unit") for axis in "YX"}
    )


def _parse_imagej(tiff: TiffFile, series_index: int) -> SeriesMetadata:
    metadata, series = tiff.imagej_metadata or {}, tiff.series[series_index]
    # ImageJ omits a Z step of exactly 1.
    default_z_step = 1 if "Z" in series.axes and "unit" in metadata else None
    sizes = {
        "T": metadata.get("finterval"),
        "Z": metadata.get("spacing", default_z_step),
        **_compute_pixel_size(series.keyframe),
    }
    unit = metadata.get("unit")
    spacing = convert_lengths(unit, sizes, {"Z": metadata.get("zunit"), "Y": metadata.get("yunit")})
    labels = metadata.get("Labels") if series.axes == "CYX" else None
    names = [label.partition("\n")[0] for label in labels] if isinstance(labels, list) else []
    return SeriesMetadata(names, build_geometry(spacing, unit, metadata.get("tunit", "s")))


def _parse_svs(tiff: TiffFile, series_index: int) -> SeriesMetadata:
    return SeriesMetadata((), _search_pixel_size(r"\|MPP = ([\d.]+)", tiff.pages.first.description))


def _parse_qptiff(tiff: TiffFile, series_index: int) -> SeriesMetadata:
    pages = [page.aspage() for page in tiff.series[series_index] if page is not None]
    descriptions = [ElementTree.fromstring(page.description) for page in pages]
    channel_names = [
        description.findtext("Biomarker", "").strip() or description.findtext("Name")
        for description in descriptions
    ]
    return SeriesMetadata(channel_names, _parse_generic(tiff, series_index).geometry)


def _parse_philips(tiff: TiffFile, series_index: int) -> SeriesMetadata:
    spacing_text = ElementTree.fromstring(tiff.philips_metadata or "").findtext(
        './/*[@ObjectType="PixelDataRepresentation"]/*[@Name="DICOM_PIXEL_SPACING"]', ""
    )
    sizes = dict(zip("YX", spacing_text.replace('"', " ").split(), strict=False))
    return SeriesMetadata((), _build_micrometer_geometry(sizes, "millimeter"))


def _parse_bif(tiff: TiffFile, series_index: int) -> SeriesMetadata:
    xmp = " ".join(str(page.aspage().tags.valueof("XMP", "")) for page in tiff.pages)
    return SeriesMetadata((), _search_pixel_size(r'ScanRes="([\d.]+)"', xmp))


def _parse_lsm(tiff: TiffFile, series_index: int) -> SeriesMetadata:
    metadata = tiff.lsm_metadata or {}
    sizes = {axis: metadata.get(f"VoxelSize{axis}") for axis in "ZYX"}
    channel_names = metadata.get("ChannelColors", {}).get("ColorNames", ())
    geometry = _build_micrometer_geometry(sizes, "meter", metadata.get("TimeIntervall"))
    return SeriesMetadata(channel_names, geometry)


def _parse_scn(tiff: TiffFile, series_index: int) -> SeriesMetadata:
    _, image = _list_scn_images(tiff)[series_index]
    view, pixels = _get_child_attributes(image, "view"), _get_child_attributes(image, "pixels")
    sizes = {axis: int(view[f"size{axis}"]) / int(pixels[f"size{axis}"]) for axis in "YX"}
    channel_names = [channel.get("name") for channel in image.iterfind(".//{*}channel")]
    return SeriesMetadata(channel_names, _build_micrometer_geometry(sizes, "nanometer"))


# The keys are values of `TiffPageSeries.kind`.
_PARSER_BY_KIND: dict[str, Callable[[TiffFile, int], SeriesMetadata]] = {
    "ome": _parse_ome,
    "imagej": _parse_imagej,
    "svs": _parse_svs,
    "qpi": _parse_qptiff,
    "philips": _parse_philips,
    "bif": _parse_bif,
    "lsm": _parse_lsm,
    "scn": _parse_scn,
}


def _list_scn_images(tiff: TiffFile) -> list[tuple[ElementTree.Element, ElementTree.Element]]:
    """Return the collection element and the image element of each series in a Leica SCN file."""
    root = ElementTree.fromstring(tiff.pages.first.description)
    return [
        (collection, image)
        for collection in root.iterfind("{*}collection")
        for image in collection.iterfind("{*}image")
    ]


def _is_scn_overview(tiff: TiffFile, series_index: int) -> bool:
    """Return whether a series is the overview, which is unnamed but alone spans the slide."""
    collection, image = _list_scn_images(tiff)[series_index]
    view = _get_child_attributes(image, "view")
    spans_slide = all(view.get(key) == collection.get(key) for key in ("sizeX", "sizeY"))
    return spans_slide and len(tiff.series) > 1


def _get_child_attributes(element: ElementTree.Element, tag: str) -> dict[str, str]:
    child = element.find(f"{{*}}{tag}")
    if child is None:
        raise ValueError(f"its metadata has no {tag} element")
    return child.attrib


def _compute_pixel_size(page: TiffPage, unit_length: float = 1.0) -> dict[str, float]:
    """Return `unit_length` divided by the resolution, for X and Y where that is not 0."""
    resolutions = zip("XY", page.resolution, strict=True)
    return {axis: unit_length / resolution for axis, resolution in resolutions if resolution}


def _search_pixel_size(pattern: str, text: str) -> Geometry:
    """Return square pixels whose size in micrometers is group 1 of `pattern`, if it matches."""
    match = re.search(pattern, text)
    return build_geometry(dict.fromkeys("YX", match[1] if match else None), "micrometer")


def _build_micrometer_geometry(
    sizes: Mapping[str, float | str | None], unit: str, frame_seconds: float | None = None
) -> Geometry:
    """Return a geometry in micrometers from `sizes` in `unit`, by axis letter."""
    spacing = convert_lengths("micrometer", sizes, dict.fromkeys(sizes, unit))
    return build_geometry({**spacing, "T": frame_seconds}, "micrometer", "second")
