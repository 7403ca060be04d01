"""One callable for every shape, and the plans that it leaves in the cache."""

import gc
import json
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import sketch as sk
from sketch.native import cache, programs
from sketch.targets import compiling
from tests.onnx.models import normal, parse
from tests.scripts import REPOSITORY

ADD = "(float[N,3] a, float[N,3] b) => (y, z) { y = Add(a, b) z = Sub(a, b) }"


def network(seed=0):
    graph = """(float[N,16,H,W] x) => (y) {
        c = Conv<pads=[1,1,1,1]>(x, w)
        r = Relu(c)
        y = MaxPool<kernel_shape=[2,2], strides=[2,2]>(r)
    }"""
    return parse(graph, w=normal(16, 16, 3, 3, seed=seed))


X = normal(1, 16, 20, 36)


@pytest.fixture
def plans(monkeypatch, builds):
    """A list that grows with each class that is planned, starting from an empty cache."""
    made, original = [], compiling.image_for

    def counted(lengths, *others):
        image = original(lengths, *others)
        made.append(lengths)
        return image

    monkeypatch.setattr(compiling, "image_for", counted)
    return made


def forget():
    """As a new process would."""
    gc.collect()
    programs._constants.clear()


def test_many_widths_compile_twice_and_share_their_weights(builds):
    model = network()
    run, fixed = sk.onnx.load(model), sk.onnx.load(model, dynamic=False)
    images = [normal(1, 16, 20, width) for width in range(36, 100, 7)]
    results = [run(x) for x in images]
    assert len(builds) == 2
    weights = {id(max(x.run.loaded.image.constants, key=np.size)) for x in run._entries.values()}
    assert len(weights) == 1
    # A later load knows that the shapes vary.
    sk.onnx.load(model)(normal(1, 16, 20, 100))
    assert len(builds) == 2
    assert results[-1].tobytes() == fixed(images[-1]).tobytes()
    (expected,) = ReferenceEvaluator(model).run(None, {"x": images[1]})
    np.testing.assert_allclose(results[1], expected, atol=1e-5 * expected.max())


def test_it_is_called_as_a_workload_is():
    run, a, b = sk.onnx.load(parse(ADD)), normal(2, 3), normal(2, 3, seed=1)
    assert (run.input_names, run.output_names) == (["a", "b"], ["y", "z"])
    np.testing.assert_array_equal(run(a, b), [a + b, a - b])
    np.testing.assert_array_equal(run({"b": b, "a": a.astype(">f4")})["z"], a - b)
    out = np.empty_like(a), np.empty_like(a)
    assert run(memoryview(a), np.asfortranarray(b), out=out)[1] is out[1]
    np.testing.assert_array_equal(out, [a + b, a - b])
    assert run.workload(sk.TensorInfo((7, 3), "float32"), b[:1]).outputs["y"].shape == (7, 3)
    assert "subtract" in run.explain(a, b)
    with ThreadPoolExecutor(4) as pool:
        sums = pool.map(lambda n: run(a[:1].repeat(n, 0), b[:1])[0], [3, 4, 5, 6] * 2)
        assert all((each == a[0] + b[0]).all() for each in sums)


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ([normal(2, 3)], r"inputs are \['a', 'b'\], but got 1"),
        ([{"a": normal(2, 3), "c": normal(2, 3)}], r"but got \['a', 'c'\]"),
        ([normal(2, 3), np.ones((2, 3))], r"'b' is float32, but got float64; .*astype"),
        ([normal(2, 3), "text"], "'b' is of type str"),
        ([normal(2, 4), normal(2, 4)], r"the model takes \('N', 3\)"),
        ([normal(2, 3), normal(5, 3)], "Add 'y'"),
    ],
)
def test_bad_calls(arguments, reason):
    with pytest.raises(sk.ValidationError, match=reason):
        sk.onnx.load(parse(ADD))(*arguments)


def test_what_no_call_can_settle_is_refused_at_once_and_every_time():
    for _ in range(2):
        with pytest.raises(sk.ValidationError, match="this op is not supported"):
            sk.onnx.load(parse(ADD.replace("Add", "Unique")))
    with pytest.raises(sk.ValidationError, match="Add 'y'"):
        sk.onnx.load(parse(ADD), {"a": (2, 3), "b": (5, 3)})
    with pytest.raises(sk.ValidationError, match="load: dynamic"):
        sk.onnx.load(parse(ADD), dynamic="yes")


def test_a_value_that_decides_a_shape_is_part_of_the_signature(plans):
    model = parse("(float[6] x, int64[2] s, float[M] spare) => (y) { y = Reshape(x, s) }")
    for _ in range(2):
        run = sk.onnx.load(model)
        for shape in [(2, 3), (3, 2), (2, 3)]:
            assert run({"x": normal(6), "s": np.array(shape)})["y"].shape == shape
        assert len(plans) == 2


def test_only_so_many_shapes_stay_ready():
    run = sk.onnx.load(parse(ADD), cache_size=2, dynamic=True)
    for rows in (2, 3, 2, 4):
        run(normal(rows, 3), normal(rows, 3))
    assert [x.run.inputs["a"].shape[0] for x in run._entries.values()] == [2, 4]


