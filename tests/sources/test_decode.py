import io
import random
import struct
import subprocess
import sys
import zlib
from unittest.mock import Mock

import cv2
import numpy as np
import pillow_heif
import pillow_jxl  # noqa: F401
import pytest
from PIL import Image, ImageCms, ImageOps

from distlda.commands.drawing import draw_picture
from distlda.sources import decode, decoder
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


def heic(turn=False):
    stream, exif = io.BytesIO(), Image.Exif()
    exif[0x0112] = 6 if turn else 1
    picture = PICTURE.transpose(Image.Transpose.ROTATE_90) if turn else PICTURE
    heif = pillow_heif.from_bytes("RGB", picture.size, picture.tobytes())
    heif.save(stream, quality=95, chroma=444, exif=exif.tobytes())
    return stream.getvalue()


def dng():
    """Black sensor values, and a JPEG preview that is lying on its side."""
    preview = saved(PICTURE.transpose(Image.Transpose.ROTATE_90), "JPEG", quality=95)
    sensor, start = bytes(2 * 64 * 64), 1024

    def directory(fields):
        entries = (struct.pack("<HHII", tag, *value) for tag, value in sorted(fields.items()))
        return (struct.pack("<H", len(fields)) + b"".join(entries) + bytes(4)).ljust(504, b"\0")

    def longs(**fields):
        return {int(name[1:]): (4, 1, value) for name, value in fields.items()}

    first = longs(t254=1, t256=120, t257=200, t273=start, t279=len(preview), t330=512)
    first |= {258: (3, 1, 8), 259: (3, 1, 7), 262: (3, 1, 6), 274: (3, 1, 6), 277: (3, 1, 3)}
    first |= {271: (2, 4, int.from_bytes(b"Any\0", "little")), 50706: (1, 4, 0x0401)}
    raw = longs(t254=0, t256=64, t257=64, t273=start + len(preview), t278=64, t279=len(sensor))
    raw |= {258: (3, 1, 16), 259: (3, 1, 1), 262: (3, 1, 32803), 277: (3, 1, 1)}
    raw |= {33421: (3, 2, 0x20002), 33422: (1, 4, 0x02010100)}
    return (
        (b"II*\0\x08\0\0\0" + directory(first) + directory(raw)).ljust(start, b"\0")
        + preview
        + sensor
    )


def psd():
    header = struct.pack(">4sH6xHIIHH", b"8BPS", 1, 3, PICTURE.height, PICTURE.width, 8, 3)
    return header + bytes(14) + b"".join(band.tobytes() for band in PICTURE.split())


def jxl():
    return saved(PICTURE, "JXL", lossless=True, effort=1)


WRITABLE = [kind for kind in decode.FORMATS if kind != "PSD"]


def with_swapped_primaries():
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    profile = profile.replace(b"rXYZ", b"????").replace(b"bXYZ", b"rXYZ").replace(b"????", b"bXYZ")
    return saved(Image.merge("RGB", PICTURE.split()[::-1]), icc_profile=profile)


