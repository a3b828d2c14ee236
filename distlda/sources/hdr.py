"""HDR photos, whose values follow the PQ or HLG curve of ITU-R BT.2100, brought to sRGB."""

import re
import struct
from typing import NamedTuple

from PIL import Image

# The code points of ITU-T H.273, by which a file names its curve and its primaries.
PQ, HLG = 16, 18
# Linear light in these primaries, to linear light in sRGB's. Others are taken for sRGB's.
_TO_SRGB = {
    9: ((1.6605, -0.5876, -0.0728), (-0.1246, 1.1329, -0.0083), (-0.0182, -0.1006, 1.1187)),  # 2020
    12: ((1.2249, -0.2249, 0.0), (-0.0421, 1.0421, 0.0), (-0.0196, -0.0786, 1.0983)),  # Display P3
}
# The brightness of white paper in an HDR picture, by ITU-R BT.2408, in cd/m².
PAPER_WHITE = 203
# Light up to this share of paper white is kept as it is. What is brighter is squeezed in above it.
KNEE = 0.8


class Encoding(NamedTuple):
    primaries: int
    curve: int


def find_hdr(image: Image.Image, data: bytes) -> Encoding | None:
    """How an HDR image's values are encoded, or None for any other image."""
    found = None
    if nclx := image.info.get("nclx_profile"):
        found = Encoding(nclx["color_primaries"], nclx["transfer_characteristics"])
    elif image.format == "AVIF":
        found = _of_avif(data[: max(0, data.find(b"mdat"))])
    elif image.format == "PNG" and (at := data.find(b"\0\0\0\4cICP", 0, data.find(b"IDAT"))) > 0:
        found = Encoding(*data[at + 8 : at + 10])
    if found is None or found.curve not in (PQ, HLG):
        tag = re.search(rb"cicp\0{4}(.)(.)", image.info.get("icc_profile") or b"", re.DOTALL)
        found = Encoding(ord(tag[1]), ord(tag[2])) if tag else None
    return found if found and found.curve in (PQ, HLG) else None


def _of_avif(header: bytes) -> Encoding | None:
    """Pillow does not pass on AVIF's colour box."""
    # A file with a gain map has a plain picture first, and then describes its HDR version.
    at = header.find(b"colr" if b"tmap" in header else b"colrnclx")
    box = header[at : at + 12]
    return Encoding(*struct.unpack(">8xHH", box)) if len(box) == 12 and b"nclx" in box else None


def hdr_to_srgb(image: Image.Image, encoding: Encoding) -> Image.Image:
    """An image of the mode RGB, as an ordinary screen would show it."""
    import numpy as np  # Most decoders never need it, and start sooner without.

    signal = np.asarray(image, np.float64) / 255
    if encoding.curve == PQ:
        power = signal ** (1 / 78.84375)
        ratio = np.maximum(power - 0.8359375, 0) / (18.8515625 - 18.6875 * power)
        nits = 10_000 * ratio ** (1 / 0.1593017578125)
    else:
        bright = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        scene = np.where(signal <= 0.5, signal**2 / 3, bright)
        # As on the standard's reference screen of 1,000 cd/m².
        nits = 1000 * scene * (scene @ (0.2627, 0.6780, 0.0593))[..., None] ** 0.2
    matrix = np.array(_TO_SRGB.get(encoding.primaries, np.eye(3)))
    light = np.maximum(nits @ matrix.T / PAPER_WHITE, 0)
    # One factor for a pixel's three channels keeps its hue.
    peak = np.maximum(light.max(axis=-1, keepdims=True), KNEE)
    light *= (1 - (1 - KNEE) ** 2 / (peak + 1 - 2 * KNEE)) / peak
    srgb = np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
    return Image.fromarray(np.rint(255 * srgb).astype(np.uint8))
