"""The `sketch` command."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import sketch as sk
from sketch import saving
from sketch.cli import main
from tests.onnx.models import normal, parse
from tests.scripts import files_limited_to

A, B = normal(2, 3), normal(2, 3, seed=1)
MODELS = {
    "one.onnx": "(float[N,3] x) => (float[N,3] y) { [rectify] y = Relu(x) }",
    "two.onnx": "(float[2,3] a, float[2,3] b) => (float[2,3] file, float[2,3] y) "
    "{ file = Sub(a, b) y = Mul(a, b) }",
    "bad.onnx": "(float[3] x) => (float[3] y) "
    "{ [wave] s = Bernoulli(x) r = Relu(s) [bend] y = Unique(r) }",
}


@pytest.fixture
def sketch(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, graph in MODELS.items():
        onnx.save(parse(graph), name)
    np.save("a.npy", A)
    np.save("b.npy", B)

    def run(line, *words, status=0):
        assert main([*line.split(), *words]) == status, capsys.readouterr()
        output = capsys.readouterr()
        assert output.err.count("\n") == (status != 0)
        return json.loads(output.out) if "--json" in line else output.out + output.err

    return run


def test_validate_gives_a_verdict_for_each_node(sketch):
    assert "ok  Relu    rectify  (5, 3) float32" in sketch("validate one.onnx --shape x=5,3")
    reply = sketch("validate bad.onnx --json", status=1)
    assert not reply["valid"]
    assert [(node["name"], node["status"]) for node in reply["nodes"]] == [
        ("wave", "refused"),
        ("r", "unchecked"),
        ("bend", "refused"),
    ]
    assert "not supported" in reply["nodes"][0]["reason"]


def test_the_suggested_shapes_work_as_typed(sketch):
    graph = "(float[N,C,H,W] x, float[K] gain) => (y) { c = Conv(x, w) y = Mul(c, gain) }"
    onnx.save(parse(graph, w=normal(2, 5, 3, 3)), "open.onnx")
    for command in ("validate", "explain"):
        hint = sketch(f"{command} open.onnx", status=1).rpartition("for example, ")[2]
        assert sketch(f"validate open.onnx --json {hint.partition('(')[0]}")["valid"]


def test_a_fixed_batch_can_be_changed(sketch):
    assert "(5, 3) float32" in sketch("validate two.onnx --shape a=5,3 --shape b=5,3")
    np.save("row.npy", A[:1])
    sketch("run two.onnx row.npy row.npy -o out.npz")
    np.testing.assert_array_equal(np.load("out.npz")["y"], A[:1] ** 2)


@pytest.mark.parametrize("shape", ["x=5,3", "x=5x3", "x:5,3", "5,3", "x=(5, 3)", "x=[5,3]"])
def test_ways_to_write_a_shape(sketch, shape):
    reply = sketch("--json validate one.onnx --shape", shape)
    assert reply["outputs"][0]["outputs"] == [{"shape": [5, 3], "dtype": "float32"}]


def test_names_stay_text(sketch):
    model, name = parse(MODELS["one.onnx"]), "in=put:0\n\x1b[2J"
    model.graph.input[0].name = model.graph.node[0].input[0] = name
    onnx.save(model, "odd.onnx")
    assert "\x1b" not in sketch("validate odd.onnx", status=1)
    assert sketch("validate odd.onnx --json --shape", f"{name}=2,3")["inputs"][0]["name"] == name
    sketch("run odd.onnx -o y.npy", f"{name}=a.npy")
    np.testing.assert_array_equal(np.load("y.npy"), np.maximum(A, 0))


def test_explain_and_emit(sketch):
    assert "relu" in sketch("explain one.onnx --shape x=2,3")
    reply = sketch("emit one.onnx --shape x=2,3 --json -o one.c")
    assert [kernel["ops"] for kernel in reply["kernels"]] == [["relu"]]
    assert Path("one.c").read_text() == reply["source"]
    assert sketch("emit one.onnx --shape x=2,3").strip() == reply["source"].strip()


@pytest.mark.parametrize(
    "inputs",
    ["a.npy b.npy", "b=b.npy a.npy", "named.npz", "plain.npz", "-i a=named.npz -i b=b.npy"],
)
def test_run(sketch, inputs):
    np.savez_compressed("named.npz", b=B, a=A)
    np.savez("plain.npz", np.asfortranarray(A), B.astype(">f4"))
    sketch(f"run two.onnx -o out.npz {inputs}")
    with np.load("out.npz") as results:
        assert list(results) == ["file", "y"]
        np.testing.assert_array_equal([results["file"], results["y"]], [A - B, A * B])


def test_run_takes_shapes_from_the_arrays_and_casts_when_asked(sketch):
    np.save("wide.npy", A.astype(np.float64))
    assert "--cast" in sketch("run one.onnx wide.npy -o y.npy", status=1)
    sketch("run one.onnx wide.npy --cast -o y.npy")
    np.testing.assert_array_equal(np.load("y.npy"), np.maximum(A, 0), strict=True)
    assert str(np.maximum(A, 0)) in sketch("run one.onnx a.npy")


def test_bench(sketch):
    reply = sketch("bench one.onnx --shape x=2,3 --seconds 0 --profile --json")
    assert reply["runs"] == 3
    assert reply["best_ms"] <= reply["median_ms"]
    assert reply["kernels"][0]["name"] in reply["profile"]


def test_bench_makes_up_lengths_that_are_in_range(sketch):
    graph = "(float[2,3,4] x, int32[3] n) => (y) { y = RNN<hidden_size = 2>(x, w, r, , n) }"
    onnx.save(parse(graph, w=normal(1, 2, 4), r=normal(1, 2, 2)), "rnn.onnx")
    assert sketch("bench rnn.onnx --seconds 0 --json")["runs"] == 3
    np.save("n.npy", np.int32([1, 9, 1]))
    assert "sequence_lens holds 9" in sketch("bench rnn.onnx n=n.npy", status=1)


def test_export(sketch):
    Path("one.onnx").rename("2nd try.onnx")
    reply = sketch("export --shape x=2,3 --json", "2nd try.onnx", "c/out")
    assert reply["name"] == "model_2nd_try"
    assert {"Makefile", "model_2nd_try.h"} <= {path.name for path in Path("c/out").iterdir()}


def test_info_and_cache_clear(sketch, monkeypatch, tmp_path):
    monkeypatch.setenv("SKETCH_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("SKETCH_NUM_THREADS", "3")
    reply = sketch("info --json")
    assert (reply["threads"], reply["cache"]["folder"]) == (3, str(tmp_path / "cache"))
    assert reply["target"] in reply["targets"]
    files = sketch("info --json")["cache"]["files"]
    assert sketch("cache clear --json")["files"] == files
    assert sketch("cache clear --json")["files"] == 0
    monkeypatch.setenv("CC", "no-such-compiler")
    assert "no-such-compiler" in sketch("info", status=1)


@pytest.mark.parametrize(
    ("line", "status", "reason"),
    [
        ("", 2, "COMMAND"),
        ("compile one.onnx", 2, "invalid choice"),
        ("cache", 2, "required"),
        ("emit one.onnx --shape x=two,3", 2, "x=1,3,224,224"),
        ("emit one.onnx --target sse", 2, "avx2"),
        ("bench one.onnx --seconds nan", 2, "seconds"),
        ("emit absent.onnx", 1, "No such file"),
        ("emit a.npy", 1, "not an ONNX model"),
        ("emit one.onnx", 1, "--shape x=1,3"),
        ("emit one.onnx --shape z=1,3", 1, "inputs are ['x']"),
        ("emit two.onnx --shape 2,3", 1, "must name"),
        ("emit two.onnx --threads -1", 1, "threads"),
        ("emit two.onnx -o two.onnx", 1, "also read"),
        ("explain bad.onnx", 1, "Unique 'bend'"),
        ("run two.onnx a.npy", 1, "no array is given for ['b']"),
        ("run one.onnx a.npy b.npy", 1, "got 2 arrays"),
        ("run one.onnx z=a.npy", 1, "inputs ['x']"),
        ("run one.onnx absent.npy", 1, "No such file"),
        ("run one.onnx two.onnx", 1, "not a .npy"),
        ("run one.onnx objects.npy", 1, "not a .npy"),
        ("run one.onnx short.npy", 1, "truncated"),
        ("run one.onnx a.npy --shape x=5,3", 1, "(2, 3) and (5, 3)"),
        ("run one.onnx a.npy -o a.npy", 1, "also read"),
        ("run one.onnx a.npy -o y.txt", 1, ".npy or .npz"),
        ("run one.onnx a.npy -o absent/y.npy", 1, "does not exist"),
        ("run two.onnx a.npy b.npy -o y.npy", 1, "use .npz"),
        ("export two.onnx", 1, "folder"),
        ("export two.onnx a.npy", 1, "a.npy"),
        ("export two.onnx out --name 1+1", 1, "1+1"),
    ],
)
def test_a_mistake_gives_one_line(sketch, line, status, reason):
    np.save("objects.npy", np.array([{}]))
    Path("short.npy").write_bytes(Path("a.npy").read_bytes()[:-1])
    before = {path: path.read_bytes() for path in Path().iterdir()}
    message = sketch(line, status=status)
    assert message.startswith("sketch: ")
    assert reason in message
    assert reason in sketch(f"{line} --json", status=status)["error"]
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_as_a_module():
    result = subprocess.run(
        [sys.executable, "-m", "sketch", "validate", "absent.onnx"], capture_output=True, text=True
    )
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1)


def test_a_reader_that_leaves_early_is_no_failure():
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe:
        result = subprocess.run(
            [sys.executable, "-m", "sketch", "info"], stdout=pipe, stderr=subprocess.PIPE
        )
    assert (result.returncode, result.stderr) == (0, b"")


def test_an_untidy_model_validates_and_runs(sketch):
    graph = """(string[1] note, float[2,3] x, float[M] spare, float[2] idle) => (y, y) {
        dead = NonZero(spare) y = Neg(x) }"""
    onnx.save(parse(graph), "untidy.onnx")
    reply = sketch("validate untidy.onnx --json")
    assert [each["status"] for each in reply["inputs"]] == ["unused", "ok", "unused", "ok"]
    assert [node["op"] for node in reply["nodes"]] == ["Neg"]
    sketch("run untidy.onnx a.npy -o y.npz")
    with np.load("y.npz") as saved:
        np.testing.assert_array_equal([saved["y"], saved["y_2"]], [-A, -A])


def test_version_is_the_packages(capsys):
    with pytest.raises(SystemExit):
        main(["--version"])
    assert capsys.readouterr().out == f"sketch {sk.__version__}\n"


@pytest.mark.parametrize("inputs", ["x=sample.npz", "sample.npz"])
def test_an_archive_may_also_hold_text_and_objects(sketch, inputs):
    class Trap:
        def __reduce__(self):
            return pytest.fail, ("a pickle was loaded",)

    np.savez("sample.npz", label="cat", notes=np.array([Trap()]), x=A, day=np.datetime64("2020"))
    sketch(f"run one.onnx {inputs} -o y.npy")
    np.testing.assert_array_equal(np.load("y.npy"), np.maximum(A, 0))


@pytest.mark.parametrize(
    ("members", "inputs", "reason"),
    [
        ({"x": "cat", "other": A}, "x=sample.npz", "'x' in 'sample.npz'"),
        ({"x": np.array([{}])}, "sample.npz", "'x' in 'sample.npz'"),
        ({"label": "cat", "other": A}, "x=sample.npz", "and no 'x'"),
        ({"x": A, "other": A}, "sample.npz", "holds 'other'"),
    ],
)
def test_an_archive_without_numbers_for_the_input_is_refused(sketch, members, inputs, reason):
    np.savez("sample.npz", **members)
    assert reason in sketch(f"run one.onnx {inputs}", status=1)


def files_under(folder):
    return sorted(path for path in Path(folder).rglob("*") if path.is_file())


WRITERS = [
    "run one.onnx a.npy -o out/y.npy",
    "run one.onnx a.npy -o out/y.npz",
    "emit one.onnx --shape x=2,3 -o out/one.c",
    "explain one.onnx --shape x=2,3 --report out/one.html",
    "export one.onnx --shape x=2,3 out",
    pytest.param("export one.onnx --shape x=2,3 out --extension", marks=pytest.mark.slow),
]


@pytest.mark.parametrize("line", WRITERS)
def test_a_file_that_is_written_again_keeps_its_mode_and_owner(sketch, line):
    def permissions():
        statuses = {path: path.stat() for path in files_under("out")}
        return {path: (x.st_mode, x.st_uid, x.st_gid) for path, x in statuses.items()}

    os.mkdir("out")
    sketch(line)
    assert {mode for mode, _, _ in permissions().values()} == {os.stat("a.npy").st_mode}
    for index, path in enumerate(files_under("out")):
        path.chmod((0o600, 0o640, 0o775)[index % 3])
        os.utime(path, (0, 0))
        if os.geteuid() == 0:
            os.chown(path, 1234, 5678)
    before = permissions()
    sketch(line)
    assert permissions() == before
    assert all(path.stat().st_mtime > 0 for path in before)


@pytest.mark.parametrize("line", WRITERS[:-1])
@pytest.mark.parametrize("is_linked", [False, True])
def test_a_failed_write_leaves_the_older_files(sketch, monkeypatch, line, is_linked):
    os.mkdir("out")
    sketch(line)
    if is_linked:
        os.link(files_under("out")[0], "link")
    before = {path: path.read_bytes() for path in files_under("out")}
    prepare = saving._prepare

    def prepare_on_a_full_disk(*arguments):
        # The last bytes are the ones that a buffer hides.
        with files_limited_to(max(map(len, before.values())) - 10):
            return prepare(*arguments)

    monkeypatch.setattr(saving, "_prepare", prepare_on_a_full_disk)
    assert "cannot write" in sketch(line, status=1)
    assert {path: path.read_bytes() for path in files_under("out")} == before


@pytest.mark.parametrize("link", [os.link, os.symlink])
@pytest.mark.parametrize("length", [1, 1000])
def test_every_name_of_a_linked_file_gets_the_new_contents(sketch, link, length):
    Path("kept.npy").write_bytes(bytes(length))
    link("kept.npy", "y.npy")
    sketch("run one.onnx a.npy -o y.npy")
    assert os.path.samefile("kept.npy", "y.npy")
    np.save("expected.npy", np.maximum(A, 0))
    assert Path("kept.npy").read_bytes() == Path("expected.npy").read_bytes()


def test_a_file_whose_owner_cannot_be_given_away_is_written_in_place(sketch, monkeypatch):
    def refuse(*_):
        raise PermissionError

    np.save("y.npy", B)
    before = os.stat("y.npy").st_ino
    monkeypatch.setattr(os, "chown", refuse)
    sketch("run one.onnx a.npy -o y.npy")
    assert os.stat("y.npy").st_ino == before
    np.testing.assert_array_equal(np.load("y.npy"), np.maximum(A, 0))


def test_a_read_only_file_is_not_replaced(sketch, monkeypatch):
    np.save("y.npy", B)
    os.chmod("y.npy", 0o444)
    if os.geteuid() == 0:
        # Root may write anything, so the system is made to answer as it does to others.
        access = os.access
        monkeypatch.setattr(os, "access", lambda x, how: str(x) != "y.npy" and access(x, how))
    assert "Permission denied" in sketch("run one.onnx a.npy -o y.npy", status=1)
    np.testing.assert_array_equal(np.load("y.npy"), B)
