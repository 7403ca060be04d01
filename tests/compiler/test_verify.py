"""The verifier takes every graph that ops make, and names the rule that a broken one breaks."""

from dataclasses import replace

import numpy as np
import pytest

import sketch as sk
from sketch.ir import graph as g
from sketch.ir.verify import verify
from sketch.ops.builder import Value
from sketch.plan.simplify import simplify
from tests.fuzz.generate import random_graph


def node(primitive, operands, shape, dtype="float32"):
    return g.Node(primitive, tuple(operands), shape, np.dtype(dtype))


def given(*shape, dtype="float32"):
    return node(g.Input(0), [], shape, dtype)


X, MASK, HALF, INT = (given(4, 6, dtype=each) for each in ("float32", "bool", "float16", "int8"))
PLACES = given(4, 6, dtype="int32")
BY_TWO = g.Sliding(1, 2, stride=2)
CONVOLUTION = g.Contraction(0, (g.Sliding(1, 3),))
WEIGHTS = given(2, 5, 2, 3)


def window(*axes, combine="max", divisor=None, x=X, shape=(4, 3)):
    return node(g.Window(combine, axes, divisor), [x], shape, x.dtype)


BROKEN = [
    (node(g.Input(-1), [], ()), "an index"),
    (node(g.Input(0), [X], ()), "no operand"),
    (node(g.Constant(np.zeros(2, "float32")), [X], (2,)), "no operand"),
    (node(g.Constant(np.zeros(2, "float32")), [], (3,)), "value must fit"),
    (node(g.Constant(np.zeros(2, "float64")), [], (2,)), "value must fit"),
    (node(g.Map("unheard_of"), [X], (4, 6)), "in the table"),
    (node(g.Map("add"), [X], (4, 6)), "number of operands"),
    (node(g.Map("add"), [X, HALF], (4, 6)), "share a type"),
    (node(g.Map("add"), [MASK, MASK], (4, 6), "bool"), "share a type"),
    (node(g.Map("exp"), [HALF], (4, 6), "float16"), "share a type"),
    (node(g.Map("less"), [X, X], (4, 6)), "type is wrong"),
    (node(g.Map("where"), [X, X, X], (4, 6)), "must be bool"),
    (node(g.Map("add"), [X, given(4)], (4, 6)), "must broadcast"),
    (node(g.Map("negative"), [X], (2, 4, 6)), "must broadcast"),
    (node(g.Reshape(), [X, X], (24,)), "number of operands"),
    (node(g.Reshape(), [X], (24,), "int32"), "type must stay"),
    (node(g.Reshape(), [X], (25,)), "size must stay"),
    (node(g.Broadcast(), [X], (4, 1)), "must broadcast"),
    (node(g.Transpose((1, 1)), [X], (6, 6)), "come once"),
    (node(g.Transpose((1, 0)), [X], (4, 6)), "follow axes"),
    (node(g.Slice((0,), (1,)), [X], (4,)), "rank must stay"),
    (node(g.Slice((0, 2), (1, 2)), [X], (4, 3)), "in range"),
    (node(g.Slice((0, 1), (1, -1)), [X], (4, 3)), "in range"),
    (node(g.Slice((0, 1), (1, 0)), [X], (4, 3)), "distinct"),
    (node(g.Pad(1, 1, 2, "wrap"), [X], (4, 8)), "must add up"),
    (node(g.Pad(1, -1, 2, "wrap"), [X], (4, 7)), "around some elements"),
    (node(g.Pad(1, 1, 2, "constant"), [X], (4, 9)), "fill must fit"),
    (node(g.Stencil("max", (2,), b"\1\1"), [X], (4, 5)), "operand's rank"),
    (node(g.Stencil("max", (1, 2), b"\1\1"), [X], (4, 6)), "where the footprint fits"),
    (node(g.Stencil("max", (1, 2), b"\0\0"), [X], (4, 5)), "must be a tap"),
    (node(g.Stencil("rank", (1, 2), b"\1\1", rank=2), [X], (4, 5)), "that of a tap"),
    (node(g.Stencil("sum", (1, 2), b"\1\1", bytes(4)), [X], (4, 5)), "one weight"),
    (node(g.Stencil("sum", (1, 2), b"\1\1"), [MASK], (4, 5), "bool"), "too coarse"),
    (node(g.Stencil("max", (1, 2), b"\1\1"), [X, given(1, 2)], (4, 5)), "only a dense sum"),
    (node(g.Take(2, (0,)), [X], (4, 6)), "axes must be"),
    (node(g.Take(0, (0, 1)), [X], (3, 6)), "one element"),
    (node(g.Take(0, (0, 4)), [X], (2, 6)), "indices must be in range"),
    (node(g.Take(0, (0, -1)), [X], (2, 6)), "indices must be in range"),
    (node(g.Concatenate(0), [], (0,)), "number of operands"),
    (node(g.Concatenate(0), [X, given(6)], (5, 6)), "rank must stay"),
    (node(g.Concatenate(0), [X, given(1, 5)], (5, 6)), "keep their lengths"),
    (node(g.Concatenate(0), [X, X], (7, 6)), "add up"),
    (node(g.Reduce("max", (1, 0)), [X], (1, 1)), "in order"),
    (node(g.Reduce("max", ()), [X], (4, 6)), "axes must be"),
    (node(g.Reduce("max", (0,)), [X], (2, 6)), "length 1"),
    (node(g.Reduce("sum", (0,)), [HALF], (1, 6), "float16"), "float16 or bool"),
    (node(g.Reduce("sum", (0,)), [MASK], (1, 6), "bool"), "float16 or bool"),
    (node(g.Count(2**31 - 2), [], (4,), "int32"), "fit an index type"),
    (node(g.Gather((0,)), [X], (4, 6)), "must have an index"),
    (node(g.Gather((0,)), [X, INT], (4, 6)), "int32 or int64"),
    (node(g.Gather((0,)), [X, PLACES], (2, 6)), "must broadcast"),
    (node(g.Find("max", (0,)), [X, given(4, 1, dtype="int32")], (1, 6), "int32"), "have a place"),
    (node(g.Find("max", (0,)), [X, PLACES], (4, 6), "int32"), "length 1"),
    (node(g.Scan("sum", (0,)), [X], (1, 6)), "shape stay"),
    (node(g.Scan("max", (0,), in_order=True), [X], (4, 6)), "has an order"),
    (node(g.Sort((0,)), [given(65)], (65,)), "too many"),
    (node(g.Sort((0, 1)), [X], (4, 6)), "one axis"),
    (node(g.Sort((0,), rank=4), [X], (1, 6)), "that of an element"),
    (node(g.Unfold(1), [X], (4, 3, 3)), "each window"),
    (window(BY_TWO, shape=(3, 3)), "keep their lengths"),
    (window(BY_TWO, shape=(4, 4)), "last window"),
    (window(replace(BY_TWO, stride=0)), "positive"),
    (window(replace(BY_TWO, pad_begin=-1)), "not be negative"),
    (window(g.Adaptive(0), BY_TWO), "all sliding"),
    (window(g.Adaptive(0), g.Adaptive(2), x=given(2, 2, 2), shape=(1, 2, 1)), "neighbouring"),
    (window(BY_TWO, combine="sum", x=INT), "of floats"),
    (window(BY_TWO, divisor="real"), "only a sum"),
    (node(CONVOLUTION, [X], (10, 4)), "number of operands"),
    (node(replace(CONVOLUTION, channel_axis=1), [X, WEIGHTS], (4, 4)), "axes must be"),
    (node(CONVOLUTION, [INT, given(2, 5, 2, 3, dtype="int8")], (10, 4), "int8"), "float32 or"),
    (node(CONVOLUTION, [X, given(10, 4, 3)], (10, 4)), "groups, outputs"),
    (node(CONVOLUTION, [X, given(7, 2, 5, 2, 3)], (10, 4)), "groups, outputs"),
    (node(CONVOLUTION, [X, given(2, 5, 2, 2)], (10, 4)), "taps"),
    (node(CONVOLUTION, [X, WEIGHTS], (5, 4)), "channels"),
]


