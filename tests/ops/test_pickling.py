"""Sketches and workloads pickle as their public ops."""

import copy
import pickle
import pickletools
from pathlib import Path

import numpy as np
import pytest

import sketch as sk
from tests import reference
from tests.fuzz.generate import random_graph
from tests.ops.support import interpreted, normal

WEIGHTS = np.arange(-27, 27, dtype="float32").reshape(2, 3, 3, 3) / 16


def example_sketch():
    sketch = sk.WorkloadSketch()
    x = sketch.input((1, 8, 8, 3), "uint8", "NHWC", "image")
    y = sk.Conv2d(pad="same")(x.astype(np.float32) / 255, WEIGHTS, [1, -1])
    y = sk.Pool2d("max", 2)(sk.clip(y, None, sketch.constant(np.float32(4))))
    sketch.output(sk.concatenate([y, -y], axis=-1)[..., ::-1], "features")
    return sketch


def assert_runs_example(workload):
    image = (np.arange(192) * 37 % 256).astype("uint8").reshape(1, 8, 8, 3)
    y = reference.conv(image / 255, "NHWC", WEIGHTS, [1, -1], pad="same")
    y = reference.pool(np.minimum(y, 4), "NHWC", "max", 2)
    expected = np.concatenate([y, -y], -1)[..., ::-1]
    np.testing.assert_allclose(workload({"image": image})["features"], expected, atol=1e-5)


def test_workload_keeps_its_options():
    workload = example_sketch().compile(fuse=False)
    restored = pickle.loads(pickle.dumps(workload))
    assert_runs_example(restored)
    assert restored.source == workload.source


def stored(name):
    return pickle.loads((Path(__file__).parents[1] / "data" / f"{name}.pickle").read_bytes())


def test_stored_version_1_still_loads():
    assert_runs_example(stored("workload_v1"))


def test_stored_version_2_still_loads():
    by_float, by_fraction = stored("resize_v2").compile()(np.arange(10, dtype="float32"))
    assert by_float.tolist() == by_fraction.tolist() == [0, 1, 2, 4, 5, 7, 8]


@pytest.mark.parametrize("again", [False, True], ids=["as stored", "pickled again"])
def test_version_1_keeps_the_lengths_of_its_resizes(again):
    old = stored("resize_v1")
    old = pickle.loads(pickle.dumps(old)) if again else old
    x, tall = np.arange(20, dtype="float32").reshape(2, 10), normal((100, 3))
    wanted = x[:, [0, 1, 2, 4, 5, 7]]
    for workload in (old["workload"], old["sketch"].compile()):
        by_float32, by_float64 = workload(x, tall)
        np.testing.assert_array_equal(by_float32, wanted)
        assert by_float64.shape == (28, 6)
    np.testing.assert_array_equal(old["onnx"].compile()(x[0]), wanted[0])
    np.testing.assert_array_equal(old["jit"](x), wanted)


def test_pickle_names_nothing_but_the_loader():
    data = pickle.dumps(example_sketch().compile(), protocol=3)
    named = {name for opcode, name, _ in pickletools.genops(data) if opcode.name == "GLOBAL"}
    builtins = {f"builtins {name}" for name in ("tuple", "slice", "Ellipsis")}
    assert named - builtins == {"sketch.pickling restore_workload"}


def test_newer_format_is_refused():
    restore, (description,) = example_sketch().__reduce__()
    with pytest.raises(sk.SketchError, match=r"format version 99.*upgrade"):
        restore({**description, "format": 99})


def test_later_edits_do_not_reach_a_pickle():
    sketch, size = sk.WorkloadSketch(), [2]
    x = sketch.input(6, "float32", "W")
    sketch.output(sk.Pool1d("max", size)(x))
    workload = sketch.compile()
    size[0] = 3
    sketch.output(x + 1)
    assert pickle.loads(pickle.dumps(workload))(normal(6)).shape == (3,)


@pytest.mark.parametrize("operand", [2, 0.5, True, [2], [np.int8(2)], [np.ones(1, "f4")], 2**63])
def test_operands_keep_their_types(operand):
    sketch = sk.WorkloadSketch()
    sketch.output(sketch.input(1, "float16") * operand)
    assert pickle.loads(pickle.dumps(sketch)).outputs == sketch.outputs


def test_tensors_and_ops_come_along():
    sketch = sk.WorkloadSketch("acl")
    x = sk.Pool2d("max", 2)(sketch.input((1, 4, 4, 2), "float32", "NHWC"))
    for clone in (copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))):
        twin, y, cast, tanh = clone((sketch, x, sk.Cast("float16"), sk.tanh))
        twin.output(tanh(cast(y)))
        assert tanh is sk.tanh and twin.profile == "acl"
        assert (len(twin.outputs), len(sketch.outputs)) == (1, 0)


def test_random_graphs_survive():
    for seed in range(200):
        graph = random_graph(seed)
        sketch = graph.replay(graph.outputs)
        restored = pickle.loads(pickle.dumps(sketch))
        assert (restored.inputs, restored.outputs) == (sketch.inputs, sketch.outputs)
        assert repr(restored) == repr(sketch)


@pytest.mark.parametrize("letter", "SCRLM")
def test_scatters_ranks_and_objects_keep_their_meaning(letter):
    for seed in range(25):
        graph = random_graph(seed, letter, small=True)
        sketch, arrays = graph.replay(graph.outputs), [x.array for x in graph.entries if x.is_input]
        restored = pickle.loads(pickle.dumps(sketch))
        np.testing.assert_equal(interpreted(restored, *arrays), interpreted(sketch, *arrays))


def test_a_tensor_stored_by_its_loader_still_loads():
    restore = pickle.loads(b"csketch.pickling\nrestore_tensor\n.")
    assert restore(example_sketch(), 0).info == sk.TensorInfo((1, 8, 8, 3), "uint8", "NHWC")
