import struct
import sys
import zlib

import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
from helpers import blobs, python
from PIL import Image, ImageFile

from rcnn_jax import InputError, load_image
from rcnn_jax.images import as_image, count_pages, is_image_file, read_header

# Twelve bits of data, and the picture that they should give.
SHOWN = np.uint8([[[255, 0, 51], [0, 102, 17]], [[34, 34, 34], [85, 170, 0]], [[0, 0, 0], [17, 0, 255]]])
DEEP = SHOWN // 17 * np.uint16(273)


def orientation_exif(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


def png_chunk(kind, content):
    return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))


def save_deep(path, samples, **options):
    if path.suffix == ".tif":
        colours = "rgb" if samples.shape[2] > 2 else "minisblack"
        extras = ["unassalpha"] * (1 - samples.shape[2] % 2)
        planes = np.moveaxis(samples, 2, 0) if options.get("planarconfig") else samples
        tifffile.imwrite(path, planes, **{"photometric": colours, "extrasamples": extras} | options)
    elif path.suffix == ".ppm":
        body = " ".join(map(str, samples.ravel())).encode() if options.get("plain") else samples.astype(">u2").tobytes()
        kind, (height, width, _) = 3 if options.get("plain") else 6, samples.shape
        path.write_bytes(f"P{kind}\n# note\n{width} {height}\n{options.get('top', 65535)}\n".encode() + body)
    else:
        imagecodecs.imwrite(path, samples, codec={".png": "png", ".jp2": "jpeg2k"}[path.suffix], **options)
    return path


@pytest.mark.parametrize(
    ("mode", "name"),
    [("L", "a.png"), ("P", "a.png"), ("RGBA", "a.png"), ("CMYK", "a.tif"), ("1", "a.bmp"), ("RGB", "a.JPG.png")],
)
def test_modes_load_as_a_viewer_shows_them(tmp_path, mode, name):
    picture = Image.fromarray(blobs(0)).convert(mode)
    picture.save(tmp_path / name)
    np.testing.assert_array_equal(load_image(tmp_path / name), picture.convert("RGB"))


def test_content_counts_not_the_name(tmp_path):
    Image.fromarray(blobs(0)).save(tmp_path / "a.JPG", "PNG")
    np.testing.assert_array_equal(load_image(tmp_path / "a.JPG"), blobs(0))


def test_transparent_pixels_are_white(tmp_path):
    Image.new("RGBA", (2, 2), (9, 9, 9, 0)).save(tmp_path / "a.png")
    assert (load_image(tmp_path / "a.png") == 255).all()


@pytest.mark.parametrize(("dtype", "name"), [(np.uint16, "a.png"), (np.uint16, "a.tif"), (np.float32, "a.tif")])
def test_deep_images_are_scaled_by_their_largest_value(tmp_path, dtype, name):
    Image.fromarray(np.array([[0, 819, 4095]], dtype)).save(tmp_path / name)
    assert load_image(tmp_path / name)[0, :, 0].tolist() == [0, 51, 255]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.png", {}),
        ("a.jp2", {}),
        ("a.ppm", {}),
        ("a.ppm", {"top": 4095}),
        ("a.ppm", {"plain": True}),
        ("a.tif", {}),
        ("a.tif", {"byteorder": ">", "bigtiff": True}),
        ("a.tif", {"planarconfig": "separate"}),
        ("a.tif", {"compression": "lzw", "predictor": True, "tile": (16, 16)}),
        ("a.tif", {"photometric": "minisblack", "extrasamples": [0, 0]}),
    ],
)
def test_deep_colour_keeps_its_low_bits(tmp_path, name, options):
    path = save_deep(tmp_path / name, DEEP, **options)
    np.testing.assert_array_equal(load_image(path), SHOWN)
    assert (read_header(path), count_pages(path)) == ((3, 2, 1), 1)


