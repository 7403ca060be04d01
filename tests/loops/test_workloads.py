"""A workload with loops does all that any other does, and can be interrupted."""

import io
import pickle
import shutil
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import sketch as sk
from sketch import ops
from sketch.control.simplify import simplify_loops
from sketch.control.unrolling import unrolled
from sketch.loops import read_part, repeat, write_part
from sketch.native import executable
from sketch.recording import MAX_STEPS, graph_of
from sketch.targets import workload_of
from sketch.tracing.outlines import Outline
from tests.fuzz.machine import sanitizer_environment
from tests.loops import drawing
from tests.loops.support import (
    alarms,
    assert_wave,
    counting,
    looped,
    raising,
    recorded_wave,
    wave_arguments,
)
from tests.native.shipped import make, run_main
from tests.native.test_extension import run_alone
from tests.opencl.support import require_driver
from tests.scripts import REPOSITORY, run_python
from tests.seeds import sample

ENDLESS = 10**15


@pytest.fixture(params=[None, "opencl"])
def target(request):
    if request.param:
        require_driver()
    return request.param


@pytest.mark.parametrize("options", [{}, {"fuse": False}, {"threads": 3}])
def test_options(options, target):
    assert_wave(recorded_wave().compile(target=target, **options)(*wave_arguments()))


def test_tuning_and_profiles_take_only_a_few_turns(target, tmp_path, monkeypatch):
    monkeypatch.setattr("sketch.native.cache.write_record", lambda *_: None)
    run = counting(ENDLESS).compile(tune=True, target=target)
    profile = run.profile(np.zeros(5), repeats=2)
    assert [kernel.runs for kernel in profile.kernels] == [ENDLESS]
    assert profile.seconds == profile.kernels[0].seconds * ENDLESS


def test_pickles_hold_the_loop():
    assert len(pickle.dumps(counting(ENDLESS))) < 1000
    run = pickle.loads(pickle.dumps(recorded_wave().compile()))
    assert_wave(run(*wave_arguments()))
    assert {kernel.runs for kernel in run.kernels} == {7}


def test_results_keep_their_layouts():
    outer, body = sk.WorkloadSketch(), sk.WorkloadSketch()
    form = (1, 4, 4, 3), "float32", "NHWC"
    body.output(sk.Pool2d("max", 3, stride=1, pad=1)(body.input(*form)))
    outer.output(*repeat(outer, body, 3, [outer.input(*form)], [0]))
    assert pickle.loads(pickle.dumps(outer)).outputs["output0"].layout == "NHWC"
    x = np.random.default_rng(0).random(form[0], "float32")
    assert (outer.compile()(x) == x.max((1, 2))).all()


def test_large_arrays_in_any_order_and_into_out(target):
    grid = (300, 200), "float64"
    run = looped(lambda a, b: (b, a + b[::-1]), 5, [grid, grid], [0, 1]).compile(target=target)
    given = a, b = list(np.random.default_rng(0).random((2, 300, 200)))
    for _ in range(5):
        a, b = b, a + b[::-1]
    np.testing.assert_array_equal(run(*given), (a, b))
    np.testing.assert_array_equal(run(*map(np.asfortranarray, given)), (a, b))
    np.testing.assert_array_equal(run(*given, out=(np.empty_like(a), np.empty_like(a))), (a, b))
    np.testing.assert_array_equal(run(*given, out=tuple(given)), (a, b))


def test_the_constants_of_a_body_can_be_passed(target):
    sketch = looped(lambda x: [x * 2.0 + np.arange(5.0)], 3, [((5,), "float64")], [0])
    whole = graph_of(sketch)
    outline = Outline.of(whole.roots)
    _, replacements = outline.inputs_for(sorted(outline.passable()), 1)
    inputs = {**whole.inputs, **{str(at): x for at, x in enumerate(replacements.values())}}
    infos = {name: sk.TensorInfo(x.shape, x.dtype) for name, x in inputs.items()}
    whole = whole.with_inputs(inputs, replacements)
    run = workload_of(whole, infos, sketch.outputs, None, target=target)
    np.testing.assert_array_equal(run(np.ones(5), np.array(3.0), np.ones(5)), np.full(5, 40.0))


