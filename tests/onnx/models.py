"""Small models for the tests, written in ONNX's text form."""

import numpy as np
import onnx
import onnx.parser


def parse(graph, opset=22, **weights):
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["" : {opset}, "custom" : 1]> test {graph}'
    )
    for name, array in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), name))
    return model


def normal(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)
