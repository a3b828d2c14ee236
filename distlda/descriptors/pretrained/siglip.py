"""SigLIP's vision tower, read into a `Transformer`."""

from typing import Any

import numpy as np

from distlda.descriptors.pretrained.tensors import Reader, Tensors
from distlda.descriptors.pretrained.transformer import Affine, Layer, PoolingHead, Transformer

REPOSITORY = "google/siglip-base-patch16-224"
SUPPORTED = "SigLIP at a fixed resolution"
# A saved configuration leaves out whatever has the default of `SiglipVisionConfig`.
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


def sizes(config: dict[str, Any]) -> tuple[int, int] | None:
    """The picture's side and a token's width, or None for another kind of model."""
    if config.get("model_type") not in ("siglip", "siglip_vision_model"):
        return None
    vision = _vision(config)
    side = vision["image_size"] // vision["patch_size"] * vision["patch_size"]
    return side, vision["hidden_size"]


def read_transformer(read: Reader, config: dict[str, Any]) -> Transformer:
    tensors, vision = Tensors(read, "vision_model."), _vision(config)

    def layer(at: str) -> Layer:
        return Layer(
            attention_norm=tensors.norm(f"{at}.layer_norm1"),
            query=tensors.linear(f"{at}.self_attn.q_proj"),
            key=tensors.linear(f"{at}.self_attn.k_proj"),
            value=tensors.linear(f"{at}.self_attn.v_proj"),
            attention_out=tensors.linear(f"{at}.self_attn.out_proj"),
            mlp_norm=tensors.norm(f"{at}.layer_norm2"),
            mlp_in=tensors.linear(f"{at}.mlp.fc1"),
            mlp_out=tensors.linear(f"{at}.mlp.fc2"),
        )

    positions = tensors["embeddings.position_embedding.weight"]
    return Transformer(
        patch=vision["patch_size"],
        grid=vision["image_size"] // vision["patch_size"],
        embed=tensors.patch_embedding("embeddings.patch_embedding", _HALF, _HALF, positions),
        summary=_pooling_head(tensors),
        layers=[layer(f"encoder.layers.{i}") for i in range(vision["num_hidden_layers"])],
        final_norm=tensors.norm("post_layernorm"),
        heads=vision["num_attention_heads"],
        epsilon=vision["layer_norm_eps"],
        activation="FastGelu",  # the tanh form
        spiky=True,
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