def test_parts_of_any_rank_need_no_kernel_and_stay_inside(target):
    sketch = sk.WorkloadSketch()
    x, k = sketch.input((4, 5, 6, 7), "int16"), sketch.input((), "int64")
    sketch.output(write_part(x, read_part(x, [k, 1, k, 2], (2, 3, 4, 5)), [1, k, 0, k]))
    sketch.output(write_part(x, read_part(x, [k, 5, 0, 0], (1, 0, 6, 7)), [k, k, 0, 0]))
    run, x = sketch.compile(target=target), np.arange(840, dtype="int16").reshape(4, 5, 6, 7)
    assert not run.kernels
    for given, k in (1, 1), (-(2**63), 0), (2**63 - 1, 2):
        expected = x.copy()
        expected[1:3, k : k + 3, :4, k : k + 5] = x[k : k + 2, 1:4, k : k + 4, 2:]
        np.testing.assert_array_equal(run(x, np.array(given)), (expected, x))


def test_a_check_ends_the_loop_even_if_no_result_is_used(target):
    outer, body = sk.WorkloadSketch(), sk.WorkloadSketch()
    n = body.input((), "int64")
    ops.check(n, n < 40, "count: {value} is too many")
    body.output(n + 1)
    repeat(outer, body, ENDLESS, [n := outer.input((), "int64")], [0])
    outer.output(n * 2)
    out = np.array(-1)
    with pytest.raises(ValueError, match="count: 40 is too many"):
        outer.compile(target=target)(np.array(0), out=out)
    assert out == -1


@pytest.mark.parametrize("error", [KeyboardInterrupt, ValueError])
def test_a_signal_stops_a_loop_and_leaves_its_arrays(error, target):
    run = looped(lambda x: [x + 1], ENDLESS, [((10_000,), "float64")], [0]).compile(target=target)
    x, out = np.zeros(10_000), np.full(10_000, -1.0)
    run.time_steps(x, repeats=1)
    with alarms(raising(error, after=2)), pytest.raises(error):
        run(x, out=out)
    assert not x.any()
    assert (out == -1).all()


def test_a_handler_may_run_the_same_workload_and_the_loop_goes_on():
    run, results = counting(5_000_000).compile(), []

    def handler():
        if not results:
            results.append(None)
            results.append(run(np.ones(5)))

    with alarms(handler):
        assert (run(np.zeros(5)) == 5_000_000).all()
    assert (results[1] == 5_000_001).all()


def test_only_a_first_call_shows_its_progress(monkeypatch):
    run, stream = counting(ENDLESS).compile(), io.StringIO()
    stream.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(executable, "RUN_DELAY_SECONDS", 0)
    shown = []
    for _ in range(2):
        with alarms(raising(KeyboardInterrupt, after=3)), pytest.raises(KeyboardInterrupt):
            run(np.zeros(5))
        shown.append(stream.getvalue())
    assert "running [" in shown[0]
    assert shown[0].endswith(" \r")
    assert shown[1] == shown[0]


def nest():
    outer, body, inner = (sk.WorkloadSketch() for _ in range(3))
    inner.output(inner.input((5,), "float64") + 1)
    body.output(repeat(body, inner, 50, [body.input((5,), "float64")], [0])[0] / 2)
    outer.output(repeat(outer, body, 1000, [outer.input((5,), "float64")], [0])[0] - 1)
    return outer


def test_a_nest_is_explained(target):
    run = nest().compile(target=target)
    assert [(k.ops, k.runs) for k in run.kernels] == [
        (("add",), 50_000),
        (("divide",), 1000),
        (("subtract",), 1),
    ]
    assert "50,000 times, in 1,000 turns of loop 1, each with 50 turns of loop 2" in run.explain()
    assert "1,000 times, in 1,000 turns of loop 1<" in run._repr_html_()
    flows = [({x.space for x in k._reads}, {x.space for x in k._writes}) for k in run.kernels]
    assert "input" in flows[0][0]
    assert ["output" in writes for _, writes in flows] == [False, False, True]


