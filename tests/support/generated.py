"""Generated data with a known truth."""

import json
from pathlib import Path

import numpy as np
import safetensors.numpy
from scipy.sparse import csr_array

from distlda.engine.identity import identities
from distlda.methods.data import Rows


def planted(images=600, topics=4, tags=8, width=24, spread=2.0, seed=0):
    """Features near a topic's centre, moved by each tag. Returns them, the tags and the topics."""
    rng = np.random.default_rng(seed)
    topic = rng.integers(topics, size=images)
    has_tag = rng.random((images, tags)) < rng.beta(0.6, 1.6, (topics, tags))[topic]
    has_tag[np.arange(images), rng.integers(tags, size=images)] |= ~has_tag.any(axis=1)
    centres, moves = spread * rng.normal(size=(topics, width)), rng.normal(size=(tags, width))
    features = centres[topic] + 0.5 * has_tag @ moves + rng.normal(size=(images, width))
    return features.astype(np.float32), has_tag, topic


def as_rows(features, has_tag):
    return Rows(features, csr_array(has_tag), identities(map(bytes, features), 0))


def write_tiny_dinov2(folder: Path, seed=0, width=32, layers=2):
    """Random weights in DINOv2's layout. They tell colours apart, and need no download."""
    rng = np.random.default_rng(seed)
    tensors = {
        "embeddings.cls_token": rng.normal(size=(1, 1, width)),
        "embeddings.position_embeddings": 0.1 * rng.normal(size=(1, 1 + 14 * 14, width)),
    }

    def add(name, *shape):
        weight = rng.normal(size=shape) / np.sqrt(np.prod(shape[1:]))
        tensors[f"{name}.weight"] = weight if len(shape) > 1 else 1 + 0.2 * weight
        tensors[f"{name}.bias"] = 0.1 * rng.normal(size=shape[0])

    add("embeddings.patch_embeddings.projection", width, 3, 4, 4)
    add("layernorm", width)
    for at in (f"encoder.layer.{i}" for i in range(layers)):
        for name in ("attention.query", "attention.key", "attention.value", "output.dense"):
            add(f"{at}.attention.{name}", width, width)
        add(f"{at}.mlp.fc1", 4 * width, width)
        add(f"{at}.mlp.fc2", width, 4 * width)
        for i in (1, 2):
            add(f"{at}.norm{i}", width)
            tensors[f"{at}.layer_scale{i}.lambda1"] = rng.uniform(0.3, 1, width)
    config = {
        "model_type": "dinov2",
        "hidden_size": width,
        "num_hidden_layers": layers,
        "num_attention_heads": 2,
        "patch_size": 4,
        "layer_norm_eps": 1e-6,
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    as_float32 = {name: values.astype(np.float32) for name, values in tensors.items()}
    safetensors.numpy.save_file(as_float32, folder / "model.safetensors")
    return folder


def planted_bags(items=600, topics=5, words=60, tags=10, seed=0):
    """Drawn as Corr-LDA says. Returns the counts, the tags, pi (words, K) and beta (tags, K)."""
    rng = np.random.default_rng(seed)
    pi = rng.dirichlet(np.full(words, 0.1), topics)
    beta = 0.98 * np.eye(topics).repeat(tags // topics, axis=1) * topics / tags + 0.02 / tags
    counts, has_tag = np.zeros((items, words)), np.zeros((items, tags), bool)
    for item, theta in enumerate(rng.dirichlet(np.full(topics, 0.15), items)):
        z = rng.choice(topics, rng.integers(20, 60), p=theta)
        counts[item] = sum(map(rng.multinomial, np.bincount(z, minlength=topics), pi))
        has_tag[item, [rng.choice(tags, p=beta[k]) for k in rng.choice(z, 2)]] = True
    return csr_array(counts), csr_array(has_tag), pi.T, beta.T


TINY_WORDS = [
    "this",
    "is",
    "a",
    "photo",
    "of",
    "red",
    "green",
    "blue",
    "yellow",
    "circle",
    "square",
    "dog",
    "cat",
    "sky",
]


def write_tiny_siglip(folder: Path, width=32, seed=0, layers=1, words=TINY_WORDS):
    """Random weights in SigLIP's layout, with both towers and a tokenizer that knows `words`.

    Texts get vectors that differ, but that say nothing about the pictures.
    """
    rng = np.random.default_rng(seed)
    tensors = {
        "vision_model.embeddings.position_embedding.weight": 0.1 * rng.normal(size=(64, width)),
        "vision_model.head.probe": rng.normal(size=(1, 1, width)),
    }

    def add(name, *shape):
        weight = rng.normal(size=shape) / np.sqrt(np.prod(shape[1:]))
        tensors[f"{name}weight"] = weight if len(shape) > 1 else 1 + 0.2 * weight
        tensors[f"{name}bias"] = 0.1 * rng.normal(size=shape[0])

    def add_mlp(at):
        add(f"{at}mlp.fc1.", 4 * width, width)
        add(f"{at}mlp.fc2.", width, 4 * width)

    add("vision_model.embeddings.patch_embedding.", width, 3, 4, 4)
    add("vision_model.head.attention.in_proj_", 3 * width, width)
    add("vision_model.head.attention.out_proj.", width, width)
    add("vision_model.post_layernorm.", width)
    add("vision_model.head.layernorm.", width)
    add_mlp("vision_model.head.")
    for tower in ("vision_model", "text_model"):
        for at in (f"{tower}.encoder.layers.{i}." for i in range(layers)):
            add(f"{at}layer_norm1.", width)
            add(f"{at}layer_norm2.", width)
            for name in ("q", "k", "v", "out"):
                add(f"{at}self_attn.{name}_proj.", width, width)
            add_mlp(at)
    add("text_model.final_layer_norm.", width)
    add("text_model.head.", width, width)
    pieces = ["<pad>", "</s>", "<unk>", *words]
    tensors["text_model.embeddings.token_embedding.weight"] = rng.normal(size=(len(pieces), width))
    tensors["text_model.embeddings.position_embedding.weight"] = 0.3 * rng.normal(size=(12, width))

    sizes = {"hidden_size": width, "num_hidden_layers": layers, "num_attention_heads": 2}
    config = {
        "model_type": "siglip",
        "vision_config": sizes | {"image_size": 32, "patch_size": 4},
        "text_config": sizes | {"max_position_embeddings": 12, "vocab_size": len(pieces)},
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    as_float32 = {name: values.astype(np.float32) for name, values in tensors.items()}
    safetensors.numpy.save_file(as_float32, folder / "model.safetensors")
    _write_tokenizer(folder / "tokenizer.json", pieces)
    return folder


def _write_tokenizer(path, pieces):
    """One piece for each word, and then the end mark."""
    text = {"Sequence": {"id": "A", "type_id": 0}}
    end = {"SpecialToken": {"id": "</s>", "type_id": 0}}
    vocabulary = {piece: number for number, piece in enumerate(pieces)}
    definition = {
        "version": "1.0",
        "added_tokens": [],
        "pre_tokenizer": {"type": "Whitespace"},
        "model": {"type": "WordLevel", "vocab": vocabulary, "unk_token": "<unk>"},
        "post_processor": {
            "type": "TemplateProcessing",
            "single": [text, end],
            "pair": [text, {"Sequence": {"id": "B", "type_id": 0}}, end],
            "special_tokens": {"</s>": {"id": "</s>", "ids": [1], "tokens": ["</s>"]}},
        },
    }
    path.write_text(json.dumps(definition))
