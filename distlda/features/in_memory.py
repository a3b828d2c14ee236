"""The features of images that a program holds, computed in its own process and stored nowhere."""

import os
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from PIL import Image

from distlda.descriptors.interface import Encoder
from distlda.errors import DistldaError, UsageError
from distlda.sources import decode
from distlda.storage import files
from distlda.storage.blocks import Block, Frames
from distlda.storage.specs import DescriptorSpec

_BYTES = bytes | bytearray | memoryview


def each_image(images: Any) -> Iterable[Any]:
    """One image stands for a list of one."""
    is_array = isinstance(images, np.ndarray) and images.dtype.kind in "buif" and images.ndim < 4
    is_one = is_array or isinstance(images, str | os.PathLike | _BYTES | Image.Image)
    return [images] if is_one or not isinstance(images, Iterable) else images


def encode_images(
    spec: DescriptorSpec, encoders: Sequence[Encoder], numbered: Sequence[tuple[int, Any]]
) -> list[Block]:
    """The blocks that a store would hold. Each image comes with its number, for an error."""
    sizes = [block.encoding.size for block in spec.blocks if block.encoding]
    pictures = [_pixels(image, number, set(sizes)) for number, image in numbered]
    columns = (
        encode([pixels[size] for pixels in pictures])
        for encode, size in zip(encoders, sizes, strict=True)
    )
    return [
        Frames.of(column) if form == "frames" else np.stack(column)
        for form, column in zip(spec.layout.forms, columns, strict=True)
    ]


def _pixels(image: Any, number: int, sizes: set[tuple[int, int]]) -> dict[Any, np.ndarray]:
    name = str(image) if isinstance(image, str | os.PathLike) else f"Image {number}"
    try:
        if isinstance(image, str | os.PathLike):
            image = files.read(files.to_url(image))
        if isinstance(image, _BYTES):
            return {size: _decoded(bytes(image), size) for size in sizes}
        loaded = image if isinstance(image, Image.Image) else _from_array(image, name)
        loaded.load()
        return {size: np.asarray(decode.fit_image(loaded, size)) for size in sizes}
    except UsageError:
        raise
    except (OSError, ValueError) as error:
        cause = "no such file" if isinstance(error, FileNotFoundError) else error
        raise DistldaError(f"{name} cannot be read: {cause}.") from None


def _decoded(data: bytes, size: tuple[int, int]) -> np.ndarray:
    outcome, reply = decode.answer(data, size, keep_shape=False)
    if outcome != decode.DECODED:
        raise ValueError(reply.decode())
    return np.frombuffer(reply, np.uint8).reshape(size[1], size[0], 3)


def _from_array(image: Any, name: str) -> Image.Image:
    values = np.asarray(image)
    if values.dtype.kind not in "buif":
        raise UsageError(f"{name} is not a path, bytes, a PIL image or an array of numbers.")
    values = values[..., 0] if values.shape[2:] == (1,) else values
    if values.ndim < 2 or values.shape[2:] not in ((), (3,), (4,)) or values.size == 0:
        raise UsageError(
            f"{name} has the shape {values.shape}. Give (height, width), or (height, width, 3) in "
            "the order red, green, blue."
        )
    if values.dtype != np.uint8:
        is_unit = values.dtype.kind in "bf" and values.max() <= 1
        white = 65535 if values.dtype == np.uint16 else 1 if is_unit else 255
        if not 0 <= values.min() <= values.max() <= white:
            raise UsageError(f"{name} has values outside 0 to {white}. Give it unnormalised.")
        values = np.rint(values * (255 / white)).astype(np.uint8)
    return Image.fromarray(values)
