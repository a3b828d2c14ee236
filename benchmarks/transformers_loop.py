"""The peer of `ingest`, for an environment with torch and transformers.

    python transformers_loop.py LIST.txt OUT.npy [SIDE]

With SIDE, pictures are squeezed to that size as distlda does, in place of the stock centre crop.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from transformers import AutoImageProcessor, AutoModel

BATCH = 8  # the fastest of 1, 8 and 32

if __name__ == "__main__":
    paths = Path(sys.argv[1]).read_text().splitlines()
    processor = AutoImageProcessor.from_pretrained("facebook/dinov2-small")
    model = AutoModel.from_pretrained("facebook/dinov2-small")
    features, options = [], {}
    for start in range(0, len(paths), BATCH):
        images = [Image.open(path).convert("RGB") for path in paths[start : start + BATCH]]
        if len(sys.argv) > 3:
            images = [image.resize((int(sys.argv[3]),) * 2) for image in images]
            options = {"do_resize": False, "do_center_crop": False}
        with torch.inference_mode():
            tokens = model(
                **processor(images=images, return_tensors="pt", **options)
            ).last_hidden_state
        halves = torch.stack([tokens[:, 0], tokens[:, 1:].mean(dim=1)], dim=1)
        features.append(torch.nn.functional.normalize(halves, dim=2).flatten(1).numpy() / 2**0.5)
    np.save(sys.argv[2], np.concatenate(features))
