"""Files written by instruments and other programs, compared with an independent reader."""

import zlib

import numpy as np
import pytest
import rasterio
import tifffile
import zarr
from PIL import Image as Pillow
from support.raster_files import assert_pixels, read_valid_mask, read_values

from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.io.open import open_image

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")


def test_geospatial_rasters_match_rasterio(data):
    patterns = [
        "formats/geotiff/*.tif",
        "formats/jp2/*",
        "formats/envi/*.raw",
        "formats/envi/*subset",
        "formats/netcdf/dataset_2d.nc",
        *(f"images/{name}*" for name in ("landsat", "sentinel", "rgbn")),
    ]
    for path in (path for pattern in patterns for path in data.glob(pattern)):
        image = open_image(path)
        with rasterio.open(path) as file:
            if file.colorinterp[0].name == "palette":
                colors = np.array(list(file.colormap(1).values()), np.uint8).T[:3]
                expected = colors[:, file.read(1, window=((0, 2000), (0, 2000)))]
                np.testing.assert_array_equal(image.data[:, :2000, :2000], expected)
                continue
            expected = file.read()
            if file.scales[0] != 1:
                expected = file.read(masked=True).filled(np.nan) * np.float32(file.scales[0])
            elif file.nodata is not None:
                np.testing.assert_equal(image.nodata, file.nodata)
            if file.count == 1:
                assert_pixels(image, expected[0], "YX")
            else:
                assert_pixels(image, expected, "CYX")
            if file.mask_flag_enums[0][0].name == "per_dataset":
                np.testing.assert_array_equal(read_valid_mask(image), file.read_masks(1) > 0)
            if not file.transform.is_identity:
                assert image.geometry.transform == file.transform[:6]
            assert len(image.geometry.control_points) == len(file.gcps[0])
            assert len(image.pyramid) == len(file.overviews(1))
            assert not image.ancillary or "bbl" in file.tags(1)


@pytest.mark.parametrize(
    ("name", "axes", "first_channel", "micrometers"),
    [
        ("formats/ometiff/multi-channel.ome.tif", "CYX", "channel 0", None),
        ("formats/ometiff/18x24y5z1t2c8b-text.ome.tiff", "ZCYX", "channel 0", None),
        ("formats/ometiff/imc_mockData2_s0_a1.ome.tiff", "CYX", "107Ag", None),
        ("formats/imagej/32x32x6x12-IJ-LUT.tif", "TCYX", "channel 0", None),
        ("formats/imagej/xyzc_16bit__spots.tif", "ZCYX", "channel 0", 0.0941),
        ("formats/imagej/xyz_8bit__chromosomes.tif", "ZYX", "channel 0", 0.0339),
        ("formats/slide/CMU-1-Small-Region.svs", "YXC", "red", 0.499),
        ("formats/slide/tcga-cr-7395-01a-01-ts1.svs", "YXC", "red", None),
        ("formats/slide/small_vectra.qptiff", "CYX", "DAPI", 0.4965),
        ("images/he_skin.tif", "YXC", "red", None),
        ("images/xyc_16bit__hela-cells.tif", "YXC", "red", 0.0515),
        ("images/xyc_16bit__cell_dna_mts_actin.tif", "CYX", "channel 0", 0.1325),
    ],
)
def test_microscopy_tiff_matches_tifffile(data, name, axes, first_channel, micrometers):
    image = open_image(data / name)
    assert_pixels(image, tifffile.imread(data / name), axes)
    assert image.channel_names[0] == first_channel
    assert image.geometry.unit == ("micrometer" if micrometers else None)
    assert image.geometry.spacing[-1] == pytest.approx(micrometers or 1, abs=1e-4)


@pytest.mark.parametrize("name", ["human_ht29_cc0", "mibi_dcis_Point2203"])
def test_band_directory_matches_tifffile(data, name):
    directory = data / "images" / name
    image = open_image(directory)
    assert set(image.channel_names) == {file.stem for file in directory.iterdir()}
    expected = np.stack(
        [tifffile.imread(directory / f"{band}.tif") for band in image.channel_names]
    )
    assert_pixels(image, expected, "CYX")


def test_jpeg_matches_pillow(data):
    path = data / "images/he_ovarian_hgsc_nest.jpg"
    with Pillow.open(path) as pillow_image:
        difference = np.subtract(open_image(path).data, pillow_image, dtype=float)
    assert np.abs(difference).mean() < 3  # decoders upsample the chroma differently


