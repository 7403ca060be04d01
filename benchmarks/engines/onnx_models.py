"""A row as ONNX models, for ONNX Runtime and OpenVINO."""

from __future__ import annotations

from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from benchmarks.engines import Case
from benchmarks.formula import SPATIAL, Expr
from benchmarks.models import Model
from benchmarks.row import Array, Row

_NAMES = {
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "power": "Pow",
    "max": "MaxPool",
    "avg": "AveragePool",
    "global_avg": "GlobalAveragePool",
    "deconv": "ConvTranspose",
}


class _Builder:
    """ONNX's spatial ops are channels-first, so a channels-last row needs transposes.

    They go at the model's edges or around each spatial op, and either may optimise better.
    """

    def __init__(self, row: Row, at_edges: bool) -> None:
        self.row, self.at_edges = row, at_edges
        self.nodes: list[Any] = []
        self.initializers: list[Any] = []

    def add(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        name = f"value{len(self.nodes)}"
        self.nodes.append(helper.make_node(op_type, inputs, [name], **attributes))
        return name

    def constant(self, value: Array | float) -> str:
        name = f"constant{len(self.initializers)}"
        array = np.asarray(value, self.row.result_dtype)
        self.initializers.append(numpy_helper.from_array(array, name))
        return name

    def reorder(self, name: str, source: str, destination: str) -> str:
        if source == destination:
            return name
        return self.add("Transpose", name, perm=[source.index(axis) for axis in destination])

    @property
    def first(self) -> str:
        return "NC" + self.row.layout[1:].replace("C", "")

    @property
    def inside(self) -> str:
        return self.first if self.at_edges else self.row.layout

    def spatial(self, node: Expr, op_type: str, x: str, *others: str) -> str:
        window, attributes = node.geometry, {}
        if node.op != "global_avg":
            attributes = {
                "kernel_shape": [window.size] * node.rank,
                "strides": [window.stride] * node.rank,
                "pads": [window.pad] * 2 * node.rank,
                **({"group": window.groups} if others else {}),
            }
        y = self.add(op_type, self.reorder(x, self.inside, self.first), *others, **attributes)
        return self.reorder(y, self.first, self.inside)

    def step(self, node: Expr, *operands: str | float) -> str:
        x, *others = (each if isinstance(each, str) else self.constant(each) for each in operands)
        op_type = _NAMES.get(node.op, node.op.capitalize())
        if node.op in SPATIAL:
            return self.spatial(node, op_type, x, *others)
        match node.op:
            case "affine":
                return self.add("Add", self.add("Mul", x, others[0]), others[1])
            case "float32":
                return self.add("Cast", x, to=TensorProto.FLOAT)
            case "minimum":
                return self.add("Clip", x, "", *others)
            case "maximum":
                return self.add("Clip", x, *others)
        return self.add(op_type, x, *others)

    def model(self) -> bytes:
        row = self.row

        def described(name: str, node: Expr, dtype: str) -> Any:
            code = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
            return helper.make_tensor_value_info(name, code, row.laid_out(node.shape))

        names = {x: f"x{index}" for index, x in enumerate(row.inputs)}
        leaves = {x: self.reorder(name, row.layout, self.inside) for x, name in names.items()}
        for node, array in row.constants(channels_first=self.at_edges).items():
            leaves[node] = self.constant(array)
        result = self.reorder(row.result.evaluate(leaves, self.step), self.inside, row.layout)
        inputs = [described(name, x, row.dtype) for x, name in names.items()]
        outputs = [described(result, row.result, row.result_dtype)]
        graph = helper.make_graph(self.nodes, row.name, inputs, outputs, self.initializers)
        # From opset 19, ONNX Runtime's AveragePool leaves its quick kernels for a general one.
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
        return bytes(model.SerializeToString())


def serialized(case: Case) -> list[bytes]:
    if isinstance(case, Model):
        return [case.path.read_bytes()]
    placements = (True, False) if case.channels_last else (True,)
    return [_Builder(case, at_edges).model() for at_edges in placements]
