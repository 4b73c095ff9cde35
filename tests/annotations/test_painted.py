"""Masks and examples as RGB pictures, JPEG files, thumbnails and files of flag bands."""

import pickle

import numpy as np
import pytest
from PIL import Image as Pillow
from support.raster_files import read_valid_mask, write_raster

import napari_pixelpeaks as pp
from napari_pixelpeaks.annotations.sampling import read_examples
from napari_pixelpeaks.pipeline.loading import load_image

ROWS, COLUMNS = np.indices((120, 170))
DISK = np.hypot(ROWS - 50, COLUMNS - 70) < 40
PHOTO = np.random.default_rng(0).integers(0, 256, (*DISK.shape, 3), np.uint8)


def paint_disk(foreground, background):
    return np.array([background, foreground], np.uint8)[DISK.astype(int)]


def save_picture(path, pixels, **options):
    Pillow.fromarray(pixels).save(path, **options)
    return path


def read_mask(mask):
    return read_valid_mask(pickle.loads(pickle.dumps(load_image(PHOTO, mask=mask))))


@pytest.mark.parametrize(
    "pixels",
    [
        paint_disk((255, 255, 255), (0, 0, 0)),
        paint_disk((1, 1, 1, 255), (0, 0, 0, 255)),
        paint_disk((0, 0, 200), (0, 0, 0)),
        paint_disk((255, 0, 0), (255, 255, 255)),
        paint_disk((0, 0, 0, 255), (0, 0, 0, 0)),
        paint_disk((0, 255, 0, 100), (255, 255, 255, 0)),
        np.dstack([PHOTO, paint_disk(255, 0)]),
    ],
    ids=["gray", "opaque", "blue", "on_white", "black", "translucent", "cutout"],
)
def test_rgb_mask_selects_painted_pixels(tmp_path, pixels):
    for source in (pixels, save_picture(tmp_path / "mask.png", pixels)):
        np.testing.assert_array_equal(read_mask(source), DISK)
        np.testing.assert_array_equal(read_mask(pp.Mask(source, invert=True)), ~DISK)


@pytest.mark.parametrize("color", [255, 128, (255, 255, 255), (255, 0, 0)])
@pytest.mark.parametrize("name", ["mask.jpg", "mask.tif"])
def test_jpeg_mask_excludes_ringing(tmp_path, color, name):
    pixels = paint_disk(color, np.zeros_like(color))
    path = save_picture(tmp_path / name, pixels, compression="jpeg")
    assert (read_mask(path) != DISK).sum() < 0.02 * DISK.sum()


def test_thumbnail_mask_is_stretched():
    thumbnail = Pillow.fromarray(paint_disk(255, 0)).resize((50, 35), Pillow.Resampling.NEAREST)
    assert (read_mask(np.asarray(thumbnail)) != DISK).sum() < 0.08 * DISK.sum()
    with pytest.raises(pp.InputError, match="does not fit"):
        read_mask(np.ones((50, 50)))


def test_flag_bands_are_selected_by_name(tmp_path):
    def set_names(dataset):
        dataset.descriptions = ("clear", "shadow", "cloud", "confidence", "udm1")

    is_shadow = ROWS > 110
    is_clear = ~DISK & ~is_shadow
    bands = np.stack([is_clear, is_shadow, DISK, ROWS, 0 * ROWS]).astype("u1")
    path = write_raster(tmp_path / "udm2.tif", bands, edit=set_names, nodata=0)
    for mask in (path, pp.Mask(path, "b1"), pp.Mask.parse(f"not {path}=cloud,shadow")):
        np.testing.assert_array_equal(read_mask(mask), is_clear)
    with pytest.raises(pp.InputError, match="2 'cloud'"):
        read_mask(pp.Mask(path, 1))


@pytest.mark.parametrize("background", [(0, 0, 0, 255), (255, 255, 255, 255), (9, 9, 9, 0)])
def test_each_painted_color_is_a_class(tmp_path, background):
    pixels = paint_disk((200, 0, 0, 255), background)
    pixels[115, 3:40] = 0, 90, 255, 255
    examples = read_examples(save_picture(tmp_path / "a.png", pixels), load_image(PHOTO))
    assert [info.color for info in examples.classes] == ["#005aff", "#c80000"]
    assert np.bincount(examples.class_indices).tolist() == [37, DISK.sum()]


def test_antialiased_edges_are_no_class():
    pixels = paint_disk((200, 0, 0), (0, 0, 0))
    pixels[100:] = 0, 255, 0
    pixels = np.asarray(Pillow.fromarray(pixels).resize((85, 60), Pillow.Resampling.BOX))
    examples = read_examples(pixels, load_image(PHOTO[::2, ::2]))
    assert [info.color for info in examples.classes] == ["#00ff00", "#c80000"]


def test_colors_match_classes_across_images():
    first, second = paint_disk((255, 0, 0), (0, 255, 0)), paint_disk((0, 0, 255), (0, 255, 0))
    images = [pixels // 2 + PHOTO // 16 for pixels in (first, second)]
    model = pp.fit(images, examples=[first, second], context=0)
    assert sorted(info.color for info in model.classes) == ["#0000ff", "#00ff00", "#ff0000"]


def test_undecodable_pictures_are_refused(tmp_path):
    jpeg_path = save_picture(tmp_path / "a.jpg", (COLUMNS // 60 * 120).astype("u1"))
    for source, message in [(PHOTO, "flat colors"), (jpeg_path, "JPEG compression")]:
        with pytest.raises(pp.InputError, match=message):
            read_mask(source)
        with pytest.raises(pp.InputError, match=message):
            read_examples(source, load_image(PHOTO))


@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_antialiased_thumbnail_keeps_mask_area(tmp_path, mode):
    thumbnail = Pillow.fromarray(paint_disk(255, 0)).resize((57, 40), Pillow.Resampling.LANCZOS)
    thumbnail.convert(mode).save(tmp_path / "a.png")
    assert read_mask(tmp_path / "a.png").sum() == pytest.approx(DISK.sum(), rel=0.03)


def test_thumbnail_of_object_labels_is_not_thresholded():
    labels = np.full((60, 85), 255, np.uint8)
    labels[:40] = np.arange(1, 21).repeat(2)[:, None]
    assert read_mask(labels).all()


def test_background_may_be_off_white_or_smaller_than_foreground():
    np.testing.assert_array_equal(read_mask(paint_disk((255, 0, 0), (254, 254, 252))), DISK)
    np.testing.assert_array_equal(read_mask(paint_disk((255, 255, 255), (255, 0, 0))), ~DISK)


def test_mask_with_ambiguous_background_is_refused():
    with pytest.raises(pp.InputError, match="background is ambiguous"):
        read_mask(paint_disk((253, 231, 37), (68, 1, 84)))
