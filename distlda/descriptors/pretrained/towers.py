"""The graphs that turn a batch of pictures, or of texts, into features."""

import numpy as np
from onnx import TensorProto, helper

from distlda.descriptors.pretrained.arithmetic import Network
from distlda.descriptors.pretrained.pooling import local_features, summarise
from distlda.descriptors.pretrained.stream import Stream
from distlda.descriptors.pretrained.transformer import PoolingHead, TextTower, VisionTower


def vision_graph(tower: VisionTower, quantise: bool = True, patches: bool = False) -> bytes:
    """From uint8 pixels (batch, height, width, 3) to the summary and the pooled patches.

    Each row has length 1. With `patches` the output is the local features instead.
    """
    network, grid, patch, width = Network(quantise), tower.grid, tower.patch, tower.body.width
    stream, tokens = Stream(network, tower.body), grid * grid

    x = network.reshape("pixels", 0, grid, patch, grid, patch * 3)
    x = network.reshape(network.op("Transpose", x, perm=[0, 1, 3, 2, 4]), 0, tokens, -1)
    x = network.op("Cast", x, to=TensorProto.FLOAT)
    embed = tower.embed.times(stream.entrance)
    if not isinstance(tower.summary, PoolingHead):
        # The class token is the embedding of an empty patch, put first.
        x = network.op("Pad", x, network.constant([0, 1, 0, 0, 0, 0], np.int64))
        embed = embed._replace(bias=np.vstack([tower.summary @ stream.entrance, embed.bias]))
        tokens += 1
    x = stream.run_layers(network.reshape(network.exact(x, embed), -1, width), tokens)

    x = network.reshape(stream.normalise(x), -1, tokens, width)
    features = (local_features if patches else summarise)(network, tower, x, stream.final)
    shape: list[str | int] = ["batch", grid * patch, grid * patch, 3]
    return network.finish(
        helper.make_tensor_value_info("pixels", TensorProto.UINT8, shape), features
    )


def text_graph(tower: TextTower, quantise: bool = True) -> bytes:
    """From the vectors of word pieces (batch, tokens, width) to each text's unit vector."""
    network, (tokens, width) = Network(quantise), tower.positions.shape
    stream = Stream(network, tower.body)

    x = network.op("Add", "pieces", network.constant(tower.positions))
    x = network.op("MatMul", network.reshape(x, -1, width), network.constant(stream.entrance))
    x = network.reshape(stream.normalise(stream.run_layers(x, tokens)), -1, tokens, width)
    last = network.take(x, tokens - 1, axis=1)
    vectors = network.unit(network.exact(last, stream.final.then(tower.head)))
    pieces = helper.make_tensor_value_info("pieces", TensorProto.FLOAT, ["batch", tokens, width])
    return network.finish(pieces, vectors)
