"""Graphs that are built of primitives directly, to reach cases that no op records."""

import functools
from typing import Any, NamedTuple

import numpy as np

from sketch.ir import graph
from sketch.ops.builder import Builder, constant
from sketch.targets import workload_of
from sketch.tensor_info import TensorInfo
from tests.interpreter import evaluate


class Case(NamedTuple):
    arrays: list[Any]
    # It takes a builder and a node for each array, and returns a list of nodes.
    build: Any

    @property
    def graph(self):
        inputs = {
            f"x{at}": graph.Node(graph.Input(at), (), x.shape, x.dtype)
            for at, x in enumerate(self.arrays)
        }
        results = self.build(Builder(graph.Origin(1, "step")), *inputs.values())
        return graph.Graph(inputs, {f"y{at}": x for at, x in enumerate(results)})

    def compiled(self, target=None):
        whole = self.graph
        sides = whole.inputs, whole.outputs
        infos = ({name: TensorInfo(x.shape, x.dtype) for name, x in s.items()} for s in sides)
        return workload_of(whole, *infos, None, target=target)

    def check(self, results):
        """The values are small whole numbers, so that sums are exact in any order."""
        results = results if isinstance(results, list | tuple) else [results]
        for actual, wanted in zip(results, evaluate(self.graph, self.arrays), strict=True):
            np.testing.assert_array_equal(actual, wanted, strict=True)


def drawn(shape, low, high, dtype="int32", seed=0):
    return np.random.default_rng([seed, abs(low), high]).integers(low, high, shape).astype(dtype)


def scatter(shape, length, dtype, *combines, places="int32"):
    def build(b, x, at):
        x = x if dtype == "bool" else b.map("add", x, x)
        order = range(len(shape))[::-1]
        tables = [b.scatter(each, x, b.transpose(at, order), length) for each in combines]
        floor = b.cast(b.places((length,), [0], at.dtype), x.dtype)
        return [*tables, b.map("maximum", tables[0], floor)]

    return Case([drawn(shape, -3, 4, dtype), drawn(shape[::-1], -2, length + 2, places)], build)


def select(shape, axis, count, dtype="int32", span=50):
    def build(b, keys, ranks):
        picked = b.node(graph.Select((axis,)), [b.map("negative", keys), ranks], ranks.shape)
        return [b.map("add", picked, b.cast(ranks, keys.dtype))]

    ranks = drawn((*shape[:axis], count, *shape[axis + 1 :]), -2, shape[axis] + 2)
    return Case([drawn(shape, -span, span, dtype), ranks], build)


def select_by_bin(length, bins, low=-1):
    def build(b, keys, of_each):
        ranks = constant(np.arange(-1, length + 2, max(1, length // 40)))
        return [b.node(graph.Select((0,), bins), [keys, of_each, ranks], ranks.shape)]

    return Case([drawn(length, -9, 9, "int64"), drawn(length, low, bins + 2)], build)


def compress(shape, count):
    def build(b, x):
        mask = b.map("greater", x, 0)
        return [b.compress(each, mask, count) for each in (x, b.cast(x, np.dtype("float64")))]

    return Case([drawn(shape, -9, 9)], build)


def whole_array(shape, kind, dtype, *settings):
    def build(b, x):
        masks = [b.map("greater", x, 3), b.map("equal", x, 0)][: 1 + (kind is graph.Flood)]
        anchor = kind(tuple(range(len(shape))), *settings)
        return [b.node(anchor, masks, shape, np.dtype(dtype))]

    return Case([drawn(shape, 0, 12, "uint8")], build)


CROSS = ((-1, 0), (0, -1), (0, 1), (1, 0))
on_plane = functools.partial(whole_array, (9, 13))
# These are small enough to run as Python.
SMALL = {
    "sibling scatters": scatter((7, 9), 11, "float32", "sum", "max", "min"),
    "scatter of one value": scatter((1,), 1, "int8", "product", places="int64"),
    "scatter of bools": scatter((3, 2, 9), 40, "bool", "max", "min"),
    "ranks of columns": select((70, 3), 0, 4),
    "ranks of one key": select((2, 1), 1, 1, "int64"),
    "ranks by bin": select_by_bin(90, 4),
    "ranks of no bin": select_by_bin(5, 3, low=3),
}
ONLY_FOR_CPUS = {
    "compress": compress((6, 7), 12),
    "compress with room left": compress((30,), 25),
    "label": on_plane(graph.Label, "int32", (*CROSS, (-1, -1), (1, 1))),
    "flood": on_plane(graph.Flood, "bool", ((0, -1), (-1, -1))),
    "flood from outside": on_plane(graph.Flood, "bool", CROSS, True),
    "distance": on_plane(graph.Distance, "float64", (1.5, 1.0)),
    "nearest": on_plane(graph.Distance, "int64", (1.0, 1.0), True),
}
LARGE = {
    "scatter in parts": scatter((50, 61), 19, "float64", "sum", "min"),
    "scatter into a large table": scatter((9000,), 20_000, "int32", "sum", "max"),
    "scatter of no values": scatter((0, 3), 5, "uint32", "sum", "min"),
    "ranks of long rows": select((2, 1301), 1, 300, "int64", span=2**62),
    "ranks of many bins": select_by_bin(700, 60),
}
