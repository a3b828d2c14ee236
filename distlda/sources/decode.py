"""Bytes to upright sRGB pixels. Run as a program, this is the process behind `decoder.Decoder`."""

import faulthandler
import io
import os
import signal
import struct
import sys
import warnings

from PIL import Image, ImageCms, ImageOps, UnidentifiedImageError

MAX_PIXELS = 300_000_000
# Pillow's other formats include some that start outside programs.
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF")
REQUEST = struct.Struct("<IIdQ")  # width, height, seconds allowed, bytes that follow
REPLY = struct.Struct("<?Q")  # whether pixels or a cause follow, and how many bytes


def decode(data: bytes, size: tuple[int, int]) -> Image.Image:
    """The first frame, squeezed to `size` (width, height) with nothing cropped."""
    if not data:
        raise ValueError("the file is empty")
    image: Image.Image = Image.open(io.BytesIO(data), formats=FORMATS)
    if image.width * image.height > MAX_PIXELS:
        raise ValueError(
            f"{image.width} x {image.height} is past the limit of {MAX_PIXELS:,} pixels"
        )
    # A JPEG can be decoded at down to 1/8 scale. Twice the target keeps the result sharp.
    image.draft(None, (2 * max(size), 2 * max(size)))
    profile = image.info.get("icc_profile")
    ImageOps.exif_transpose(image, in_place=True)
    image = _to_eight_bits(image)
    if image.has_transparency_data:
        image = image.convert("RGBA")
    elif image.mode not in ("RGB", "L", "CMYK"):
        image = image.convert("RGB")
    image = image.resize(size, Image.Resampling.BICUBIC, reducing_gap=3.0)
    if image.mode == "RGBA":
        image = Image.alpha_composite(Image.new("RGBA", size, "white"), image).convert("RGB")
    return _to_srgb(image, profile)


def _to_eight_bits(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips at 255, which turns deep images white."""
    if image.mode != "F" and not image.mode.startswith("I"):
        return image
    sixteen_bits = image.mode.startswith("I;16")
    image = image.convert("F")
    peak = float(image.getextrema()[1])  # type: ignore[arg-type]
    white = 65535 if sixteen_bits else next((w for w in (1, 255, 65535) if peak <= w * 1.5), peak)
    return image.point(lambda value: value * (255 / white) + 0.5).convert("L")


def _to_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    if profile:
        try:
            source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
            srgb = ImageCms.createProfile("sRGB")
            image = ImageCms.profileToProfile(image, source, srgb, outputMode="RGB") or image
        except (ImageCms.PyCMSError, OSError):
            pass  # Viewers, too, show the picture without a profile that does not fit it.
    return image.convert("RGB")


def serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    warnings.simplefilter("ignore")
    Image.MAX_IMAGE_PIXELS = None
    requests, replies = sys.stdin.buffer, os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # A codec that prints must not corrupt a reply.
    replies.write(REPLY.pack(True, 0))
    replies.flush()
    while len(header := requests.read(REQUEST.size)) == REQUEST.size:
        width, height, seconds, length = REQUEST.unpack(header)
        data = requests.read(length)
        # This watchdog is a C thread, so it ends the process even if a codec holds the GIL.
        faulthandler.dump_traceback_later(seconds, exit=True)
        try:
            decoded, reply = True, decode(data, (width, height)).tobytes()
        except UnidentifiedImageError:
            decoded, reply = (
                False,
                f"not a {', '.join(FORMATS[:-1])} or {FORMATS[-1]} image".encode(),
            )
        except Exception as error:
            decoded, reply = False, (str(error) or type(error).__name__).encode()
        faulthandler.cancel_dump_traceback_later()
        replies.write(REPLY.pack(decoded, len(reply)) + reply)
        replies.flush()


if __name__ == "__main__":
    serve()
