"""Large weights stay in a mapped copy of the file, and nodes keep their names."""

import pickle

import numpy as np
import onnx
import psutil
import pytest

import sketch as sk
from tests.onnx.models import normal, parse
from tests.scripts import files_limited_to

GRAPH = "(float[n,1024] x) => (y) { [first] h = MatMul(x, w) [second] y = Relu(h) }"
X = normal(3, 1024)


def assert_multiplies(model, w, x=X):
    np.testing.assert_allclose(model(x), np.maximum(x @ w, 0), atol=1e-3)


@pytest.mark.parametrize("external", [False, True])
def test_they_outlive_their_file_and_are_resident_only_when_packed(tmp_path, external):
    w = normal(1024, 2048)
    onnx.save(parse(GRAPH, w=w), tmp_path / "m.onnx", save_as_external_data=external)
    model = sk.onnx.load(tmp_path / "m.onnx")
    for file in tmp_path.iterdir():
        file.write_bytes(b"")
    assert_multiplies(model, w)
    maps = psutil.Process().memory_maps(grouped=False)
    assert [x.rss for x in maps if "builds" in x.path and x.size >= w.nbytes][-1] == 0
    assert_multiplies(model, w, X[:2])
    assert_multiplies(pickle.loads(pickle.dumps(model)), w)
    assert_multiplies(pickle.loads(pickle.dumps(model.workload(X))), w)


def test_large_weights_that_are_listed_twice():
    w = normal(1024, 4)
    model = parse(GRAPH.replace("{", "{ w = Constant<value_float = 0.0>() "))
    model.graph.node[0].attribute[0].CopyFrom(
        onnx.helper.make_attribute("value", onnx.numpy_helper.from_array(w))
    )
    model.graph.node.append(model.graph.node[0])
    assert_multiplies(sk.onnx.load(model.SerializeToString()), w)
    w[-1] += 1
    model.graph.node[-1].attribute[0].t.raw_data = w.tobytes()
    with pytest.raises(sk.ValidationError, match="two values the name 'w'"):
        sk.onnx.load(model.SerializeToString())


def test_large_weights_of_the_wrong_length():
    model = parse(GRAPH, w=normal(1024, 4))
    model.graph.initializer[0].dims[1] = 5
    with pytest.raises(sk.ValidationError, match="damaged"):
        sk.onnx.load(model.SerializeToString())


def test_weights_missing_from_the_hubs_cache_say_how_to_download_them(tmp_path):
    folder = tmp_path / "models--some--net" / "snapshots" / "abc1" / "onnx"
    folder.mkdir(parents=True)
    model = parse(GRAPH, w=normal(1024, 4))
    onnx.save(model, folder / "m.onnx", save_as_external_data=True, location="m.onnx_data")
    (folder / "m.onnx_data").unlink()
    with pytest.raises(sk.ValidationError) as caught:
        sk.onnx.load(folder / "m.onnx")
    assert "hf_hub_download('some/net', 'onnx/m.onnx_data', revision='abc1')" in str(caught.value)


def test_node_names_are_shown_as_text_and_stay_out_of_the_c(tmp_path):
    model, name = parse(GRAPH, w=normal(1024, 4)), "<b>*/\n"
    model.graph.node[1].name = name
    workload = pickle.loads(pickle.dumps(sk.onnx.load(model).workload(X)))
    assert workload.kernels[0].nodes == ("first", name)
    assert f"nodes:  first, {name!r}" in workload.explain()
    assert f"first, {name!r}" in str(workload.profile(X))
    workload.report(tmp_path / "report.html")
    assert "first, &lt;b&gt;*/" in (tmp_path / "report.html").read_text()
    assert "<b>" not in workload.source


@pytest.mark.parametrize("form", ["path", "external", "bytes", "proto", "pickle"])
def test_a_cache_without_room_for_them_only_warns(tmp_path, form):
    w = normal(1024, 1000, seed=len(form))
    source, path = parse(GRAPH, w=w), tmp_path / "m.onnx"
    if form in ("path", "external"):
        onnx.save(source, path, save_as_external_data=form == "external")
    source = {"proto": source, "bytes": source.SerializeToString()}.get(form, path)
    if form == "pickle":
        source = pickle.dumps(sk.onnx.load(parse(GRAPH, w=w)))
    # The limit falls within a chunk of the copy, and within the packed weights too.
    with files_limited_to(1_500_001), pytest.warns(RuntimeWarning, match="cannot save") as caught:
        model = pickle.loads(source) if form == "pickle" else sk.onnx.load(source)
        assert_multiplies(model, w)
        assert_multiplies(pickle.loads(pickle.dumps(model)), w)
    assert any("weights stay in memory" in str(each.message) for each in caught)


def test_a_cache_that_cannot_be_made_only_warns(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("SKETCH_CACHE_DIR", str(tmp_path / "file" / "cache"))
    w = normal(1024, 1000)
    with pytest.warns(RuntimeWarning, match="cannot save"):
        assert_multiplies(sk.onnx.load(parse(GRAPH, w=w)), w)
