"""Models as files: however they were saved, and however they were damaged."""

import io
import os
import subprocess
import sys

import numpy as np
import onnx
import pytest

import sketch as sk
from tests.onnx.models import normal, parse

X, W = normal(2, 300), normal(300)


def scaling():
    return parse("(float[2,300] x) => (float[2,300] y) { y = Mul(x, w) }", w=W)


def assert_scales(source):
    np.testing.assert_array_equal(sk.from_onnx(source).compile()(X), X * W)


def save_with_weights_in(folder, location, **entries):
    """Writes the model, which says that its weights are at `location`, but not the weights."""
    model = scaling()
    weights = model.graph.initializer[0]
    weights.ClearField("raw_data")
    weights.data_location = onnx.TensorProto.EXTERNAL
    for key, value in {"location": location, **entries}.items():
        weights.external_data.add(key=key, value=str(value))
    folder.mkdir(exist_ok=True)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


def test_every_way_to_hand_over_a_model(tmp_path):
    model, path = scaling(), tmp_path / "mod\u00e8le 1.bin"
    data = model.SerializeToString()
    path.write_bytes(data)
    for source in (model, path, str(path), data, io.BytesIO(data)):
        assert_scales(source)
    assert model.SerializeToString() == data


@pytest.mark.filterwarnings("ignore:The onnxtxt format")
@pytest.mark.parametrize("suffix", [".json", ".textproto", ".onnxtxt"])
def test_text_forms_saved_on_windows(tmp_path, suffix):
    path = tmp_path / f"model{suffix}"
    onnx.save(scaling(), path)
    path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    np.testing.assert_allclose(sk.from_onnx(path).compile()(X), X * W, rtol=1e-5)


def test_external_weights_are_found_from_any_folder(tmp_path):
    onnx.save(scaling(), tmp_path / "m.onnx", save_as_external_data=True, location="m.data")
    assert (tmp_path / "m.data").stat().st_size == W.nbytes
    assert_scales(tmp_path / "m.onnx")


@pytest.mark.parametrize("location", ["parts/w.bin", "./parts/w.bin", "parts\\w.bin"])
def test_external_weights_at_an_odd_offset_in_a_subfolder(tmp_path, location):
    path = save_with_weights_in(tmp_path, location, offset=3)
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts" / "w.bin").write_bytes(b"abc" + W.tobytes() + b"more")
    assert_scales(path)


def test_model_and_weights_linked_into_a_download_cache(tmp_path):
    stored = save_with_weights_in(tmp_path / "blobs", "w.bin")
    (tmp_path / "blobs" / "1234").write_bytes(W.tobytes())
    (tmp_path / "snapshot").mkdir()
    (tmp_path / "snapshot" / "model.onnx").symlink_to(stored)
    (tmp_path / "snapshot" / "w.bin").symlink_to("../blobs/1234")
    assert_scales(tmp_path / "snapshot" / "model.onnx")


def in_hub_cache(hub, model_place, weights_place, location="w.bin"):
    """Lays a model out as huggingface_hub does, and returns its path in the snapshot.

    Each file stays in the snapshot, or goes to its "repository"'s blobs or on to the "shared" ones.
    """
    repository = hub / "models--some--net"
    folder = repository / "snapshots" / "abc1" / "onnx"
    folder.mkdir(parents=True)
    save_with_weights_in(folder, location)
    (folder / "w.bin").write_bytes(W.tobytes())
    (hub / "blobs").mkdir()
    (hub / "blobs" / ".huggingface-shared-blobs").write_text("1\n")
    for name, place, digest in (("model.onnx", model_place, "a"), ("w.bin", weights_place, "b")):
        file, digest = folder / name, digest * 64
        stops = [repository / "blobs" / digest, hub / "blobs" / digest[:2] / digest]
        for blob in stops[: PLACES.index(place)]:
            blob.parent.mkdir(exist_ok=True)
            file.rename(blob)
            file.symlink_to(os.path.relpath(blob, file.parent))
            file = blob
    return folder / "model.onnx"


PLACES = ["snapshot", "repository", "shared"]


@pytest.mark.parametrize("model_place", PLACES)
@pytest.mark.parametrize("weights_place", PLACES)
def test_every_layout_of_the_hubs_cache(tmp_path, model_place, weights_place):
    path = in_hub_cache(tmp_path / "hub", model_place, weights_place)
    assert_scales(path)
    (tmp_path / "moved").symlink_to("hub")
    assert_scales(tmp_path / "moved" / path.relative_to(tmp_path / "hub"))


@pytest.mark.parametrize("model_place", PLACES)
def test_a_folder_of_links_into_the_hubs_cache(tmp_path, model_place):
    path = in_hub_cache(tmp_path / "hub", model_place, "shared")
    (tmp_path / "local").mkdir()
    for name in ("model.onnx", "w.bin"):
        (tmp_path / "local" / name).symlink_to(path.with_name(name))
    assert_scales(tmp_path / "local" / "model.onnx")


