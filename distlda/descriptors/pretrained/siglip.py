"""The two towers of a SigLIP or a SigLIP 2, read from its checkpoint."""

import math
from typing import Any

import numpy as np

from distlda.descriptors.pretrained.tensor_file import TensorFile
from distlda.descriptors.pretrained.tensors import Tensors
from distlda.descriptors.pretrained.transformer import (
    Affine,
    Layer,
    PoolingHead,
    TextTower,
    Transformer,
    VisionTower,
)

SUPPORTED = "SigLIP at a fixed resolution"
WORD_TABLE = "text_model.embeddings.token_embedding.weight"
# A saved configuration leaves out whatever has the default of transformers' `SiglipConfig`.
_DEFAULTS = {
    "hidden_size": 768,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "image_size": 224,
    "patch_size": 16,
    "layer_norm_eps": 1e-6,
}
_HALF = np.full(3, 0.5)


def _vision(config: dict[str, Any]) -> dict[str, Any]:
    return _DEFAULTS | config.get("vision_config", config)


def sizes(config: dict[str, Any]) -> tuple[int, int, int] | None:
    """A patch's side, the usual patches along a side and a token's width. None if not SigLIP."""
    if config.get("model_type") not in ("siglip", "siglip_vision_model"):
        return None
    vision = _vision(config)
    return vision["patch_size"], vision["image_size"] // vision["patch_size"], vision["hidden_size"]


def text_length(config: dict[str, Any]) -> int:
    """Every text is padded to this many word pieces."""
    return config.get("text_config", {}).get("max_position_embeddings", 64)


def read_vision(file: TensorFile, config: dict[str, Any], grid: int) -> VisionTower:
    prefix, vision = "vision_model.", _vision(config)
    tensors = Tensors(file.tensors(lambda name: name.startswith(prefix)), prefix)
    learnt = tensors["embeddings.position_embedding.weight"]
    positions = _nearest_positions(learnt, grid)
    # Among fewer patches than it was trained with, attention is too sharp. Its entropy stays about
    # the same if the scores follow the logarithm of their number.
    sharpness = min(1.0, math.log(len(positions), len(learnt)))
    return VisionTower(
        patch=vision["patch_size"],
        grid=grid,
        embed=tensors.patch_embedding("embeddings.patch_embedding", _HALF, _HALF, positions),
        summary=_pooling_head(tensors),
        body=_body(tensors, vision, "post_layernorm", sharpness),
    )


def read_text(file: TensorFile, config: dict[str, Any]) -> TextTower:
    prefix = "text_model."
    named = file.tensors(lambda name: name.startswith(prefix) and name != WORD_TABLE)
    tensors = Tensors(named, prefix)
    return TextTower(
        positions=tensors["embeddings.position_embedding.weight"],
        head=tensors.linear("head"),
        body=_body(tensors, _DEFAULTS | config.get("text_config", {}), "final_layer_norm"),
    )


def _nearest_positions(positions: np.ndarray, grid: int) -> np.ndarray:
    """Each patch takes the nearest learnt position. Interpolating, as is usual, lost more."""
    side = math.isqrt(len(positions))
    nearest = (2 * np.arange(grid) + 1) * side // (2 * grid)
    return positions.reshape(side, side, -1)[np.ix_(nearest, nearest)].reshape(grid * grid, -1)


def _body(
    tensors: Tensors, config: dict[str, Any], final_norm: str, sharpness: float = 1.0
) -> Transformer:
    def layer(at: str) -> Layer:
        query = tensors.linear(f"{at}.self_attn.q_proj")
        return Layer(
            attention_norm=tensors.norm(f"{at}.layer_norm1"),
            query=query if sharpness == 1 else Affine(*(sharpness * a for a in query)),
            key=tensors.linear(f"{at}.self_attn.k_proj"),
            value=tensors.linear(f"{at}.self_attn.v_proj"),
            attention_out=tensors.linear(f"{at}.self_attn.out_proj"),
            mlp_norm=tensors.norm(f"{at}.layer_norm2"),
            mlp_in=tensors.linear(f"{at}.mlp.fc1"),
            mlp_out=tensors.linear(f"{at}.mlp.fc2"),
        )

    return Transformer(
        layers=[layer(f"encoder.layers.{i}") for i in range(config["num_hidden_layers"])],
        final_norm=tensors.norm(final_norm),
        heads=config["num_attention_heads"],
        epsilon=config["layer_norm_eps"],
        activation="FastGelu",  # the tanh form
    )


def _pooling_head(tensors: Tensors) -> PoolingHead:
    # PyTorch's MultiheadAttention stacks the three projections.
    matrices = np.split(tensors["head.attention.in_proj_weight"].T, 3, axis=1)
    query, key, value = map(Affine, matrices, np.split(tensors["head.attention.in_proj_bias"], 3))
    return PoolingHead(
        query=tensors["head.probe"].ravel() @ query.matrix + query.bias,
        key=key,
        value=value,
        attention_out=tensors.linear("head.attention.out_proj"),
        mlp_norm=tensors.norm("head.layernorm"),
        mlp_in=tensors.linear("head.mlp.fc1"),
        mlp_out=tensors.linear("head.mlp.fc2"),
    )
