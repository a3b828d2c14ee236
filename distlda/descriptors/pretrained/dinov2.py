"""DINOv2's checkpoint, as the `transformers` library lays it out, read into a `Transformer`."""

import math
from typing import Any

import numpy as np
import safetensors.numpy

from distlda.descriptors.pretrained.vit import Affine, Layer, Transformer, build_graph
from distlda.descriptors.pretrained.weights import Weights, read_weights
from distlda.errors import DistldaError

REPOSITORY = "facebook/dinov2-small"
# 196 pixels a side: a third faster than 224, for 0.003 of cross-validated mAP.
GRID = 14
# Raise this with any change that alters the features, so that old and new are never mixed.
RECIPE = 1
_MEAN = np.array([0.485, 0.456, 0.406])
_DEVIATION = np.array([0.229, 0.224, 0.225])


def identify(weights_folder: str | None, settings: object = None) -> dict[str, Any]:
    return _identity(read_weights(REPOSITORY, weights_folder))


def build(weights_folder: str | None, settings: object = None) -> tuple[dict[str, Any], bytes]:
    weights = read_weights(REPOSITORY, weights_folder)
    return _identity(weights), build_graph(read_transformer(weights))


def _identity(weights: Weights) -> dict[str, Any]:
    config = weights.config
    if config.get("model_type") != "dinov2" or config.get("use_swiglu_ffn"):
        raise DistldaError(f"{weights.origin} is not DINOv2 small, base or large. Check --weights.")
    return {
        "name": "dinov2",
        "recipe": RECIPE,
        "weights": weights.digest,
        "size": [GRID * config["patch_size"]] * 2,
        "shape": [2 * config["hidden_size"]],
        "dtype": "float32",
    }


def read_transformer(weights: Weights) -> Transformer:
    config = weights.config
    try:
        tensors = safetensors.numpy.load(weights.safetensors)
        return _transformer({name: t.astype(np.float64) for name, t in tensors.items()}, config)
    except (safetensors.SafetensorError, KeyError) as error:
        raise DistldaError(
            f"The weights in {weights.origin} are incomplete ({error}). Download them again."
        ) from None


def _transformer(tensors: dict[str, np.ndarray], config: dict[str, Any]) -> Transformer:
    def linear(name: str) -> Affine:
        return Affine(tensors[f"{name}.weight"].T, tensors[f"{name}.bias"])

    def norm(name: str) -> Affine:
        return Affine(np.diag(tensors[f"{name}.weight"]), tensors[f"{name}.bias"])

    def layer(at: str) -> Layer:
        gains = [np.diag(tensors[f"{at}.layer_scale{i}.lambda1"]) for i in (1, 2)]
        return Layer(
            attention_norm=norm(f"{at}.norm1"),
            query=linear(f"{at}.attention.attention.query"),
            key=linear(f"{at}.attention.attention.key"),
            value=linear(f"{at}.attention.attention.value"),
            attention_out=linear(f"{at}.attention.output.dense").times(gains[0]),
            mlp_norm=norm(f"{at}.norm2"),
            mlp_in=linear(f"{at}.mlp.fc1"),
            mlp_out=linear(f"{at}.mlp.fc2").times(gains[1]),
        )

    positions = tensors["embeddings.position_embeddings"][0]
    kernel = tensors["embeddings.patch_embeddings.projection.weight"].transpose(2, 3, 1, 0)
    # Scaling the pixels is linear, so it moves into the patch embedding.
    matrix = (kernel / (255 * _DEVIATION[:, None])).reshape(-1, kernel.shape[-1])
    bias = tensors["embeddings.patch_embeddings.projection.bias"]
    bias = bias - np.einsum("hwcd,c->d", kernel, _MEAN / _DEVIATION)
    return Transformer(
        patch=config["patch_size"],
        grid=GRID,
        embed=Affine(matrix, bias + _resize_positions(positions[1:], GRID)),
        class_token=tensors["embeddings.cls_token"].ravel() + positions[0],
        layers=[layer(f"encoder.layer.{i}") for i in range(config["num_hidden_layers"])],
        final_norm=norm("layernorm"),
        heads=config["num_attention_heads"],
        epsilon=config["layer_norm_eps"],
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
