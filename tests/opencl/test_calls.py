"""Calls on a device: its arrays, its errors, threads, forks, profiles and tuning."""

import json
import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np
import onnx.parser
import pytest
import scipy.ndimage
from numpy.testing import assert_allclose, assert_array_equal

import sketch as sk
from sketch.opencl import devices
from sketch.opencl.budget import WorkGroups
from tests.opencl.support import require_driver
from tests.ops.support import normal, record
from tests.scripts import run_python
from tests.strict import strict_jit

cl = pytest.importorskip("pyopencl")
to_device = pytest.importorskip("pyopencl.array").to_device
X, Y = normal((24, 40)), normal((24, 40), seed=1)


@pytest.fixture(autouse=True)
def driver():
    require_driver()


def compiled(function, *arrays, **options):
    return record(function, *arrays).compile(target="opencl", **options)


def sum_and_product(**options):
    return compiled(lambda x, y: [x + y, x * y], X, Y, **options)


def test_numpys_arrays_are_copied_in_and_out():
    run = sum_and_product()
    total, product = run(X, np.asfortranarray(Y).astype(">f4"))
    assert type(total) is np.ndarray
    assert_array_equal(total, X + Y)
    out = np.empty((24, 80), "f4")[:, ::2], np.empty((24, 40), ">f4")
    assert run(X, Y, out=out)[1] is out[1]
    assert_array_equal(out, [X + Y, product])
    assert_array_equal(run({"input0": X, "input1": Y})["output1"], X * Y)


def test_a_devices_arrays_stay_there_and_are_not_copied():
    run = sum_and_product()
    both = to_device(run.queue, np.stack([X, Y, X, X]))
    total, product = run(both[0], both[1])
    assert isinstance(total, type(both))
    assert_array_equal(product.get(), X * Y)
    run(both[0], both[1], out=(both[2], both[3]))
    assert_array_equal(both.get(), [X, Y, X + Y, X * Y])
    assert not run._staging
    assert_array_equal(run(both[0], Y)[0].get(), X + Y)


def test_a_call_does_not_wait_and_keeps_its_place_among_other_work():
    run = sum_and_product()
    x, y = (to_device(cl.CommandQueue(run.queue.context), each) for each in (X, Y))
    run(x, y)
    x.add_event(gate := cl.UserEvent(run.queue.context))
    try:
        total, _ = run(run(x, y)[0], Y)
        assert total.events[-1].command_execution_status != cl.command_execution_status.COMPLETE
    finally:
        gate.set_status(cl.command_execution_status.COMPLETE)
    assert_array_equal(total.get(), X + Y + Y)


@pytest.mark.slow
def test_a_devices_arrays_may_be_strided_or_overlap():
    run = compiled(lambda x: [x[::-1] + 1], X)
    wide = to_device(run.queue, normal((40, 48)))
    assert_array_equal(run(wide[::-1, ::2].T).get(), wide.get()[::-1, ::2].T[::-1] + 1)
    run(X, out=wide[:, 1::2].T)
    assert_array_equal(wide.get()[:, 1::2].T, X[::-1] + 1)
    assert_array_equal(wide.get()[:, ::2], normal((40, 48))[:, ::2])
    x = to_device(run.queue, X)
    assert_array_equal(run(x, out=x).get(), X[::-1] + 1)


def test_wrong_arrays_are_refused():
    run = sum_and_product()
    x = to_device(run.queue, X)
    context = cl.Context([run.queue.device])
    foreign = to_device(cl.CommandQueue(context), X)
    with pytest.raises(sk.DeviceError, match=r"another OpenCL context.*device=array\.queue"):
        run(x, foreign)
    assert_array_equal(sum_and_product(device=foreign.queue)(foreign, foreign)[0].get(), X + X)
    with pytest.raises(sk.ValidationError, match=r"has shape \(12, 40\)"):
        run(x, x[:12])
    with pytest.raises(sk.ValidationError, match="overlap"):
        run(X, Y, out=(x, x))
    with pytest.raises(sk.ValidationError, match=r"pass its \.get\(\), or pass it as an argument"):
        strict_jit(np.negative)(x)


