"""Resolve a multi-file OME-TIFF dataset, whose OME-XML may be stored in only one of its files."""

from pathlib import Path
from xml.etree import ElementTree

from tifffile import TiffFile

from napari_pixelpeaks.errors import InputError

COMPANION_SUFFIX = ".ome"
"""The suffix of a companion file, which contains the OME-XML and no pixels."""


def find_metadata_file(path: str, ome_xml: str | None) -> Path | None:
    """Return the file that the `BinaryOnly` element of `path` refers to, if it has one."""
    if not ome_xml or "BinaryOnly" not in ome_xml:
        return None
    reference = ElementTree.fromstring(ome_xml).find("{*}BinaryOnly")
    if reference is None:
        return None
    metadata_file = Path(path).parent / reference.attrib["MetadataFile"]
    if not metadata_file.is_file():
        raise InputError(
            f"{path} is part of a multi-file OME-TIFF whose metadata is in {metadata_file.name}. "
            "Put that file in the same directory."
        )
    return metadata_file


def open_multifile_tiff(metadata_file: Path) -> TiffFile:
    """Open the complete dataset from its companion file, or from the TIFF that has its OME-XML."""
    if metadata_file.suffix.lower() != COMPANION_SUFFIX:
        return TiffFile(metadata_file)
    ome_xml = metadata_file.read_text("utf-8-sig")
    tiff_paths = list_linked_files(str(metadata_file), ome_xml)
    if not tiff_paths:
        raise InputError(f"{metadata_file} names no TIFF file. Open the image itself.")
    return TiffFile(tiff_paths[0], omexml=ome_xml)


def list_linked_files(path: str, ome_xml: str) -> list[str]:
    """Return the distinct TIFF files that `ome_xml` names, resolved in the directory of `path`."""
    links = ElementTree.fromstring(ome_xml).iterfind(".//{*}TiffData/{*}UUID[@FileName]")
    file_names = dict.fromkeys(link.attrib["FileName"] for link in links)
    return [str(Path(path).parent / file_name) for file_name in file_names]