@pytest.mark.parametrize(
    ("broken", "rule"), BROKEN, ids=[type(each.primitive).__name__ for each, _ in BROKEN]
)
def test_a_broken_node_is_refused_wherever_it_lies(broken, rule):
    with pytest.raises(sk.SketchError, match=rule):
        verify([X, node(g.Map("copy"), [broken], broken.shape, broken.dtype)])


def test_the_nodes_that_those_were_made_from_are_legal():
    verify([window(BY_TWO), node(CONVOLUTION, [X, WEIGHTS], (10, 4))])


def test_compiling_names_the_op_whose_rule_is_wrong(monkeypatch):
    def forgets_to_widen(b, x):
        return Value(b.map("exp", x.node))

    monkeypatch.setattr(sk.exp, "_lowering", forgets_to_widen)
    sketch = sk.WorkloadSketch()
    sketch.output(sk.exp(sketch.input(3, "float16")))
    with pytest.raises(sk.SketchError, match=r"exp: in the Map from \[float16\(3,\)\]"):
        sketch.compile()


def test_random_graphs_are_legal_as_recorded_and_simplified():
    for seed in range(100):
        graph = random_graph(seed)
        outputs = list(graph.replay(graph.outputs)._graph().outputs.values())
        verify([*outputs, *simplify(outputs, fuse=True), *simplify(outputs, fuse=False)])
