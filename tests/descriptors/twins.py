"""The tiny generated networks in NumPy, with no folding, rotation or rounding."""

from functools import partial

import numpy as np
import safetensors.numpy
from scipy.special import erf, softmax

from tests.support.twins import layer_norm, linear_layer, pooled_features


def read_tensors(folder, prefix=""):
    named = safetensors.numpy.load_file(folder / "model.safetensors")
    return {n.removeprefix(prefix): t for n, t in named.items() if n.startswith(prefix)}


def unit(x):
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


def dinov2_features(tensors, pixels):
    linear, norm = partial(linear_layer, tensors), partial(layer_norm, tensors)
    x = (pixels / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    x = x.reshape(14, 4, 14, 4, 3).transpose(0, 2, 4, 1, 3).reshape(196, -1)
    x = np.vstack(
        [tensors["embeddings.cls_token"][0], linear(x, "embeddings.patch_embeddings.projection")]
    )
    x = x + tensors["embeddings.position_embeddings"][0]
    for at in ("encoder.layer.0", "encoder.layer.1"):
        q, k, v = (
            linear(norm(x, f"{at}.norm1"), f"{at}.attention.attention.{name}").reshape(197, 2, 16)
            for name in ("query", "key", "value")
        )
        mixed = np.einsum("hij,jhd->ihd", softmax(np.einsum("ihd,jhd->hij", q, k) / 4, axis=-1), v)
        out = linear(mixed.reshape(197, 32), f"{at}.attention.output.dense")
        x = x + out * tensors[f"{at}.layer_scale1.lambda1"]
        hidden = linear(norm(x, f"{at}.norm2"), f"{at}.mlp.fc1")
        out = linear(hidden * (1 + erf(hidden / np.sqrt(2))) / 2, f"{at}.mlp.fc2")
        x = x + out * tensors[f"{at}.layer_scale2.lambda1"]
    x = norm(x, "layernorm")
    return pooled_features(x[0], x[1:])


def siglip_tokens(tensors, pixels, positions=slice(None)):
    """The summary and the patch tokens. `positions` picks the learnt position of each patch."""
    linear, norm = partial(linear_layer, tensors, dot=""), partial(layer_norm, tensors, dot="")
    grid = len(pixels) // 4
    x = (pixels / 127.5 - 1).reshape(grid, 4, grid, 4, 3).transpose(0, 2, 4, 1, 3)
    x = linear(x.reshape(grid * grid, -1), "embeddings.patch_embedding.")
    x = _siglip_layers(tensors, x + tensors["embeddings.position_embedding.weight"][positions])
    x = norm(x, "post_layernorm.")
    query = linear(tensors["head.probe"][0], "head.attention.in_proj_")[:, :32]
    _, key, value = np.split(linear(x, "head.attention.in_proj_"), 3, axis=1)
    pooled = linear(_attend(query, key, value), "head.attention.out_proj.")
    return (pooled + _mlp(tensors, norm(pooled, "head.layernorm."), "head."))[0], x


def siglip_text(tensors, pieces):
    x = tensors["embeddings.token_embedding.weight"][pieces]
    x = _siglip_layers(tensors, x + tensors["embeddings.position_embedding.weight"])
    last = layer_norm(tensors, x, "final_layer_norm.", dot="")[-1]
    return unit(linear_layer(tensors, last, "head.", dot=""))


def _siglip_layers(tensors, x):
    linear, norm = partial(linear_layer, tensors, dot=""), partial(layer_norm, tensors, dot="")
    for i in range(sum(name.endswith("layer_norm1.bias") for name in tensors)):
        at = f"encoder.layers.{i}."
        normed = norm(x, f"{at}layer_norm1.")
        mixed = _attend(*(linear(normed, f"{at}self_attn.{n}_proj.") for n in "qkv"))
        x = x + linear(mixed, f"{at}self_attn.out_proj.")
        x = x + _mlp(tensors, norm(x, f"{at}layer_norm2."), at)
    return x


def _attend(*qkv):
    q, k, v = (x.reshape(-1, 2, 16) for x in qkv)
    shares = softmax(np.einsum("ihd,jhd->hij", q, k) / 4, axis=-1)
    return np.einsum("hij,jhd->ihd", shares, v).reshape(-1, 32)


def _mlp(tensors, x, at):
    h = linear_layer(tensors, x, f"{at}mlp.fc1.", dot="")
    h = h * (1 + np.tanh(np.sqrt(2 / np.pi) * (h + 0.044715 * h**3))) / 2
    return linear_layer(tensors, h, f"{at}mlp.fc2.", dot="")
