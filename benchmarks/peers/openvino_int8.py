"""The fastest peer: a stock transformers encoder, quantised by NNCF and run by OpenVINO.

    convert REPOSITORY SIDE MANIFEST MODEL.xml     calibrates on the manifest's first photos
    ingest MODEL.xml MANIFEST OUT.npy              saves each photo's summary

It needs torch, transformers, openvino, nncf, scikit-learn and Pillow.
"""

import csv
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

# OpenVINO and NNCF report usage through this package, and do without it if it is missing.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
os.environ["NNCF_CI"] = "1"

CALIBRATION_PHOTOS = 32


def read_paths(manifest):
    with open(manifest) as stream:
        return [Path(manifest).parent / row["image"] for row in csv.DictReader(stream)]


def read_pixels(path, side):
    with Image.open(path) as image:
        image.draft("RGB", (side, side))
        return np.asarray(image.convert("RGB").resize((side, side), Image.Resampling.BICUBIC))[None]


def convert(repository, side, manifest, out):
    import nncf
    import openvino
    import torch
    from transformers import AutoModel

    whole = AutoModel.from_pretrained(repository).eval()
    is_siglip = hasattr(whole, "vision_model")
    mean, deviation = (
        ([0.5], [0.5]) if is_siglip else ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    )

    class Summary(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.tower = whole.vision_model if is_siglip else whole

        def forward(self, pixels):
            scaled = (pixels.float() / 255 - torch.tensor(mean)) / torch.tensor(deviation)
            return self.tower(scaled.permute(0, 3, 1, 2)).pooler_output

    photos = [read_pixels(path, int(side)) for path in read_paths(manifest)[:CALIBRATION_PHOTOS]]
    model = openvino.convert_model(
        Summary(), example_input=torch.tensor(photos[0]), input=[photos[0].shape]
    )
    quantised = nncf.quantize(
        model, nncf.Dataset(photos), model_type=nncf.ModelType.TRANSFORMER, subset_size=len(photos)
    )
    openvino.save_model(quantised, out)


def encode(model, paths):
    import openvino

    compiled = openvino.compile_model(model, "CPU", {"PERFORMANCE_HINT": "THROUGHPUT"})
    side, rows = compiled.input().shape[1], [None] * len(paths)
    requests = openvino.AsyncInferQueue(compiled)
    requests.set_callback(
        lambda request, at: rows.__setitem__(at, request.get_output_tensor().data[0].copy())
    )
    with ThreadPoolExecutor(len(requests)) as decoders:
        for at, pixels in enumerate(decoders.map(lambda path: read_pixels(path, side), paths)):
            requests.start_async([pixels], at)
    requests.wait_all()
    return np.stack(rows)


def ingest(model, manifest, out):
    np.save(out, encode(model, read_paths(manifest)))


if __name__ == "__main__":
    {"convert": convert, "ingest": ingest}[sys.argv[1]](*sys.argv[2:])