@pytest.mark.parametrize(
    "make",
    [
        *(lambda kind=kind: saved(PICTURE, kind) for kind in WRITABLE),
        psd,
        jxl,
        lambda: saved(PICTURE, "JXL", lossless=True, effort=1, use_container=True),
        lambda: saved(PICTURE, "JPEG2000", no_jp2=True),
        lambda: saved(PICTURE, "MPO", append_images=[Image.new("RGB", (9, 9))], save_all=True),
        turned,
        heic,
        lambda: heic(turn=True),
        dng,
        lambda: cv2.imencode(
            ".tiff",
            np.asarray(PICTURE, np.float32)[..., ::-1] / 255,
            [cv2.IMWRITE_TIFF_COMPRESSION, 1],
        )[1].tobytes(),
        *(
            lambda kind=kind: cv2.imencode(kind, np.asarray(PICTURE, np.uint16)[..., ::-1] * 257)[
                1
            ].tobytes()
            for kind in (".png", ".tiff")
        ),
        lambda: saved(PICTURE.resize((3001, 2003)).convert("RGBA"), compress_level=1),
        lambda: saved(PICTURE.resize((60_000, 120)), "JPEG"),
        lambda: saved(PICTURE, "TIFF", append_images=[Image.new("RGB", (9, 9))], save_all=True),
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


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_agrees_with_pillow(kind, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    data = saved(PICTURE, kind, exif=exif)
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
    assert np.abs(pixels(data) - pixels(saved(upright))).mean() < 0.5


@pytest.mark.parametrize(
    "make", [heic, dng, psd, jxl, *(lambda k=k: saved(PICTURE, k) for k in WRITABLE)]
)
def test_a_truncated_file_is_refused(make):
    data = make()
    with pytest.raises(BadImageError) as refusal:
        pixels(data[: min(len(data) // 2, 3000)])
    assert refusal.value.permanent


def test_a_time_out_says_nothing_about_the_file():
    data = saved(Image.new("RGB", (3000, 3000)), compress_level=1)
    with pytest.raises(BadImageError, match="took more than") as refusal:
        decode_pixels(data, (56, 56), 0.001)
    assert not refusal.value.permanent
    assert pixels(data).max() == 0


def test_a_killed_decoder_says_nothing_about_the_file(monkeypatch):
    ask = decoder._Decoder.ask

    def killed_first(self, *request):
        self._process.kill()
        self._process.wait()
        return ask(self, *request)

    monkeypatch.setattr(decoder._Decoder, "ask", killed_first)
    with pytest.raises(BadImageError, match="killed") as refusal:
        pixels(saved(PICTURE))
    assert not refusal.value.permanent


@pytest.mark.parametrize("error", [MemoryError(), OSError("out of memory when reading image file")])
def test_a_lack_of_memory_may_pass(monkeypatch, error):
    monkeypatch.setattr(decode, "_shrink", Mock(side_effect=error))
    assert decode.answer(saved(PICTURE), (8, 8), False)[0] == decode.PASSING_TROUBLE


@pytest.mark.parametrize(("module", "make"), [("rawpy", dng), ("pillow_jxl", jxl)])
def test_a_missing_extra_may_pass(monkeypatch, module, make):
    monkeypatch.setitem(sys.modules, module, None)
    outcome, cause = decode.answer(make(), (8, 8), False)
    assert (outcome, b"needs the extra" in cause) == (decode.PASSING_TROUBLE, True)


def hdr_signal(colour, curve, brightness=1):
    """An sRGB colour in BT.2020's primaries, by the forward curves of BT.2100."""
    light = ((np.array(colour) / 255 + 0.055) / 1.055) ** 2.4
    to_2020 = [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]]
    nits = 203 * brightness * (to_2020 @ light)
    if curve == 16:
        power = (nits / 10_000) ** (2610 / 16384)
        signal = ((3424 + 2413 * 32 * power) / (4096 + 2392 * 32 * power)) ** (2523 / 32)
    else:
        scene = nits / 1000 * (nits @ [0.2627, 0.678, 0.0593] / 1000) ** (-1 / 6)
        high = 0.17883277 * np.log(np.maximum(12 * scene, 1) - 0.28466892) + 0.55991073
        signal = np.where(scene <= 1 / 12, np.sqrt(3 * scene), high)
    return np.tile(signal, (64, 64, 1))


def hdr_file(kind, signal, curve):
    eight_bits = Image.fromarray(np.rint(255 * signal).astype(np.uint8))
    if kind == "HEIF":
        stream, values = io.BytesIO(), np.rint(65535 * signal).astype(np.uint16).tobytes()
        codes = {"color_primaries": 9, "transfer_characteristics": curve, "matrix_coefficients": 9}
        pillow_heif.from_bytes("RGB;16", (64, 64), values).save(stream, quality=95, **codes)
        return stream.getvalue()
    if kind == "AVIF":
        data = saved(eight_bits, kind, quality=100)
        at = data.index(b"colrnclx") + 8
        return data[:at] + struct.pack(">HH", 9, curve) + data[at + 4 :]
    if kind == "TIFF":
        return saved(eight_bits, kind, icc_profile=b"cicp" + bytes([0, 0, 0, 0, 9, curve, 0, 1]))
    data, chunk = saved(eight_bits), b"cICP" + bytes([9, curve, 0, 1])
    return data[:33] + struct.pack(">I8sI", 4, chunk, zlib.crc32(chunk)) + data[33:]


@pytest.mark.parametrize("kind", ["HEIF", "AVIF", "PNG", "TIFF"])
@pytest.mark.parametrize("curve", [16, 18])
@pytest.mark.parametrize("colour", [(200, 60, 40), (90, 140, 210)])
def test_an_hdr_photo_keeps_its_colours(kind, curve, colour):
    found = pixels(hdr_file(kind, hdr_signal(colour, curve), curve))
    # The curve is read in eight bits, and one step of PQ moves a weak channel by about seven.
    np.testing.assert_allclose(found.mean(axis=(0, 1)), colour, atol=9)


def test_hdr_highlights_stay_apart():
    files = [hdr_file("PNG", hdr_signal((255, 255, 255), 16, times), 16) for times in (1, 2, 8)]
    paper, bright, sun = (pixels(data).mean() for data in files)
    assert 235 < paper < bright < sun


@pytest.mark.slow
def test_a_200_megapixel_photo_is_decoded_in_little_memory(tmp_path):
    PICTURE.resize((16_320, 12_240), Image.Resampling.NEAREST).save(tmp_path / "large.jpg")
    limit = "import resource; resource.setrlimit(resource.RLIMIT_DATA, (2**28, 2**28))"
    script = f"{limit}; from distlda.sources import decode; decode.Image.MAX_IMAGE_PIXELS = None; "
    script += f"data = open({str(tmp_path / 'large.jpg')!r}, 'rb').read(); "
    script += f"decode.decode(data, (56, 56)).save({str(tmp_path / 'small.png')!r})"
    subprocess.run([sys.executable, "-c", script], check=True)
    assert np.abs(pixels((tmp_path / "small.png").read_bytes()) - pixels(saved(PICTURE))).mean() < 3
