"""OME-TIFF, ImageJ, LSM and whole-slide files, laid out as their vendors write them."""

import re

import numpy as np
import pytest
import tifffile
from support.raster_files import assert_pixels, make_random_array, read_valid_mask, read_values

from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.io.open import open_image

SLIDE = make_random_array(64, 96, 3)
PAGE_OPTIONS = {"tile": (16, 16), "metadata": None}
OME_XML_PREFIX = (
    '<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06"'
)


def test_ome_tiff_has_channel_names_spacing_and_pyramid(tmp_path):
    array = make_random_array(3, 2, 64, 96)
    metadata = {
        "axes": "ZCYX",
        "Channel": {"Name": ["DAPI", "GFP"]},
        "PhysicalSizeX": 250,
        "PhysicalSizeXUnit": "nm",
        "PhysicalSizeY": 0.25,
        "PhysicalSizeZ": 2,
    }
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as tiff:
        tiff.write(array, subifds=1, tile=(32, 32), metadata=metadata)
        tiff.write(array[..., ::2, ::2], subfiletype=1, tile=(32, 32))
    image = open_image(tmp_path / "a.ome.tif")
    assert_pixels(image, array, "ZCYX")
    assert_pixels(image.pyramid[0], array[..., ::2, ::2], "ZCYX")
    assert image.data.chunks == (1, 1, 32, 32)
    assert image.pyramid[0].channel_names == ("DAPI", "GFP")
    assert (image.geometry.spacing[1:], image.geometry.unit) == ((2, 0.25, 0.25), "micrometer")
    assert image.pyramid[0].geometry.spacing[1:] == (2, 0.5, 0.5)


@pytest.mark.parametrize(
    ("symbol", "size", "unit"),
    [
        ("Å", 2e-4, "micrometer"),
        ("pm", 2e-6, "micrometer"),
        ("in", 50_800, "micrometer"),
        ("pixel", 2, None),
    ],
)
def test_ome_lengths_are_converted_to_micrometers(tmp_path, symbol, size, unit):
    metadata = {"PhysicalSizeX": 2, "PhysicalSizeXUnit": symbol}
    tifffile.imwrite(tmp_path / "a.ome.tif", make_random_array(20, 30), metadata=metadata)
    geometry = open_image(tmp_path / "a.ome.tif").geometry
    assert (geometry.spacing[-1], geometry.unit) == (size, unit)


def test_ome_image_without_pixels_is_skipped(tmp_path):
    path = tmp_path / "a.ome.tif"
    with tifffile.TiffWriter(path) as tiff:
        for size in (3, 5):
            tiff.write(make_random_array(20, 30), metadata={"PhysicalSizeX": size})
    metadata = re.sub("<TiffData.*?/>", "<MetadataOnly/>", tifffile.tiffcomment(path), count=1)
    tifffile.tiffcomment(path, metadata)
    assert open_image(path).geometry.spacing[-1] == 5


def test_imagej_z_unit_is_converted(tmp_path):
    metadata = {"axes": "ZYX", "unit": "nm", "zunit": "um", "spacing": 0.05}
    options = {"imagej": True, "resolution": (0.25, 0.25), "metadata": metadata}
    tifffile.imwrite(tmp_path / "a.tif", make_random_array(5, 20, 30), **options)
    assert open_image(tmp_path / "a.tif").geometry.spacing[1:] == (50, 4, 4)


def test_imagej_z_spacing_defaults_to_one(tmp_path):
    options = {"imagej": True, "resolution": (5, 5), "metadata": {"axes": "ZYX", "unit": "um"}}
    tifffile.imwrite(tmp_path / "a.tif", make_random_array(5, 20, 30), **options)
    assert open_image(tmp_path / "a.tif").geometry.spacing[1:] == (1, 0.2, 0.2)


@pytest.mark.parametrize("metadata_file", ["every file", "0.ome.tif", "set.companion.ome"])
def test_multifile_ome_tiff_opens_from_any_file(tmp_path, metadata_file):
    array, names = make_random_array(3, 20, 30), [f"{channel}.ome.tif" for channel in range(3)]
    planes = "".join(
        f'<TiffData FirstC="{channel}" IFD="0">'
        f'<UUID FileName="{name}">urn:uuid:{name}</UUID></TiffData>'
        for channel, name in enumerate(names)
    )
    image_xml = (
        '<Image><Pixels DimensionOrder="XYCZT" Type="uint8" SizeX="30" SizeY="20" SizeC="3" '
        f'SizeZ="1" SizeT="1" PhysicalSizeX="2">{planes}</Pixels></Image>'
    )
    for name, plane in zip(names, array, strict=True):
        body = (
            image_xml
            if metadata_file in ("every file", name)
            else f'<BinaryOnly MetadataFile="{metadata_file}"/>'
        )
        metadata = f'{OME_XML_PREFIX} UUID="urn:uuid:{name}">{body}</OME>'
        tifffile.imwrite(tmp_path / name, plane, description=metadata, metadata=None)
    if metadata_file.endswith(".ome"):
        (tmp_path / metadata_file).write_text(
            f'{OME_XML_PREFIX} UUID="urn:uuid:set">{image_xml}</OME>'
        )
    for source in (tmp_path, *tmp_path.iterdir()):
        image = open_image(source)
        assert_pixels(image, array, "CYX")
        assert image.geometry.spacing[-1] == 2
    image = open_image(tmp_path / names[1])
    (tmp_path / names[2]).unlink()
    with pytest.raises(InputError, match=r"2\.ome\.tif has changed"):
        read_values(image)
    with pytest.raises(InputError, match="missing"):
        open_image(tmp_path / names[1])