def test_a_second_process_neither_reads_onnx_nor_plans(tmp_path, builds):
    onnx.save(network(), tmp_path / "model.onnx")
    np.savez(tmp_path / "first.npz", x=X, y=sk.onnx.load(tmp_path / "model.onnx")(X))
    script = """
import sys, numpy as np, sketch as sk
first = np.load("first.npz")
assert sk.onnx.load("model.onnx")(first["x"]).tobytes() == first["y"].tobytes()
assert not {"onnx", "jinja2", "sketch.workload"} & set(sys.modules)
"""
    environment = os.environ | {"PYTHONPATH": str(REPOSITORY)}
    warm = "from sketch.native import loading; loading.runtime()"
    for code in (warm, script):
        subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=environment, check=True)


def test_a_plan_is_keyed_on_all_that_it_depends_on(plans, monkeypatch):
    def is_planned(model, x=X, **options):
        before = len(plans)
        sk.onnx.load(model, **{"threads": 2, **options})(x)
        return len(plans) > before

    assert is_planned(network())
    assert not is_planned(network())
    assert is_planned(network(seed=1))
    assert is_planned(network(), threads=3)
    assert is_planned(network(), fuse=False)
    assert is_planned(network(), dynamic=True)
    cache.write_record("a schedule", b"{}")
    assert is_planned(network())
    monkeypatch.setattr(programs, "package_key", lambda: "another release")
    assert is_planned(network())
    monkeypatch.setattr(programs, "current_setting", lambda: "another compiler")
    assert is_planned(network())
    assert not is_planned(network())


def test_external_weights_are_part_of_the_key_and_of_a_pickle(tmp_path, plans):
    path, runs = tmp_path / "model.onnx", []
    for seed in (0, 1, 0):
        (tmp_path / "weights").unlink(missing_ok=True)
        onnx.save(network(seed), path, save_as_external_data=True, location="weights")
        runs.append(sk.onnx.load(path))
        runs[-1](X)
    assert len(plans) == 2
    (tmp_path / "weights").unlink()
    with pytest.raises(sk.ValidationError, match="which is missing"):
        sk.onnx.load(path)
    # What was loaded has its own weights, for new shapes too.
    for seed, run in [(0, runs[2]), (1, runs[1]), (1, pickle.loads(pickle.dumps(runs[1])))]:
        x = X[..., :34]
        assert run(x).tobytes() == sk.onnx.load(network(seed), dynamic=True)(x).tobytes()


def test_a_stored_pickle_opens_and_a_later_format_asks_for_an_upgrade():
    run = pickle.loads((REPOSITORY / "tests" / "data" / "model_v1.pickle").read_bytes())
    assert run(np.ones((2, 3), "float32")).tolist() == [[1, 2, 3]] * 2
    restore, (stored,) = run.__reduce__()
    with pytest.raises(sk.SketchError, match="upgrade"):
        restore(stored | {"format": 2})


def test_a_later_change_to_the_proto_does_not_reach_it():
    model = network()
    run, expected = sk.onnx.load(model), sk.onnx.load(network())(X)
    model.graph.initializer[0].raw_data = bytes(16 * 16 * 9 * 4)
    assert run(X).tobytes() == expected.tobytes()


class Payload:
    def __reduce__(self):
        return pytest.fail, ("code from the cache ran",)


def test_a_damaged_entry_is_a_miss_and_is_mended(plans):
    expected = sk.onnx.load(network())(X).tobytes()
    files = [x for x in cache.cache_folder().glob("*/*") if x.suffix in (".json", ".bin")]
    # Winograd keeps the plain weights too, for the tiles that it redoes.
    assert sorted(x.suffix for x in files) == [".bin", ".bin", ".json", ".json"]

    def flipped(path):
        contents = bytearray(path.read_bytes())
        contents[len(contents) // 2] ^= 1
        path.write_bytes(contents)

    def resealed(data):
        return lambda path: cache.write_build(path.name, data)

    damages = [Path.unlink, flipped, lambda path: path.write_bytes(path.read_bytes()[:40])]
    damages += map(
        resealed, [pickle.dumps(Payload()), b"[1, 2]", json.dumps({"steps": 1}).encode()]
    )
    for path in files:
        for damage in damages:
            damage(path)
            for is_mended in (False, True):
                forget()
                plans.clear()
                assert sk.onnx.load(network())(X).tobytes() == expected
                assert not (is_mended and plans)


def test_a_model_too_large_for_the_cache_leaves_the_rest_there(plans, monkeypatch):
    monkeypatch.setenv("SKETCH_CACHE_MAX_MB", "1")
    model = parse("(float[N,400] x) => (y) { y = MatMul(x, w) }", w=normal(400, 400))
    sk.onnx.load(model)(normal(8, 400))
    assert {x.suffix for x in cache.builds_folder().iterdir()} & {".so", ".bin"} == {".so"}


def test_a_new_width_is_bound_though_the_model_computes_with_its_shape(plans):
    graph = """(float[1,16,20,W] x) => (y) {
        c = Conv<pads=[1,1,1,1]>(x, w) g = GlobalAveragePool(c) scaled = Mul(c, g)
        s = Shape(scaled) width = Gather(s, last) size = Mul(width, rows)
        flat = Concat<axis=0>(lead, size) y = Reshape(scaled, flat)
    }"""
    integers = {"last": [3], "rows": [20], "lead": [1, 16]}
    model = parse(graph, w=normal(16, 16, 3, 3), **{k: np.int64(x) for k, x in integers.items()})
    run = sk.onnx.load(model, dynamic=True)
    results = [run(normal(1, 16, 20, width)) for width in (69, 70, 71)]
    assert len(plans) == 1
    assert (
        results[-1].tobytes() == sk.onnx.load(model, dynamic=False)(normal(1, 16, 20, 71)).tobytes()
    )