def test_an_array_that_kernels_would_misread_is_refused():
    run = sum_and_product()
    x = to_device(run.queue, X)
    like = partial(type(x), run.queue, X.shape, X.dtype)
    for wrong, problem in [
        (to_device(run.queue, X.astype(">f4")), "bytes swapped"),
        (like(data=x.base_data, offset=4), "outside its buffer"),
        (like(data=x.base_data, strides=(0, 4)), "is broadcast"),
    ]:
        with pytest.raises(sk.ValidationError, match=problem):
            run(X, Y, out=(wrong, np.empty_like(X)))
    part = like(data=x.base_data.get_sub_region(0, X.nbytes))
    with pytest.raises(sk.ValidationError, match="overlap"):
        run(X, Y, out=(x, part))
    with pytest.raises(sk.ValidationError, match="pass it as an argument"):
        strict_jit(lambda y: y + x, target="opencl")(Y)


def test_a_device_is_chosen_by_itself_or_by_part_of_its_name():
    device = devices.all_devices()[0]
    for choice in (device, device.name[1:8].upper()):
        assert sum_and_product(device=choice).queue.device == device
    again = pickle.loads(pickle.dumps(sum_and_product(device=sum_and_product().queue)))
    assert_array_equal(again(X, Y)[0], X + Y)
    with pytest.raises(sk.DeviceError, match="no device has 'abacus' in its name") as error:
        sum_and_product(device="abacus")(X, Y)
    assert device.name.strip() in str(error.value)


def test_a_failed_build_has_its_log_and_its_source():
    run = sum_and_product()
    (step,) = run.program.steps
    broken = replace(step.launch, source=f"{step.launch.source}\nno_such_type x;")
    run.program = replace(run.program, steps=(step._replace(launch=broken),))
    with pytest.raises(sk.CompileError, match="could not build") as error:
        run(X, Y)
    assert "no_such_type" in error.value.output
    assert error.value.source_path.read_text().endswith("no_such_type x;")


def test_the_log_of_a_good_build_is_not_shown(monkeypatch, recwarn):
    build = cl.Program.build

    def talkative(*arguments):
        cl.compiler_output("Build succeeded")
        return build(*arguments)

    monkeypatch.setattr(cl.Program, "build", talkative)
    assert_array_equal(compiled(lambda x: [x * 65.5], X)(X), X * 65.5)
    assert not recwarn


def test_too_little_memory_says_what_to_do():
    side = int(devices.open_device(None).memory_bytes ** 0.5)
    with pytest.raises(sk.DeviceError, match=r"bytes of memory.*smaller batches"):
        compiled(lambda x: [(x[:, None] * x).cumsum(0).sum()], x := np.ones(side, "f8"))(x)


def test_what_a_device_lacks_is_named(monkeypatch):
    monkeypatch.setattr(devices.open_device(None), "lacks", ["float64", "exact division"])
    with pytest.raises(sk.DeviceError, match="has no float64"):
        compiled(lambda x: [x.astype("f8") * 2], X)(X)
    with pytest.warns(sk.SketchWarning, match="quotients and square roots"):
        compiled(lambda x, y: [x / y], X, Y)(X, Y)


def test_a_device_without_float64_still_smooths_bytes(monkeypatch):
    monkeypatch.setattr(devices.open_device(None), "lacks", ["float64"])
    x = np.random.default_rng(0).integers(0, 256, (40, 70), "uint8")
    x[:, :30] = 255
    smooth = compiled(lambda x: [sk.ndimage.gaussian_filter(x, 1.3)], x)(x)
    assert np.abs(smooth - scipy.ndimage.gaussian_filter(x, 1.3).astype(int)).max() <= 2
    assert (smooth[:, :20] == 255).all()


def test_a_driver_that_cuts_loops_short_is_refused(monkeypatch):
    queue = cl.CommandQueue(devices.open_device(None).context)
    monkeypatch.setattr(cl.Device, "name", "llvmpipe (LLVM 15.0.6, 256 bits)")
    with pytest.raises(sk.DeviceError, match="ends loops after 65,535 iterations"):
        sum_and_product(device=queue)(X, Y)


