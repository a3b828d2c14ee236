"""Bytes to upright sRGB pixels. `serve` is the process that `decoder.py` talks to."""

import faulthandler
import functools
import io
import os
import re
import signal
import struct
import sys
import warnings
from typing import IO, Any

from PIL import Image, ImageOps, UnidentifiedImageError

from distlda.sources.hdr import find_hdr, hdr_to_srgb

MAX_PIXELS = 300_000_000
# Pillow's other formats include some that start outside programs.
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "JPEG2000", "PSD")
REQUEST = struct.Struct(
    "<II?dQ"
)  # width, height, whether to keep the shape, seconds allowed, bytes that follow
REPLY = struct.Struct("<BQ")  # the outcome, and how many bytes of pixels or of a cause follow
DECODED, BAD_FILE, PASSING_TROUBLE = range(3)
# A JPEG is decoded at down to 1/8 scale, while that leaves this many times the target's size.
SHARPNESS = 1.5
BAND_PIXELS = 4_000_000
# TIFF's fields.
_KIND, _WIDTH, _HEIGHT, _PHOTOMETRIC, _ORIENTATION, _SUB_IMAGES = 254, 256, 257, 262, 274, 330
_DNG_VERSION, _COLOUR_FILTER_ARRAY = 50706, 32803
_TURNS = {
    2: "FLIP_LEFT_RIGHT",
    3: "ROTATE_180",
    4: "FLIP_TOP_BOTTOM",
    5: "TRANSPOSE",
    6: "ROTATE_270",
    7: "TRANSVERSE",
    8: "ROTATE_90",
}
# LibRaw's codes for a turn, as EXIF's.
_RAW_TURNS = {0: 1, 1: 2, 3: 3, 2: 4, 4: 5, 6: 6, 7: 7, 5: 8}
_RAW_STARTS = (b"FUJIFILM", b"IIRO", b"IIRS", b"MMOR", b"IIU\0")
# Codecs report a failed allocation in their own words, and not as a MemoryError.
_NO_MEMORY = re.compile("memory|alloc|could not create decoder", re.IGNORECASE)
_JXL_STARTS = (b"\xff\x0a", b"\0\0\0\x0cJXL ")
TIFF_STARTS = (b"II*\0", b"MM\0*")


def decode(data: bytes, size: tuple[int, int], keep_shape: bool = False) -> Image.Image:
    """The first frame, squeezed to `size` (width, height) with nothing cropped."""
    if not data:
        raise ValueError("the file is empty")
    image, orientation = _open(data)
    _check_size(*image.size)
    image.draft(None, (int(SHARPNESS * max(size)),) * 2)
    image.load()
    return fit_image(image, size, keep_shape, orientation, find_hdr(image, data))


def fit_image(
    image: Image.Image,
    size: tuple[int, int],
    keep_shape: bool = False,
    orientation: int | None = None,
    hdr: Any = None,
) -> Image.Image:
    """A loaded image, upright, in sRGB and at `size`. The image itself is left as it is."""
    profile = image.info.get("icc_profile")
    # Read after loading, at which Pillow turns a TIFF by itself.
    turn = _TURNS.get(orientation or _orientation(image))
    sideways = turn is not None and "FLIP" not in turn and turn != "ROTATE_180"
    inner = size[::-1] if sideways else size
    if keep_shape:
        scale = min(inner[0] / image.width, inner[1] / image.height)
        inner = (max(1, int(scale * image.width)), max(1, int(scale * image.height)))
    image = _shrink(image, inner)
    if turn:
        image = image.transpose(Image.Transpose[turn])
    if hdr:
        shown, profile = hdr_to_srgb(image.convert("RGB"), hdr), None
        if image.mode == "RGBA":
            shown.putalpha(image.getchannel("A"))
        image = shown
    if image.mode == "RGBA":
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
    image = _to_srgb(image, profile)
    return ImageOps.pad(image, size, color="white") if keep_shape else image


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise ValueError(f"{width} x {height} is past the limit of {MAX_PIXELS:,} pixels")


