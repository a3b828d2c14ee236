"""DINOv2's checkpoint, read into a `VisionTower`."""

import math
from typing import Any

import numpy as np

from distlda.descriptors.pretrained.tensor_file import TensorFile
from distlda.descriptors.pretrained.tensors import Tensors
from distlda.descriptors.pretrained.transformer import Layer, Transformer, VisionTower

SUPPORTED = "DINOv2 small, base or large"
# 196 pixels a side: a third faster than 224, for 0.003 of cross-validated mAP.
GRID = 14
_MEAN = np.array([0.485, 0.456, 0.406])
_DEVIATION = np.array([0.229, 0.224, 0.225])


def sizes(config: dict[str, Any]) -> tuple[int, int, int] | None:
    """A patch's side, the usual patches along a side and a token's width. None if not DINOv2."""
    if config.get("model_type") != "dinov2" or config.get("use_swiglu_ffn"):
        return None
    return config["patch_size"], GRID, config["hidden_size"]


def read_vision(file: TensorFile, config: dict[str, Any], grid: int) -> VisionTower:
    tensors = Tensors(file.tensors(lambda name: True))

    def layer(at: str) -> Layer:
        gains = [np.diag(tensors[f"{at}.layer_scale{i}.lambda1"]) for i in (1, 2)]
        return Layer(
            attention_norm=tensors.norm(f"{at}.norm1"),
            query=tensors.linear(f"{at}.attention.attention.query"),
            key=tensors.linear(f"{at}.attention.attention.key"),
            value=tensors.linear(f"{at}.attention.attention.value"),
            attention_out=tensors.linear(f"{at}.attention.output.dense").times(gains[0]),
            mlp_norm=tensors.norm(f"{at}.norm2"),
            mlp_in=tensors.linear(f"{at}.mlp.fc1"),
            mlp_out=tensors.linear(f"{at}.mlp.fc2").times(gains[1]),
        )

    positions = tensors["embeddings.position_embeddings"][0]
    return VisionTower(
        patch=config["patch_size"],
        grid=grid,
        embed=tensors.patch_embedding(
            "embeddings.patch_embeddings.projection",
            _MEAN,
            _DEVIATION,
            _resize_positions(positions[1:], grid),
        ),
        summary=tensors["embeddings.cls_token"].ravel() + positions[0],
        body=Transformer(
            layers=[layer(f"encoder.layer.{i}") for i in range(config["num_hidden_layers"])],
            final_norm=tensors.norm("layernorm"),
            heads=config["num_attention_heads"],
            epsilon=config["layer_norm_eps"],
            activation="Gelu",
        ),
    )


def _resize_positions(positions: np.ndarray, grid: int) -> np.ndarray:
    """PyTorch's bicubic interpolation (Keys' kernel at a = -0.75, edges repeated, no smoothing)."""
    side = math.isqrt(len(positions))
    centres = (np.arange(grid) + 0.5) * side / grid - 0.5
    taps = np.floor(centres)[:, None] + np.arange(-1, 3)
    t = np.abs(centres[:, None] - taps)
    weights = np.where(t <= 1, (1.25 * t - 2.25) * t * t + 1, -0.75 * (((t - 5) * t + 8) * t - 4))
    resize = np.einsum("gt,gts->gs", weights, np.eye(side)[taps.clip(0, side - 1).astype(int)])
    return np.kron(resize, resize) @ positions