def test_an_index_out_of_range_fails_that_call_alone():
    run = compiled(lambda x, at: [x[at]], X, np.zeros(5, "i8"))
    x = to_device(run.queue, X)
    with pytest.raises(IndexError, match="index -25 is out of range for an axis of length 24"):
        run(x, to_device(run.queue, np.array([0, 1, -25, 2, 3])))
    assert_array_equal(run(x, np.arange(-2, 3)).get(), X[np.arange(-2, 3)])


def test_weights_are_uploaded_once_and_kernels_built_once():
    weights, device = normal((2000,), seed=5), devices.open_device(None)
    first, second = (compiled(lambda x: [x * weights], weights) for _ in range(2))
    first(weights)
    held, built = set(map(id, device._weights.values())), device._program.cache_info().misses
    assert_array_equal(second(weights), weights * weights)
    assert held and held == set(map(id, device._weights.values()))
    assert device._program.cache_info().misses == built


def test_threads_share_a_workload():
    run = compiled(lambda x, y: [x + y, x * y], X, Y, fuse=False)

    def is_right(seed):
        x = normal(X.shape, seed=seed)
        total = run(to_device(run.queue, x), Y)[0].get() if seed % 2 else run(x, Y)[0]
        return (total == x + Y).all()

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(is_right, range(200)))


@pytest.mark.slow
def test_after_a_fork_a_call_is_an_error_and_without_a_driver_too(tmp_path, monkeypatch):
    script = """
import os, signal, numpy as np, sketch as sk
f, x = sk.jit(lambda x: x + 1, target="opencl"), np.ones(3)
def call():
    try:
        print(f(x), flush=True)
    except sk.DeviceError as error:
        print(error, flush=True)
call()
if not os.fork():
    signal.alarm(20)
    call()
    os._exit(0)
os.wait()
"""
    assert 'get_context("spawn")' in run_python("-c", script, folder=tmp_path).splitlines()[1]
    own = "device=__import__('pyopencl').get_platforms()[0].get_devices()[0], target="
    never_called = script.replace("\ncall()", "").replace("target=", own)
    assert 'get_context("spawn")' in run_python("-c", never_called, folder=tmp_path)
    monkeypatch.setenv("OCL_ICD_VENDORS", str(tmp_path))
    assert "apt install pocl-opencl-icd" in run_python("-c", script, folder=tmp_path)


def test_jit_takes_a_devices_arrays_and_can_change_them():
    def step(x, y):
        x += y
        return x * y

    function = strict_jit(step, target="opencl", inplace=True)
    x = to_device(function.workload(X, Y).queue, X)
    result = function(x, Y)
    assert_array_equal([x.get(), result.get()], [X + Y, (X + Y) * Y])
    with pytest.raises(sk.ValidationError, match="shares memory"):
        function(x, x)


@pytest.mark.slow
def test_a_number_that_varies_is_passed():
    function = strict_jit(lambda x, scale: x * scale, target="opencl")
    for scale in (2.0, 3.0):
        function(X, scale)
    built = devices.open_device(None)._program.cache_info().misses
    assert_array_equal(function(X, 0.3), X * np.float32(0.3))
    assert devices.open_device(None)._program.cache_info().misses == built