def _orientation(image: Image.Image) -> Any:
    try:
        return image.getexif().get(_ORIENTATION)
    except (SyntaxError, ValueError, struct.error):
        return None  # Broken EXIF does not spoil the picture.


def _open(data: bytes) -> tuple[Image.Image, int | None]:
    """By content, whatever the extension. Also the orientation, where the image lacks it."""
    fields = tiff_fields(io.BytesIO(data)) if data.startswith(TIFF_STARTS) else {}
    if _is_raw(data, fields):
        return _raw_preview(data)
    formats: tuple[str, ...] = FORMATS
    if data[4:8] == b"ftyp" and b"avif" not in data[8:40]:
        formats = (_heif_format(), "AVIF")
    elif data.startswith(_JXL_STARTS):
        formats = (_jxl_format(),)
    elif data[8:12] == b"WEBP" and int.from_bytes(data[4:8], "little") + 8 > len(data):
        # Pillow reports a cut WebP and a lack of memory in the same words.
        raise ValueError("the WebP file is truncated")
    try:
        return Image.open(io.BytesIO(data), formats=formats), None
    except UnidentifiedImageError:
        if not fields:
            raise
    return _deep_tiff(data, fields), 1


def _is_raw(data: bytes, fields: Any) -> bool:
    """Most RAW files are TIFFs whose first image is a thumbnail, or the sensor's own values."""
    if not fields:
        return data.startswith(_RAW_STARTS) or data[4:12] == b"ftypcrx "
    is_elsewhere = _SUB_IMAGES in fields and (fields.get(_KIND) == 1 or _WIDTH not in fields)
    is_mosaic = fields.get(_PHOTOMETRIC) == _COLOUR_FILTER_ARRAY
    return is_elsewhere or is_mosaic or _DNG_VERSION in fields or data[8:10] == b"CR"


def tiff_fields(stream: IO[bytes]) -> Any:
    """Those of the first image, even of one that Pillow cannot decode."""
    from PIL.TiffImagePlugin import ImageFileDirectory_v2

    fields = ImageFileDirectory_v2(stream.read(8).ljust(8))
    stream.seek(fields.next)
    fields.load(stream)
    return fields


@functools.cache
def _heif_format() -> str:
    import pillow_heif

    pillow_heif.register_heif_opener(thumbnails=False, decode_threads=1)
    return "HEIF"


def _jxl_format() -> str:
    try:
        import pillow_jxl  # noqa: F401
    except ImportError:
        raise ImportError("a JPEG XL file needs the extra 'jxl'") from None
    return "JXL"


def _raw_preview(data: bytes) -> tuple[Image.Image, int | None]:
    try:
        import rawpy
    except ImportError:
        raise ImportError("a camera RAW file needs the extra 'raw'") from None
    try:
        with rawpy.imread(io.BytesIO(data)) as raw:
            orientation, preview = _RAW_TURNS.get(raw.sizes.flip), raw.extract_thumb()
    except rawpy.LibRawError as error:
        raise ValueError(f"the RAW file has no preview to read ({type(error).__name__})") from None
    if isinstance(preview.data, bytes):
        return Image.open(io.BytesIO(preview.data), formats=("JPEG",)), orientation
    return Image.fromarray(preview.data.squeeze()), orientation


def _deep_tiff(data: bytes, fields: Any) -> Image.Image:
    """Pillow has no mode for colour in floats. OpenCV reads those, and turns them upright."""
    import cv2
    import numpy as np

    _check_size(fields.get(_WIDTH, 0), fields.get(_HEIGHT, 0))
    values: Any = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    if values is None:
        raise ValueError("the TIFF is truncated, or of a kind that cannot be read")
    values = np.nan_to_num(np.atleast_3d(values), copy=False, posinf=0).clip(0, None)
    white = 65535 if values.dtype == np.uint16 else _white(float(values.max()))
    channels = [[0], [0, 1], [2, 1, 0], [2, 1, 0, 3]][values.shape[2] - 1]
    eight_bits = np.atleast_3d(cv2.convertScaleAbs(values, alpha=255 / white))[..., channels]
    return Image.fromarray(eight_bits[..., 0] if len(channels) == 1 else eight_bits)