@pytest.mark.parametrize("opaque", [4095, 65535])
@pytest.mark.parametrize("colours", [1, 3])
@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.jp2"])
def test_deep_alpha_is_not_taken_for_the_largest_value(tmp_path, name, colours, opaque):
    pixels = [[*[value] * colours, alpha] for value, alpha in [(4095, opaque), (819, opaque), (0, 0), (0, opaque // 5)]]
    image = load_image(save_deep(tmp_path / name, np.uint16([pixels] * 5)))
    assert image[0].tolist() == [[value] * 3 for value in (255, 51, 255, 204)]


@pytest.mark.parametrize("dtype", ["i1", "i2", "i4", "i8", "f2", "f4", "f8"])
@pytest.mark.parametrize("colours", [1, 3])
def test_negative_values_are_scaled_and_not_clipped(tmp_path, dtype, colours):
    samples = np.array([[[value] * colours for value in (-100, -60, 0, 100)]], dtype)
    assert load_image(save_deep(tmp_path / "a.tif", samples))[0, :, 0].tolist() in (
        [0, 51, 127, 255],
        [0, 51, 128, 255],
    )


@pytest.mark.parametrize(
    ("values", "options", "shown"),
    [
        (np.float32([np.nan, -np.inf, 0.1, 0.5, np.inf]), {}, [0, 0, 51, 255, 255]),
        (np.float32([np.nan, np.nan]), {}, [0, 0]),
        (np.float32([-30, -26, -10]), {}, [0, 51, 255]),
        (np.float64([0, 2e299, 1e300]), {}, [0, 51, 255]),
        (np.float32([0, 1e-40, 5e-40]), {}, [0, 51, 255]),
        (np.uint16([0, 819, 4095]), {"bitspersample": 12}, [0, 51, 255]),
        (np.uint32([0, 800_000_000, 4_000_000_000]), {}, [0, 51, 255]),
        (np.uint16([0, 0]), {}, [0, 0]),
        (np.uint16([0, 819, 4095]), {"photometric": "miniswhite"}, [255, 204, 0]),
        (np.int16([-9999, 20, 100]), {"extratags": [(42113, "s", 0, "-9999")]}, [0, 51, 255]),
        (np.uint8([0, 7, 100]), {}, [0, 7, 100]),
    ],
)
def test_an_instruments_values(tmp_path, values, options, shown):
    tifffile.imwrite(tmp_path / "a.tif", values[None], **options)
    assert load_image(tmp_path / "a.tif")[0, :, 0].tolist() == shown


@pytest.mark.parametrize(
    ("pixel", "options", "shown"),
    [
        (np.uint8([51, 0, 0, 51]), {"extrasamples": ["assocalpha"]}, [255, 204, 204]),
        (np.float32([0.2, 0, 0, 0.2]), {"extrasamples": ["assocalpha"]}, [255, 204, 204]),
        (np.uint16([4095, 819, 0, 9]), {"extrasamples": ["unspecified"]}, [255, 51, 0]),
        (np.uint16([13107, 0, 0, 0]), {"photometric": "separated", "extrasamples": []}, [204, 255, 255]),
    ],
)
def test_a_tiffs_fourth_sample(tmp_path, pixel, options, shown):
    assert load_image(save_deep(tmp_path / "a.tif", np.tile(pixel, (5, 5, 1)), **options))[0, 0].tolist() == shown


@pytest.mark.parametrize(
    ("mode", "compression"),
    [("1", "group4"), ("P", "raw"), ("L", "packbits"), ("RGB", "jpeg"), ("YCbCr", "jpeg"), ("LAB", "raw")],
)
def test_everyday_tiffs_load_and_turn(tmp_path, mode, compression):
    picture = Image.fromarray(blobs(0)).convert(mode)
    picture.save(tmp_path / "plain.tif", compression=compression)
    picture.save(tmp_path / "turned.tif", compression=compression, exif=orientation_exif(8))
    with Image.open(tmp_path / "plain.tif") as plain:
        np.testing.assert_allclose(load_image(tmp_path / "turned.tif"), np.rot90(plain.convert("RGB")), atol=2)
    with Image.open(tmp_path / "turned.tif") as turned:
        np.testing.assert_array_equal(as_image(turned), load_image(tmp_path / "turned.tif"))


@pytest.mark.parametrize(("dtype", "model", "cause"), [("c8", "minisblack", "complex numbers"), ("u2", "cfa", "raw")])
def test_a_tiff_that_is_no_picture_is_refused(tmp_path, dtype, model, cause):
    tifffile.imwrite(tmp_path / "a.tif", np.ones((5, 5), dtype), photometric=model)
    with pytest.raises(InputError, match=rf"a\.tif: .*{cause}"):
        load_image(tmp_path / "a.tif")


@pytest.mark.parametrize("suffix", ["avif", "jp2", "tga", "qoi", "pcx", "sgi", "dds", "pnm", "jpe"])
def test_what_pillow_decodes_is_an_image(tmp_path, suffix):
    path = tmp_path / f"a.{suffix}"
    Image.fromarray(blobs(0)).save(path)
    with Image.open(path) as picture:
        np.testing.assert_array_equal(load_image(path), picture.convert("RGB"))
    assert (is_image_file(path), count_pages(path)) == (True, 1)


def test_heic_is_read_or_named(tmp_path, monkeypatch):
    path, heif = tmp_path / "a.HEIC", pillow_heif.from_pillow(Image.new("RGB", (80, 64), (9, 9, 9)))
    heif.add_from_pillow(Image.new("RGB", (96, 64), (200, 200, 200)))
    heif.save(path, primary_index=1, exif=orientation_exif(6).tobytes())
    assert (is_image_file(path), count_pages(path), read_header(path)[:2]) == (True, 2, (96, 64))
    assert load_image(path).shape == (96, 64, 3)
    assert [load_image(path, page).mean() for page in (0, 1)] == pytest.approx([200, 9], abs=3)
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(InputError, match=r"a\.HEIC: .*pip install pillow_heif"):
        load_image(path)


def greys_of(path):
    return [round(load_image(path, page).mean()) for page in range(count_pages(path))]


@pytest.mark.parametrize(
    ("name", "options", "greys"),
    [
        ("a.tif", {}, [10, 120, 240]),
        ("a.gif", {}, [10, 120, 240]),
        ("a.webp", {"lossless": True}, [10, 120, 240]),
        ("a.avif", {"quality": 100}, [10, 120, 240]),
        ("a.png", {}, [10, 120, 240]),
        ("a.png", {"default_image": True}, [120, 240]),
        ("a.jpg", {"format": "MPO"}, [10]),
    ],
)
def test_frames_are_pages_and_previews_are_not(tmp_path, name, options, greys):
    first, *others = (Image.new("RGB", (16, 16), (grey,) * 3) for grey in (10, 120, 240))
    first.save(tmp_path / name, save_all=True, append_images=others, **options)
    assert greys_of(tmp_path / name) == greys
    for page in (-1, len(greys)):
        with pytest.raises(InputError, match=f"ends before page {page}"):
            load_image(tmp_path / name, page)


def test_a_tiffs_thumbnails_are_not_pages(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as tiff:
        for grey, side, reduced in [(1, 2, True), (10, 8, False), (2, 2, True), (20, 6, False)]:
            tiff.write(np.full((side, side), grey, np.uint8), subfiletype=int(reduced))
    assert (greys_of(tmp_path / "a.tif"), read_header(tmp_path / "a.tif")) == ([10, 20], (8, 8, 1))


@pytest.mark.parametrize("truncate", [False, True])
def test_an_imagej_stack_has_every_page(tmp_path, truncate):
    tifffile.imwrite(
        tmp_path / "a.tif", np.uint8([[[grey] * 6] * 6 for grey in (5, 6)]), imagej=True, truncate=truncate
    )
    assert greys_of(tmp_path / "a.tif") == [5, 6]


def test_a_deep_animation_has_pages(tmp_path):
    (tmp_path / "a.png").write_bytes(imagecodecs.apng_encode(np.stack([DEEP, DEEP[::-1]])))
    np.testing.assert_array_equal([load_image(tmp_path / "a.png", page) for page in (0, 1)], [SHOWN, SHOWN[::-1]])


@pytest.mark.parametrize("mode", Image.MODES)
def test_a_pillow_image_of_any_mode(mode):
    deep = mode == "F" or mode.startswith("I")
    picture = Image.new(mode, (3, 2), 700) if deep else Image.new("RGBA", (3, 2), "white")
    if not deep:
        for step in {"La": ["LA"], "RGBa": []}.get(mode, ["RGB"]):
            picture = picture.convert(step)
    np.testing.assert_allclose(as_image(picture.convert(mode)), np.full((2, 3, 3), 255), atol=1)


def test_a_pillow_image_keeps_its_palette_and_transparency():
    picture = Image.fromarray(np.uint8([[0, 1]]))
    picture.putpalette([200, 10, 20, 0, 0, 0])
    picture.info["transparency"] = 1
    assert as_image(picture).tolist() == [[[200, 10, 20], [255, 255, 255]]]


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.ppm"])
def test_a_pillow_image_just_opened_keeps_its_low_bits_and_stays_usable(tmp_path, name):
    with Image.open(save_deep(tmp_path / name, DEEP)) as picture:
        np.testing.assert_array_equal(as_image(picture), SHOWN)
        assert np.asarray(picture).max() in (15, 16)


def test_a_path_is_an_image(tmp_path):
    Image.fromarray(blobs(0)).save(tmp_path / "a.png")
    np.testing.assert_array_equal([as_image(tmp_path / "a.png"), as_image(str(tmp_path / "a.png"))], [blobs(0)] * 2)
    with pytest.raises(InputError, match=r"b\.png: No such file"):
        as_image(tmp_path / "b.png")


def test_reading_a_png_changes_no_warning_filter_and_imports_no_other_decoder(tmp_path):
    Image.fromarray(blobs(0)).save(tmp_path / "a.png")
    code = """
import sys, warnings, numpy
before = list(warnings.filters)
from rcnn_jax import load_image
load_image(sys.argv[1])
assert warnings.filters == before
assert not {"tifffile", "imagecodecs", "pillow_heif"} & set(sys.modules)
"""
    python(code, tmp_path / "a.png")


UPRIGHT = {
    0: lambda a: a,
    1: lambda a: a,
    2: np.fliplr,
    3: lambda a: np.rot90(a, 2),
    4: np.flipud,
    5: lambda a: a.swapaxes(0, 1),
    6: lambda a: np.rot90(a, -1),
    7: lambda a: np.rot90(a, 2).swapaxes(0, 1),
    8: np.rot90,
    99: lambda a: a,
}


@pytest.mark.parametrize("suffix", ["png", "tif", "webp"])
@pytest.mark.parametrize("orientation", UPRIGHT)
def test_exif_orientation(tmp_path, orientation, suffix):
    path = tmp_path / f"a.{suffix}"
    Image.fromarray(blobs(0)).save(path, exif=orientation_exif(orientation), lossless=True)
    with Image.open(path) as picture:
        for _ in range(2):
            np.testing.assert_array_equal(as_image(picture), UPRIGHT[orientation](blobs(0)))
            picture.load()
    np.testing.assert_array_equal(load_image(path), UPRIGHT[orientation](blobs(0)))
    assert read_header(path)[:2] == load_image(path).shape[:2]


@pytest.mark.parametrize("suffix", ["jpg", "avif"])
def test_a_phones_photograph_is_turned(tmp_path, suffix):
    path = tmp_path / f"a.{suffix}"
    Image.fromarray(blobs(0)).save(path, exif=orientation_exif(6))
    assert read_header(path) == (80, 60, 6)
    assert abs(load_image(path) - UPRIGHT[6](blobs(0)).astype(int)).mean() < 12


@pytest.mark.parametrize("samples", [SHOWN, DEEP])
@pytest.mark.parametrize(
    ("exif", "orientation"), [(None, 1), (b"junk", 1), (orientation_exif(6).tobytes().removeprefix(b"Exif\0\0"), 6)]
)
def test_a_pngs_header_decodes_nothing_even_if_exif_follows_the_pixels(
    tmp_path, monkeypatch, samples, exif, orientation
):
    content, path = imagecodecs.png_encode(samples), tmp_path / "a.png"
    path.write_bytes(content[:-12] + (png_chunk(b"eXIf", exif) if exif else b"") + content[-12:])
    np.testing.assert_array_equal(load_image(path), UPRIGHT[orientation](SHOWN))
    monkeypatch.delattr(ImageFile.ImageFile, "load")
    monkeypatch.delattr(Image.Image, "load")
    assert read_header(path) == (*UPRIGHT[orientation](SHOWN).shape[:2], orientation)


@pytest.mark.parametrize("kept", [0, 0.01, 0.5])
@pytest.mark.parametrize("name", ["cut.jpg", "cut.avif", "cut.png", "cut.tif", "cut.ppm"])
def test_truncated_files_are_named(tmp_path, kept, name):
    path = tmp_path / name
    if path.suffix in (".jpg", ".avif"):
        Image.fromarray(blobs(0)).save(path)
    else:
        save_deep(path, blobs(0) * np.uint16(16))
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(InputError, match=name):
        load_image(path)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [13_100, 60_000])
def test_too_many_pixels_are_refused_from_the_header(tmp_path, side):
    header = b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)
    (tmp_path / "a.png").write_bytes(
        b"\x89PNG\r\n\x1a\n\0\0\0\r" + header + struct.pack(">I", zlib.crc32(header)) + b"\0\0\0\0IDAT"
    )
    with pytest.raises(InputError, match="limit of 170,000,000 pixels"):
        load_image(tmp_path / "a.png")


def test_real_files(data):
    for path in (data / "images").glob("*/*.*"):
        image = load_image(path)
        assert (image.dtype, image.shape) == (np.uint8, (*read_header(path)[:2], 3))
        assert image.min() < image.max(), path
    first, *others = (load_image(path).astype(float) for path in sorted((data / "images" / "exif").glob("*.jpg")))
    assert all(abs(other - first).mean() < 5 for other in others)