@pytest.mark.slow
def test_a_model_is_loaded_for_it_and_run_from_the_command_line(tmp_path):
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 18]>
        g (float[N, M] x, int64[2] shape) => (float[A, B] y) { r = Relu(x) y = Reshape(r, shape) }
    """)
    loaded, shape = sk.onnx.load(model, target="opencl"), np.array([-1, 8])
    queue = loaded.workload(X, shape).queue
    assert_array_equal(loaded(X[:3], shape), X[:3].clip(0).reshape(-1, 8))
    result = loaded(to_device(queue, X), to_device(queue, shape))
    assert_array_equal(result.get(), X.clip(0).reshape(-1, 8))
    assert_array_equal(pickle.loads(pickle.dumps(loaded))(X, shape), result.get())

    onnx.save(model, tmp_path / "m.onnx")
    np.savez(tmp_path / "in.npz", x=X, shape=shape)
    name = queue.device.name.strip()
    options = ["m.onnx", "in.npz", "--target", "opencl", "--device", name]
    run_python("-m", "sketch", "run", *options, "-o", "y.npy", folder=tmp_path)
    assert_array_equal(np.load(tmp_path / "y.npy"), result.get())
    assert "median" in run_python("-m", "sketch", "bench", *options, "--seconds=0", folder=tmp_path)
    info = json.loads(run_python("-m", "sketch", "info", "--json", folder=tmp_path))
    assert info["opencl_devices"][0]["name"] == name


@pytest.mark.slow
def test_dask_runs_its_chunks_there():
    import dask.array

    function = strict_jit(lambda x: sk.ndimage.uniform_filter(x, 3), target="opencl")
    result = sk.dask.apply(function, dask.array.from_array(X, (12, 40))).compute()
    assert_allclose(result, sk.ndimage.uniform_filter(X, 3), atol=1e-6)


@pytest.mark.slow
def test_a_profile_has_each_kernel_from_its_events():
    run = compiled(lambda x: [(x @ x.T).sum()], x := normal((300, 300)))
    profile = run.profile(x, repeats=2)
    assert [each.name for each in profile.kernels] == [each.name for each in run.kernels]
    assert all(each.seconds > 0 and each.limit_seconds > 0 for each in profile.kernels)
    assert "in kernels" in run._repr_html_()


@pytest.mark.slow
def test_tuning_changes_no_bit_and_is_remembered(monkeypatch, tmp_path):
    monkeypatch.setenv("SKETCH_CACHE_DIR", str(tmp_path))
    x = normal((300, 500))
    expected = compiled(lambda x: [x.sum(1)], x)(x)
    # Whatever is tried wins.
    monkeypatch.setattr("sketch.tuning._ratios", lambda *_: [0.5])
    tuned = compiled(lambda x: [x.sum(1)], x, tune=True)
    assert tuned.kernels[0].schedule != WorkGroups() and "tuned:  group=" in tuned.explain()
    later = compiled(lambda x: [x.sum(1)], x)
    assert tuned(x).tobytes() == later(x).tobytes() == expected.tobytes()
    assert later.kernels[0].schedule == tuned.kernels[0].schedule
    (stored,) = (tmp_path / "records").iterdir()
    assert b'{"version": 1, "schedule": {"group": ' in stored.read_bytes()


def test_a_break_copies_to_the_host_and_the_results_go_back():
    def f(x, other):
        x += 1
        y = x * 2 + other
        return (np.cumsum(np.sort(y.ravel())) * 2 - 1 if y.max() > 0 else y), y.max()

    queue, x = sum_and_product().queue, np.arange(200_000, dtype="float64") % 7
    jitted = sk.jit(f, target="opencl", inplace=True)
    wanted = f(x.copy(), x)
    np.testing.assert_equal(jitted(x.copy(), x), wanted)
    resident = to_device(queue, x)
    np.testing.assert_equal([each.get() for each in jitted(resident, x)], list(wanted))
    np.testing.assert_equal(resident.get(), x + 1)
    assert "for opencl" in jitted.explain(resident, x)


@pytest.mark.parametrize("ndi", [sk.ndimage, scipy.ndimage], ids=["ours", "scipys"])
@pytest.mark.parametrize("is_resident", [False, True])
def test_what_needs_a_whole_array_is_a_break(ndi, is_resident):
    def job(x, ndi=ndi):
        filled = ndi.binary_fill_holes(x * x > 0.4)
        labels, count = ndi.label(ndi.binary_propagation(x > 2, mask=filled) & (x < 3))
        depths = ndi.distance_transform_edt(filled | (x > 0.5))
        return labels + 1, ndi.maximum(depths * 2, labels, np.arange(count + 1)), np.median(x)

    x = normal((300, 400))
    given = to_device(sum_and_product().queue, x) if is_resident else x
    jitted = sk.jit(job, target="opencl")
    for _ in range(2):
        for actual, expected in zip(jitted(given), job(x, scipy.ndimage), strict=True):
            assert_array_equal(actual.get() if hasattr(actual, "get") else actual, expected)


@pytest.mark.parametrize("name", ["label", "binary_fill_holes", "distance_transform_edt"])
def test_what_needs_a_whole_array_is_refused_where_no_break_is_allowed(name):
    function, x = getattr(sk.ndimage, name), normal((30, 40))
    with pytest.raises(sk.ValidationError, match=f"{name}: .*only a CPU"):
        strict_jit(lambda x: function(x > 0), target="opencl")(x)