def test_the_source_and_the_exported_c_have_the_loops(tmp_path):
    run = nest().compile()
    assert "in 1,000 turns of loop 1, each with 50 turns of loop 2" in run.source.replace(
        "\n *", ""
    )
    source = (run.export_c(tmp_path) / "workload.c").read_text()
    assert "\n    for (int64_t turn0 = 0; turn0 < 1000; turn0++) {\n" in source
    assert "\n        for (int64_t turn1 = 0; turn1 < 50; turn1++) {\n" in source


@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
@pytest.mark.parametrize(
    "seed", [None, *(pytest.param(x, marks=pytest.mark.slow) for x in range(6))]
)
def test_exported_c(seed, tmp_path):
    program, arrays = (None, wave_arguments()) if seed is None else drawing.drawn(seed)
    run = (recorded_wave() if seed is None else drawing.InSketch(program).sketch).compile()
    make(run.export_c(tmp_path))
    inputs = dict(zip(run.inputs, arrays, strict=True))
    try:
        expected = run(inputs)
    except ValueError:
        with pytest.raises(subprocess.CalledProcessError):
            run_main([tmp_path / "workload"], tmp_path, run, inputs)
    else:
        np.testing.assert_equal(run_main([tmp_path / "workload"], tmp_path, run, inputs), expected)


@pytest.mark.slow
def test_an_extension_runs_its_loops_and_stops_on_ctrl_c(tmp_path):
    recorded_wave().compile().build_extension(tmp_path, "waves")
    assert_wave(run_alone("import waves; result = waves.run(*given)", tmp_path, wave_arguments()))
    counting(ENDLESS).compile().build_extension(tmp_path, "endless")
    script = """
        import endless, signal
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.2)
            endless.run(given)
        except KeyboardInterrupt:
            result = "stopped"
    """
    assert run_alone(script, tmp_path, np.zeros(5)) == "stopped"


@sample(range(100, 104))
def test_drawn_programs_through_opencl(seeds):
    require_driver()
    drawing.tester.run(seeds, target="opencl", fused=True)


@pytest.mark.slow
def test_drawn_programs_under_sanitizers():
    if sanitizer_environment() is None:
        pytest.skip("needs gcc's AddressSanitizer")
    run_python(
        "-m", "tests.loops.drawing", "--count=25", "--jobs=1", "--sanitize", folder=REPOSITORY
    )


def test_dask_writes_the_turns_out(monkeypatch):
    da = pytest.importorskip("dask.array")
    import sketch.dask

    def apply(recorded, *arrays):
        trace = SimpleNamespace(sketch=recorded, written=(), assemble=list)
        monkeypatch.setattr(sk.jit(abs).__class__, "trace_of", lambda *_: trace)
        return sketch.dask.apply(abs, *(da.from_array(x, chunks=4) for x in arrays))

    assert_wave([x.compute() for x in apply(recorded_wave(3), *wave_arguments(3))], turns=3)
    with pytest.raises(sk.ValidationError, match=r"^dask\.apply: .* past the limit of 100,000"):
        apply(counting(MAX_STEPS), np.zeros(5))


def test_a_graph_with_no_loop_is_not_unrolled():
    sketch = sk.WorkloadSketch()
    sketch.output(sketch.input((5,), "float64") + 1)
    whole = graph_of(sketch)
    assert unrolled(whole, 0) is whole


@pytest.mark.parametrize(
    ("read", "is_carried"),
    [(np.s_[:1], False), (np.s_[-1:], False), (np.s_[1:2], True), (np.s_[::-4], True)],
)
def test_an_array_whose_inside_no_turn_reads_is_not_carried(read, is_carried):
    def turn(u, scratch):
        seen = scratch[read].sum(0)
        scratch = np.concatenate([scratch[:1], u[2:] - u[:-2], scratch[-1:]])
        return u + scratch + seen, scratch

    start = expected = tuple(np.random.default_rng(0).integers(0, 9, (2, 9, 40)))
    for _ in range(5):
        expected = turn(*expected)
    sketch = looped(turn, 5, [((9, 40), "int64")] * 2, [0, 1])
    for result, wanted in zip(sketch.compile()(*start), expected, strict=True):
        np.testing.assert_array_equal(result, wanted)
    (loop,) = {x.operands[0] for x in simplify_loops(graph_of(sketch)).outputs.values()}
    assert ("same" not in loop.primitive.sources) == is_carried