@pytest.mark.parametrize("compression", [None, "zlib"])
def test_unscanned_tiles_are_masked(tmp_path, compression):
    is_scanned = make_random_array(3, 4) > 40
    tiles = (SLIDE[:16, :16] if has_tile else None for has_tile in is_scanned.ravel())
    layout = {"shape": (40, 50, 3), "dtype": "u1", "compression": compression}
    tifffile.imwrite(tmp_path / "a.tif", tiles, **layout, **PAGE_OPTIONS)
    expected = is_scanned.repeat(16, 0).repeat(16, 1)[:40, :50]
    np.testing.assert_array_equal(read_valid_mask(open_image(tmp_path / "a.tif")), expected)


def write_philips_slide(tiff):
    levels = "".join(
        '<DataObject ObjectType="PixelDataRepresentation"><Attribute Name="DICOM_PIXEL_SPACING">'
        f'"{size}" "{size}"</Attribute></DataObject>'
        for size in (0.00025, 0.0005)
    )
    metadata = f"<DataObject><Attribute><Array>{levels}</Array></Attribute></DataObject>"
    tiff.write(SLIDE, description=metadata, software="Philips DP v1.0", **PAGE_OPTIONS)
    tiff.write(SLIDE[::2, ::2], subfiletype=1, **PAGE_OPTIONS)
    tiff.write(SLIDE[:9], description="Macro", metadata=None)


def write_leica_slide(tiff):
    def format_image(view, *levels):
        dimensions = "".join(
            f'<dimension r="{level}" ifd="{ifd}"/>' for level, ifd in enumerate(levels)
        )
        return f'<image><pixels sizeX="96" sizeY="64">{dimensions}</pixels><view {view}/></image>'

    slide_size = 'sizeX="900000" sizeY="600000"'
    images = format_image(slide_size, 0) + format_image('sizeX="24000" sizeY="16000"', 1, 2)
    metadata = f'<scn xmlns="urn:example"><collection {slide_size}>{images}</collection></scn>'
    tiff.write(SLIDE[::-1], description=metadata, **PAGE_OPTIONS)
    tiff.write(SLIDE, **PAGE_OPTIONS)
    tiff.write(SLIDE[::2, ::2], **PAGE_OPTIONS)


def write_ventana_slide(tiff):
    metadata = [(700, "B", None, b'<iScan ScanRes="0.25"/>', True)]
    tiff.write(SLIDE[:16], description="Label Image", extratags=metadata, **PAGE_OPTIONS)
    tiff.write(SLIDE, description="level=0 mag=40", **PAGE_OPTIONS)
    tiff.write(SLIDE[::2, ::2], description="level=1 mag=20", **PAGE_OPTIONS)


def write_classic_tiff_slide(tiff):
    tiff.write(SLIDE, resolution=(4e4, 4e4), resolutionunit="centimeter", **PAGE_OPTIONS)
    tiff.write(SLIDE[::2, ::2], subfiletype=1, **PAGE_OPTIONS)


SLIDE_WRITERS = {
    "a.tiff": write_philips_slide,
    "a.scn": write_leica_slide,
    "a.bif": write_ventana_slide,
    "a.ndpi": write_classic_tiff_slide,
}


@pytest.mark.parametrize("name", SLIDE_WRITERS)
def test_slide_has_pyramid_and_pixel_size(tmp_path, name):
    with tifffile.TiffWriter(tmp_path / name) as tiff:
        SLIDE_WRITERS[name](tiff)
    image = open_image(tmp_path / name)
    assert_pixels(image, SLIDE, "YXC")
    assert_pixels(image.pyramid[0], SLIDE[::2, ::2], "YXC")
    assert (image.geometry.spacing[2:], image.geometry.unit) == ((0.25, 0.25), "micrometer")


def test_lsm_positions_are_scenes_and_thumbnails_are_skipped(tmp_path):
    array = make_random_array(2, 4, 3, 20, 30)
    metadata = np.zeros((), tifffile.TIFF.CZ_LSMINFO)
    metadata["MagicNumber"], metadata["StructureSize"] = 0x0400494C, metadata.nbytes
    for axis, size in zip(["P", "Z", "Channels", "Y", "X", "Time"], (*array.shape, 1), strict=True):
        metadata[f"Dimension{axis}"] = size
    metadata["VoxelSizeZ"], metadata["VoxelSizeY"], metadata["VoxelSizeX"] = 2e-6, 5e-7, 5e-7
    tags = [(34412, "B", None, metadata.tobytes(), True)]
    page_options = {"photometric": "minisblack", "planarconfig": "separate", "metadata": None}
    with tifffile.TiffWriter(tmp_path / "a.lsm") as tiff:
        for plane in array.reshape(-1, 3, 20, 30):
            tiff.write(plane, extratags=tags, **page_options)
            tiff.write(plane[:, :4, :6], subfiletype=1, **page_options)
    with pytest.raises(InputError, match="2 scenes"):
        open_image(tmp_path / "a.lsm")
    image = open_image(tmp_path / "a.lsm", scene="position 1")
    assert_pixels(image, array[1], "ZCYX")
    assert image.geometry.spacing[1:] == (2, 0.5, 0.5)