@pytest.mark.parametrize(
    "case", ["named blob", "link out", "blob links out", "other repository", "unmarked", "store"]
)
def test_the_hubs_cache_opens_up_no_other_file(tmp_path, case):
    hub, other = tmp_path / "hub", tmp_path / "hub" / "models--other--net" / "blobs" / "c"
    location = f"../../../../blobs/aa/{'a' * 63}c" if case == "named blob" else "w.bin"
    path = in_hub_cache(hub, "snapshot" if case == "store" else "shared", "shared", location)
    secret, blob = hub / "token", hub / "models--some--net" / "blobs" / ("b" * 64)
    other.parent.mkdir(parents=True)
    for file in (secret, other, hub / "blobs" / "aa" / f"{'a' * 63}c"):
        file.parent.mkdir(exist_ok=True)
        file.write_bytes(W.tobytes())
    links = {
        "link out": (path.with_name("w.bin"), secret),
        "blob links out": (blob, secret),
        "other repository": (path.with_name("w.bin"), other),
    }
    if case in links:
        links[case][0].unlink()
        links[case][0].symlink_to(links[case][1])
    elif case == "unmarked":
        (hub / "blobs" / ".huggingface-shared-blobs").unlink()
    elif case == "store":
        (hub / "blobs").rename(tmp_path / "elsewhere")
        (hub / "blobs").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(sk.ValidationError, match="inside the model's folder"):
        sk.from_onnx(path)


@pytest.mark.parametrize("location", ["../w.bin", "..\\w.bin", "link.bin", "absolute"])
def test_weights_outside_the_folder_are_refused(tmp_path, location):
    outside = tmp_path / "w.bin"
    outside.write_bytes(W.tobytes())
    path = save_with_weights_in(tmp_path / "m", outside if location == "absolute" else location)
    (tmp_path / "m" / "link.bin").symlink_to(outside)
    with pytest.raises(sk.ValidationError, match="inside the model's folder"):
        sk.from_onnx(path)


@pytest.mark.parametrize(
    ("location", "entries", "reason"),
    [
        ("other.bin", {}, r"other\.bin', which is missing"),
        ("", {}, "missing"),
        ("pipe", {}, "missing"),
        ("w.bin", {"offset": 4}, "truncated"),
        ("w.bin", {"offset": -4}, "damaged"),
        ("w.bin", {"offset": "four"}, "damaged"),
        ("w.bin", {"length": 8}, "damaged"),
        ("w\0.bin", {}, "damaged"),
    ],
)
def test_bad_external_weights(tmp_path, location, entries, reason):
    (tmp_path / "w.bin").write_bytes(W.tobytes())
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(sk.ValidationError, match=reason):
        sk.from_onnx(save_with_weights_in(tmp_path, location, **entries))


def test_external_weights_of_a_model_in_memory(tmp_path):
    model = onnx.load(save_with_weights_in(tmp_path, "w.bin"), load_external_data=False)
    with pytest.raises(sk.ValidationError, match="pass the model's path"):
        sk.from_onnx(model)


def test_every_truncation_is_refused():
    model = scaling()
    del model.opset_import[1]
    data = model.SerializeToString()
    for length in range(len(data)):
        with pytest.raises(sk.ValidationError, match="truncated or is not an ONNX model"):
            sk.from_onnx(data[:length])


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("m.onnx", b"<!DOCTYPE html><title>Not found</title>", "not an ONNX model"),
        ("m.pt", b"PK\x03\x04" + bytes(60), "not an ONNX model"),
        ("m.json", b'{"layers": 3}', "not an ONNX model"),
        ("m.onnxtxt", b"\xff\xfe\x00", "not an ONNX model"),
        ("m.pb", onnx.numpy_helper.from_array(W).SerializeToString(), "not an ONNX model"),
        ("m.onnx", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
    ids=range(6),
)
def test_files_of_another_kind(tmp_path, name, content, reason):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(sk.ValidationError, match=f"{name}.*{reason}"):
        sk.from_onnx(tmp_path / name)


def test_things_that_are_no_file(tmp_path):
    for source in (tmp_path, tmp_path / "absent.onnx", "", "a\0b", None, 3, scaling().graph):
        with pytest.raises(sk.ValidationError, match=r"cannot read the model|a model is a path"):
            sk.from_onnx(source)


def test_weights_of_the_wrong_length():
    model = scaling()
    model.graph.initializer[0].raw_data = W[:-1].tobytes()
    with pytest.raises(sk.ValidationError, match="'w' are damaged"):
        sk.from_onnx(model)


def test_without_onnx_the_error_names_the_extra():
    script = "import sys; sys.modules['onnx'] = None; from sketch import from_onnx; from_onnx('m')"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "SketchError" in result.stderr
    assert "workload-sketch[onnx]" in result.stderr
