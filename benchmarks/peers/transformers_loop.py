"""The peer of `ingest`, for an environment with torch and transformers.

    python transformers_loop.py LIST.txt OUT.npy [SIDE]

With SIDE, pictures are squeezed to that size and patches pooled as distlda does, in place of the
stock centre crop and mean.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch.nn.functional import normalize
from transformers import AutoImageProcessor, AutoModel

BATCH = 8  # the fastest of 1, 8 and 32


def encode(paths, side=None):
    processor = AutoImageProcessor.from_pretrained("facebook/dinov2-small")
    model = AutoModel.from_pretrained("facebook/dinov2-small")
    features, options = [], {}
    for start in range(0, len(paths), BATCH):
        images = [Image.open(path).convert("RGB") for path in paths[start : start + BATCH]]
        if side:
            images = [image.resize((int(side),) * 2) for image in images]
            options = {"do_resize": False, "do_center_crop": False}
        with torch.inference_mode():
            inputs = processor(images=images, return_tensors="pt", **options)
            tokens = model(**inputs).last_hidden_state
        patches, shares = tokens[:, 1:], torch.tensor([[1 / 2], [1 / 2]])
        if side:
            units, shares = normalize(patches, dim=2), torch.tensor([[1 / 3], [2 / 3]])
            patches = torch.linalg.solve(units @ units.mT + 3 * torch.eye(units.shape[1]), units)
        halves = normalize(torch.stack([tokens[:, 0], patches.mean(dim=1)], dim=1), dim=2)
        features.append((halves * shares.sqrt()).flatten(1).numpy())
    return np.concatenate(features)


if __name__ == "__main__":
    np.save(sys.argv[2], encode(Path(sys.argv[1]).read_text().splitlines(), *sys.argv[3:]))