def _white(peak: float) -> float:
    return next((white for white in (1, 255, 65535) if peak <= white * 1.5), peak)


def _shrink(image: Image.Image, size: tuple[int, int]) -> Image.Image:
    """As L, RGB, RGBA or CMYK. A large image is converted in bands, so it is never copied whole."""
    white = None
    if image.mode == "F" or image.mode.startswith("I"):
        white = 65535 if image.mode.startswith("I;16") else _white(image.getextrema()[1])  # type: ignore[arg-type]
    if image.width * image.height <= BAND_PIXELS:
        return _plain(image, white).resize(size, Image.Resampling.BICUBIC, reducing_gap=3.0)
    across, down = (max(1, have // (3 * want)) for have, want in zip(image.size, size, strict=True))
    step = down * max(1, BAND_PIXELS // (down * image.width))
    reduced = None
    for top in range(0, image.height, step):
        band = image.crop((0, top, image.width, min(image.height, top + step)))
        band = _plain(band, white).reduce((across, down))
        reduced = reduced or Image.new(band.mode, (band.width, -(-image.height // down)))
        reduced.paste(band, (0, top // down))
    assert reduced is not None
    box = (0, 0, image.width / across, image.height / down)
    return reduced.resize(size, Image.Resampling.BICUBIC, box)


def _plain(image: Image.Image, white: float | None) -> Image.Image:
    if white is not None:
        # Pillow's own conversion clips at 255, which turns deep images white.
        return image.convert("F").point(lambda value: value * (255 / white) + 0.5).convert("L")
    if image.has_transparency_data:
        return image.convert("RGBA")
    return image if image.mode in ("RGB", "L", "CMYK") else image.convert("RGB")


def _to_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    transform = _colour_transform(profile, image.mode) if profile else None
    return transform.apply(image) if transform else image.convert("RGB")


@functools.lru_cache(maxsize=16)
def _colour_transform(profile: bytes, mode: str) -> Any:
    """Kept, because a camera gives every photo the same profile."""
    from PIL import ImageCms

    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        return ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    except (ImageCms.PyCMSError, OSError):
        return None  # Viewers, too, show the picture without a profile that does not fit it.


def answer(data: bytes, size: tuple[int, int], keep_shape: bool) -> tuple[int, bytes]:
    """The outcome, and the pixels or the cause."""
    try:
        return DECODED, decode(data, size, keep_shape).tobytes()
    except UnidentifiedImageError:
        return BAD_FILE, f"not a {', '.join(FORMATS)}, JXL or HEIC image".encode()
    except Exception as error:
        cause = str(error) or type(error).__name__
        may_pass = isinstance(error, MemoryError | ImportError) or _NO_MEMORY.search(cause)
        return PASSING_TROUBLE if may_pass else BAD_FILE, cause.encode(errors="replace")


def serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    warnings.simplefilter("ignore")
    Image.MAX_IMAGE_PIXELS = None
    requests, replies = sys.stdin.buffer, os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # A codec that prints must not corrupt a reply.
    replies.write(REPLY.pack(DECODED, 0))
    replies.flush()
    while len(header := requests.read(REQUEST.size)) == REQUEST.size:
        width, height, keep_shape, seconds, length = REQUEST.unpack(header)
        data = requests.read(length)
        # This watchdog is a C thread, so it ends the process even if a codec holds the GIL.
        faulthandler.dump_traceback_later(seconds, exit=True)
        outcome, reply = answer(data, (width, height), keep_shape)
        faulthandler.cancel_dump_traceback_later()
        replies.write(REPLY.pack(outcome, len(reply)) + reply)
        replies.flush()