def test_ome_zarr_matches_zarr(data):
    for path in data.glob("formats/omezarr/*"):
        for level, image in enumerate(open_image(path).levels):
            assert_pixels(image, zarr.open_array(path / str(level), mode="r")[:], "TCZYX")
            assert image.geometry.unit == "micrometer"


def test_netcdf_matches_rasterio(data):
    def read_variable(path, name):
        with rasterio.open(f"netcdf:{path}:{name}") as file:
            return file.read()

    path = data / "formats/netcdf/bcsd_obs_1999.nc"
    with pytest.raises(InputError, match=r"`scene`.*'pr', 1 'tas'"):
        open_image(path)
    assert_pixels(open_image(path, scene="tas"), read_variable(path, "tas"), "TYX")
    assert open_image(path, scene="tas").geometry.unit == "degree"
    bahamas = open_image(data / "images/landsat7_bahamas_RGB.byte.tif")
    assert_pixels(open_image(data / "formats/netcdf/RGB.nc"), np.asarray(bahamas.data), "CYX")
    sentinel = open_image(data / "formats/netcdf/sentinel2_L3B.nc")
    assert sentinel.channel_names == ("blue", "green", "nir", "red", "swir1", "swir2")


@pytest.mark.parametrize(
    ("name", "axes"), [("multichannel", "CYX"), ("zstack", "ZYX"), ("timelapse", "TYX")]
)
def test_nd2_matches_nd2_library(data, name, axes):
    nd2 = pytest.importorskip("nd2")
    path = data / f"formats/vendor/example-{name}.nd2"
    assert_pixels(open_image(path), nd2.imread(path), axes)
    assert open_image(path).geometry.spacing[-1] == pytest.approx(0.324, abs=2e-3)


@pytest.mark.parametrize(
    ("name", "scenes"),
    [("wavelength-sweep", ["CYX", "CYX", "TCZYX"]), ("xz-example", ["TCYX", "YCZX", "CYX"])],
)
def test_lif_matches_liffile(data, name, scenes):
    liffile = pytest.importorskip("liffile")
    path = data / f"formats/vendor/{name}.lif"
    with pytest.raises(InputError, match=r"3 scenes.*`scene`"):
        open_image(path)
    for scene, axes in enumerate(scenes):
        assert_pixels(open_image(path, scene=scene), liffile.imread(path, scene), axes)


def test_truncated_vendor_files_are_rejected(data, tmp_path):
    for path in data.glob("formats/vendor/*"):
        content = path.read_bytes()
        (tmp_path / path.name).write_bytes(content[: len(content) // 2])
        with pytest.raises(InputError, match=path.name):
            read_values(
                open_image(tmp_path / path.name, scene=2 if path.suffix == ".lif" else None)
            )


def test_text_matrices_match_numpy(data):
    directory = data / "images/epma_element_maps"
    image = open_image(directory)
    assert image.channel_names == ("Al", "Ca", "Fe", "K", "Mg", "Mn", "Na", "Si", "Ti")
    np.testing.assert_array_equal(image.data[1], np.loadtxt(directory / "Ca.txt"))


def test_unnamed_fmask_band_is_excluded(data):
    for path in data.glob("studies/chiapas/*.gtif"):
        assert open_image(path).channels == tuple(range(7))


@pytest.mark.parametrize(
    ("name", "axes", "shape", "expected_crc32"),
    [
        ("RGB-8bit", "YXC", (624, 924, 3), 0x91C2A367),
        ("CD_s_1_t_3_c_2_z_5", "TCZYX", (3, 2, 5, 170, 240), 0x392EB8B3),
        ("mosaic_test", "YX", (624, 1756), 0x3C2F358E),
    ],
)
def test_czi_matches_libczi(data, name, axes, shape, expected_crc32):
    """The checksums are of all pixels, as pylibCZIrw 6.1 reads them, with samples in RGB order."""
    pytest.importorskip("czifile")
    image = open_image(data / f"formats/vendor/{name}.czi")
    assert (image.axes, image.shape, image.geometry.unit) == (axes, shape, "micrometer")
    pixels = np.asarray(image.data)
    assert zlib.crc32(pixels.tobytes()) == expected_crc32
    assert_pixels(image, pixels, axes)
