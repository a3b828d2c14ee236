import io
import random

import numpy as np
import pytest
from PIL import Image, ImageCms

from distlda.pipeline.drawing import draw_picture
from distlda.sources import decode
from distlda.sources.decoder import BadImageError, decode_pixels

PICTURE = draw_picture(random.Random(1))[0].resize((200, 120))
GREY = np.asarray(PICTURE.convert("L"))


def saved(image, kind="PNG", **options):
    stream = io.BytesIO()
    image.save(stream, kind, **options)
    return stream.getvalue()


def pixels(data):
    return decode_pixels(data, (56, 56), 60).astype(float)


def turned():
    exif = Image.Exif()
    exif[0x0112] = 6
    return saved(PICTURE.transpose(Image.Transpose.ROTATE_90), "JPEG", exif=exif, quality=95)


def with_swapped_primaries():
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    profile = profile.replace(b"rXYZ", b"????").replace(b"bXYZ", b"rXYZ").replace(b"????", b"bXYZ")
    return saved(Image.merge("RGB", PICTURE.split()[::-1]), icc_profile=profile)


@pytest.mark.parametrize(
    "make",
    [
        *(lambda kind=kind: saved(PICTURE, kind) for kind in decode.FORMATS),
        turned,
        with_swapped_primaries,
        lambda: saved(PICTURE.convert("CMYK"), "JPEG", quality=95),
        lambda: saved(PICTURE.resize((4000, 2400)), "JPEG"),
        lambda: saved(
            PICTURE, "GIF", append_images=[Image.new("RGB", PICTURE.size)], save_all=True
        ),
    ],
)
def test_one_picture_however_it_was_saved(make):
    assert np.abs(pixels(make()) - pixels(saved(PICTURE))).mean() < 3


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        (GREY.astype(np.uint16) * 257, "PNG"),
        (GREY.astype(">u2") * np.array(257, ">u2"), "TIFF"),
        (GREY.astype(np.int32) * 257, "TIFF"),
        (GREY.astype(np.float32) / 255, "TIFF"),
    ],
)
def test_deep_pixels_keep_their_tones(values, kind):
    found = pixels(saved(Image.fromarray(values), kind))
    np.testing.assert_allclose(found, pixels(saved(Image.fromarray(GREY))), atol=1)


@pytest.mark.parametrize(
    ("mode", "options"), [("RGBA", {}), ("LA", {}), ("P", {"transparency": 0})]
)
def test_transparency_is_shown_on_white(mode, options):
    assert pixels(saved(Image.new(mode, (1, 1)), **options)).min() == 255


def test_a_picture_past_the_limit_is_refused_from_its_header():
    header = bytearray(saved(Image.new("L", (1, 1)), "BMP"))
    header[18:26] = (40_000).to_bytes(4, "little") * 2
    with pytest.raises(BadImageError, match="40000 x 40000 is past the limit"):
        pixels(bytes(header))
